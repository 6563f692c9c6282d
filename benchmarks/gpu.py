"""Run the GPU tests, and measure a whole standard sweep on one GPU against plain Ray Tune."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.baseline_throughput import measure_baseline_throughput
from benchmarks.common import CHECKOUT_ROOT, CLI_COMMAND, format_target_status, print_speedup
from orchestrator.data.dataset import load_datasets
from orchestrator.experiment.directory import JOURNAL_FILE
from orchestrator.experiment.events import TaskStartEvent
from orchestrator.experiment.journal import Journal

TARGET_STEPS_PER_SECOND = 800
TARGET_SWEEP_SECONDS = 240
TARGET_FIRST_TASK_SECONDS = 10
TARGET_SPEEDUP = 5
BASELINE_PROCESS_COUNTS = (1, 2, 4)
TEST_TIMEOUT_SECONDS = 100
SWEEP_TIMEOUT_SECONDS = 270


def run_gpu_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-n", "8", "tests/engine/test_gpu.py"]
    subprocess.run(command, cwd=CHECKOUT_ROOT, check=True, timeout=TEST_TIMEOUT_SECONDS)


def measure_sweep(data, output_directory, options=("--budget", "standard")):
    """Print the rows of the sweep, and return its steps per second. A sweep that is too slow is interrupted."""
    start_time = time.time()
    command = [*CLI_COMMAND, "sweep", "erf_schedule", "--data", data, "--out", output_directory, *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sweep:
        try:
            assert sweep.wait(SWEEP_TIMEOUT_SECONDS) == 0
        except subprocess.TimeoutExpired:
            sweep.send_signal(signal.SIGINT)
    seconds = time.time() - start_time

    journal = Journal(output_directory / JOURNAL_FILE)
    events = journal.read_new_events()
    first_task_time = next(event.time for event in events if isinstance(event, TaskStartEvent))
    step_count = sum(trial.steps for trial in (*journal.state.trials, *journal.state.replicates))
    steps_per_second = step_count / (events[-1].time - first_task_time)
    first_task_seconds = first_task_time - start_time
    status = format_target_status(steps_per_second >= TARGET_STEPS_PER_SECOND)
    print(f"{step_count:,} steps, {steps_per_second:.0f} per second (target {TARGET_STEPS_PER_SECOND}: {status})")
    status = format_target_status(seconds <= TARGET_SWEEP_SECONDS)
    outcome = "interrupted" if sweep.returncode else "finished"
    print(f"{outcome} after {seconds:.0f} s (target {TARGET_SWEEP_SECONDS} s: {status})")
    status = format_target_status(first_task_seconds <= TARGET_FIRST_TASK_SECONDS)
    print(f"first task after {first_task_seconds:.1f} s (target {TARGET_FIRST_TASK_SECONDS} s: {status})", flush=True)
    return steps_per_second


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the dataset; the targets are for IRSTD-1K")
    data = parser.parse_args().data
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    if not torch.cuda.device_count():
        sys.exit("This benchmark needs a GPU, but PyTorch sees none.")
    run_gpu_tests()
    train_frames = [dataset.splits["train"] for dataset in load_datasets(data)]
    with tempfile.TemporaryDirectory() as directory:
        steps_per_second = measure_sweep(data, Path(directory, "sweep"))
    baseline_rates = []
    for process_count in BASELINE_PROCESS_COUNTS:
        baseline_rates.append(measure_baseline_throughput(train_frames, process_count))
        print(f"plain Ray Tune at 1/{process_count} GPU per trial: {baseline_rates[-1]:.0f} steps per second")
    print_speedup(
        f"steps per second on {torch.cuda.get_device_name()}", steps_per_second / max(baseline_rates), TARGET_SPEEDUP
    )


if __name__ == "__main__":
    main()
