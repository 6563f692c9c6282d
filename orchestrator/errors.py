"""The two exceptions that users see as a message instead of a traceback, and helpers that format such messages."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

MAX_LISTED_PROBLEMS = 20


class InputError(ValueError):
    """An argument, a file or a dataset is invalid. It is raised before any work."""


class RunError(RuntimeError):
    """The input was valid, but the work failed."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the valid name that is closest to `name`, or with all valid names."""
    sorted_names = sorted(valid_names)
    if matches := get_close_matches(name, sorted_names, n=1):
        return f"Did you mean {matches[0]}?"
    return f"Choose from: {', '.join(sorted_names)}."


def format_bullet_list(items: Sequence[str], max_count: int | None = MAX_LISTED_PROBLEMS) -> str:
    lines = [f"  - {item}" for item in items[:max_count]]
    if len(items) > len(lines):
        lines.append(f"  - and {len(items) - len(lines)} more")
    return "\n".join(lines)


def validate_range(option: str, value: int | None, minimum: int, maximum: int) -> None:
    if value is not None and not (isinstance(value, int) and minimum <= value <= maximum):
        raise InputError(f"{option} cannot be {value}: expected an integer from {minimum} to {maximum:,}.")


def validate_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{option} cannot be {value}. {format_suggestion(value, choices)}")
