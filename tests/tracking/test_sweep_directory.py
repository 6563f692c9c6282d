"""The output directory of one sweep with real Ray, Optuna and MLflow."""

import json
import shutil

import optuna
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import orchestrator
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.tracking.mlflow_database import connect_database, get_store_uri
from orchestrator.tracking.tracker import sync_local_store
from tests.helpers import TINY_CONFIG
from tests.servers import fetch, run_ui_server

SPACE = "extends: erf_schedule\nsearch: {train.lr: [0.015, 1e30]}\nstart: [{train.lr: 1e30}, {model.schedule: 1-2}]"


@pytest.fixture(scope="module")
def options(tiny_dataset, tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    (root / "space.yaml").write_text(SPACE)
    return {
        "space": root / "space.yaml",
        "data": tiny_dataset,
        "out": root / "é 100% out",
        "trials": 8,
        "set": TINY_CONFIG | {"train.steps": 90},
        "confirm": False,
    }


@pytest.fixture(scope="module")
def summary(options):
    orchestrator.sweep(**options | {"trials": 4})
    return orchestrator.sweep(**options)


def create_client(directory):
    return MlflowClient(get_store_uri(directory / "mlflow.db"))


def assert_outputs_agree(directory, trial_count):
    rows = pq.read_table(directory / "trials.parquet").to_pylist()
    curves = pq.read_table(directory / "curves.parquet").to_pylist()
    study = optuna.load_study(
        study_name=None, storage=JournalStorage(JournalFileBackend(str(directory / "optuna.log")))
    )
    client = create_client(directory)
    [parent] = client.search_runs(["0"], "tags.role = 'sweep'")
    assert parent.info.status == "FINISHED"
    assert len(rows) == len(study.trials) == len(client.search_runs(["0"])) - 1 == trial_count
    for row, trial in zip(rows, study.trials, strict=True):
        run = client.get_run(row["mlflow_run_id"])
        assert row["trial"] == trial.number == int(run.data.tags["trial"])
        assert row["state"] == trial.user_attrs["state"] == run.data.tags["state"]
        assert trial.state.name == ("COMPLETE" if row["state"] == "complete" else "PRUNED")
        assert run.info.status == ("FAILED" if row["state"] == "diverged" else "FINISHED")
        assert row["val_iou"] == trial.value == run.data.metrics.get("val_iou")
        assert row["model.schedule"] == trial.user_attrs["model.schedule"] == run.data.params["model.schedule"]
        assert row["train.lr"] == trial.params["train.lr"] == float(run.data.params["train.lr"])
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        points = [point for point in curves if point["trial"] == row["trial"] and point["val_frames"]]
        curve = [(point["step"], point["val_iou"]) for point in points]
        logged_curve = [(metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, "val_iou")]
        assert curve == list(trial.intermediate_values.items()) == sorted(logged_curve)


def test_parquet_mlflow_and_optuna_agree_after_an_extension(summary):
    assert_outputs_agree(summary.folder, 8)
    assert {row["state"] for row in summary.trials} == {"complete", "pruned", "diverged"}
    assert summary.best["val_iou"] > 0.8


def test_best_model_reproduces_its_score(summary, tiny_dataset):
    for model in (summary.folder, summary.folder / "model.safetensors"):
        assert orchestrator.evaluate(model, data=tiny_dataset, split="val")["iou"] == summary.best["val_iou"]
    assert orchestrator.evaluate(summary.folder)["frames"] == 6


def test_train_reproduces_the_model_of_a_trial(summary, options, tmp_path):
    values = options["set"] | {key: summary.best[key] for key in summary.searched}
    result = orchestrator.train("rfonet", data=options["data"], out=tmp_path, set=values, threads=1)
    assert (tmp_path / "model.safetensors").read_bytes() == summary.model.read_bytes()
    assert result["iou"] == summary.best["val_iou"]


def test_repeated_sweep_call_trains_nothing(summary, options):
    journal_content = (summary.folder / "record.jsonl").read_bytes()
    assert orchestrator.sweep(**options) == summary == orchestrator.status(summary.folder)
    assert (summary.folder / "record.jsonl").read_bytes() == journal_content
    assert_outputs_agree(summary.folder, 8)


def test_derived_files_are_rebuilt_from_the_journal(summary, tmp_path):
    for name in ("spec.json", "record.jsonl"):
        shutil.copy(summary.folder / name, tmp_path)
    sync_local_store(ExperimentDirectory(tmp_path))
    assert_outputs_agree(tmp_path, 8)


def test_ui_serves_a_moved_directory(summary, tmp_path):
    moved_directory = shutil.copytree(summary.folder, tmp_path / "moved é")
    [run] = create_client(moved_directory).search_runs(["0"], "tags.trial = '0'")
    (moved_directory / "artifacts" / run.info.run_id / "artifacts/config.yaml").write_text("only here")
    with run_ui_server(moved_directory) as server:
        query = f"run_id={run.info.run_id}&token={server.token}"
        response = json.load(fetch(f"{server.origin}/api/2.0/mlflow/runs/get?{query}"))
        assert {"key": "schedule.family", "value": "v"} in response["run"]["data"]["params"]
        assert fetch(f"{server.origin}/get-artifact?{query}&path=config.yaml").read() == b"only here"
    assert server.process.returncode == 130


def test_sweep_rebuilds_a_damaged_database_that_this_process_has_open(summary, options, tmp_path):
    output_directory = shutil.copytree(summary.folder, tmp_path / "é 100% copy")
    assert_outputs_agree(output_directory, 8)
    (output_directory / "mlflow.db").write_bytes(b"garbage")
    orchestrator.sweep(**options | {"out": output_directory})
    assert_outputs_agree(output_directory, 8)
    assert (output_directory / "mlflow.db.damaged-1").read_bytes() == b"garbage"


def test_sweep_rejects_a_database_from_a_newer_mlflow(summary, options, tmp_path):
    output_directory = shutil.copytree(summary.folder, tmp_path / "copy")
    with connect_database(output_directory / "mlflow.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    with pytest.raises(orchestrator.InputError, match="newer MLflow"):
        orchestrator.sweep(**options | {"out": output_directory, "trials": 9})
    assert (output_directory / "record.jsonl").read_bytes() == (summary.folder / "record.jsonl").read_bytes()
