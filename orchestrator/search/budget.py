"""Converting a named budget, a trial count or a time into rungs and seed counts."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.config.complexity import MAX_FORWARD_COST, count_scoring_batches
from orchestrator.config.recipe import MAX_STEPS
from orchestrator.config.schema import Config
from orchestrator.data.domains import FramesBySplit, count_frames
from orchestrator.experiment.spec import Budget, ConfirmationBudget, SearchConfig
from orchestrator.search.cost_model import (
    STARTUP_SECONDS,
    CostModel,
    count_confirmation_tasks,
    estimate_confirmation,
    estimate_makespan,
)
from orchestrator.search.rungs import get_min_complete_count, plan_rungs


@dataclass(frozen=True)
class BudgetPreset:
    max_trials: int
    max_steps: int | None  # None for the paper's number of epochs
    confirmation: ConfirmationBudget


# The smallest confirmation that gives a verdict, for a time that the others do not fit.
MINIMAL_CONFIRMATION = ConfirmationBudget(
    finalist_count=1, selection_seed_count=1, verdict_seed_count=2, family_count=0
)
_QUICK_CONFIRMATION = ConfirmationBudget(finalist_count=2, selection_seed_count=2, verdict_seed_count=3, family_count=0)
_FULL_CONFIRMATION = ConfirmationBudget(finalist_count=3, selection_seed_count=2, verdict_seed_count=5, family_count=2)
BUDGETS = {
    "quick": BudgetPreset(12, 200, _QUICK_CONFIRMATION),
    "standard": BudgetPreset(54, 2700, _FULL_CONFIRMATION),
    "paper": BudgetPreset(27, None, _FULL_CONFIRMATION),
}

# The planned fractions of `--time`.
TRIAL_TIME_FRACTION = 0.4  # for one fully trained trial, if there is no confirmation
CONFIRMATION_TIME_FRACTION = 0.55
MINIMAL_CONFIRMATION_TIME_FRACTION = 0.65
ROWS_TIME_FRACTION = 0.8  # for training all rows and confirming them
DIAGNOSTICS_TIME_FRACTION = 0.025
# For stopping Ray and writing the tables, the report's plots and the MLflow model.
OUTPUT_SECONDS = 12.0

MIN_TRIAL_STEPS = 9
MIN_CONFIRMED_STEPS = 100  # shorter trials are too noisy to be worth confirming
# A fixed step count is confirmed if this fraction of it fits the planned time.
MIN_FIXED_STEPS_FRACTION = 0.8
# Below the last rung, validation takes about this fraction of the training time so far.
VALIDATION_TIME_FRACTION = 0.2
MIN_VAL_FRAMES = 16
MAX_SAMPLED_VAL_FRACTION = 0.7  # from here on, all frames are used


@dataclass(frozen=True)
class BudgetPlanner:
    search: SearchConfig
    example_config: Config
    frames: FramesBySplit
    slot_count: int
    cost: CostModel | None  # needed only for a timed sweep

    def plan_budget(
        self, name: str | None, max_trials: int | None, max_seconds: float | None, confirm: bool, stored: Budget | None
    ) -> Budget:
        """Return the budget for these options. `stored` is the budget of the sweep's previous run."""
        has_only_time = bool(max_seconds and not name)  # then the trial count does not end the sweep early
        name = name or self._get_default_name(stored)
        preset = BUDGETS[name]
        confirmation = _QUICK_CONFIRMATION if has_only_time else preset.confirmation
        if self.search.rows:
            is_limited = max_trials and max_trials != preset.max_trials
            max_trials = min(max_trials, len(self.search.rows)) if max_trials and is_limited else len(self.search.rows)
        elif not max_trials and not has_only_time:
            max_trials = preset.max_trials

        is_unchanged = stored is not None and (stored.name, stored.max_seconds) == (name, max_seconds)
        fixed_steps = self._get_fixed_steps(stored, is_unchanged)
        train_frame_count = count_frames(self.frames)["train"]
        max_steps = fixed_steps or preset.max_steps or self.example_config.compute_paper_steps(train_frame_count)
        if stored and is_unchanged and max_seconds:
            confirm = confirm and stored.has_confirmation
            confirmation = stored.confirmation
        elif max_seconds:
            fitting = self._select_confirmation(confirmation, max_seconds, fixed_steps) if confirm else None
            confirm = fitting is not None
            confirmation = fitting or confirmation
            if not fixed_steps:
                fitting_steps = max(MIN_TRIAL_STEPS, self._compute_fitting_steps(max_seconds, fitting))
                max_steps = min(max_steps, _round_to_two_digits(fitting_steps))

        rungs = plan_rungs(max_steps, stored.rungs if stored else (), use_halving=not self.search.rows)
        stored_fractions = stored.val_fractions if stored else []
        diagnostics_seconds = DIAGNOSTICS_TIME_FRACTION * max_seconds if confirm and max_seconds else 0
        return Budget(
            name=name,
            max_trials=max_trials,
            max_seconds=max_seconds,
            finalization_seconds=OUTPUT_SECONDS + diagnostics_seconds,
            rungs=rungs,
            val_fractions=stored_fractions + self._compute_val_fractions(rungs)[len(stored_fractions) :],
            has_confirmation=confirm,
            confirmation=confirmation,
        )

    def _get_default_name(self, stored: Budget | None) -> str:
        if stored:
            return stored.name
        return "quick" if all(dataset.synthetic for dataset in self.search.sources) else "standard"

    def _get_fixed_steps(self, stored: Budget | None, is_unchanged: bool) -> int | None:
        """Return the step count that the space or the previous run dictates."""
        parameters = self.search.parameters
        if options := parameters.get("train.steps"):
            return max(options["choice"]) if "choice" in options else int(options["high"])
        if "train.steps" in self.search.fixed_params:
            return self.search.fixed_params["train.steps"]
        # A learning rate that decays to zero ties a trial to the step count that it started with.
        is_decay_searched = "train.decay" in parameters or "train.recipe" in parameters
        can_extend = self.example_config.train.decay == "average" and not is_decay_searched
        if stored and (is_unchanged or not can_extend):
            return stored.max_steps
        return None

    def _select_confirmation(
        self, preferred: ConfirmationBudget, max_seconds: float, fixed_steps: int | None
    ) -> ConfirmationBudget | None:
        min_steps = MIN_FIXED_STEPS_FRACTION * fixed_steps if fixed_steps else MIN_CONFIRMED_STEPS
        for confirmation in (preferred, MINIMAL_CONFIRMATION):
            if self._compute_fitting_steps(max_seconds, confirmation) >= min_steps:
                return confirmation
        return None

    def _compute_fitting_steps(self, max_seconds: float, confirmation: ConfirmationBudget | None) -> int:
        """Return the largest step count of a fully trained trial that `max_seconds` allows."""
        cost = self.cost
        assert cost
        row_count = len(self.search.rows)
        if row_count:
            time_fraction = ROWS_TIME_FRACTION
        elif confirmation == MINIMAL_CONFIRMATION:
            time_fraction = MINIMAL_CONFIRMATION_TIME_FRACTION
        else:
            time_fraction = CONFIRMATION_TIME_FRACTION if confirmation else TRIAL_TIME_FRACTION

        def estimate_seconds(step_count: int) -> float:
            if not row_count and not confirmation:
                trials_per_slot = max(1, get_min_complete_count(self.search.objectives) / self.slot_count)
                return trials_per_slot * cost.estimate_training(step_count, val_fraction=0)
            seconds = estimate_makespan([cost.estimate_training(step_count)] * row_count, self.slot_count)
            if confirmation:
                counts = count_confirmation_tasks(self.search, confirmation)
                seconds += estimate_confirmation(cost, counts, step_count, self.slot_count)
            return seconds

        available_seconds = time_fraction * (max_seconds - STARTUP_SECONDS)
        return bisect_right(range(1, MAX_STEPS + 1), available_seconds, key=estimate_seconds)

    def _compute_val_fractions(self, rungs: Sequence[int]) -> list[float]:
        min_fraction = MIN_VAL_FRAMES / count_frames(self.frames)["val"]
        validation_steps = MAX_FORWARD_COST * count_scoring_batches(self.example_config, self.frames["val"])
        fractions = []
        for rung in rungs[:-1]:
            fraction = max(min_fraction, VALIDATION_TIME_FRACTION * rung / validation_steps)
            fractions.append(round(fraction, 6) if fraction < MAX_SAMPLED_VAL_FRACTION else 1.0)
        return [*fractions, 1.0]


def _round_to_two_digits(value: int) -> int:
    return round(value, 1 - int(math.log10(value)))
