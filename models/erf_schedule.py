"""Parsing and formatting effective receptive field (ERF) schedules.

A schedule lists the pooling level of each step in an RFONet block: a step at level s runs at 1/2^s of the resolution.
`1-2-1` applies to every stage of the model, and `1-2-1/1/2-1` has one schedule per stage.
"""

import re
from collections.abc import Sequence

Levels = tuple[int, ...]

MAX_LEVEL = 6
MAX_LENGTH = 64
_SEPARATOR_PATTERN = re.compile(r"\s*[-,\u2013]\s*|\s+")


def parse_schedule(schedule: object) -> tuple[Levels, ...]:
    """Return the levels of each stage, or a single entry if all stages have the same levels.

    `schedule` is a string, a list of levels, or a list with one schedule per stage.
    """
    if not isinstance(schedule, list | tuple):
        stage_texts = str(schedule).split("/")
    elif all(str(item).isdecimal() for item in schedule):
        stage_texts = ["-".join(map(str, schedule))]
    else:
        stage_texts = [str(item) for item in schedule]
    stages = tuple(_parse_levels(text) for text in stage_texts)
    return stages[:1] if len(set(stages)) == 1 else stages


def _parse_levels(text: str) -> Levels:
    tokens = _SEPARATOR_PATTERN.split(text.strip("[]() ").replace("'", ""))
    if not all(token.isdecimal() for token in tokens):
        raise ValueError(
            "a schedule must be a list of integer levels, such as 1-2-1, or one list per stage, such as 1-2-1/1/1/2"
        )
    levels = tuple(int(token) for token in tokens)
    if max(levels) > MAX_LEVEL:
        raise ValueError(f"levels must be between 0 and {MAX_LEVEL}, and separated as in 1-2-1")
    if len(levels) > MAX_LENGTH:
        raise ValueError(f"a schedule may have at most {MAX_LENGTH} steps, got {len(levels):,}")
    return levels


def format_schedule(stages: Sequence[Levels]) -> str:
    return "/".join("-".join(map(str, levels)) for levels in stages)


def normalize_schedule(schedule: object) -> str:
    """Return the canonical string for `schedule`, which is equal for all notations of the same schedule."""
    return format_schedule(parse_schedule(schedule))
