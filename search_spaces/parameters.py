"""Parameter types: the ways in which one config key can be searched. Their fields are the keys of a space file."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Protocol, Self

from pydantic import BeforeValidator, Field, model_validator

from ..models.base import BaseConfig
from ..models.erf_schedule import MAX_LENGTH, MAX_LEVEL, Levels, format_schedule, normalize_schedule, parse_schedule
from .families import FAMILIES, FREE_FAMILY, compute_schedule_features

Values = dict[str, Any]
Context = Mapping[str, Any]

# Two one-hot vectors of this magnitude are about 1 apart, like the two ends of a range.
_ONE_HOT_MAGNITUDE = 0.7


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(_wrap_in_list)


class TrialProtocol(Protocol):
    """The part of an Optuna trial that a parameter uses."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any: ...

    def suggest_float(self, name: str, low: float, high: float, *, log: bool = False) -> float: ...

    def suggest_int(self, name: str, low: int, high: int, *, log: bool = False) -> int: ...


class Parameter(BaseConfig):
    """The values to search for one config key.

    The key is searched only if each key in `when` has one of its listed values. In every method, `context` holds the
    values of the other config keys.
    """

    when: dict[str, Annotated[list[Any], OneOrMore]] = Field(default_factory=dict)

    def is_active(self, context: Context) -> bool:
        return all(context[key] in allowed_values for key, allowed_values in self.when.items())

    def get_dependencies(self) -> set[str]:
        """Return the config keys whose values must be chosen before this one."""
        return set(self.when)

    @abstractmethod
    def suggest_value(self, key: str, trial: TrialProtocol, context: Context) -> Any:
        """Return a value for `key`, built from the suggestions of `trial`."""

    @abstractmethod
    def to_optuna_params(self, key: str, value: Any, context: Context) -> Values | None:
        """Return the trial parameters for which `suggest_value` returns `value`, or None if there are none."""

    @abstractmethod
    def iter_values(self, context: Context) -> Iterator[Any]:
        """Iterate over all values, or raise `NotEnumerableError` if the parameter is continuous."""

    @abstractmethod
    def compute_features(self, value: Any) -> Sequence[float]:
        """Return features of about unit range that are close for values with similar expected results."""


class NotEnumerableError(Exception):
    """The values of a continuous parameter cannot be enumerated."""


class Choice(Parameter):
    """An explicit list of values."""

    choice: Annotated[list[Any], OneOrMore] = Field(min_length=1)

    def suggest_value(self, key: str, trial: TrialProtocol, context: Context) -> Any:
        return trial.suggest_categorical(key, self.choice)

    def to_optuna_params(self, key: str, value: Any, context: Context) -> Values | None:
        return {key: value} if value in self.choice else None

    def iter_values(self, context: Context) -> Iterator[Any]:
        return iter(self.choice)

    def compute_features(self, value: Any) -> Sequence[float]:
        if isinstance(value, str):
            return [_ONE_HOT_MAGNITUDE if value == option else 0.0 for option in self.choice]
        rank = sum(option < value for option in self.choice)
        return [rank / max(1, len(self.choice) - 1)]


class ScheduleChoice(Choice):
    """An explicit list of schedules."""

    def compute_features(self, value: Any) -> Sequence[float]:
        return compute_schedule_features(value)


class Range(Parameter):
    """The numbers from `low` to `high`, both inclusive."""

    low: float
    high: float
    log: bool = False
    step: float | None = Field(None, gt=0)
    integer: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low must be less than high, got low={self.low:.12g}, high={self.high:.12g}")
        if self.log and self.low <= 0:
            raise ValueError(f"low must be greater than 0 in a log range, got low={self.low:.12g}")
        if self.log and self.step:
            raise ValueError(f"a log range cannot have a step, got step={self.step:.12g}")
        if self.integer and self.step and self.step % 1:
            raise ValueError(f"step must be an integer because this key takes integers, got step={self.step:.12g}")
        return self

    def _get_value_at(self, index: int) -> float:
        value = round(self.low + index * (self.step or 1), 12)
        return int(value) if self.integer else value

    @property
    def _last_index(self) -> int:
        return int((self.high - self.low) / (self.step or 1) + 1e-9)

    def suggest_value(self, key: str, trial: TrialProtocol, context: Context) -> Any:
        if self.step:
            return self._get_value_at(trial.suggest_int(f"{key}.index", 0, self._last_index))
        if self.integer:
            return trial.suggest_int(key, int(self.low), int(self.high), log=self.log)
        return trial.suggest_float(key, self.low, self.high, log=self.log)

    def to_optuna_params(self, key: str, value: Any, context: Context) -> Values | None:
        if not self.low <= value <= self.high:
            return None
        if not self.step:
            return {key: value}
        index = round((value - self.low) / self.step)
        return {f"{key}.index": index} if self._get_value_at(index) == value else None

    def iter_values(self, context: Context) -> Iterator[Any]:
        if not self.step and not self.integer:
            raise NotEnumerableError
        return map(self._get_value_at, range(self._last_index + 1))

    def compute_features(self, value: Any) -> Sequence[float]:
        if self.log:
            return [(math.log(value) - math.log(self.low)) / (math.log(self.high) - math.log(self.low))]
        return [(value - self.low) / (self.high - self.low)]


class ScheduleFamilies(Parameter):
    """The schedules of `families` at each depth and repeat count. The `free` family is any list of `free_levels`."""

    families: Annotated[list[str], OneOrMore] = Field([*FAMILIES, FREE_FAMILY], min_length=1)
    depths: Annotated[list[Annotated[int, Field(ge=1, le=MAX_LEVEL)]], OneOrMore] = Field([1, 2, 3, 4], min_length=1)
    repeats: Annotated[list[Annotated[int, Field(ge=1, le=MAX_LENGTH)]], OneOrMore] = Field([1], min_length=1)
    free_levels: Annotated[list[Annotated[int, Field(ge=0, le=MAX_LEVEL)]], OneOrMore] = Field([1, 2, 3], min_length=1)
    free_length: int = Field(5, ge=1, le=MAX_LENGTH)
    per_stage: bool = False

    @model_validator(mode="after")
    def _validate_length(self) -> Self:
        max_length = max(map(len, self._params_by_schedule), default=0)
        if max_length > MAX_LENGTH:
            raise ValueError(
                f"depths and repeats give a schedule of {max_length} steps, which exceeds the limit of {MAX_LENGTH}"
            )
        return self

    @cached_property
    def _params_by_schedule(self) -> dict[Levels, Values]:
        """The trial parameters, without their prefix, of each schedule that is not a free sequence."""
        params_by_schedule: dict[Levels, Values] = {}
        for family, depth, repeat_count in product(FAMILIES, self.depths, self.repeats):
            if family in self.families:
                levels = FAMILIES[family](depth) * repeat_count
                params_by_schedule.setdefault(levels, {"family": family, "depth": depth, "repeats": repeat_count})
        return params_by_schedule

    def get_dependencies(self) -> set[str]:
        dependencies = super().get_dependencies()
        if self.per_stage:
            dependencies.add("model.stages")
        return dependencies

    def _list_param_prefixes(self, key: str, context: Context) -> list[str]:
        """Return the prefix of the trial parameter names for each schedule that is sampled."""
        if not self.per_stage:
            return [key]
        return [f"{key}.stage{stage}" for stage in range(context["model.stages"] + 1)]

    def suggest_value(self, key: str, trial: TrialProtocol, context: Context) -> Any:
        stages = [self._suggest_levels(prefix, trial) for prefix in self._list_param_prefixes(key, context)]
        return normalize_schedule(format_schedule(stages))

    def _suggest_levels(self, prefix: str, trial: TrialProtocol) -> Levels:
        family = trial.suggest_categorical(f"{prefix}.family", self.families)
        if family == FREE_FAMILY:
            length = trial.suggest_int(f"{prefix}.length", 1, self.free_length)
            return tuple(trial.suggest_categorical(f"{prefix}.step{step}", self.free_levels) for step in range(length))
        depth = trial.suggest_categorical(f"{prefix}.depth", self.depths)
        repeat_count = trial.suggest_categorical(f"{prefix}.repeats", self.repeats)
        return FAMILIES[family](depth) * repeat_count

    def to_optuna_params(self, key: str, value: Any, context: Context) -> Values | None:
        prefixes = self._list_param_prefixes(key, context)
        stages = parse_schedule(value)
        if len(stages) == 1:
            stages *= len(prefixes)
        if len(stages) != len(prefixes):
            return None
        params: Values = {}
        for prefix, levels in zip(prefixes, stages, strict=True):
            stage_params = self._params_by_schedule.get(levels) or self._get_free_params(levels)
            if stage_params is None:
                return None
            params |= {f"{prefix}.{name}": param for name, param in stage_params.items()}
        return params

    def _get_free_params(self, levels: Levels) -> Values | None:
        """Return the trial parameters that give `levels` as a free sequence, or None if it is not one."""
        if FREE_FAMILY not in self.families:
            return None
        if len(levels) > self.free_length or not set(levels).issubset(self.free_levels):
            return None
        step_params = {f"step{step}": level for step, level in enumerate(levels)}
        return {"family": FREE_FAMILY, "length": len(levels), **step_params}

    def iter_values(self, context: Context) -> Iterator[Any]:
        stage_count = len(self._list_param_prefixes("", context))
        return (normalize_schedule(format_schedule(stages)) for stages in self._iter_stage_schedules(stage_count))

    def _iter_stage_schedules(self, stage_count: int) -> Iterator[tuple[Levels, ...]]:
        """Yield each combination of one schedule per stage."""
        # Not `itertools.product`, which would first store every free sequence in memory.
        if stage_count == 0:
            yield ()
            return
        for earlier_stages in self._iter_stage_schedules(stage_count - 1):
            for levels in self._iter_levels():
                yield (*earlier_stages, levels)

    def _iter_levels(self) -> Iterator[Levels]:
        """Yield each schedule of one stage: the members of the families, and then the other free sequences."""
        yield from self._params_by_schedule
        if FREE_FAMILY not in self.families:
            return
        for length in range(1, self.free_length + 1):
            for levels in product(self.free_levels, repeat=length):
                if levels not in self._params_by_schedule:
                    yield levels

    def compute_features(self, value: Any) -> Sequence[float]:
        return compute_schedule_features(value)
