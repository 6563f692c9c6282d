"""The real search and confirmation, on simulated scores whose true means are known."""

import random

from benchmarks.simulation import simulate_sweep
from orchestrator.tasks import EvaluateResult, EvaluateTask, Phases, TaskFailure, TrainResult
from tests.helpers import simulate_search

SHORT_TRAINING = {"train.steps": 9}
LEARNING_RATE_SPACE = "search: {train.lr: [0.015, 0.01, 0.02, 0.03, 0.04, 0.05]}"
CONFIRMATION_ONLY = Phases(search=False)


def get_constant_iou(config):
    return 0.6


def build_scores(iou):
    return {"iou": iou, "niou": iou, "f1": iou, "pd": iou, "fa": 1e-5 * (1 - iou), "latency": 0.0}


def simulate_noisy_search(plan, get_true_iou=get_constant_iou):
    def get_score(config, steps):
        return (get_true_iou(config) or 0) + random.Random(str(config)).gauss(0, 0.02)

    return simulate_search(plan, get_score)


def simulate_confirmation(
    plan, journal, get_true_iou=get_constant_iou, rng=None, test_noise=0.002, phases=CONFIRMATION_ONLY
):
    """Run the confirmation at one step per second, and return the kind of each task: its stage, or `test`.

    All candidates share the noise of a seed, and both splits share the noise of a model. An IoU of None diverges.
    """
    rng = rng or random.Random(0)
    noise_by_seed, task_kinds = {}, []

    def run_task(task, trial, start_seconds):
        if isinstance(task, EvaluateTask):
            task_kinds.append("test")
            return EvaluateResult(build_scores(trial.results[0].scores["iou"] + rng.gauss(0, test_noise))), 0
        if trial.results:  # simulated tasks write no model file, so the coordinator asks to restore it
            return TrainResult(trial.steps, trial.results[-1].scores, frame_count=1, seconds=trial.seconds), 0
        task_kinds.append(trial.stage)
        true_iou = get_true_iou(trial.config)
        if true_iou is None:
            return TaskFailure("diverged", "DivergenceError", "NaN"), 0
        iou = true_iou + noise_by_seed.setdefault(trial.seed, rng.gauss(0, 0.02)) + rng.gauss(0, 0.02)
        steps = task.target_step
        return TrainResult(steps, build_scores(iou), frame_count=1, seconds=steps), steps

    simulate_sweep(plan.spec, plan.domains.frames, run_task, journal, phases)
    return task_kinds
