"""The one ordering of trials, which promotion, sampling, checkpoint retention and every output use."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orchestrator.experiment.events import ResultEvent
from orchestrator.experiment.objectives import (
    SortKey,
    compute_signed_objectives,
    compute_sort_keys,
    get_early_objectives,
)
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import Trial


@dataclass(frozen=True)
class RungRanking:
    """The results at one rung, by trial number. Scores are comparable only within a rung."""

    rung: int
    objectives: Sequence[str]
    results: dict[int, ResultEvent]

    @cached_property
    def signed_objectives(self) -> np.ndarray:
        """One row for each of `results`, in which greater is better."""
        return compute_signed_objectives([result.scores for result in self.results.values()], self.objectives)

    @cached_property
    def sort_keys(self) -> dict[int, SortKey]:
        return dict(zip(self.results, compute_sort_keys(self.signed_objectives), strict=True))

    @cached_property
    def ranked_numbers(self) -> list[int]:
        """Trial numbers, best first. Tied trials keep their order."""
        return sorted(self.results, key=self.sort_keys.__getitem__, reverse=True)

    @cached_property
    def pareto_front(self) -> list[int]:
        """Trial numbers, best first. It is empty with a single objective."""
        if len(self.objectives) == 1:
            return []
        return [number for number in self.ranked_numbers if self.sort_keys[number][0] == 0]

    @cached_property
    def percentiles(self) -> dict[int, float]:
        """From 0 to 100, where 100 is the best. Tied trials share their mean."""
        positions = defaultdict(list)
        for position, number in enumerate(reversed(self.ranked_numbers)):
            positions[self.sort_keys[number]].append(position + 0.5)
        percentiles = {key: 100 * sum(tied) / len(tied) / len(self.results) for key, tied in positions.items()}
        return {number: percentiles[key] for number, key in self.sort_keys.items()}


def rank_rungs(trials: Sequence[Trial], spec: Spec) -> list[RungRanking]:
    """Return, for each rung, the ranking of all trials that reached it, as the search sees them."""
    results: dict[int, dict[int, ResultEvent]] = {rung: {} for rung in spec.budget.rungs}
    for trial in trials:
        for result in trial.results:
            if result.steps >= result.rung or result.steps >= trial.get_max_steps(result.rung):
                results[result.rung][trial.number] = result
    objectives = spec.search.objectives
    early_objectives = get_early_objectives(objectives)
    return [
        RungRanking(rung, objectives if rung == spec.budget.max_steps else early_objectives, rung_results)
        for rung, rung_results in results.items()
    ]


def rank_last_results(trials: Sequence[Trial], spec: Spec) -> list[RungRanking]:
    """Return the trials that have not failed, grouped by their last rung, highest first, as outputs show them."""
    max_steps = spec.budget.max_steps
    results: dict[int, dict[int, ResultEvent]] = defaultdict(dict)
    for trial in trials:
        if trial.results and not trial.failure:
            rung = max_steps if trial.is_complete(max_steps) else trial.results[-1].rung
            results[rung][trial.number] = trial.results[-1]
    return [RungRanking(rung, spec.search.objectives, results[rung]) for rung in sorted(results, reverse=True)]


def rank_trials(trials: Sequence[Trial], spec: Spec) -> list[Trial]:
    """Return the trials that have a result and have not failed, best first. `trials` is indexed by trial number."""
    return [trials[number] for ranking in rank_last_results(trials, spec) for number in ranking.ranked_numbers]
