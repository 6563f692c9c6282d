"""Measure the wall time per nearly empty trial with tracking on, and how it and the memory change over 1,000 trials."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.baseline_sweep import BaselineSweepConfig, run_baseline_sweep
from benchmarks.common import CLI_COMMAND, print_speedup
from orchestrator.api.options import SweepOptions
from orchestrator.api.plan import build_plan
from orchestrator.experiment.directory import JOURNAL_FILE
from orchestrator.experiment.journal import Journal

MODEL_VALUES = {"channels": 1, "stages": 1, "blocks": 1, "schedule": "1"}
SPACE_YAML = f"""
set:
  model: {MODEL_VALUES}
  train: {{steps: 9, crop: 0, batch_size: 2, contrast_window: 0}}
search:
  train.lr: {{low: 1e-3, high: 1e-1, log: true}}
"""
STARTUP_TRIAL_COUNT = 2  # these are created before the workers have started, so they are not timed
WINDOW_TRIAL_COUNT = 100
MIN_TRIAL_COUNT = WINDOW_TRIAL_COUNT * 3 // 2 + 1
BASELINE_TRIAL_COUNT = 60
TARGET_SPEEDUP = 10


def write_tiny_dataset(root):
    rng = np.random.default_rng(0)
    for index in range(12):
        row, column = rng.integers(12, size=2)
        mask = np.zeros((16, 16), np.uint8)
        mask[row : row + 3, column : column + 3] = 255
        image = mask // 2 + rng.integers(60, size=mask.shape, dtype=np.uint8)
        for name, pixels in (("images", image), ("masks", mask)):
            (root / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / name / f"{index}.png")


def measure_baseline_seconds(plan):
    """Return the baseline's seconds per trial. To leave out start-up, timing begins after one trial per worker."""
    frames, worker_count = plan.domains.frames, plan.resources.worker_count
    config = BaselineSweepConfig(
        space=plan.candidates.space,
        model_values=MODEL_VALUES,
        train_frames=frames["train"][0],
        val_frames=frames["val"][0],
        rungs=plan.spec.budget.rungs,
        worker_count=worker_count,
        max_trials=BASELINE_TRIAL_COUNT,
    )
    end_seconds_by_trial = {row["trial"]: row["seconds"] for row in run_baseline_sweep(config)}
    end_seconds = sorted(end_seconds_by_trial.values())
    return (end_seconds[-1] - end_seconds[worker_count - 1]) / (len(end_seconds) - worker_count)


def run_product_sweep(space_path, data_directory, output_directory, trial_count):
    """Return the sweep's state, the Unix time of the command's exit, and memory samples by trial count.

    A sample is the resident megabytes of the driver and of the command.
    """
    command = [*CLI_COMMAND, "sweep", space_path, "--data", data_directory, "--out", output_directory]
    command += ["--no-confirm", "--trials", str(trial_count)]
    journal, memory_samples = Journal(output_directory / JOURNAL_FILE), {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as sweep:
        while sweep.poll() is None:
            time.sleep(0.5)
            journal.read_new_events()
            created_count = len(journal.state.trials)
            if 0 < created_count < trial_count:
                memory_samples[created_count] = [
                    process.memory_info().rss >> 20 for process in (*sweep.children(), sweep)
                ]
    assert sweep.returncode == 0
    return journal.state, time.time(), memory_samples


def print_window(trials, memory_samples, first_number):
    last_number, middle_number = first_number + WINDOW_TRIAL_COUNT, first_number + WINDOW_TRIAL_COUNT // 2
    seconds = (trials[last_number].created_time - trials[first_number].created_time) / WINDOW_TRIAL_COUNT
    nearest_count = min(memory_samples, key=lambda count: abs(count - middle_number))
    driver_megabytes, command_megabytes = memory_samples[nearest_count]
    print(
        f"  trials {first_number} to {last_number}: {seconds:.3f} s each; "
        f"driver {driver_megabytes} MB, command {command_megabytes} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trial_count = parser.parse_args().trials
    if trial_count < MIN_TRIAL_COUNT:
        parser.error(f"--trials must be at least {MIN_TRIAL_COUNT}, got {trial_count}")
    with tempfile.TemporaryDirectory() as directory:
        space_path = Path(directory, "space.yaml")
        data_directory, output_directory = Path(directory, "data"), Path(directory, "out")
        write_tiny_dataset(data_directory)
        space_path.write_text(SPACE_YAML)
        plan = build_plan(SweepOptions(space_path, data=data_directory, out=output_directory))

        state, exit_time, memory_samples = run_product_sweep(space_path, data_directory, output_directory, trial_count)
        timed_trials = state.trials[STARTUP_TRIAL_COUNT:]
        product_seconds = (exit_time - timed_trials[0].created_time) / len(timed_trials)
        print(
            f"orchestrator: {product_seconds:.3f} s per trial over {trial_count} trials, "
            f"including {exit_time - state.end.time:.1f} s of tracking after the last"
        )
        for first_number in (WINDOW_TRIAL_COUNT // 2, trial_count - WINDOW_TRIAL_COUNT - 1):
            print_window(state.trials, memory_samples, first_number)

        baseline_seconds = measure_baseline_seconds(plan)
    print(f"baseline: {baseline_seconds:.3f} s per trial over {BASELINE_TRIAL_COUNT} trials")
    print_speedup("time per trial", baseline_seconds / product_seconds, TARGET_SPEEDUP)


if __name__ == "__main__":
    main()
