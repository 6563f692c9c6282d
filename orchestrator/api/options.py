"""The options of a sweep, and the checks that need no file."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from orchestrator.config.recipe import MAX_SEED
from orchestrator.durations import parse_duration
from orchestrator.errors import InputError, validate_choice, validate_range
from orchestrator.execution.allocation import GpuFraction
from orchestrator.execution.resources import MAX_WORKERS
from orchestrator.experiment.objectives import DIRECTIONS, LIMIT_NAMES
from orchestrator.fileio.paths import PathLike, Sources
from orchestrator.fileio.storage import is_uri, normalize_location, validate_no_credentials
from orchestrator.search.budget import BUDGETS
from orchestrator.search.generator import SAMPLERS

MAX_TRIALS = 100_000
_LIMIT_PATTERN = re.compile(r"(\d*\.?\d+(?:e\+?\d+)?)\s*([kmg]?)")
_MULTIPLIERS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}


def to_list(value: Any) -> list[Any]:
    """Return a list for an argument that takes None, one string or path, or a sequence."""
    return [value] if isinstance(value, str | os.PathLike) else list(value or [])


def get_space_label(space: PathLike) -> str:
    return Path(os.fspath(space).partition(".py:")[0]).stem


@dataclass(frozen=True)
class SweepOptions:
    """The parameters of `orchestrator.sweep`, which documents them."""

    space: PathLike
    data: Sources = None
    target: Sources = None
    rank_on: str | None = None
    out: PathLike | None = None
    budget: str | None = None
    trials: int | None = None
    time: str | float | None = None
    seed: int = 0
    set: Mapping[str, Any] | None = None
    lists: str | None = None
    sampler: str = "structured"
    objectives: str | Sequence[str] = ("iou",)
    limits: Mapping[str, str | float] | None = None
    warm_start: Sources = None
    confirm: bool = True
    workers: int | None = None
    gpus_per_trial: GpuFraction = None
    address: str | None = None
    storage: PathLike | None = None
    tracking_uri: str | None = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> SweepOptions:
        """Return the options among a function's `arguments`."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    def parse_time(self) -> float | None:
        return None if self.time is None else parse_duration(self.time)

    def parse_limits(self) -> dict[str, float]:
        limits = {}
        for name, value in (self.limits or {}).items():
            validate_choice("--limit", name, LIMIT_NAMES)
            match = _LIMIT_PATTERN.fullmatch(str(value).strip().lower())
            if not match:
                raise InputError(f"--limit {name} cannot be {value}: expected a number, such as 500000, 0.5M or 2G.")
            limits[name] = float(match[1]) * _MULTIPLIERS[match[2]]
        return limits

    def parse_storage(self) -> str | None:
        return normalize_location(self.storage) if self.storage else None

    def validate_values(self) -> None:
        if self.budget is not None:
            validate_choice("--budget", self.budget, BUDGETS)
        validate_choice("--sampler", self.sampler, SAMPLERS)
        for objective in to_list(self.objectives) or [""]:
            validate_choice("--objective", objective, DIRECTIONS)
        validate_range("--trials", self.trials, 1, MAX_TRIALS)
        validate_range("--workers", self.workers, 1, MAX_WORKERS)
        validate_range("--seed", self.seed, 0, MAX_SEED)
        self.parse_time()
        self.parse_limits()
        self.parse_storage()
        if is_uri(self.out):
            raise InputError("--out must be a directory on this machine. Give a URI to --storage.")
        if self.tracking_uri is not None:
            variables = "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            validate_no_credentials("--tracking-uri", self.tracking_uri, variables)
            if not re.fullmatch(r"https?://[^?\s]+", self.tracking_uri):
                raise InputError("--tracking-uri takes an MLflow server's address, such as http://mlflow:5000.")
