"""One real sweep with its confirmation, on a dataset whose name needs escaping, and all of its outputs."""

import csv
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import mlflow
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import orchestrator
from orchestrator.data.images import read_frame
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.tracking.mlflow_database import get_store_uri
from tests.helpers import COMMAND, TINY_CONFIG, read_mask, run_cli, run_cli_json, save_image, write_dataset
from tests.servers import get_free_port

DATASET_NAME = "=1+1 <img src=x onerror=alert(1)> $a_b$"
SPACE = "extends: erf_schedule\nsearch: {train.lr: [0.015, 0.02]}"
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    root = tmp_path_factory.mktemp("confirmed")
    write_dataset(root / DATASET_NAME / "train", 24)
    write_dataset(root / DATASET_NAME / "test", 8, first_seed=100)
    (root / "space.yaml").write_text(SPACE)
    return {
        "space": root / "space.yaml",
        "data": root / DATASET_NAME,
        "out": root / "out",
        "budget": "quick",
        "set": TINY_CONFIG | {"train.steps": 90},
        "workers": 1,
    }


@pytest.fixture(scope="module")
def summary(options):
    return orchestrator.sweep(**options)


@contextmanager
def open_browser_page(**settings):
    offline_arguments = [
        "--disable-quic",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline_arguments)
        yield browser.new_context(viewport={"width": 1400, "height": 900}, **settings).new_page()


def test_test_masks_affect_no_decision(summary, options, tmp_path):
    data = shutil.copytree(options["data"], tmp_path / DATASET_NAME)
    for path in (data / "test/masks").iterdir():
        save_image(path, np.full((32, 32), 255, np.uint8))
    other = orchestrator.sweep(**options | {"data": data, "out": tmp_path / "out"})

    def get_decisions(sweep):
        state = ExperimentDirectory(sweep.folder).read_state()
        trials = [
            (trial.values, trial.seed, [(result.steps, result.scores["iou"]) for result in trial.results])
            for trial in state.trials + state.replicates
        ]
        return trials, sweep.verdict.winner.values, sweep.model.read_bytes()

    assert get_decisions(other) == get_decisions(summary)
    assert other.verdict.winner.scores["iou"].mean < 0.1 < 0.8 < summary.verdict.winner.scores["iou"].mean
    comparison = orchestrator.report(summary.folder, other.folder, out=tmp_path / "both.html").read_text()
    assert "Every sweep has the same winner" in comparison
    assert "<img src=x" not in comparison


def test_later_confirm_finds_undertrained_candidate_worse(tiny_dataset, tmp_path):
    (tmp_path / "space.yaml").write_text("search: {train.lr: [0.015, 1e-6]}")
    output_directory, dataset = tmp_path / "out", shutil.copytree(tiny_dataset, tmp_path / "data")
    config = TINY_CONFIG | {"train.steps": 90}
    summary = orchestrator.sweep(tmp_path / "space.yaml", data=dataset, out=output_directory, confirm=False, set=config)
    assert not summary.verdict
    moved_dataset = dataset.rename(tmp_path / "moved")
    with pytest.raises(orchestrator.InputError, match="Give its path with --data"):
        orchestrator.confirm(output_directory)
    verdict = run_cli_json("confirm", output_directory, "--seeds", 3, "--data", moved_dataset)["verdict"]
    assert verdict["call"] == "worse"
    assert (verdict["winner"]["values"], verdict["winner"]["seeds"]) == ({"train.lr": 0.015}, 3)
    assert "so it is worse." in (output_directory / "report.html").read_text()


@needs_browser
def test_report_works_in_offline_browser(summary):
    with open_browser_page(offline=True) as page:
        error_events = []
        for event_name in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event_name, lambda event: error_events.append(event))
        page.goto((summary.folder / "report.html").as_uri())
        assert page.inner_text("#verdict") == summary.verdict.sentence
        assert DATASET_NAME in page.inner_text("h1")
        titles = set(page.locator("h2").all_inner_texts())
        assert {
            "Leaderboard",
            "Parameter importance",
            "Robustness to noise",
            "Effective receptive fields (ERFs)",
        } < titles
        assert "SSR" not in page.inner_text("body")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("#table-leaderboard svg").count() == 12
        page.click("#table-leaderboard th:first-child")
        assert page.locator("#table-leaderboard td:first-child").all_inner_texts() == list(map(str, range(11, -1, -1)))
        assert not error_events


@needs_browser
def test_mlflow_ui_compares_three_trials(summary):
    with subprocess.Popen(
        [*COMMAND, "ui", summary.folder, "--port", str(get_free_port())], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            link = re.search(r"http://\S+", server.stdout.readline())[0]
            with open_browser_page() as page:
                page.set_default_timeout(60_000)
                page.goto(link)
                for row in range(3):
                    page.locator(f".ag-pinned-left-cols-container [row-index='{row}'] .ag-checkbox-input").click()
                page.get_by_text("val_iou").first.wait_for(state="attached")
                page.get_by_role("button", name="Compare", exact=True).click()
                page.get_by_text("Comparing 3 Runs").first.wait_for()
                page.get_by_text("schedule.family").first.wait_for()
        finally:
            server.send_signal(signal.SIGINT)


def test_dataset_name_is_escaped_in_tables(summary):
    [row, *_] = csv.DictReader((summary.folder / "tables/leaderboard.csv").read_text().splitlines())
    assert DATASET_NAME in row["protocol"]
    assert (
        r"\textless{}img src=x onerror=alert(1)\textgreater{} \$a\_b\$"
        in (summary.folder / "tables/verdict.tex").read_text()
    )


def test_report_is_rebuilt_without_data_or_models(summary, tmp_path):
    for name in ("record.jsonl", "evidence.json"):
        shutil.copy(summary.folder / name, tmp_path)
    (tmp_path / "spec.json").write_text(
        (summary.folder / "spec.json").read_text().replace('"source": "/', '"source": "/gone/')
    )
    assert orchestrator.report(tmp_path).read_bytes() == (summary.folder / "report.html").read_bytes()


def test_registered_mlflow_model_matches_predict(summary, options, tmp_path):
    images = options["data"] / "test/images"
    assert run_cli_json("predict", summary.folder, images, "--out", tmp_path / "masks", "--overlays")["frames"] == 8
    scores = orchestrator.score(tmp_path / "masks", masks=images.with_name("masks"))
    assert scores["iou"] == orchestrator.evaluate(summary.folder)["iou"] > 0.8
    assert "already holds other files" in run_cli("predict", summary.folder, images, "--out", images).stderr

    copy_directory = shutil.copytree(summary.folder, tmp_path / "moved")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", get_store_uri(copy_directory / "mlflow.db"))
        client = mlflow.MlflowClient()
        [parent] = client.search_runs(["0"], "tags.role = 'sweep'")
        assert len(client.search_runs(["0"], "tags.role = 'confirmation'")) == len(
            ExperimentDirectory(copy_directory).read_state().replicates
        )
        assert "report.html" in [artifact.path for artifact in client.list_artifacts(parent.info.run_id)]
        mlflow.register_model(parent.data.tags["model_uri"], "detector")
        model_directory = mlflow.artifacts.download_artifacts("models:/detector/1", dst_path=str(tmp_path / "model"))
    np.save(tmp_path / "frames.npy", (read_frame(images / "f00.png") / 255).astype(np.float32)[None, None])
    program = "import sys, mlflow, numpy; model = mlflow.pyfunc.load_model(sys.argv[1])\n"
    program += "numpy.save('out', model.predict(numpy.load('frames.npy')))"
    subprocess.run([COMMAND[0], "-c", program, model_directory], check=True, cwd=tmp_path, env=os.environ)
    assert np.array_equal(np.load(tmp_path / "out.npy")[0, 0] > 0.5, read_mask(tmp_path / "masks/f00.png"))


def test_train_reproduces_trial_from_its_config(summary, options, tmp_path):
    config = summary.folder / f"configs/trial-{summary.best['trial']:04d}.yaml"
    assert orchestrator.train(config, data=options["data"], out=tmp_path, threads=1)["iou"] == summary.best["val_iou"]
