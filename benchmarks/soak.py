"""Kill a sweep with SIGKILL at random times, resume it each time, and check that no result is lost or repeated."""

import argparse
import os
import random
import subprocess
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from benchmarks.common import CLI_COMMAND
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.events import ResultEvent, TaskStartEvent
from orchestrator.experiment.journal import Journal
from orchestrator.tracking.mlflow_database import DEFAULT_EXPERIMENT_ID
from orchestrator.tracking.mlflow_store import open_store

FIXED_PARAMS = {
    "model.channels": 4,
    "model.stages": 1,
    "model.blocks": 1,
    "train.batch_size": 4,
    "train.crop": 16,
    "train.steps": 405,
}
TRIALS_PER_KILL = 12
STARTUP_KILL_PROBABILITY = 0.25
MAX_STARTUP_KILL_SECONDS = 8  # after the command's start
MAX_RUNNING_KILL_SECONDS = 1.5  # after the run's first result
EXIT_TIMEOUT_SECONDS = 15


def list_descendants(process):
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def list_orphans(descendants, marker_variable):
    """Return the live processes among `descendants`, and those that started later and inherited `marker_variable`."""
    processes = set(descendants)
    for process in psutil.process_iter(["environ"]):
        if marker_variable in (process.info["environ"] or {}):
            processes.add(process)
    return [process for process in processes if is_process_alive(process)]


def is_process_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_result(sweep, journal):
    while sweep.poll() is None and not any(isinstance(event, ResultEvent) for event in journal.read_new_events()):
        time.sleep(0.05)


def run_and_kill_sweep(command, journal_path, rng):
    """Kill either the command or its driver process, and return whether the sweep was still running."""
    marker_variable, journal = f"SOAK_{uuid.uuid4().hex}", Journal(journal_path)
    environment = os.environ | {marker_variable: "1"}
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as sweep:
        if rng.random() < STARTUP_KILL_PROBABILITY:
            time.sleep(rng.uniform(0, MAX_STARTUP_KILL_SECONDS))
        else:
            wait_for_result(sweep, journal)
            time.sleep(rng.uniform(0, MAX_RUNNING_KILL_SECONDS))
        descendants, was_running = list_descendants(sweep), sweep.poll() is None
        with suppress(psutil.NoSuchProcess):
            rng.choice([sweep, *sweep.children()[:1]]).kill()
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    while orphans := list_orphans(descendants, marker_variable):
        assert time.monotonic() < deadline, f"orphans: {[process.cmdline() for process in orphans]}"
        time.sleep(0.1)
    return was_running


def assert_no_task_was_repeated(directory):
    finished_tasks = set()
    for event in Journal().apply_lines(directory.journal_path.read_bytes(), directory.journal_path):
        if isinstance(event, TaskStartEvent):
            is_repeated = (event.trial_number, event.rung) in finished_tasks
            assert not is_repeated, f"trial {event.trial_number} was trained to rung {event.rung} again"
        elif isinstance(event, ResultEvent):
            finished_tasks.add((event.trial_number, event.rung))


def assert_outputs_are_complete(directory, trial_count):
    rows = pq.read_table(directory.path / "trials.parquet").to_pylist()
    assert len(rows) == len({row["model.schedule"] for row in rows}) == trial_count
    assert {row["state"] for row in rows} == {"complete", "pruned"}
    runs = open_store(directory).search_runs([DEFAULT_EXPERIMENT_ID], max_results=50_000)
    assert Counter(run.data.tags["role"] for run in runs) == {"sweep": 1, "search": trial_count}
    assert {run.info.status for run in runs} == {"FINISHED"}


def run_soak_test(output_directory, kill_count, seed, data="synthetic-sky"):
    """Start and kill a sweep `kill_count` times, finish it, and return how many kills hit a running sweep."""
    directory = ExperimentDirectory(output_directory)
    trial_count = TRIALS_PER_KILL * kill_count
    rng = random.Random(seed)
    command = [*CLI_COMMAND, "sweep", "erf_schedule", "--data", str(data), "--out", str(output_directory)]
    command += ["--trials", str(trial_count), "--no-confirm"]
    command += [f"--set={key}={value}" for key, value in FIXED_PARAMS.items()]
    journal_path, hit_count, complete_lines = directory.journal_path, 0, b""
    for _ in range(kill_count):
        if run_and_kill_sweep(command, journal_path, rng):
            hit_count += 1
        content = journal_path.read_bytes() if journal_path.exists() else b""
        assert content.startswith(complete_lines), "the journal lost an event"
        complete_lines = content[: content.rfind(b"\n") + 1]
    subprocess.run(command, check=True, capture_output=True)

    assert journal_path.read_bytes().startswith(complete_lines), "the journal lost an event"
    assert_no_task_was_repeated(directory)
    assert_outputs_are_complete(directory, trial_count)
    return hit_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        hit_count = run_soak_test(Path(directory), options.kills, options.seed)
    print(f"{hit_count} kills of a running sweep: no result was lost or repeated, and no process was left running")


if __name__ == "__main__":
    main()
