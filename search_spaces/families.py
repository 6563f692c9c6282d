"""Families of effective receptive field (ERF) schedules, and numeric features of a schedule.

A family has one schedule for each depth, which is the highest level in the schedule. docs/spaces.md lists them.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

from ..models.erf_schedule import Levels, parse_schedule

# Any sequence of levels that belongs to no other family.
FREE_FAMILY = "free"


def _build_v_cycle(level: int, depth: int) -> Levels:
    """Return the levels from `level` up to `depth` and back."""
    if level == depth:
        return (depth,)
    return (level, *_build_v_cycle(level + 1, depth), level)


def _build_w_cycle(level: int, depth: int) -> Levels:
    """Return two W-cycles of the next level, with a step at `level` before, between and after them."""
    if level == depth:
        return (depth,)
    inner_cycle = _build_w_cycle(level + 1, depth)
    return (level, *inner_cycle, level, *inner_cycle, level)


def _build_f_cycle(level: int, depth: int) -> Levels:
    """Return an F-cycle and a V-cycle of the next level, with a step at `level` before, between and after them."""
    if level == depth:
        return (depth,)
    return (level, *_build_f_cycle(level + 1, depth), level, *_build_v_cycle(level + 1, depth), level)


def _build_cycle_family(build_cycle: Callable[[int, int], Levels]) -> Callable[[int], Levels]:
    """Return the family whose schedules start at level 1, run `build_cycle` once from level 2, and end at level 1."""

    def build_schedule(depth: int) -> Levels:
        if depth == 1:
            return (1,)
        return (1, *build_cycle(2, depth), 1)

    return build_schedule


# Each function maps a depth to a schedule. A schedule that two families contain is attributed to the earlier one.
FAMILIES: dict[str, Callable[[int], Levels]] = {
    "constant": lambda depth: (depth,),
    "v": _build_cycle_family(_build_v_cycle),
    "w": _build_cycle_family(_build_w_cycle),
    "f": _build_cycle_family(_build_f_cycle),
    "ascending": lambda depth: tuple(range(1, depth + 1)),
    "descending": lambda depth: tuple(range(depth, 0, -1)),
    "v-sorted-up": lambda depth: tuple(sorted(_build_v_cycle(1, depth))),
    "v-sorted-down": lambda depth: tuple(sorted(_build_v_cycle(1, depth), reverse=True)),
    "inverted-v": lambda depth: tuple(depth + 1 - level for level in _build_v_cycle(1, depth)),
}


def get_family(schedule: str) -> str:
    """Return the family of which `schedule` is a member or a repeated member; otherwise `free` or `per-stage`."""
    stages = parse_schedule(schedule)
    if len(stages) > 1:
        return "per-stage"
    levels = stages[0]
    depth = max(1, *levels)
    for name, build_schedule in FAMILIES.items():
        member = build_schedule(depth)
        repeat_count = len(levels) // len(member)
        if member * repeat_count == levels:
            return name
    return FREE_FAMILY


def summarize_schedule(schedule: str) -> dict[str, str | int]:
    """Return the family, the depth and the length of `schedule`, for tables and plots."""
    stages = parse_schedule(schedule)
    return {
        "family": get_family(schedule),
        "depth": max(max(levels) for levels in stages),
        "length": max(len(levels) for levels in stages),
    }


@lru_cache(maxsize=4096)
def compute_schedule_features(schedule: str) -> tuple[float, ...]:
    """Return features of about unit range that are close for similar schedules.

    The first half is the mean over the stages, and the second half is the first stage's difference from that mean.
    """
    stage_features = [_compute_stage_features(levels) for levels in parse_schedule(schedule)]
    means = [sum(values) / len(stage_features) for values in zip(*stage_features, strict=True)]
    differences = [value - mean for value, mean in zip(stage_features[0], means, strict=True)]
    return (*means, *differences)


def _compute_stage_features(levels: Levels) -> tuple[float, ...]:
    level_changes = [current - previous for previous, current in pairwise(levels) if current != previous]
    reversal_count = sum(first * second < 0 for first, second in pairwise(level_changes))
    return (
        min(levels) / 3,
        max(levels) / 3,
        sum(levels) / len(levels) / 3,
        len(levels) ** 0.5 / 3,
        sum(4.0**-level for level in levels),  # the computational cost, by Eq. 30 of the RFONet paper
        (levels[-1] - levels[0]) / 6,
        min(reversal_count, 3) / 6,
    )
