"""Training each of several configs on the same seeds."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.experiment.events import ConfirmationCandidate, Stage
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.replicates import get_replicates
from orchestrator.experiment.state import ExperimentState, Trial


class PendingReplicate(NamedTuple):
    candidate: ConfirmationCandidate
    stage: Stage
    seed: int
    trial: Trial | None  # None until it is in the journal


def list_untrained_replicates(
    state: ExperimentState, candidates: Sequence[ConfirmationCandidate], stage: Stage, seeds: Sequence[int]
) -> list[PendingReplicate]:
    """Return the replicates that have no outcome, ordered by seed so that the earliest results form pairs."""
    replicates_by_candidate = [get_replicates(state, candidate, stage) for candidate in candidates]
    pending = []
    for seed in seeds:
        for candidate, replicates in zip(candidates, replicates_by_candidate, strict=True):
            trial = replicates.get(seed)
            if trial is None or not trial.has_outcome:
                pending.append(PendingReplicate(candidate, stage, seed, trial))
    return pending


def list_untested_replicates(
    state: ExperimentState, candidates: Sequence[ConfirmationCandidate], stage: Stage, test_digest: str
) -> list[PendingReplicate]:
    """Return the trained replicates that have no score on the test split with `test_digest`."""
    pending = []
    for candidate in candidates:
        for seed, trial in get_replicates(state, candidate, stage).items():
            is_tested = trial.test_result is not None and trial.test_result.digest == test_digest
            if trial.has_verdict_model and not is_tested:
                pending.append(PendingReplicate(candidate, stage, seed, trial))
    return pending


def select_idle_replicate(journal: Journal, pending: Sequence[PendingReplicate]) -> Trial | None:
    """Return the first of `pending` that is not running. A new one is journaled."""
    for candidate, stage, seed, trial in pending:
        if trial is None:
            return journal.add_trial(candidate.values, candidate.config, candidate.unused_keys, seed, stage)
        if trial.running_rung is None:
            return trial
    return None
