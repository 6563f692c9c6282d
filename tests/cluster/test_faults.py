"""Killed processes, failing trials, an MLflow outage and a full disk, on one machine."""

import os
import subprocess
import time
from collections import Counter

import pytest
from mlflow import MlflowClient

import orchestrator
from benchmarks.soak import run_soak_test
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.events import ResultEvent
from orchestrator.experiment.journal import Journal
from tests.helpers import COMMAND, TINY_CONFIG, TINY_OPTIONS, run_cli, wait_until
from tests.servers import get_free_port, run_mlflow_server

pytestmark = pytest.mark.slow
FAULTY_MODEL_SOURCE = """
import os, signal, sys, torch

class FaultyConv(torch.nn.Conv2d):
    def forward(self, x):
        is_training_step = self.training and x.shape[-1] == 32  # false when the network's outputs are probed
        fault = self.fault if is_training_step else ""
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "raises":
            raise KeyError("no such layer")
        if fault == "sticky" and "default_worker" in sys.argv[0] and not os.path.exists(MARKER_PATH):
            os.environ["CALL_COUNT"] = str(int(os.environ.get("CALL_COUNT", 0)) + 1)
            if os.environ["CALL_COUNT"] == "10":
                os.mkdir(MARKER_PATH)
        if os.environ.get("CALL_COUNT") == "10":
            raise RuntimeError("CUDA error: unspecified launch failure")
        if fault == "memory":
            torch.empty(2**50)
        return super().forward(x) * (float("nan") if fault == "nan" else 1)

def build(fault="none"):
    network = FaultyConv(1, 1, 3, padding=1)
    network.fault = fault
    return network
"""


def run_faulty_sweep(directory, data, search_yaml):
    (directory / "net.py").write_text(f"MARKER_PATH = '{directory}/marker'{FAULTY_MODEL_SOURCE}")
    fixed_params = "model.name: 'net.py:build', train.steps: 20, train.crop: 16, train.batch_size: 4"
    (directory / "space.yaml").write_text(f"set: {{{fixed_params}}}\n{search_yaml}")
    return orchestrator.sweep(directory / "space.yaml", data=data, out=directory / "out", confirm=False)


def wait_for_result(journal):
    wait_until(lambda: any(isinstance(event, ResultEvent) for event in journal.read_new_events()))


def has_ended(journal):
    journal.read_new_events()
    return journal.state.end is not None


def list_results(state):
    return [result for trial in state.trials for result in trial.results]


def test_sweep_loses_no_result_in_three_kills(tiny_dataset, tmp_path):
    assert run_soak_test(tmp_path, kill_count=3, seed=1, data=tiny_dataset) == 3


def test_failed_trials_record_their_cause(tiny_dataset, tmp_path):
    summary = run_faulty_sweep(tmp_path, tiny_dataset, "search: {model.fault: [none, nan, raises, memory, killed]}")
    rows = {row["model.fault"]: row for row in summary.trials}
    assert {fault: row["state"] for fault, row in rows.items()} == {
        "none": "complete",
        "nan": "diverged",
        "raises": "failed",
        "memory": "failed",
        "killed": "failed",
    }
    assert not rows["none"]["error"]
    assert rows["nan"]["error"].startswith("the loss was nan by step")
    assert rows["raises"]["error"].startswith("KeyError: 'no such layer'")
    assert rows["memory"]["error"].startswith("out of memory (RuntimeError")
    assert rows["killed"]["error"].startswith("its worker crashed 3 times,")
    assert [path.name for path in (tmp_path / "out/checkpoints").iterdir()] == ["trial-0000"]


def test_sticky_error_replaces_worker_and_fails_no_trial(tiny_dataset, tmp_path):
    summary = run_faulty_sweep(tmp_path, tiny_dataset, "search: {model.fault: [sticky], train.lr: [0.01, 0.02, 0.03]}")
    assert (tmp_path / "marker").exists()
    assert [row["error"] for row in summary.trials] == [None] * 3


def test_identical_initial_failures_end_sweep(tiny_dataset, tmp_path):
    with pytest.raises(orchestrator.RunError, match="the last error: KeyError: 'no such layer'"):
        run_faulty_sweep(tmp_path, tiny_dataset, "search: {model.fault: [raises], train.lr: {low: 0.01, high: 0.1}}")
    assert len(ExperimentDirectory(tmp_path / "out").read_state().trials) <= 6


def list_mlflow_runs(tracking_uri):
    client = MlflowClient(tracking_uri)
    experiment = client.get_experiment_by_name("erf_schedule-tiny")
    return client.search_runs([experiment.experiment_id]) if experiment else []


def test_mlflow_gets_each_result_once_after_outages(tiny_dataset, tmp_path):
    """The server is down when the sweep starts, and later for a minute."""
    port = get_free_port()
    tracking_uri = f"http://127.0.0.1:{port}"
    journal = Journal(tmp_path / "out/record.jsonl")
    options = ["--data", tiny_dataset, "--out", tmp_path / "out", "--tracking-uri", tracking_uri, "--workers", 1]
    options += ["--trials=30", "--set=train.steps=675", "--no-confirm", *TINY_OPTIONS]
    command = [*COMMAND, "sweep", "erf_schedule", *map(str, options)]

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sweep:
        wait_for_result(journal)
        with run_mlflow_server(tmp_path, port):
            wait_until(lambda: len(list_mlflow_runs(tracking_uri)) > 1)
        outage_start_time = time.time()
        wait_until(lambda: has_ended(journal))  # training does not wait for the server
        time.sleep(max(0, outage_start_time + 55 - time.time()))  # the server needs more than 5 s to start
        with run_mlflow_server(tmp_path, port):
            stderr = sweep.communicate(timeout=120)[1]
            runs = list_mlflow_runs(tracking_uri)
            client = MlflowClient(tracking_uri)
            curves = {run.data.tags.get("trial"): client.get_metric_history(run.info.run_id, "val_iou") for run in runs}
    assert sweep.returncode == 0
    assert "not up to date" not in stderr
    assert Counter((run.data.tags["role"], run.info.status) for run in runs) == {
        ("search", "FINISHED"): 30,
        ("sweep", "FINISHED"): 1,
    }
    for trial in journal.state.trials:
        assert sorted(point.step for point in curves[str(trial.number)]) == [result.steps for result in trial.results]


@pytest.fixture
def small_disk(tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", mount_point], capture_output=True).returncode:
        pytest.skip("needs permission to mount a tmpfs")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


def test_results_are_kept_after_full_disk_and_truncation(tiny_dataset, small_disk):
    directory = ExperimentDirectory(small_disk / "out")
    journal = Journal(directory.journal_path)
    options = ["--data", tiny_dataset, "--out", directory.path, "--trials", 20, "--no-confirm"]
    arguments = ["sweep", "erf_schedule", *map(str, options), "--set", "train.steps=180", *TINY_OPTIONS]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as sweep:
        wait_for_result(journal)
        while sweep.poll() is None:  # repeatedly, because the sweep also frees space
            subprocess.run(f"cat /dev/zero >> {small_disk}/filler", shell=True, capture_output=True)
        stderr = sweep.stderr.read()
    assert sweep.returncode == 1
    assert "Traceback" not in stderr
    assert "the disk is full" in stderr.splitlines()[-1]
    (small_disk / "filler").unlink()
    earlier_results = list_results(directory.read_state())
    assert run_cli(*arguments).returncode == 0

    model_path = orchestrator.status(directory.path).model
    expected_weights = model_path.read_bytes()
    for path in (*model_path.parent.glob("*.safetensors"), directory.journal_path):
        os.truncate(path, path.stat().st_size - 20)
    config = TINY_CONFIG | {"train.steps": 180}
    summary = orchestrator.sweep(
        "erf_schedule", data=tiny_dataset, out=directory.path, trials=20, confirm=False, set=config
    )
    assert (summary.model.read_bytes(), len(summary.trials)) == (expected_weights, 20)
    state = directory.read_state()
    results = list_results(state)
    assert all(result in results for result in earlier_results)
    assert not any(trial.failure for trial in state.trials)
    assert len(list((directory.path / "checkpoints").iterdir())) <= 14
