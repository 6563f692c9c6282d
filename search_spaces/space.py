"""The search space: a base config in which some keys are searched."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from .parameters import Parameter, TrialProtocol, Values

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}


class RandomTrial:
    """A `TrialProtocol` that returns the value in `fixed_params` if there is one, and otherwise samples uniformly."""

    def __init__(self, rng: random.Random, fixed_params: Mapping[str, Any] | None = None) -> None:
        self.rng = rng
        self.fixed_params = fixed_params or {}

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self.fixed_params[name] if name in self.fixed_params else self.rng.choice(choices)

    def suggest_float(self, name: str, low: float, high: float, *, log: bool = False) -> float:
        if name in self.fixed_params:
            return self.fixed_params[name]
        sample = math.exp(self.rng.uniform(math.log(low), math.log(high))) if log else self.rng.uniform(low, high)
        return min(max(sample, low), high)

    def suggest_int(self, name: str, low: int, high: int, *, log: bool = False) -> int:
        sample = round(self.suggest_float(name, low - 0.5, high + 0.5, log=log))
        return min(max(sample, low), high)


class Space:
    """The searched `parameters`, in dependency order, and a `base` value for every config key.

    A point is a dict with a value for each searched key that is active, which means that its `when` condition holds.
    """

    def __init__(self, parameters: Mapping[str, Parameter], base: Mapping[str, Any]) -> None:
        dependencies = {
            key: sorted(parameter.get_dependencies() & parameters.keys()) for key, parameter in parameters.items()
        }
        self.parameters = {key: parameters[key] for key in TopologicalSorter(dependencies).static_order()}
        self.base = dict(base)

    def suggest_values(self, trial: TrialProtocol) -> Values:
        """Return the point that `trial` suggests."""
        point: Values = {}
        for key, parameter in self.parameters.items():
            context = self.base | point
            if parameter.is_active(context):
                point[key] = parameter.suggest_value(key, trial, context)
        return point

    def to_optuna_params(self, values: Mapping[str, Any]) -> Values:
        """Return the trial parameters for which `suggest_values` returns `values`, omitting those outside the space."""
        params: Values = {}
        context = {**self.base, **values}
        for key, parameter in self.parameters.items():
            if key in values and parameter.is_active(context):
                params |= parameter.to_optuna_params(key, values[key], context) or {}
        return params

    def iter_points(self) -> Iterator[Values]:
        """Iterate over all points. The iteration raises `NotEnumerableError` at a continuous parameter."""
        return self._iter_completions({}, list(self.parameters))

    def _iter_completions(self, point: Values, keys: list[str]) -> Iterator[Values]:
        """Yield `point` with each combination of values for the active keys among `keys`."""
        if not keys:
            yield point
            return
        key, *remaining_keys = keys
        parameter = self.parameters[key]
        context = self.base | point
        if not parameter.is_active(context):
            yield from self._iter_completions(point, remaining_keys)
            return
        for value in parameter.iter_values(context):
            yield from self._iter_completions(point | {key: value}, remaining_keys)

    def compute_features(self, point: Values) -> list[Sequence[float]]:
        """Return one feature vector per searched key. The vector of an inactive key is zero."""
        return [
            parameter.compute_features(point[key]) if key in point else self._compute_inactive_features(parameter)
            for key, parameter in self.parameters.items()
        ]

    def iter_initial_points(self, start_points: Sequence[Mapping[str, Any]], seed: int) -> Iterator[Values]:
        """Yield the points to try first: the base values, and then the base values updated with each start point.

        A key whose base value is outside the space is sampled with `seed`. A start point that has no value in the space
        is skipped.
        """
        base_params = self.to_optuna_params(self.base)
        start_params = [self.to_optuna_params(point) for point in start_points]
        yield self.suggest_values(RandomTrial(random.Random(seed), base_params))
        for params in start_params:
            if params:
                yield self.suggest_values(RandomTrial(random.Random(seed), base_params | params))

    def _compute_inactive_features(self, parameter: Parameter) -> list[float]:
        example_value = parameter.suggest_value("", RandomTrial(random.Random(0)), self.base)
        return [0.0] * len(parameter.compute_features(example_value))


class RowSpace(Space):
    """A space that consists of an explicit list of points, such as the rows of an ablation table."""

    def __init__(self, parameters: Mapping[str, Parameter], base: Mapping[str, Any], rows: Sequence[Values]) -> None:
        super().__init__(parameters, base)
        self.rows = list(rows)

    def suggest_values(self, trial: TrialProtocol) -> Values:
        return self.rows[trial.suggest_categorical("row", range(len(self.rows)))]

    def to_optuna_params(self, values: Mapping[str, Any]) -> Values:
        return {"row": self.rows.index(dict(values))} if values in self.rows else {}

    def iter_points(self) -> Iterator[Values]:
        return iter(self.rows)

    def iter_initial_points(self, start_points: Sequence[Mapping[str, Any]], seed: int) -> Iterator[Values]:
        return self.iter_points()


def build_space(parameters: Mapping[str, Parameter], base: Mapping[str, Any], rows: Sequence[Values]) -> Space:
    return RowSpace(parameters, base, rows) if rows else Space(parameters, base)
