"""The one estimate of how long tasks take. Budgets, promotion, the confirmation, `--dry-run` and progress all use it.

A `CostModel` comes from a timed step before a sweep, and from a trial's results during it.
"""

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean

from orchestrator.config.complexity import FORWARD_COST, count_evaluation_batches
from orchestrator.config.schema import Config
from orchestrator.data.domains import FramesBySplit
from orchestrator.experiment.ranking import rank_rungs
from orchestrator.experiment.spec import ConfirmationBudget, SearchConfig, Spec
from orchestrator.experiment.state import ExperimentState, Trial
from orchestrator.search.rungs import REDUCTION_FACTOR, get_min_complete_count
from orchestrator.search_spaces.controls import has_controls

STARTUP_SECONDS = 15
# Promotion does not wait for all trials, so it passes somewhat more than one in `REDUCTION_FACTOR`.
_EARLY_PROMOTION_FACTOR = 1.25
_TASK_OVERHEAD_SECONDS = 0.1


@dataclass(frozen=True)
class CostModel:
    """The seconds that one config takes in one slot."""

    step_seconds: float
    val_seconds: float  # for all validation frames
    test_seconds: float

    @classmethod
    def from_step_time(cls, step_seconds: float, config: Config, frames: FramesBySplit) -> CostModel:
        def estimate_evaluation(split: str) -> float:
            if not frames[split]:
                return 0.0
            return step_seconds * FORWARD_COST * count_evaluation_batches(config, frames[split])

        return cls(step_seconds, estimate_evaluation("val"), estimate_evaluation("test"))

    @classmethod
    def from_trial(cls, trial: Trial, frame_counts: Mapping[str, int]) -> CostModel:
        """`trial` must have a result."""
        training_seconds = trial.seconds - sum(result.validation_seconds for result in trial.results)
        latency = trial.results[-1].scores["latency"]
        return cls(training_seconds / trial.steps, latency * frame_counts["val"], latency * frame_counts["test"])

    @classmethod
    def from_mean(cls, costs: Sequence[CostModel]) -> CostModel:
        return cls(
            mean(cost.step_seconds for cost in costs),
            mean(cost.val_seconds for cost in costs),
            mean(cost.test_seconds for cost in costs),
        )

    def estimate_training(self, step_count: int, val_fraction: float = 1.0) -> float:
        """Return the seconds for `step_count` steps and for validating on `val_fraction` of the frames."""
        return self.step_seconds * step_count + self.val_seconds * val_fraction


@dataclass(frozen=True)
class ConfirmationTaskCounts:
    selection: int
    verdict: int
    test: int


def estimate_makespan(task_seconds: Iterable[float], slot_count: int) -> float:
    """Return the wall time if each task in turn goes to the slot that is free first."""
    end_times = [0.0] * slot_count
    for seconds in task_seconds:
        heapq.heapreplace(end_times, end_times[0] + seconds)
    return max(end_times)


def count_confirmation_tasks(search: SearchConfig, budget: ConfirmationBudget) -> ConfirmationTaskCounts:
    """Return the tasks of a confirmation whose candidates are not known yet."""
    contender_count = 1 + budget.finalist_count
    if search.rows:
        contender_count = min(contender_count, len(search.rows))
        trained_count = tested_count = len(search.rows)
    else:
        trained_count = tested_count = 2  # the reference and the challenger
        if has_controls(search.parameters):
            trained_count += 1 + budget.family_count
    return ConfirmationTaskCounts(
        selection=contender_count * budget.selection_seed_count if contender_count > 1 else 0,
        verdict=trained_count * budget.verdict_seed_count,
        test=tested_count * budget.verdict_seed_count,
    )


def estimate_confirmation(cost: CostModel, counts: ConfirmationTaskCounts, max_steps: int, slot_count: int) -> float:
    """Return the wall time of both stages. The second starts when the first has ended."""
    training_seconds = cost.estimate_training(max_steps)
    selection_tasks = [training_seconds] * counts.selection
    verdict_tasks = [training_seconds] * counts.verdict + [cost.test_seconds] * counts.test
    return estimate_makespan(selection_tasks, slot_count) + estimate_makespan(verdict_tasks, slot_count)


def estimate_trials_per_rung(spec: Spec, trial_count: int) -> list[float]:
    min_count = trial_count if spec.search.rows else min(trial_count, get_min_complete_count(spec.search.objectives))
    counts = [float(trial_count)]
    for _ in spec.budget.rungs[1:]:
        counts.append(max(min_count, counts[-1] / REDUCTION_FACTOR * _EARLY_PROMOTION_FACTOR))
    return counts


def estimate_search(cost: CostModel, spec: Spec, task_counts: Sequence[float], slot_count: int) -> float:
    """Return the wall time of `task_counts` tasks per rung. Only the tasks of the lower rungs overlap across rungs."""
    seconds, previous_rung = 0.0, 0
    for rung, val_fraction, count in zip(spec.budget.rungs, spec.budget.val_fractions, task_counts, strict=True):
        if rung == spec.budget.max_steps:
            tasks_per_slot: float = math.ceil(round(count) / slot_count)
        else:
            tasks_per_slot = max(count / slot_count, min(count, 1))
        task_seconds = cost.estimate_training(rung - previous_rung, val_fraction) + _TASK_OVERHEAD_SECONDS
        seconds += tasks_per_slot * task_seconds
        previous_rung = rung
    return seconds


def estimate_sweep(cost: CostModel, spec: Spec, trial_count: int, slot_count: int) -> float:
    """Return the wall time of a new sweep, from the command's start to its end."""
    budget = spec.budget
    seconds = STARTUP_SECONDS + budget.finalization_seconds
    seconds += estimate_search(cost, spec, estimate_trials_per_rung(spec, trial_count), slot_count)
    if budget.has_confirmation:
        counts = count_confirmation_tasks(spec.search, budget.confirmation)
        seconds += estimate_confirmation(cost, counts, budget.max_steps, slot_count)
    return seconds


def estimate_remaining_seconds(
    spec: Spec,
    state: ExperimentState,
    elapsed: float,
    *,
    frame_counts: Mapping[str, int],
    trial_count: int | None,
    slot_count: int,
) -> float | None:
    """Return the time left in a running sweep of `trial_count` trials, or None if nothing indicates it yet."""
    budget = spec.budget
    max_seconds = None if budget.max_seconds is None else max(0.0, budget.max_seconds - elapsed)
    if not trial_count or not state.has_result:
        return max_seconds
    cost = CostModel.from_mean([CostModel.from_trial(trial, frame_counts) for trial in state.trials if trial.results])
    seconds = 0.0
    if not state.search_end:
        expected_counts = estimate_trials_per_rung(spec, trial_count)
        task_counts = [
            max(0.0, expected_count - len(ranking.results))
            for expected_count, ranking in zip(expected_counts, rank_rungs(state.trials, spec), strict=True)
        ]
        seconds += estimate_search(cost, spec, task_counts, slot_count)
    if budget.has_confirmation:
        counts = _subtract_finished_tasks(count_confirmation_tasks(spec.search, budget.confirmation), state)
        seconds += estimate_confirmation(cost, counts, budget.max_steps, slot_count)
    running_trials = [trial for trial in state.trials + state.replicates if trial.running_rung]
    if running_trials:
        seconds = max(0.0, seconds - mean(elapsed - trial.task_start_elapsed for trial in running_trials))
    return seconds if max_seconds is None else min(seconds, max_seconds)


def _subtract_finished_tasks(counts: ConfirmationTaskCounts, state: ExperimentState) -> ConfirmationTaskCounts:
    finished_stages = [replicate.stage for replicate in state.replicates if replicate.has_outcome]
    tested_count = sum(replicate.test_result is not None for replicate in state.replicates)
    return ConfirmationTaskCounts(
        selection=0 if state.winner else max(0, counts.selection - finished_stages.count("selection")),
        verdict=max(0, counts.verdict - finished_stages.count("verdict")),
        test=max(0, counts.test - tested_count),
    )
