"""Asynchronous successive halving with promotion (ASHA; Li et al., 2020), within a trial count or a time.

Every trial pauses at every rung. Each decision is a function of the sweep's state, so a resumed sweep decides as an
uninterrupted one would.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from orchestrator.experiment.ranking import rank_rungs
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import Trial
from orchestrator.search.cost_model import CostModel
from orchestrator.search.rungs import REDUCTION_FACTOR, get_min_complete_count

# The factor by which the remaining training of the top-ranked trials may exceed its estimate.
TIME_SAFETY_FACTOR = 1.3
# When time is short, a partial promotion must add this fraction of the trial's time so far to be worth a validation.
_MIN_EXTENSION_FRACTION = 0.25
_RECENT_TRIAL_COUNT = 20


class _RankedTrial(NamedTuple):
    trial: Trial
    rung_index: int  # of the highest rung reached
    is_promotable: bool


@dataclass(frozen=True)
class AshaPolicy:
    spec: Spec
    frame_counts: Mapping[str, int]

    def select_next_trial(
        self, trials: Sequence[Trial], can_add_trial: bool, slot_count: int, remaining_seconds: float
    ) -> tuple[Trial | None, int] | None:
        """Return a trial, or None for a new one, and the rung to train it to. Return None if nothing can start yet."""
        first_rung = self.spec.budget.rungs[0]
        for trial in trials:
            is_interrupted = trial.running_rung is None and (trial.pending_rung or not trial.has_outcome)
            if is_interrupted:
                return trial, trial.pending_rung or first_rung

        ranked_trials = self._rank_trials(trials)
        top_trials = [
            entry
            for entry in ranked_trials[: get_min_complete_count(self.spec.search.objectives)]
            if self._is_paused(entry.trial) and self._is_worth_extending(entry, remaining_seconds)
        ]
        if top_trials and remaining_seconds < self._estimate_completion(top_trials, slot_count):
            return self._promote_trial(top_trials[0])
        for entry in ranked_trials:
            is_ready = entry.is_promotable and self._is_paused(entry.trial)
            if is_ready and self._estimate_promotion(entry, entry.rung_index + 1) < remaining_seconds:
                return self._promote_trial(entry)
        if can_add_trial:
            recent_seconds = [trial.results[0].seconds for trial in trials[-_RECENT_TRIAL_COUNT:] if trial.results]
            if remaining_seconds > median(recent_seconds or [0]):
                return None, first_rung
        lowest_running_rung = min((trial.running_rung for trial in trials if trial.running_rung), default=math.inf)
        for entry in top_trials:
            if lowest_running_rung > self.spec.budget.rungs[entry.rung_index]:  # no running trial can outrank it
                return self._promote_trial(entry)
        return None

    def _rank_trials(self, trials: Sequence[Trial]) -> list[_RankedTrial]:
        """Return the top-ranked and the promotable trials, ordered by their highest rung and then by their score."""
        min_count = get_min_complete_count(self.spec.search.objectives)
        promotes_all = bool(self.spec.search.rows)  # also when a larger budget adds a rung
        ranked_trials: list[_RankedTrial] = []
        numbers_at_higher_rungs: set[int] = set()
        for rung_index, ranking in reversed(list(enumerate(rank_rungs(trials, self.spec)))):
            numbers, sort_keys = ranking.ranked_numbers, ranking.sort_keys
            for number in numbers:
                # The comparison is strict, so neither a tie nor one of the first two results is promoted.
                is_promotable = promotes_all or sort_keys[number] > sort_keys[numbers[len(numbers) // REDUCTION_FACTOR]]
                if not is_promotable and len(ranked_trials) >= min_count:
                    break
                if number not in numbers_at_higher_rungs and not trials[number].failure:
                    ranked_trials.append(_RankedTrial(trials[number], rung_index, is_promotable))
            numbers_at_higher_rungs.update(numbers)
        return ranked_trials

    def _is_paused(self, trial: Trial) -> bool:
        return trial.running_rung is None and not trial.is_complete(self.spec.budget.max_steps)

    def _promote_trial(self, entry: _RankedTrial) -> tuple[Trial, int]:
        return entry.trial, self.spec.budget.rungs[entry.rung_index + 1]

    def _is_worth_extending(self, entry: _RankedTrial, remaining_seconds: float) -> bool:
        """When time is short, a top-ranked trial trains for as long as it can, if that adds enough steps."""
        cost = CostModel.from_trial(entry.trial, self.frame_counts)
        validation_seconds = cost.estimate_training(0, self.spec.budget.val_fractions[entry.rung_index + 1])
        min_seconds = _MIN_EXTENSION_FRACTION * entry.trial.seconds + TIME_SAFETY_FACTOR * validation_seconds
        return remaining_seconds > min(min_seconds, self._estimate_promotion(entry, entry.rung_index + 1))

    def _estimate_completion(self, entries: Sequence[_RankedTrial], slot_count: int) -> float:
        """Return the seconds to reserve for training `entries` to the last rung."""
        seconds = [self._estimate_promotion(entry, len(self.spec.budget.rungs) - 1) for entry in entries]
        return TIME_SAFETY_FACTOR * max(*seconds, sum(seconds) / slot_count)

    def _estimate_promotion(self, entry: _RankedTrial, rung_index: int) -> float:
        """Return the seconds for training `entry` to that rung, with a validation at each rung on the way."""
        trial, budget = entry.trial, self.spec.budget
        rung = budget.rungs[rung_index]
        step_count = min(rung, trial.get_max_steps(rung)) - trial.steps
        total_val_fraction = sum(budget.val_fractions[entry.rung_index + 1 : rung_index + 1])
        return CostModel.from_trial(trial, self.frame_counts).estimate_training(step_count, total_val_fraction)
