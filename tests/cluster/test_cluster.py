"""Sweeps on a Ray cluster on loopback, with S3 and MLflow servers. Each worker node has two CPUs and a logical GPU."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

import orchestrator
from orchestrator.cluster.jobs import JobClient
from orchestrator.cluster.subprocesses import start_child_process
from orchestrator.experiment.events import ResultEvent, TaskStartEvent, WorkerFailureEvent
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.remote import read_remote_journal
from orchestrator.fileio.storage import Storage
from tests.helpers import COMMAND, TINY_CONFIG, TINY_OPTIONS, run_cli, run_cli_json, wait_until
from tests.servers import SECRET, get_free_port, run_mlflow_server, run_s3_server

pytestmark = pytest.mark.slow
TOKEN = secrets.token_hex(32)

# Each worker creates the file "NODE GPU PID" in `barrier_directory`, and blocks until there are two such files. After
# 30 steps of one task it also blocks while the file `pause` exists.
BARRIER_MODEL_SOURCE = """
import os, pathlib, time, torch

class BarrierConv(torch.nn.Conv2d):
    call_count = 0

    def forward(self, x):
        import ray
        if self.training and ray.is_initialized() and ray.get_gpu_ids():  # false in the checks before the trials
            self.call_count += 1
            directory = pathlib.Path(self.barrier_directory)
            node_id = ray.get_runtime_context().get_node_id()[:8]
            (directory / f"{node_id} {ray.get_gpu_ids()[0]} {os.getpid()}").touch()
            while len(list(directory.glob("* *"))) < 2 or (self.call_count > 30 and (directory / "pause").exists()):
                time.sleep(0.05)
        return super().forward(x)

def build(barrier_directory="", kernel_size=3):
    network = BarrierConv(1, 1, kernel_size, padding="same")
    network.barrier_directory = barrier_directory
    return network
"""


class ClusterController:
    """A client of the program ray_cluster.py."""

    def __init__(self, process, dashboard_port, directory):
        self.process = process
        self.directory = directory
        self.cache_by_node = {}  # of the running worker nodes
        self.address = json.loads(process.stdout.readline())
        self.dashboard_url = f"http://127.0.0.1:{dashboard_port}"

    def send_request(self, **request):
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def set_node_count(self, count):
        while len(self.cache_by_node) < count:
            cache_directory = self.directory / secrets.token_hex(4)
            node_id = self.send_request(cache=str(cache_directory))
            self.cache_by_node[node_id] = cache_directory
        while len(self.cache_by_node) > count:
            self.kill_node(next(iter(self.cache_by_node)))

    def kill_node(self, node_id):
        self.send_request(kill=node_id)
        del self.cache_by_node[node_id]

    def kill_training_workers(self):
        """Kill the worker processes that are running a task, and return whether there was one."""
        workers = [
            process
            for process in psutil.Process(self.process.pid).children(recursive=True)
            if process.name().startswith("ray::") and ".train" in "".join(process.cmdline())
        ]
        for worker in workers:
            worker.kill()
        return bool(workers)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    dashboard_port = get_free_port()
    client_variables = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": TOKEN,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    cluster_variables = {
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_AUTH_TOKEN": TOKEN,
    }
    arguments = [str(Path(__file__).with_name("ray_cluster.py")), str(dashboard_port)]
    with run_s3_server() as s3_variables, pytest.MonkeyPatch.context() as patch, (directory / "log").open("wb") as log:
        for name, value in (s3_variables | client_variables).items():
            patch.setenv(name, value)
        with start_child_process(arguments, log, variables=cluster_variables) as process:
            yield ClusterController(process, dashboard_port, directory)


def test_worker_that_fits_no_node_is_rejected(cluster, tiny_dataset, tmp_path):
    cluster.set_node_count(0)
    with pytest.raises(orchestrator.InputError, match=r"needs one CPU and one GPU, which no node"):
        orchestrator.sweep(
            "backbone", data=tiny_dataset, out=tmp_path / "out", address=cluster.address, gpus_per_trial=0.5
        )
    assert not list(tmp_path.glob("out/*"))


def test_storage_that_nodes_cannot_read_is_rejected(cluster, tiny_dataset, tmp_path):
    cluster.set_node_count(2)
    storage = "s3://sweeps/unshared"
    options = ["--data", tiny_dataset, "--out", tmp_path / "out", "--address", cluster.address, "--storage", storage]
    with run_s3_server() as other_s3_variables:
        process = run_cli("sweep", "backbone", *options, env=os.environ | other_s3_variables)
    assert process.returncode == 2
    assert process.stderr.count(f"does not share {storage}") == 2
    assert not list(tmp_path.glob("out/*"))


def test_wrong_token_is_rejected(cluster):
    process = run_cli("jobs", "list", "--address", cluster.dashboard_url, env=os.environ | {"RAY_AUTH_TOKEN": "wrong"})
    assert process.returncode == 2
    assert "Authentication failed" in process.stderr


def write_barrier_space(directory):
    """Write `directory/space.yaml`, which extends a file beside the barrier model. Return the barrier's directory."""
    barrier_directory = directory / "custom"
    barrier_directory.mkdir()
    (barrier_directory / "net.py").write_text(BARRIER_MODEL_SOURCE)
    (barrier_directory / "base.yaml").write_text(
        "set: {model.name: 'net.py:build'}\nsearch: {model.kernel_size: {low: 1, high: 31, step: 2}}"
    )
    (directory / "space.yaml").write_text(
        f"extends: custom/base.yaml\nset: {{train.crop: 16, model.barrier_directory: '{barrier_directory}'}}"
    )
    return barrier_directory


def test_submitted_sweep_resumes_after_stop(cluster, tiny_dataset, tmp_path):
    cluster.set_node_count(2)
    barrier_directory = write_barrier_space(tmp_path)
    (barrier_directory / "pause").touch()
    address_option = ["--address", cluster.dashboard_url]
    storage = Storage("s3://sweeps/submitted")
    job_client = JobClient(cluster.dashboard_url)

    def has_ended(job_id):
        return job_client.client.get_job_status(job_id).is_terminal()

    def read_events():
        return [json.loads(line) for line in read_remote_journal(storage).splitlines()]

    with run_mlflow_server(tmp_path, get_free_port()) as tracking_uri:
        command = ["--", "sweep", "space.yaml", "--data", tiny_dataset, "--storage", storage.uri, "--no-confirm"]
        command += ["--tracking-uri", tracking_uri, "--gpus-per-trial", 0.5, "--trials", 16, "--set", "train.steps=135"]
        job_id = run_cli_json("submit", *address_option, *command, cwd=tmp_path)["job"]
        wait_until(lambda: any(event["event"] == "result" for event in read_events()) or has_ended(job_id))
        assert not has_ended(job_id), job_client.get_job_log(job_id)

        stop_time = time.time()
        assert "has stopped" in run_cli("jobs", "stop", job_id, *address_option).stdout
        earlier_events = read_events()
        assert earlier_events[-1]["reason"] == "interrupted"
        assert earlier_events[-1]["time"] - stop_time < 10
        worker_count_by_gpu = Counter(path.name.rpartition(" ")[0] for path in barrier_directory.glob("* *"))
        assert worker_count_by_gpu == {f"{node_id} 0": 1 for node_id in cluster.cache_by_node}

        (barrier_directory / "pause").unlink()
        process = run_cli("submit", *address_option, "--wait", *command, cwd=tmp_path)
        assert process.returncode == 0, process.stdout + process.stderr
        assert "Resuming" in process.stdout
        assert "has run all its trials" in process.stdout
        mlflow_client = MlflowClient(tracking_uri)
        runs = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("space-tiny").experiment_id])
    assert Counter((run.data.tags["role"], run.info.status) for run in runs) == {
        ("search", "FINISHED"): 16,
        ("sweep", "FINISHED"): 1,
    }
    assert read_events()[: len(earlier_events)] == earlier_events
    assert [job["state"] for job in run_cli_json("jobs", "list", *address_option)["jobs"]] == ["stopped", "succeeded"]

    # Each node has cached the dataset once.
    assert [len(list(cache.glob("*.arrow"))) for cache in cluster.cache_by_node.values()] == [1, 1]

    # No output contains a credential.
    stored_content = b"".join(storage.read_bytes(name) for name in storage.list_files(""))
    job_log = run_cli("jobs", "logs", job_id, *address_option).stdout
    all_output = f"{stored_content} {runs} {process.stdout} {job_log}"
    assert TOKEN not in all_output
    assert SECRET not in all_output

    # The commands that read a sweep need only its storage.
    assert len(run_cli_json("status", storage.uri, cwd=tmp_path)["trials"]) == 16
    assert "Hits, misses" in (tmp_path / run_cli_json("report", storage.uri, cwd=tmp_path)["report"]).read_text()
    assert (tmp_path / run_cli_json("export", storage.uri, "--format", "pt2", cwd=tmp_path)["pt2"]).is_file()


def test_trial_resumes_after_worker_and_node_failure(cluster, tiny_dataset, tmp_path):
    cluster.set_node_count(1)
    [first_node_id] = cluster.cache_by_node
    journal = Journal(tmp_path / "out/record.jsonl")
    options = ["--data", tiny_dataset, "--out", tmp_path / "out", "--address", cluster.address, "--gpus-per-trial", 1]
    options += ["--trials", 1, "--set", "train.steps=1800", "--no-confirm", *TINY_OPTIONS]
    events = []

    def count_events(event_type):
        assert sweep.poll() in (None, 0), sweep.stderr.read()
        events.extend(journal.read_new_events())
        return sum(isinstance(event, event_type) for event in events)

    with subprocess.Popen([*COMMAND, "sweep", "erf_schedule", *map(str, options)], stderr=subprocess.PIPE) as sweep:
        # The rungs end at steps 200, 600 and 1800. The worker is killed in the second, and the node in the third.
        wait_until(lambda: count_events(TaskStartEvent) >= 2 and cluster.kill_training_workers())
        wait_until(lambda: count_events(WorkerFailureEvent) >= 1 and count_events(ResultEvent) >= 2)
        cluster.kill_node(first_node_id)
        cluster.set_node_count(1)
        stderr = sweep.communicate(timeout=200)[1]
    assert sweep.returncode == 0, stderr
    assert count_events(WorkerFailureEvent) >= 2
    [trial] = journal.state.trials
    [second_node_id] = cluster.cache_by_node
    assert [result.placement["node"] for result in trial.results] == [first_node_id, first_node_id, second_node_id]

    # A trial that had restarted from step 0 would have reported the earlier steps' losses again.
    results = [event for event in events if isinstance(event, ResultEvent)]
    assert all(result.losses[0][0] > previous.steps for previous, result in pairwise(results))

    config = TINY_CONFIG | {"train.steps": 1800}
    orchestrator.train("rfonet", data=tiny_dataset, out=tmp_path / "reference", set=config, threads=1)
    expected_weights = (tmp_path / "reference/model.safetensors").read_bytes()
    assert (tmp_path / "out/model.safetensors").read_bytes() == expected_weights
