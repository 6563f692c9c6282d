"""The extra comparisons that a space's confirmation makes, to show why its winner is better.

Only a space that searches the ERF schedule alone has them. This module does not import PyTorch.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from ..models.erf_schedule import format_schedule, parse_schedule
from ..models.keys import SCHEDULE_KEY
from .families import get_family


def has_controls(searched_keys: Iterable[str]) -> bool:
    return list(searched_keys) == [SCHEDULE_KEY]


def build_control_values(reference_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the reference's schedule with its steps sorted, which has the same cost and so tests only their order."""
    stages = [tuple(sorted(levels)) for levels in parse_schedule(reference_config[SCHEDULE_KEY])]
    return {SCHEDULE_KEY: format_schedule(stages)}


def get_config_family(searched_keys: Iterable[str], config: Mapping[str, Any]) -> str | None:
    """Return the family of the config's schedule, or None if it has none or the schedule is not searched."""
    if SCHEDULE_KEY in searched_keys and SCHEDULE_KEY in config:
        return get_family(config[SCHEDULE_KEY])
    return None
