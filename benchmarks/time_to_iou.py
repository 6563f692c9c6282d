"""Measure the time in which the `fast` recipe reaches the validation IoU that the baseline has after 10 minutes.

This compares two training recipes on the paper's RFONet. Every run has one core, and validation is not timed.
"""

import argparse
import math
import time
from statistics import mean, stdev

import torch

from benchmarks.baseline_training import BATCH_SIZE, FLIP_OVERRIDES, LEARNING_RATE, BaselineTrainer
from benchmarks.common import print_speedup, run_in_new_processes, use_resume_file
from benchmarks.step import create_trainer
from orchestrator.config.schema import resolve_config
from orchestrator.data.dataset import load_datasets
from orchestrator.evaluation.evaluator import evaluate_detector
from orchestrator.inference.device import configure_cpu_runtime

BASELINE_SECONDS = 600
TARGET_SPEEDUP = 10
SEEDS = (0, 1, 2)
VALIDATION_SECONDS = (10, 20, 30, 45, 60, 90, 120, 180, 300, 600)  # of training
TARGET_INDEX = VALIDATION_SECONDS.index(BASELINE_SECONDS // TARGET_SPEEDUP)
EMA_MODEL_SECONDS = 1  # reserved before each validation for `build_ema_model`, which is timed
TUNING_SECONDS = 100
# Pairs of batch size and learning rate.
TUNING_GRID = ((1, 4e-4), (1, 1e-3), (1, 3e-3), (1, 1e-2), (2, 8e-4), (2, 2e-3), (2, 6e-3), (4, 6e-3))


def train_baseline(data, seed, seconds, batch_size, learning_rate):
    """Return the `steps` and the validation `iou` after `seconds`."""
    torch.set_num_threads(1)
    splits = load_datasets(data)[0].splits
    trainer = BaselineTrainer({}, splits["train"], seed, batch_size, learning_rate)
    step_count = trainer.train_for_seconds(seconds)
    return {"steps": step_count, "iou": trainer.compute_metrics(splits["val"])["iou"]}


def train_product(data, seed, goal_iou):
    """Return (seconds, IoU) for each validation, at least up to `TARGET_INDEX` and then until `goal_iou` is reached."""
    splits = load_datasets(data)[0].splits
    curve, training_seconds = [], 0.0
    with configure_cpu_runtime(threads=1):
        trainer = create_trainer(resolve_config(FLIP_OVERRIDES), [splits["train"]], seed)
        for index, validation_seconds in enumerate(VALIDATION_SECONDS):
            start_time = time.perf_counter() - training_seconds
            while time.perf_counter() - start_time < validation_seconds - EMA_MODEL_SECONDS:
                trainer.enqueue_step()
            training_seconds = time.perf_counter() - start_time
            detector = trainer.build_ema_model()
            seconds = time.perf_counter() - start_time
            iou = evaluate_detector(detector, [splits["val"]])["iou"]
            curve.append((seconds, iou))
            if index >= TARGET_INDEX and iou >= goal_iou:
                break
    return curve


def find_seconds_to_goal(curve, goal_iou):
    return next((seconds for seconds, iou in curve if iou >= goal_iou), math.inf)


def tune_baseline(data, resume_path):
    argument_lists = [(data, 0, TUNING_SECONDS, *pair) for pair in TUNING_GRID]
    results = run_in_new_processes(train_baseline, argument_lists, resume_path=resume_path)
    for (batch_size, learning_rate), result in zip(TUNING_GRID, results, strict=True):
        print(f"batch {batch_size}, learning rate {learning_rate}: IoU {result['iou']:.3f}, {result['steps']} steps")


def compare_recipes(sources, resume_path):
    runs = [(data, seed) for data in sources for seed in SEEDS]
    baseline_arguments = [(*run, BASELINE_SECONDS, BATCH_SIZE, LEARNING_RATE) for run in runs]
    baseline_results = run_in_new_processes(train_baseline, baseline_arguments, resume_path=resume_path)
    baseline_ious = {run: result["iou"] for run, result in zip(runs, baseline_results, strict=True)}
    goal_ious = {data: mean(baseline_ious[data, seed] for seed in SEEDS) for data in sources}
    product_arguments = [(data, seed, goal_ious[data]) for data, seed in runs]
    curves = dict(zip(runs, run_in_new_processes(train_product, product_arguments), strict=True))
    for data in sources:
        print(data)
        print_comparison([baseline_ious[data, seed] for seed in SEEDS], [curves[data, seed] for seed in SEEDS])


def print_comparison(baseline_ious, curves):
    """Print the results on one dataset. Both arguments have an item for each of `SEEDS`."""
    ious_by_label = {
        f"baseline at {BASELINE_SECONDS} s": baseline_ious,
        f"fast recipe at {VALIDATION_SECONDS[TARGET_INDEX]} s": [curve[TARGET_INDEX][1] for curve in curves],
    }
    for label, ious in ious_by_label.items():
        print(f"  {label}: IoU {mean(ious):.3f}, standard deviation {stdev(ious):.3f} between seeds")
    for seed, baseline_iou, curve in zip(SEEDS, baseline_ious, curves, strict=True):
        curve_text = ", ".join(f"{iou:.3f} at {seconds:.0f} s" for seconds, iou in curve)
        print(f"  seed {seed}: baseline {baseline_iou:.3f}; fast recipe {curve_text}")
    mean_seconds = mean(find_seconds_to_goal(curve, mean(baseline_ious)) for curve in curves)
    print_speedup("time to the baseline's final IoU", BASELINE_SECONDS / mean_seconds, TARGET_SPEEDUP)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="datasets, each with frames of one size")
    parser.add_argument("--tune", action="store_true", help="compare the baseline's batch sizes and learning rates")
    options = parser.parse_args()
    with use_resume_file("time_to_iou") as resume_path:
        if options.tune:
            tune_baseline(options.data[0], resume_path)
        else:
            compare_recipes(options.data, resume_path)


if __name__ == "__main__":
    main()
