"""The default sampler. It knows the rung of each score, and compares points by their structural features."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from orchestrator.experiment.ranking import rank_rungs
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import Trial
from orchestrator.search.surrogate import Observations, compute_expected_improvement, compute_normal_scores
from orchestrator.search_spaces.parameters import Values
from orchestrator.search_spaces.space import RandomTrial, Space

POOL_SIZE = 96
STARTUP_TRIAL_COUNT = 3
# This fraction of the pool is mutated from the trial with the most steps among `_TOURNAMENT_SIZE` random trials.
_MUTATION_FRACTION = 0.5
_TOURNAMENT_SIZE = 4
_INHERITANCE_PROBABILITY = 0.6


class StructuredSampler(BaseSampler):
    """Ranks a pool of random points by expected improvement, and suggests the next of them for each `ask`.

    It reads `trials`, not the study, because an Optuna trial does not hold its scores at each rung.
    """

    def __init__(
        self, space: Space, trials: Sequence[Trial], spec: Spec, seed: int, is_new: Callable[[Values], bool]
    ) -> None:
        self.space = space
        self.trials = trials
        self.spec = spec
        self.is_new = is_new
        self.rng = random.Random(seed)
        self._points = self._iter_ranked_points()
        self._params: Values = {}

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._params = self.space.to_optuna_params(next(self._points))

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]) -> Values:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._params[param_name]

    def _iter_ranked_points(self) -> Iterator[Values]:
        outcome_count = sum(trial.has_outcome for trial in self.trials)
        if outcome_count >= STARTUP_TRIAL_COUNT and (observations := self._build_observations()):
            pool = [self._draw_point() for _ in range(POOL_SIZE)]
            pool = [point for point in pool if self.is_new(point)]
            if pool:
                improvements = compute_expected_improvement(observations, self._compute_features(pool))
                for index in np.argsort(-improvements, kind="stable"):
                    yield pool[index]
        while True:
            yield self.space.suggest_values(RandomTrial(self.rng))

    def _draw_point(self) -> Values:
        inherited_params: Values = {}
        if self.rng.random() < _MUTATION_FRACTION:
            parent = max(self.rng.choices(self.trials, k=_TOURNAMENT_SIZE), key=lambda trial: trial.steps)
            for name, value in self.space.to_optuna_params(parent.values).items():
                if self.rng.random() < _INHERITANCE_PROBABILITY:
                    inherited_params[name] = value
        return self.space.suggest_values(RandomTrial(self.rng, inherited_params))

    def _compute_features(self, points: Sequence[Values]) -> np.ndarray:
        return np.array([np.concatenate(self.space.compute_features(point)) for point in points])

    def _build_observations(self) -> Observations | None:
        trials_by_number = {trial.number: trial for trial in self.trials}
        # As in ParEGO, new random weights for each suggestion spread the trials along the Pareto front.
        weights = np.array([self.rng.expovariate(1) for _ in self.spec.search.objectives])
        weights /= weights.sum()
        rows: list[tuple[Trial, int, float]] = []  # the trial, the rung's index and the score
        for rung_index, ranking in enumerate(rank_rungs(self.trials, self.spec)):
            if ranking.results:
                scores = compute_normal_scores(ranking.signed_objectives) @ weights
                for number, score in zip(ranking.results, scores, strict=True):
                    rows.append((trials_by_number[number], rung_index, score))
        if not rows:
            return None
        min_score = min(score for _, _, score in rows)
        rows += [(trial, 0, min_score) for trial in self.trials if trial.failure]
        # A running trial counts as average, so that two workers do not sample the same region.
        rows += [(trial, 0, 0.0) for trial in self.trials if not trial.has_outcome]
        return Observations(
            features=self._compute_features([trial.values for trial, _, _ in rows]),
            rung_indices=np.array([rung_index for _, rung_index, _ in rows]),
            scores=np.array([score for _, _, score in rows]),
        )
