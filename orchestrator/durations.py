"""Parsing and formatting durations such as `1h30m`."""

import math
import re

from orchestrator.errors import InputError

_SECONDS_PER_UNIT = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_PART_PATTERN = re.compile(r"\s*(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*")


def parse_duration(duration: str | float) -> float:
    """Return `duration` in seconds. A string needs a unit, because `20` could mean seconds or minutes."""
    seconds = _parse_text(duration.lower()) if isinstance(duration, str) else duration
    if seconds is None or not 0 < seconds < math.inf:
        raise InputError(
            f"--time cannot be {duration}: expected a positive duration with its unit, such as 90s, 20m or 1h30m."
        )
    return seconds


def format_duration(seconds: float) -> str:
    """Return a duration such as `45s`, `2m05s` or `1h30m`."""
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    if minutes:
        return f"{minutes}m{remaining_seconds:02d}s"
    return f"{remaining_seconds}s"


def _parse_text(text: str) -> float | None:
    """Return the seconds in `text`, or None unless it consists only of numbers with known units."""
    parts = _PART_PATTERN.findall(text)
    unparsed_text = _PART_PATTERN.sub("", text)
    if unparsed_text or any(unit not in _SECONDS_PER_UNIT for _, unit in parts):
        return None
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in parts)
