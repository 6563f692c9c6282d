"""Outputs never replace the user's files, and damaged outputs are rebuilt."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator import InputError, report, status
from orchestrator.analysis.report_files import ReportDirectory
from orchestrator.analysis.summary import build_summary
from orchestrator.api.cross_domain import plan_protocol
from orchestrator.api.options import SweepOptions
from orchestrator.evaluation.metrics import METRICS
from orchestrator.experiment.datasets import reload_domains
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.remote import open_experiment_directory, publish_files
from orchestrator.fileio.ownership import MANIFEST_FILE
from orchestrator.fileio.storage import Storage
from orchestrator.fileio.text_damage import is_damaged_text
from orchestrator.reporting.diagnostics_schema import parse_diagnostics, serialize_diagnostics
from orchestrator.reporting.sweep_report import write_sweep_report
from orchestrator.tracking.derived_files import write_outputs

SWEEP = Path("confirmed_sweep")
USER_TEXT = "written by the user\n"

pytestmark = pytest.mark.usefixtures("format_v1")


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    """Drawing is most of a report's time, and no test here reads a plot."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)


def write_user_file(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(USER_TEXT)


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def truncate_file(path):
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"\n", 0, -3) + 3] if path.suffix == ".yaml" else content[:101])


def finish_sweep(directory):
    """Write what a sweep writes at its end."""
    spec, state = directory.read_spec(), directory.read_state()
    write_sweep_report(directory, spec, state, reload_domains(spec, "frames8").frames, is_time_limited=False)
    publish_files(directory, *write_outputs(directory, spec, state, build_summary(directory, spec, state), {}))


def delete_diagnostics():
    for path in SWEEP.rglob("evidence.json"):
        path.unlink()


@pytest.mark.parametrize("name", ["report.html", "tables/verdict.tex", "tables/noise.csv", "tables"])
def test_conflict_with_out_is_refused_before_any_write(name):
    delete_diagnostics()
    write_user_file(Path("paper", name))
    expected_files = read_tree(".")
    with pytest.raises(InputError, match=f"(?s)paper/{name}.*give another --out"):
        report(SWEEP, out="paper/report.html", data="frames8")
    assert read_tree(".") == expected_files


def test_obsolete_tables_are_deleted_unless_edited():
    report(SWEEP, out="paper/report.html")
    write_user_file("paper/tables/verdict.tex")
    report("interrupted_sweep", out="paper/report.html")
    assert [path.name for path in Path("paper/tables").glob("verdict*")] == ["verdict.tex"]
    assert Path("paper/tables/verdict.tex").read_text() == USER_TEXT


@pytest.mark.parametrize("origin", ["manifest", "no manifest", "release 0.1.0"])
@pytest.mark.parametrize("edited_name", [None, "report.html", "tables/leaderboard.md", "tables/leaderboard.csv"])
def test_copied_report_is_replaced_unless_edited(origin, edited_name):
    if origin != "release 0.1.0":
        report(SWEEP)
    shutil.copytree(SWEEP / "tables", "paper/tables")
    for name in ["report.html", MANIFEST_FILE] if origin == "manifest" else ["report.html"]:
        shutil.copy(SWEEP / name, "paper")
    if edited_name:
        path = Path("paper", edited_name)
        content = path.read_bytes().replace(b"<h1>", b"<hr><h1>")
        path.write_bytes(content.replace(b"| trial", b"| run").replace(b"trial,", b"run,"))
        with pytest.raises(InputError, match=edited_name):
            report("interrupted_sweep", out="paper/report.html")
    else:
        assert "No verdict yet" in report("interrupted_sweep", out="paper/report.html").read_text()
        assert {path.stem for path in Path("paper/tables").iterdir()} == {"leaderboard"}


def test_comparison_replaces_only_earlier_comparison():
    assert report(SWEEP, "interrupted_sweep") == report("interrupted_sweep", SWEEP) == Path("comparison.html")
    write_user_file("comparison.html")
    with pytest.raises(InputError, match=r"comparison\.html"):
        report(SWEEP, "interrupted_sweep")
    assert Path("comparison.html").read_text() == USER_TEXT


def test_symbolic_link_is_kept():
    Path("index.html").symlink_to(SWEEP / "report.html")
    with pytest.raises(InputError, match=r"index\.html"):
        report("interrupted_sweep", out="index.html")


@pytest.mark.parametrize("write_count", range(5))
def test_interrupted_write_leaves_no_conflict(write_count, monkeypatch):
    names = ["report.html", "tables/verdict.md", "tables/verdict.csv"]
    ReportDirectory(Path("paper")).write_report(dict.fromkeys(names, b"first\n"))
    write_bytes, written_names = Storage.write_bytes, []

    def write_until_interrupt(storage, name, content):
        if len(written_names) == write_count:
            raise KeyboardInterrupt
        written_names.append(name)
        write_bytes(storage, name, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Storage, "write_bytes", write_until_interrupt)
        ReportDirectory(Path("paper")).write_report(dict.fromkeys(names, b"second\n"))
    assert list(ReportDirectory(Path("paper")).write_files(dict.fromkeys(names, b"third\n")).values()) == names


@pytest.mark.parametrize("name", ["confirmed_sweep", "interrupted_sweep"])
def test_sweep_of_release_0_1_0_has_no_conflict(name, capsys):
    finish_sweep(ExperimentDirectory(Path(name)))
    assert not list(Path(name).rglob("*.new*"))
    assert not capsys.readouterr().err


def test_edited_table_is_kept_without_manifest_and_page():
    report(SWEEP)
    for name in (MANIFEST_FILE, "report.html"):
        (SWEEP / name).unlink()
    path = SWEEP / "tables/leaderboard.csv"
    expected = path.read_bytes().replace(b"trial,", b"run,")
    path.write_bytes(expected)
    report(SWEEP)
    assert path.read_bytes() == expected
    assert [path.name for path in SWEEP.rglob("*.new*")] == ["leaderboard.new.csv"]


@pytest.mark.parametrize("has_manifest", [False, True])
def test_sweep_keeps_edited_files_and_writes_beside_them(has_manifest, capsys):
    if has_manifest:
        finish_sweep(ExperimentDirectory(SWEEP))
    names = ["report.html", "tables/verdict.tex", "configs/trial-0001.yaml"]
    for name in [*names, "tables/notes.md"]:
        write_user_file(SWEEP / name)
    finish_sweep(ExperimentDirectory(SWEEP))
    note = capsys.readouterr().err
    for name in names:
        assert (SWEEP / name).read_text() == USER_TEXT
        assert (SWEEP / name.replace(".", ".new.")).exists()
        assert name in note
    assert report(SWEEP) == SWEEP / "report.new.html"
    for name in names:
        (SWEEP / name).unlink()
    assert report(SWEEP) == SWEEP / "report.html"
    assert not list(SWEEP.rglob("*.new*"))
    assert (SWEEP / "tables/notes.md").read_text() == USER_TEXT


def test_storage_keeps_edited_files_and_gets_damaged_ones_rebuilt():
    storage_directory = Path(shutil.copytree(SWEEP, "shared")).absolute()
    directory = ExperimentDirectory(SWEEP.absolute(), Storage(str(storage_directory)))
    directory.write_spec(directory.read_spec().model_copy(update={"storage": str(storage_directory)}))
    write_user_file("shared/tables/verdict.tex")
    damaged_names = ["evidence.json", "optuna.log", "tables/leaderboard.csv", "model.safetensors"]
    for name in damaged_names:
        truncate_file(storage_directory / name)
    finish_sweep(open_experiment_directory(directory.path))
    assert Path("shared/tables/verdict.tex").read_text() == USER_TEXT
    assert Path("shared/tables/verdict.new.tex").read_bytes() == (SWEEP / "tables/verdict.tex").read_bytes()
    for name in [*damaged_names, "report.html"]:
        assert (storage_directory / name).read_bytes() == (SWEEP / name).read_bytes()


def test_report_rebuilds_damaged_diagnostics_in_storage():
    spec = ExperimentDirectory(SWEEP).read_spec()
    ExperimentDirectory(SWEEP).write_spec(spec.model_copy(update={"storage": str(SWEEP.absolute())}))
    truncate_file(SWEEP / "evidence.json")
    assert "Hits, misses" in report(SWEEP, data="frames8").read_text()
    assert parse_diagnostics((SWEEP / "evidence.json").read_bytes())


def fill_with_zeros(path):
    path.write_bytes(bytes(64))


@pytest.mark.parametrize(
    ("has_manifest", "damage", "report_names"),
    [
        (True, truncate_file, ["report.html", "tables/verdict.csv"]),
        (True, fill_with_zeros, ["report.html", "tables/verdict.csv"]),
        (False, fill_with_zeros, ["report.html", "tables/verdict.csv"]),
        # Only its page shows that a table of release 0.1.0 is truncated and not edited.
        (False, truncate_file, ["report.html"]),
        (False, truncate_file, ["tables/verdict.csv"]),
    ],
)
def test_report_rebuilds_damaged_files(has_manifest, damage, report_names):
    if has_manifest:
        report(SWEEP)
    names = [*report_names, "configs/trial-0001.yaml", "evidence.json"]
    names += ["optuna.log", "curves.parquet", "repeats.parquet", "model.safetensors"]
    for name in names:
        damage(SWEEP / name)
    damaged_files = read_tree(SWEEP)
    assert "Hits, misses" in report(SWEEP).read_text()
    assert [name for name in names if (SWEEP / name).read_bytes() == damaged_files[SWEEP / name]] == []
    assert (SWEEP / "model.safetensors").read_bytes() == status(SWEEP).model.read_bytes()


def test_rebuilt_trials_table_keeps_its_run_ids():
    expected = pq.read_table(SWEEP / "trials.parquet")["mlflow_run_id"]
    truncate_file(SWEEP / "trials.parquet")
    report(SWEEP)
    assert pq.read_table(SWEEP / "trials.parquet")["mlflow_run_id"] == expected


@pytest.mark.parametrize("content", [b'{"of', b"[]", b"null", b"3", b"{}", b"\xff\x00", b"[" * 100_000], ids=len)
def test_malformed_diagnostics_are_rejected(content):
    assert parse_diagnostics(content) is None


def test_diagnostics_with_missing_key_or_changed_value_are_rejected():
    content = (SWEEP / "evidence.json").read_bytes()
    document = json.loads(content)
    model = document["models"][0]
    variants = [{key: value for key, value in document.items() if key != missing_key} for missing_key in document]
    variants += [document | {"models": [model | {key: None}]} for key in model]
    variants += [document | {"models": [model | {key: model[key][1:]}]} for key in ("pd", "noise", "erf")]
    variants.append(document | {"models": []})
    variants.append(json.loads(serialize_diagnostics(parse_diagnostics(content))) | {"frames": 1})
    assert [parse_diagnostics(json.dumps(variant).encode()) for variant in variants] == [None] * len(variants)


def test_diagnostics_keep_stored_format():
    content = (SWEEP / "evidence.json").read_bytes()
    diagnostics = parse_diagnostics(content)
    document = json.loads(serialize_diagnostics(diagnostics))
    del document["sha256"]
    assert document == json.loads(content)
    assert parse_diagnostics(serialize_diagnostics(diagnostics)) == diagnostics


def test_damaged_checkpoint_does_not_replace_model_copy(capsys):
    expected = (SWEEP / "model.safetensors").read_bytes()
    truncate_file(status(SWEEP).model)
    assert "Hits, misses" in report(SWEEP).read_text()
    assert "is damaged" in capsys.readouterr().err
    assert (SWEEP / "model.safetensors").read_bytes() == expected


def test_damaged_checkpoint_without_diagnostics_stops_report_but_not_sweep(capsys):
    delete_diagnostics()
    truncate_file(status(SWEEP).model)
    expected_files = read_tree(SWEEP)
    with pytest.raises(InputError, match=r"model-90\.safetensors .* is damaged"):
        report(SWEEP, data="frames8")
    assert read_tree(SWEEP) == expected_files
    finish_sweep(ExperimentDirectory(SWEEP))
    assert "is damaged" in capsys.readouterr().err
    assert not (SWEEP / "evidence.json").exists()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", True),
        (b"a,b\n1,", True),
        (b"a,b\n\0\0\0\0", True),
        (b"a,b\n", False),
        (b"a,b", False),
        (b"a,b\r\n1,2\r\n", False),
        ("a,é\n".encode("cp1252"), False),
        ("a,b\n".encode("utf-16"), False),
    ],
)
def test_damage_is_distinguished_from_edit(content, expected):
    assert is_damaged_text(content, b"a,b\n1,2\n") == expected


def test_protocol_refuses_only_foreign_table(tiny_dataset, other_dataset):
    options = SweepOptions("resunet", data=[tiny_dataset, other_dataset], out="protocol")
    Path("protocol").mkdir()
    pq.write_table(pa.table({"target": ["mine"]}), "protocol/targets.parquet")
    with pytest.raises(InputError, match=r"targets\.parquet"):
        plan_protocol(options, "one-source")
    row = dict.fromkeys(["sources", "model", "ranked_on", "target"], "") | dict.fromkeys(METRICS, 0.5)
    pq.write_table(pa.Table.from_pylist([row]), "protocol/targets.parquet")
    assert len(plan_protocol(options, "one-source")) == 2
