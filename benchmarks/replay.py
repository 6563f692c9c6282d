"""Count the training steps that each search method needs to reach an IoU, by replaying recorded learning curves.

The samplers and schedulers are the real ones; only the training is looked up. A search's quality is the best
validation IoU among the candidates that it has fully trained. Every method, the baseline too, is charged the steps
after which its mean quality over seeds first reaches the goal.
"""

import argparse
import logging
import math
import random
import warnings
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
from scipy.stats import spearmanr

from benchmarks.baseline_sweep import build_baseline_scheduler, build_baseline_searcher
from benchmarks.common import print_speedup, run_in_new_processes
from benchmarks.record_curves import CURVES_DIRECTORY, SPACE_PATH
from benchmarks.simulation import simulate_sweep
from orchestrator.api.options import SweepOptions
from orchestrator.api.plan import build_plan
from orchestrator.search.budget import BUDGETS
from orchestrator.tasks import TaskFailure, TrainResult

TRIAL_COUNT = BUDGETS["standard"].max_trials
PROMOTED_COUNT = 3  # in `run_single_promotion`
TARGET_SPEEDUP = 3


class CurveTable:
    """The recorded scores of every candidate at every rung, on one dataset."""

    def __init__(self, name):
        self.plan = build_plan(SweepOptions(SPACE_PATH))
        self.rungs = self.plan.spec.budget.rungs
        self.points = self.plan.candidates.list_points()
        rows = pq.read_table(CURVES_DIRECTORY / f"{name}.parquet").to_pylist()
        self._rows = {self._build_key(row, row["steps"]): row for row in rows}

    def get_scores(self, point, rung):
        """Return `iou`, `peak_iou` and `latency`, which are NaN where they were not recorded, as after divergence."""
        row = self._rows.get(self._build_key(point, rung), {})
        return {name: math.nan if row.get(name) is None else row[name] for name in ("iou", "peak_iou", "latency")}

    def list_scores(self, metric, rung):
        return [self.get_scores(point, rung)[metric] for point in self.points]

    def compute_rank_correlation(self, metric):
        """Return Spearman's correlation between `metric` at the first rung and the final IoU."""
        first_scores = self.list_scores(metric, self.rungs[0])
        final_ious = self.list_scores("iou", self.rungs[-1])
        return spearmanr(first_scores, final_ious, nan_policy="omit").statistic

    def _build_key(self, point, rung):
        return *(point[key] for key in self.plan.spec.search.parameters), rung


class SearchTrace:
    """Stands in for training in one search, and records its steps and its quality."""

    def __init__(self, table):
        self.table = table
        self.step_count = 0
        self.improvements = [(0, 0.0)]  # (step_count, quality)

    def train_candidate(self, point, start_step, target_step):
        """Count the steps from `start_step` to `target_step`, and return the scores there."""
        scores = self.table.get_scores(point, target_step)
        self.step_count += target_step - start_step
        _, quality = self.improvements[-1]
        if target_step == self.table.rungs[-1] and scores["iou"] > quality:
            self.improvements.append((self.step_count, scores["iou"]))
        return scores


def run_product_search(trace, seed, sampler):
    plan = trace.table.plan
    spec = plan.spec.model_copy(deep=True)
    spec.search.seed = seed
    spec.search.sampler = sampler
    spec.budget.max_trials = TRIAL_COUNT

    def run_task(task, trial, start_seconds):
        scores = trace.train_candidate(trial.values, trial.steps, task.target_step)
        if math.isnan(scores["iou"]):
            return TaskFailure("diverged", "DivergenceError", "the recorded training diverged"), 1.0
        return TrainResult(task.target_step, scores, frame_count=0, seconds=1.0), 1.0

    simulate_sweep(spec, plan.domains.frames, run_task)


def run_baseline_search(trace, seed, early_metric):
    """Call Tune's searcher and scheduler as Tune does. They see `early_metric` below the last rung, and IoU at it."""
    rungs = trace.table.rungs
    searcher = build_baseline_searcher(trace.table.plan.candidates.space, seed, metric="score")
    scheduler = build_baseline_scheduler(rungs, metric="score")
    for number in range(TRIAL_COUNT):
        trial = SimpleNamespace(trial_id=str(number))
        point = searcher.suggest(trial.trial_id)["point"]
        scheduler.on_trial_add(None, trial)
        for iteration, (start_step, target_step) in enumerate(pairwise([0, *rungs]), start=1):
            scores = trace.train_candidate(point, start_step, target_step)
            metric = "iou" if target_step == rungs[-1] else early_metric
            result = {"steps": target_step, "score": scores[metric], "training_iteration": iteration}
            if scheduler.on_trial_result(None, trial, result) == scheduler.STOP:
                break
            searcher.on_trial_result(trial.trial_id, result)
        scheduler.on_trial_complete(None, trial, result)
        searcher.on_trial_complete(trial.trial_id, result)


def run_random_search(trace, seed):
    for point in _sample_points(trace.table, seed):
        trace.train_candidate(point, 0, trace.table.rungs[-1])


def run_single_promotion(trace, seed):
    """Train random candidates to the first rung, and the `PROMOTED_COUNT` with the best `peak_iou` to the last."""
    rungs = trace.table.rungs

    def train_to_first_rung(point):
        return np.nan_to_num(trace.train_candidate(point, 0, rungs[0])["peak_iou"])

    ranked_points = sorted(_sample_points(trace.table, seed), key=train_to_first_rung, reverse=True)
    for point in ranked_points[:PROMOTED_COUNT]:
        trace.train_candidate(point, rungs[0], rungs[-1])


def _sample_points(table, seed):
    return random.Random(seed).sample(table.points, TRIAL_COUNT)


BASELINE = "baseline"
IOU_BASELINE = "baseline, ranking on iou"
PRODUCT = "orchestrator"
METHODS = {
    BASELINE: partial(run_baseline_search, early_metric="peak_iou"),
    IOU_BASELINE: partial(run_baseline_search, early_metric="iou"),
    PRODUCT: partial(run_product_search, sampler="structured"),
    "orchestrator, random sampler": partial(run_product_search, sampler="random"),
    "random search": run_random_search,
    "single promotion": run_single_promotion,
}


def replay_method(table_name, method_name, seed_count):
    """Return the mean quality over seeds after each step count, and the mean step count of a whole search."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    table = CurveTable(table_name)
    traces = [SearchTrace(table) for _ in range(seed_count)]
    for seed, trace in enumerate(traces):
        METHODS[method_name](trace, seed)
    return compute_mean_quality(traces), np.mean([trace.step_count for trace in traces])


def compute_mean_quality(traces):
    """Return an array that is indexed by step count. A search that has ended keeps its final quality."""
    qualities = np.zeros((len(traces), max(trace.step_count for trace in traces) + 1))
    for row, trace in zip(qualities, traces, strict=True):
        for step_count, quality in trace.improvements:
            row[step_count:] = quality
    return qualities.mean(axis=0)


def count_steps_to_goal(mean_quality, goal):
    """Return the first step count at which `mean_quality` reaches `goal`, or infinity."""
    step_counts = np.flatnonzero(mean_quality >= goal)
    return step_counts[0] if len(step_counts) else math.inf


def print_comparison(table_name, seed_count):
    table = CurveTable(table_name)
    best_iou = np.nanmax(table.list_scores("iou", table.rungs[-1]))
    print(f"{table_name}: the best IoU in the table is {best_iou:.4f}; {TRIAL_COUNT} trials, {seed_count} seeds")
    for metric in ("iou", "peak_iou"):
        correlation = table.compute_rank_correlation(metric)
        print(f"  rank correlation of {metric} at the first rung with the final IoU: {correlation:.2f}")

    results = run_in_new_processes(replay_method, [(table_name, name, seed_count) for name in METHODS])
    qualities = {}
    for name, (mean_quality, step_count) in zip(METHODS, results, strict=True):
        qualities[name] = mean_quality
        print(f"  {name:<30} final IoU {mean_quality[-1]:.4f} after {step_count:.0f} steps")

    # A method reaches its own final quality only with the last improvement of any seed, which counts against it.
    # So there is a second goal, which neither side of the ratio defines.
    for goal_name in (BASELINE, IOU_BASELINE):
        goal = qualities[goal_name][-1]
        print(f"  steps to IoU {goal:.4f}, the final quality of the {goal_name}:")
        step_counts = {name: count_steps_to_goal(mean_quality, goal) for name, mean_quality in qualities.items()}
        for name, step_count in step_counts.items():
            print(f"    {name:<30} {'never' if math.isinf(step_count) else step_count}")
        print_speedup(f"    {PRODUCT} against {BASELINE}", step_counts[BASELINE] / step_counts[PRODUCT], TARGET_SPEEDUP)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=sorted(path.stem for path in CURVES_DIRECTORY.glob("*.parquet")))
    parser.add_argument("--seeds", type=int, default=50)
    options = parser.parse_args()
    for table_name in options.tables:
        print_comparison(table_name, options.seeds)


if __name__ == "__main__":
    main()
