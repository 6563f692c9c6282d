"""Generating the next candidate: first the start points, then the suggestions of an Optuna sampler."""

import random
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from orchestrator.config.schema import Config, resolve_config
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import Trial
from orchestrator.search.candidates import CandidateSpace
from orchestrator.search.sampler import StructuredSampler
from orchestrator.search.study import HistoryStorage, create_frozen_trial, get_directions
from orchestrator.search_spaces.parameters import Values
from orchestrator.search_spaces.space import RandomTrial

SAMPLERS = ("structured", "tpe", "gp", "random", "grid")
# A sampler sees at most this many trials, so that the cost of a suggestion does not grow with the sweep.
MAX_HISTORY_LENGTH = 100
# As in BOHB (Falkner et al., 2018), every third trial is random, because the lower rungs may mislead the sampler.
RANDOM_TRIAL_INTERVAL = 3
_MAX_SAMPLER_ATTEMPTS = 30
_MAX_RANDOM_ATTEMPTS = 2000


class CandidateGenerator:
    def __init__(self, spec: Spec, trials: Sequence[Trial]) -> None:
        """`trials` is the list of the sweep's state, and grows with it."""
        self.spec = spec
        self.trials = trials
        self.candidates = CandidateSpace.from_search_config(spec.search, spec.base_values)
        self.space = self.candidates.space
        self._identity_keys = {
            resolve_config(trial.get_full_config(spec.base_values["train.steps"])).get_identity_key()
            for trial in trials
        }
        self._visited_points = {frozenset(trial.values.items()) for trial in trials}
        start_points = [*spec.warm_start_points, *spec.search.start_points]
        self._initial_points = self.space.iter_initial_points(start_points, spec.search.seed)

    def suggest_candidate(self) -> tuple[Values, Config] | None:
        """Return a valid point whose config differs from every trial's, or None if the space has none left."""
        # The seed includes the trial's number, so that a resumed sweep does not repeat its first draws.
        rng = random.Random(f"{self.spec.search.seed}/{len(self.trials)}")
        sampled_points = self._iter_sampled_points(rng.getrandbits(31))
        for point in chain(self._initial_points, sampled_points, self._iter_random_points(rng)):
            if not self._is_new(point):
                continue
            self._visited_points.add(frozenset(point.items()))
            config = self.candidates.validate_candidate(point)
            if config and (identity_key := config.get_identity_key()) not in self._identity_keys:
                self._identity_keys.add(identity_key)
                return point, config
        return None

    def _is_new(self, point: Values) -> bool:
        return frozenset(point.items()) not in self._visited_points

    def _iter_sampled_points(self, seed: int) -> Iterator[Values]:
        storage = HistoryStorage()
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = self._create_sampler(seed)
        directions = get_directions(self.spec.search.objectives)
        study = optuna.create_study(storage=storage, sampler=sampler, directions=directions)
        storage.history = self._build_frozen_history()
        for _ in range(_MAX_SAMPLER_ATTEMPTS):
            optuna_trial = study.ask()
            yield self.space.suggest_values(optuna_trial)
            # The point was rejected. The grid sampler needs a finished trial to move on.
            storage.set_trial_state_values(optuna_trial.number, TrialState.FAIL)

    def _create_sampler(self, seed: int) -> BaseSampler:
        match self.spec.search.sampler:
            case "tpe":
                return optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True)
            case "gp":
                return optuna.samplers.GPSampler(seed=seed, warn_independent_sampling=False)
            case "grid":  # unlike GridSampler, this supports conditional parameters
                return optuna.samplers.BruteForceSampler(seed=seed)
            case "structured" if len(self.trials) % RANDOM_TRIAL_INTERVAL:
                return StructuredSampler(self.space, self._select_history(), self.spec, seed, self._is_new)
            case "structured" | "random":
                return optuna.samplers.RandomSampler(seed=seed)
        raise ValueError(f"the sampler {self.spec.search.sampler} has no implementation")

    def _select_history(self) -> list[Trial]:
        """Return the earlier trials with the most steps, and the latest trials."""
        count = MAX_HISTORY_LENGTH // 2
        earlier_trials = sorted(self.trials[:-count], key=lambda trial: -trial.steps)
        return [*earlier_trials[:count], *self.trials[-count:]]

    def _build_frozen_history(self) -> list[FrozenTrial]:
        sampler_name, objectives = self.spec.search.sampler, self.spec.search.objectives
        if sampler_name in ("structured", "random"):
            return []
        trials, max_steps = self._select_history(), self.spec.budget.max_steps
        if sampler_name == "gp" or len(objectives) > 1:
            # These read only complete trials, so they get the one score that all trials have, that of the first rung.
            trials = [replace(trial, results=trial.results[:1]) for trial in trials]
            max_steps = 0
        history = [create_frozen_trial(trial, self.space, objectives, max_steps) for trial in trials]
        for frozen_trial in history:
            # Optuna's samplers ignore a failed trial, and would suggest similar points again.
            if frozen_trial.state == TrialState.FAIL:
                frozen_trial.state = TrialState.PRUNED
        return history

    def _iter_random_points(self, rng: random.Random) -> Iterator[Values]:
        if self._all_points is not None:
            yield from rng.sample(self._all_points, len(self._all_points))
            return
        for _ in range(_MAX_RANDOM_ATTEMPTS):
            yield self.space.suggest_values(RandomTrial(rng))

    @cached_property
    def _all_points(self) -> list[Values] | None:
        return self.candidates.list_points()
