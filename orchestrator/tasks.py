"""The units of work that the search hands to workers, and their outcomes.

This is all that the search and the training code share.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

FailureKind = Literal["diverged", "failed"]


@dataclass(frozen=True)
class Phases:
    """What one run of a sweep does. Without `search`, the confirmation has no time limit."""

    search: bool = True
    confirm: bool = True
    seed_count: int | None = None  # of the verdict, in place of the budget's


@dataclass(frozen=True)
class TrainTask:
    """Continue a trial from its checkpoint up to `target_step`, validate it, and save it."""

    checkpoint_directory: str  # relative to the storage; it also identifies the trial
    config: dict[str, Any]
    seed: int
    target_step: int
    val_fraction: float = 1.0
    deadline: float = math.inf  # the Unix time by which validation should have ended
    max_seconds: float = math.inf  # a limit over all of the trial's tasks, which a decaying learning rate follows


@dataclass(frozen=True)
class EvaluateTask:
    """Score a trial's model of `step` on the test split."""

    checkpoint_directory: str
    step: int


@dataclass(frozen=True)
class TrainResult:
    steps: int  # below the task's `target_step` if time ran out
    scores: dict[str, float]
    frame_count: int  # of the validation
    seconds: float  # over all of the trial's tasks
    losses: list[tuple[int, float]] = field(default_factory=list)  # by step, since the previous result
    placement: dict[str, Any] = field(default_factory=dict)  # the node and device


@dataclass(frozen=True)
class EvaluateResult:
    scores: dict[str, float]


@dataclass(frozen=True)
class TaskFailure:
    """A failure that the trial's config may have caused."""

    kind: FailureKind
    error_type: str
    message: str


@dataclass(frozen=True)
class StorageFailure:
    """A failure of the storage, which every other task would meet too."""

    message: str
    errno: int | None


Task = TrainTask | EvaluateTask
TaskOutcome = TrainResult | EvaluateResult | TaskFailure | StorageFailure


def format_eager_notice(reason: str) -> str:
    """`reason` is the `eager_reason` of a result's `placement`."""
    return f"this network trains without a CUDA graph, and more slowly, because {reason}."
