"""The first phase of a sweep: generating candidates and promoting the best of them."""

import math
import sys
from collections import Counter
from collections.abc import Mapping

from orchestrator.experiment.events import EndReason
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import Trial
from orchestrator.search.asha import AshaPolicy
from orchestrator.search.generator import CandidateGenerator

# If this many trials fail with the same type of error before any has a result, the cause is not in the candidates.
MAX_INITIAL_FAILURES = {"failed": 4, "diverged": 12}
# A sampler that learns from results gets at most this fraction of the budget's trials ahead of them.
MAX_BATCH_FRACTION = 1 / 6
MIN_BATCH_SIZE = 8


class Exploration:
    def __init__(self, spec: Spec, journal: Journal, frame_counts: Mapping[str, int]) -> None:
        self.spec = spec
        self.journal = journal
        self.state = journal.state
        self.policy = AshaPolicy(spec, frame_counts)
        self.generator = CandidateGenerator(spec, self.state.trials)
        self.is_space_exhausted = False

    def select_next_trial(self, slot_count: int, remaining_seconds: float) -> tuple[Trial, int] | None:
        """Return a trial and the rung to train it to, or None if nothing can start now. A new trial is journaled."""
        if not self.state.trials:  # however short its time, a sweep trains something
            remaining_seconds = math.inf
        if self._has_exceeded_failure_limit() or (remaining_seconds <= 0 and self.state.has_result):
            return None
        selection = self.policy.select_next_trial(
            self.state.trials, self._can_add_trial() and self._has_room_in_batch(), slot_count, remaining_seconds
        )
        if selection is None:
            return None
        trial, rung = selection
        trial = trial or self._add_trial()
        if trial is None:  # with no candidate left, the policy may promote one
            return self.select_next_trial(slot_count, remaining_seconds)
        return trial, rung

    def count_reserved_slots(self) -> int:
        """Return the number of slots that the search's running and next tasks need."""
        running_count = sum(trial.running_rung is not None for trial in self.state.trials)
        if self._can_add_trial():
            return max(running_count, self._get_batch_size())
        return running_count + 1

    def get_end_reason(self) -> EndReason:
        if self.is_space_exhausted:
            return "exhausted"
        return "time" if self._can_add_trial() else "trials"

    def _has_exceeded_failure_limit(self) -> bool:
        if self.state.has_result:
            return False
        counts = Counter((trial.failure.kind, trial.failure.error_type) for trial in self.state.trials if trial.failure)
        return any(count >= MAX_INITIAL_FAILURES[kind] for (kind, _), count in counts.items())

    def _get_batch_size(self) -> int:
        """Return the most trials that may be waiting for their first result."""
        search, max_trials = self.spec.search, self.spec.budget.max_trials
        if not max_trials or search.rows or search.sampler in ("random", "grid"):
            return max_trials or sys.maxsize
        return max(MIN_BATCH_SIZE, math.ceil(MAX_BATCH_FRACTION * max_trials))

    def _has_room_in_batch(self) -> bool:
        return sum(not trial.has_outcome for trial in self.state.trials) < self._get_batch_size()

    def _can_add_trial(self) -> bool:
        return not self.is_space_exhausted and len(self.state.trials) < (self.spec.budget.max_trials or math.inf)

    def _add_trial(self) -> Trial | None:
        candidate = self.generator.suggest_candidate()
        if candidate is None:
            self.is_space_exhausted = True
            return None
        values, config = candidate
        return self.journal.add_trial(values, config.to_flat(), list(config.get_unused_keys()), self.spec.search.seed)
