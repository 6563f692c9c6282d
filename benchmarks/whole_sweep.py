"""Measure the wall time in which a sweep reaches the best validation IoU of a 30-minute baseline sweep.

The two sweeps train with different recipes, so the ratio measures the recipe and not the orchestration.
"""

import argparse
import json
import subprocess
import tempfile
import time

import torch

from benchmarks.baseline_sweep import BaselineSweepConfig, run_baseline_sweep
from benchmarks.baseline_training import FLIP_OVERRIDES, BaselineTrainer
from benchmarks.common import CLI_COMMAND, print_speedup, run_in_new_processes, use_resume_file
from benchmarks.step import CPU, measure_step_seconds
from orchestrator.api.options import SweepOptions
from orchestrator.api.plan import build_plan
from orchestrator.search.budget import TRIAL_TIME_FRACTION

SPACE_NAME = "erf_schedule"
BASELINE_SECONDS = 1800
TARGET_SPEEDUP = 10


def run_timed_baseline(data, seconds):
    """Return the validations of a baseline sweep in which a full trial has the product's fraction of `seconds`."""
    plan = build_plan(SweepOptions(SPACE_NAME, data=data))
    train_frames, val_frames = plan.domains.frames["train"][0], plan.domains.frames["val"][0]
    torch.set_num_threads(1)
    step_seconds = measure_step_seconds(BaselineTrainer({}, train_frames, 0).step, CPU, warmup_count=2, repeat_count=5)
    max_steps = int(TRIAL_TIME_FRACTION * seconds / step_seconds)
    config = BaselineSweepConfig(
        space=plan.candidates.space,
        model_values={},
        train_frames=train_frames,
        val_frames=val_frames,
        rungs=[max_steps // 9, max_steps // 3, max_steps],
        worker_count=plan.resources.worker_count,
        max_seconds=seconds,
    )
    return run_baseline_sweep(config)


def run_timed_product(data, seconds):
    """Return the wall seconds and the JSON summary of a new sweep with a `--time` of `seconds`."""
    with tempfile.TemporaryDirectory() as output_directory:
        command = [*CLI_COMMAND, "sweep", SPACE_NAME, "--data", data, "--out", output_directory]
        command += ["--time", f"{seconds}s", "--no-confirm", "--json"]
        command += [f"--set={key}={value}" for key, value in FLIP_OVERRIDES.items()]
        start_time = time.perf_counter()
        process = subprocess.run(command, capture_output=True, check=True)
        return time.perf_counter() - start_time, json.loads(process.stdout)


def compare_sweeps(data, time_budgets, resume_path):
    [rows] = run_in_new_processes(run_timed_baseline, [(data, BASELINE_SECONDS)], resume_path=resume_path)
    best_row = max(rows, key=lambda row: row["iou"])
    trial_count = len({row["trial"] for row in rows})
    print(f"baseline: {trial_count} trials, best IoU {best_row['iou']:.3f} at {best_row['seconds']:.0f} s", flush=True)
    for time_budget in time_budgets:
        wall_seconds, summary = run_timed_product(data, time_budget)
        best_trial = summary["best"]
        print(
            f"orchestrator: {len(summary['trials'])} trials, "
            f"IoU {best_trial['val_iou']:.3f} on {best_trial['val_frames']} frames, {wall_seconds:.0f} s",
            flush=True,
        )
        if best_trial["val_iou"] >= best_row["iou"]:
            print_speedup("against the baseline's whole time", BASELINE_SECONDS / wall_seconds, TARGET_SPEEDUP)
            print(f"against the baseline's time to its best IoU: {best_row['seconds'] / wall_seconds:.1f}x")
            return
    print("no sweep reached the baseline's best IoU")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset with frames of one size")
    parser.add_argument(
        "--times",
        type=int,
        nargs="+",
        default=[90, 170, 300, 600],
        help="the seconds of each new sweep, tried in order",
    )
    options = parser.parse_args()
    with use_resume_file("whole_sweep") as resume_path:
        compare_sweeps(options.data, options.times, resume_path)


if __name__ == "__main__":
    main()
