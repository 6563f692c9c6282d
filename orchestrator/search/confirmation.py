"""The second phase of a sweep, which has two stages.

1. Selection: the finalists and the reference train on new seeds, and their validation scores select the winner.
2. Verdict: the best challenger and the reference train on further seeds, and only these models see the test split.

A winner is selected partly for its noise, and a model's noise is correlated between the splits. Separate seeds keep
that selection bias out of the verdict.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from statistics import mean

from orchestrator.experiment.events import (
    SELECTION,
    VERDICT,
    ConfirmationCandidate,
    ConfirmationStartEvent,
    WinnerEvent,
)
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.replicates import get_replicate_scores, get_replicates, get_stage_seeds, get_verdict_metric
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import Trial
from orchestrator.search.budget import CONFIRMATION_TIME_FRACTION
from orchestrator.search.candidates import CandidateSpace
from orchestrator.search.cost_model import CostModel, estimate_makespan
from orchestrator.search.finalists import has_last_promotion, select_confirmation_candidates
from orchestrator.search.replication import (
    PendingReplicate,
    list_untested_replicates,
    list_untrained_replicates,
    select_idle_replicate,
)
from orchestrator.search_spaces.controls import has_controls

MIN_SEED_COUNT = 2
# A sweep that has only `--time` spends spare time on up to this many verdict seeds.
MAX_TIMED_SEED_COUNT = 10
TIME_SAFETY_FACTOR = 1.1
# The maximum fraction of `budget.max_seconds` that is reserved for the confirmation.
MAX_RESERVED_FRACTION = 0.75
# With at least this many slots, those that would be idle train further seeds, up to `MAX_EXTRA_SEED_COUNT` per stage.
MIN_SLOTS_FOR_EXTRA_SEEDS = 8
MAX_EXTRA_SEED_COUNT = 128
MAX_EXTRA_FINALIST_COUNT = 2

Candidates = Sequence[ConfirmationCandidate]


class Confirmation:
    """`seed_count` is the number of verdict seeds that the user asked for."""

    def __init__(
        self,
        spec: Spec,
        journal: Journal,
        frame_counts: Mapping[str, int],
        test_digest: str,
        seed_count: int | None = None,
    ) -> None:
        self.spec = spec
        self.budget = spec.budget.confirmation
        self.journal = journal
        self.state = journal.state
        self.frame_counts = frame_counts
        self.test_digest = test_digest
        self.requested_seed_count = seed_count
        self.space = CandidateSpace.from_search_config(spec.search, spec.base_values)

    def select_next_trial(self, slot_count: int, remaining_seconds: float) -> Trial | None:
        """Return a replicate to train, or to test if it has a result. Return None if nothing can start now."""
        start = self.state.confirmation or self._start_confirmation(slot_count, remaining_seconds)
        if start is None:
            return None
        winner = self.state.winner
        if winner is None:
            seeds = get_stage_seeds(self.spec, SELECTION, start.selection_seed_count)
            if pending := list_untrained_replicates(self.state, _list_contenders(start.candidates), SELECTION, seeds):
                task_seconds = [self._estimate_training(replicate.candidate) for replicate in pending]
                if estimate_makespan(task_seconds, slot_count) >= remaining_seconds:
                    return None
                return select_idle_replicate(self.journal, pending)
            winner = self._select_winner(start.candidates, seeds)
            self.journal.append_event(winner)
        seed_count = self._choose_verdict_seed_count(winner, slot_count, remaining_seconds)
        if seed_count != winner.verdict_seed_count:
            winner = winner.model_copy(update={"verdict_seed_count": seed_count})
            self.journal.append_event(winner)
        return select_idle_replicate(self.journal, self._list_verdict_tasks(winner))

    def select_early_trial(self, slot_count: int, remaining_seconds: float) -> Trial | None:
        """Return a replicate to train during the search, of a candidate that is certain or likely to be confirmed."""
        if slot_count < MIN_SLOTS_FOR_EXTRA_SEEDS:
            return None
        candidates = self._select_candidates(slot_count)
        if not candidates or self._estimate_training(candidates[0]) >= remaining_seconds:
            return None
        contenders = [candidate for candidate in _list_contenders(candidates) if self._is_likely_contender(candidate)]
        certain_candidates = [candidate for candidate in candidates if candidate.has_role("reference", "sorted", "row")]
        selection_seeds = get_stage_seeds(self.spec, SELECTION, self._get_selection_seed_count(contenders, slot_count))
        verdict_seeds = get_stage_seeds(self.spec, VERDICT, self._get_extended_seed_count(slot_count))
        pending = list_untrained_replicates(self.state, contenders, SELECTION, selection_seeds)
        pending += list_untrained_replicates(self.state, certain_candidates, VERDICT, verdict_seeds)
        return select_idle_replicate(self.journal, pending)

    def is_complete(self) -> bool:
        winner = self.state.winner
        if winner is None or winner.verdict_seed_count < (self.requested_seed_count or MIN_SEED_COUNT):
            return False
        return not self._list_verdict_tasks(winner)

    def estimate_reserved_seconds(self, max_seconds: float, slot_count: int) -> float:
        """Return the time to reserve for confirming the current top-ranked trials, with extra seeds if they fit."""
        candidates = self._select_candidates(slot_count)
        if not candidates:
            return 0.0
        selection_seed_count = self.budget.selection_seed_count
        required = self._estimate_total(candidates, selection_seed_count, self.budget.verdict_seed_count, slot_count)
        useful = self._estimate_total(
            candidates, selection_seed_count, self._get_max_seed_count(slot_count), slot_count
        )
        preferred = min(useful, CONFIRMATION_TIME_FRACTION * max_seconds)
        return min(max(required, preferred), MAX_RESERVED_FRACTION * max_seconds)

    def _select_candidates(self, slot_count: int) -> list[ConfirmationCandidate]:
        """With many slots, there are further finalists, because their replicates start before their rank is known."""
        count = self.budget.finalist_count
        if slot_count >= MIN_SLOTS_FOR_EXTRA_SEEDS and not self.spec.search.rows:
            promoted_count = sum(has_last_promotion(trial, self.spec.budget.max_steps) for trial in self.state.trials)
            count = max(count, min(promoted_count, count + MAX_EXTRA_FINALIST_COUNT))
        return select_confirmation_candidates(self.spec, self.state, self.space, count)

    def _start_confirmation(self, slot_count: int, remaining_seconds: float) -> ConfirmationStartEvent | None:
        candidates = self._select_candidates(slot_count)
        if not candidates:
            return None
        seed_count = self._get_selection_seed_count(_list_contenders(candidates), slot_count)
        if math.isinf(remaining_seconds) and slot_count >= MIN_SLOTS_FOR_EXTRA_SEEDS:
            seed_count = self._extend_selection_seed_count(_list_contenders(candidates), seed_count, slot_count)
        # When time is short, a verdict matters more than a second seed for selecting the winner.
        if self._estimate_total(candidates, seed_count, MIN_SEED_COUNT, slot_count) >= remaining_seconds:
            seed_count = 1
        self.journal.append_event(ConfirmationStartEvent(candidates=candidates, selection_seed_count=seed_count))
        return self.state.confirmation

    def _select_winner(self, candidates: Candidates, seeds: Sequence[int]) -> WinnerEvent:
        metric, direction = get_verdict_metric(self.spec)

        def compute_signed_mean(index: int) -> float:
            scores = get_replicate_scores(self.state, candidates[index], SELECTION, "val")
            values = [scores[seed][metric] for seed in seeds if seed in scores]
            return direction * mean(values) if values else -math.inf

        finalist_indices = [index for index in range(1, len(candidates)) if candidates[index].has_role("finalist")]
        challenger_index = max(finalist_indices, key=compute_signed_mean, default=0)
        is_reference_eligible = self.space.validate_candidate(candidates[0].values)  # it may exceed a limit
        is_reference_best = is_reference_eligible and compute_signed_mean(0) >= compute_signed_mean(challenger_index)
        winner_index = 0 if is_reference_best else challenger_index
        return WinnerEvent(winner_index=winner_index, challenger_index=challenger_index, verdict_seed_count=0)

    def _is_likely_contender(self, candidate: ConfirmationCandidate) -> bool:
        """A finalist so far is likely to stay one once it has been promoted to the last rung."""
        if candidate.has_role("reference") or candidate.trial_number is None:
            return True
        return has_last_promotion(self.state.trials[candidate.trial_number], self.spec.budget.max_steps)

    def _get_selection_seed_count(self, contenders: Candidates, slot_count: int) -> int:
        """Return the seeds with which all contenders fill the slots once."""
        if slot_count < MIN_SLOTS_FOR_EXTRA_SEEDS:
            return self.budget.selection_seed_count
        contender_count = max(len(contenders), 1 + self.budget.finalist_count)
        return max(self.budget.selection_seed_count, min(MAX_EXTRA_SEED_COUNT, slot_count // contender_count))

    def _extend_selection_seed_count(self, contenders: Candidates, seed_count: int, slot_count: int) -> int:
        """If a late finalist needs another round of the slots, return the seeds that fill that round."""
        started_counts = [len(get_replicates(self.state, candidate, SELECTION)) for candidate in contenders]

        def count_new_tasks(count: int) -> int:
            return sum(max(0, count - started_count) for started_count in started_counts)

        running_count = sum(replicate.running_rung is not None for replicate in self.state.replicates)
        if count_new_tasks(seed_count) <= slot_count - running_count:
            return seed_count
        return max(seed_count, bisect_right(range(1, MAX_EXTRA_SEED_COUNT + 1), slot_count, key=count_new_tasks))

    def _get_extended_seed_count(self, slot_count: int) -> int:
        """Return the verdict seeds with which the candidates that depend on the search fill all slots once."""
        if slot_count < MIN_SLOTS_FOR_EXTRA_SEEDS:
            return self.budget.verdict_seed_count
        late_count = len(self.spec.search.rows) or 1
        if has_controls(self.spec.search.parameters) and not self.spec.search.rows:
            late_count += self.budget.family_count
        return max(self.budget.verdict_seed_count, min(MAX_EXTRA_SEED_COUNT, slot_count // late_count))

    def _get_max_seed_count(self, slot_count: int) -> int:
        seed_count = self._get_extended_seed_count(slot_count)
        return seed_count if self.spec.budget.max_trials else max(seed_count, MAX_TIMED_SEED_COUNT)

    def _choose_verdict_seed_count(self, winner: WinnerEvent, slot_count: int, remaining_seconds: float) -> int:
        """Return 0 if not even `MIN_SEED_COUNT` seeds fit in `remaining_seconds`."""
        if winner.verdict_seed_count:
            return max(winner.verdict_seed_count, self.requested_seed_count or 0)
        if math.isinf(remaining_seconds):
            seed_count = self.requested_seed_count or self._count_free_seeds(winner, slot_count)
        else:
            seed_count = self._count_fitting_seeds(winner, slot_count, remaining_seconds)
        # Every seed that the reference has started gets its pair.
        started_count = len(get_replicates(self.state, self.state.candidates[0], VERDICT))
        return max(seed_count, started_count) if seed_count else 0

    def _count_free_seeds(self, winner: WinnerEvent, slot_count: int) -> int:
        """Return the most seeds that take no more rounds of the slots than the budget's seeds do."""
        trained, _ = self._list_verdict_candidates(self.state.candidates, winner.challenger_index)

        def count_rounds(seed_count: int) -> int:
            seeds = get_stage_seeds(self.spec, VERDICT, seed_count)
            return math.ceil(len(list_untrained_replicates(self.state, trained, VERDICT, seeds)) / slot_count)

        counts = range(self.budget.verdict_seed_count, self._get_extended_seed_count(slot_count) + 1)
        return counts[bisect_right(counts, count_rounds(counts[0]), key=count_rounds) - 1]

    def _count_fitting_seeds(self, winner: WinnerEvent, slot_count: int, remaining_seconds: float) -> int:
        for count in range(self._get_max_seed_count(slot_count), MIN_SEED_COUNT - 1, -1):
            seconds = self._estimate_verdict(self.state.candidates, winner.challenger_index, count, slot_count)
            if seconds < remaining_seconds:
                return count
        return 0

    def _list_verdict_tasks(self, winner: WinnerEvent) -> list[PendingReplicate]:
        """All training comes first, because the shorter evaluations fill the slots' idle time at the end."""
        trained, tested = self._list_verdict_candidates(self.state.candidates, winner.challenger_index)
        seeds = get_stage_seeds(self.spec, VERDICT, winner.verdict_seed_count)
        return [
            *list_untrained_replicates(self.state, trained, VERDICT, seeds),
            *list_untested_replicates(self.state, tested, VERDICT, self.test_digest),
        ]

    def _list_verdict_candidates(self, candidates: Candidates, challenger_index: int) -> tuple[Candidates, Candidates]:
        """Return the candidates that the verdict stage trains, and those of them that it scores on the test split."""
        trained, tested = [], []
        for index, candidate in enumerate(candidates):
            is_main = index in (0, challenger_index) or candidate.has_role("row")
            if is_main or candidate.has_role("sorted", "family"):
                trained.append(candidate)
            if is_main and self.frame_counts["test"]:
                tested.append(candidate)
        return trained, tested

    def _estimate_total(
        self, candidates: Candidates, selection_seed_count: int, verdict_seed_count: int, slot_count: int
    ) -> float:
        """Return the seconds for both stages, with a margin, if the slowest candidate becomes the challenger."""
        training_seconds = [self._estimate_training(candidate) for candidate in candidates]
        slowest_index = max(range(1, len(candidates)), key=training_seconds.__getitem__, default=0)
        selection_tasks = [self._estimate_training(candidate) for candidate in _list_contenders(candidates)]
        selection_seconds = estimate_makespan(selection_tasks * selection_seed_count, slot_count)
        verdict_seconds = self._estimate_verdict(candidates, slowest_index, verdict_seed_count, slot_count)
        return TIME_SAFETY_FACTOR * (selection_seconds + verdict_seconds)

    def _estimate_verdict(
        self, candidates: Candidates, challenger_index: int, seed_count: int, slot_count: int
    ) -> float:
        trained, tested = self._list_verdict_candidates(candidates, challenger_index)
        training_tasks = [self._estimate_training(candidate) for candidate in trained]
        test_tasks = [self._get_cost(candidate).test_seconds for candidate in tested]
        return estimate_makespan(training_tasks * seed_count + test_tasks * seed_count, slot_count)

    def _estimate_training(self, candidate: ConfirmationCandidate) -> float:
        return self._get_cost(candidate).estimate_training(candidate.config["train.steps"])

    def _get_cost(self, candidate: ConfirmationCandidate) -> CostModel:
        """Return the cost measured on the candidate's replicate, or on its trial, or else on the first trial."""
        trials = list(get_replicates(self.state, candidate, SELECTION).values())
        if candidate.trial_number is not None:
            trials.append(self.state.trials[candidate.trial_number])
        measured_trial = next(trial for trial in trials + self.state.trials if trial.results)
        return CostModel.from_trial(measured_trial, self.frame_counts)


def _list_contenders(candidates: Candidates) -> Candidates:
    """Return the candidates of the selection stage, which is skipped if only one could win."""
    contenders = [candidate for candidate in candidates if candidate.has_role("reference", "finalist")]
    return contenders if len(contenders) > 1 else []
