"""`mlflow.db` from release 0.1.0, from other MLflow versions, and damaged, with real MLflow."""

import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import mlflow
import numpy as np
import pyarrow.parquet as pq
import pytest
import sqlalchemy
from alembic import command
from mlflow.entities import ViewType
from mlflow.store.tracking.dbmodels.initial_models import Base

import orchestrator
from orchestrator.errors import RunError
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.fileio.table_formats import escape_markdown
from orchestrator.tracking import mlflow_database as database
from orchestrator.tracking.mlflow_database import (
    DatabaseState,
    build_migration_config,
    connect_database,
    get_database_state,
    get_store_uri,
    list_schema_revisions,
    prepare_database,
)
from orchestrator.tracking.mlflow_store import is_store_complete, open_store
from orchestrator.tracking.tracker import sync_local_store
from tests.helpers import run_cli
from tests.servers import run_ui_server

PAGE_SIZE = 4096
CORRUPTIONS = {
    "empty": lambda content: b"",
    "garbage": lambda content: np.random.default_rng(0).bytes(len(content)),
    "header_only": lambda content: content[:100],
    "half": lambda content: content[: len(content) // 2],
    "last_page_missing": lambda content: content[:-PAGE_SIZE],
    "last_byte_missing": lambda content: content[:-1],
    "zeroed_pages": lambda content: content[: 2 * PAGE_SIZE] + bytes(8 * PAGE_SIZE) + content[10 * PAGE_SIZE :],
    "invalid_schema_text": lambda content: content.replace(b"CREATE TABLE", b"CREATE \xff\xfeBLE"),
}


@pytest.fixture
def directory(format_v1):
    return ExperimentDirectory(format_v1 / "confirmed_sweep")


def list_runs(client):
    runs = client.search_runs(["0"], run_view_type=ViewType.ALL)
    return {run.info.run_id: (run.info.lifecycle_stage, run.data.to_dictionary()) for run in runs}


def get_parent_run(client):
    [parent] = client.search_runs(["0"], "tags.role = 'sweep'")
    return parent


def edit_runs(client):
    """Make the edits that the UI offers, and return the runs."""
    first, second, *_ = client.search_runs(["0"], "tags.role = 'search'")
    client.set_tag(first.info.run_id, "reviewed", "yes")
    client.set_tag(first.info.run_id, "mlflow.note.content", "a note")
    client.delete_run(second.info.run_id)
    return list_runs(client)


def set_revision(path, revision):
    with connect_database(path) as connection:
        connection.execute("UPDATE alembic_version SET version_num = ?", [revision])


def rewrite_in_old_schema(path, revision):
    """Build the schema with MLflow's own migrations up to `revision`, and move the rows of `path` into it."""
    old_path = path.with_name("old.db")
    Base.metadata.create_all(sqlalchemy.create_engine(get_store_uri(old_path), poolclass=sqlalchemy.NullPool))
    command.upgrade(build_migration_config(old_path), revision)
    database._copy_rows(path, old_path)
    old_path.replace(path)


def list_database_files(directory):
    return sorted(path.name for path in directory.path.glob("*mlflow.db*"))


@pytest.mark.parametrize(("name", "run_count"), [("confirmed_sweep", 18), ("interrupted_sweep", 5)])
def test_runs_and_artifacts_of_release_0_1_0_open_from_a_new_location(format_v1, name, run_count, tmp_path):
    client = open_store(ExperimentDirectory(format_v1 / name))
    assert len(list_runs(client)) == run_count
    trial_runs = client.search_runs(["0"], "tags.role = 'search'")
    assert len(trial_runs) == 4
    for trial_run in trial_runs:
        downloaded_path = Path(client.download_artifacts(trial_run.info.run_id, "config.yaml", str(tmp_path)))
        stored_path = format_v1 / name / "artifacts" / trial_run.info.run_id / "artifacts/config.yaml"
        assert downloaded_path.read_bytes() == stored_path.read_bytes()


def test_logged_and_registered_models_of_release_0_1_0_load_after_a_move(directory, tmp_path):
    client = open_store(directory)
    model_uri = get_parent_run(client).data.tags["model_uri"]
    register_program = "import sys, mlflow; mlflow.register_model(sys.argv[1], 'detector')"
    environment = os.environ | {"MLFLOW_TRACKING_URI": get_store_uri(directory.database_path)}
    subprocess.run([sys.executable, "-c", register_program, model_uri], env=environment, check=True)

    moved_directory = ExperimentDirectory(directory.path.rename(tmp_path / "moved é"))
    open_store(moved_directory)
    predict_program = """
import sys, mlflow, numpy
for uri in sys.argv[1:]:
    print(mlflow.pyfunc.load_model(uri).predict(numpy.zeros((1, 1, 32, 32), "float32")).shape)
"""
    environment["MLFLOW_TRACKING_URI"] = get_store_uri(moved_directory.database_path)
    output = subprocess.check_output(
        [sys.executable, "-c", predict_program, model_uri, "models:/detector/1"], env=environment
    )
    assert output.splitlines() == [b"(1, 1, 32, 32)"] * 2


@pytest.mark.parametrize("revisions_behind", [1, 2, 30])
def test_old_schema_is_migrated_with_the_users_edits(directory, revisions_behind):
    expected_runs = edit_runs(open_store(directory))
    rewrite_in_old_schema(directory.database_path, list_schema_revisions()[revisions_behind])
    directory.database_path.chmod(0o600)
    assert get_database_state(directory.database_path) is DatabaseState.OUTDATED

    client = open_store(directory)
    assert get_database_state(directory.database_path) is DatabaseState.CURRENT
    assert list_runs(client) == expected_runs
    assert [model.name for model in client.search_logged_models(["0"])] == ["winner"]
    assert stat.S_IMODE(directory.database_path.stat().st_mode) == 0o600
    assert list_database_files(directory) == ["mlflow.db"]


@pytest.mark.parametrize("template", ["{verdict}", "{verdict}\n\nMy note.", "{verdict} My note.", "My note."])
def test_sync_keeps_the_users_note_on_the_parent_run(directory, template):
    client = open_store(directory)
    parent = get_parent_run(client)
    verdict = parent.data.tags["mlflow.note.content"]
    client.set_tag(parent.info.run_id, "mlflow.note.content", template.format(verdict=verdict))
    for _ in range(2):
        sync_local_store(directory)
        generated_note, *user_notes = get_parent_run(client).data.tags["mlflow.note.content"].split("\n\n")
        assert generated_note == escape_markdown(orchestrator.status(directory.path).verdict.sentence)
        assert user_notes == ([] if template == "{verdict}" else ["My note."])


@pytest.mark.parametrize("revisions_behind", [1, 30])
def test_schema_that_is_ahead_of_its_stored_revision_keeps_the_users_edits(directory, revisions_behind):
    expected_runs = edit_runs(open_store(directory))
    set_revision(directory.database_path, list_schema_revisions()[revisions_behind])
    assert list_runs(open_store(directory)) == expected_runs
    assert get_database_state(directory.database_path) is DatabaseState.CURRENT


def test_interrupted_migration_leaves_the_database_unchanged(directory, monkeypatch):
    rewrite_in_old_schema(directory.database_path, list_schema_revisions()[5])
    content = directory.database_path.read_bytes()
    upgrade = command.upgrade

    def upgrade_and_interrupt(config, revision):
        upgrade(config, "+2")
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "upgrade", upgrade_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        open_store(directory)
    assert directory.database_path.read_bytes() == content
    assert list_database_files(directory) == ["mlflow.db"]


@pytest.mark.parametrize("command_name", ["ui", "confirm"])
def test_database_from_a_newer_mlflow_is_rejected_and_unchanged(directory, command_name):
    set_revision(directory.database_path, "ffffffffffff")
    content = directory.database_path.read_bytes()
    options = ["--data", "frames8"] if command_name == "confirm" else []
    result = run_cli(command_name, directory.path, *options, timeout=120)
    assert result.returncode == 2
    assert f"newer MLflow: the installed MLflow {mlflow.__version__}" in result.stderr
    assert "Traceback" not in result.stderr
    assert directory.database_path.read_bytes() == content
    assert list_database_files(directory) == ["mlflow.db"]


def test_each_kind_of_corruption_is_detected(directory):
    content = directory.database_path.read_bytes()
    states = {}
    for name, corrupt in CORRUPTIONS.items():
        directory.database_path.write_bytes(corrupt(content))
        states[name] = get_database_state(directory.database_path)
    assert states == dict.fromkeys(CORRUPTIONS, DatabaseState.DAMAGED)


@pytest.mark.parametrize("statement", ["DROP TABLE metrics", "DELETE FROM alembic_version"])
def test_incomplete_schema_is_damage(directory, statement):
    prepare_database(directory.database_path)
    with connect_database(directory.database_path) as connection:
        connection.execute(statement)
    assert get_database_state(directory.database_path) is DatabaseState.DAMAGED


def test_locked_database_is_not_replaced(directory, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT_SECONDS", 0)
    with closing(sqlite3.connect(directory.database_path)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        with pytest.raises(RunError, match="database is locked"):
            open_store(directory)
    assert list_database_files(directory) == ["mlflow.db"]


def test_damaged_file_does_not_overwrite_an_earlier_one(directory):
    (directory.path / "mlflow.db.damaged-1").write_bytes(b"first")
    directory.database_path.write_bytes(b"second")
    prepare_database(directory.database_path)
    assert [path.read_bytes() for path in sorted(directory.path.glob("mlflow.db.damaged-*"))] == [b"first", b"second"]


def assert_rebuilt(directory, damaged_content):
    assert (directory.path / "mlflow.db.damaged-1").read_bytes() == damaged_content
    client = mlflow.MlflowClient(get_store_uri(directory.database_path))
    assert is_store_complete(client)
    assert len(list_runs(client)) == 18
    for row in pq.read_table(directory.path / "trials.parquet").to_pylist():
        assert client.get_run(row["mlflow_run_id"]).data.metrics["val_iou"] == row["val_iou"]
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(get_parent_run(client).info.run_id)]
    assert [model.name for model in client.search_logged_models(["0"])] == ["winner"]


def test_confirm_rebuilds_a_truncated_database(directory):
    damaged_content = CORRUPTIONS["half"](directory.database_path.read_bytes())
    directory.database_path.write_bytes(damaged_content)
    orchestrator.confirm(directory.path, data="frames8", quiet=True)
    assert_rebuilt(directory, damaged_content)


@pytest.mark.parametrize("is_rebuild_interrupted", [False, True])
def test_ui_rebuilds_an_empty_database(directory, is_rebuild_interrupted):
    directory.database_path.write_bytes(b"")
    if is_rebuild_interrupted:
        prepare_database(directory.database_path)
    with run_ui_server(directory.path):
        assert_rebuilt(directory, b"")
