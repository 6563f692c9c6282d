"""Formatting metrics in their conventional units, and counts and config values."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from orchestrator.analysis.statistics import Interval

_EXACT_DIGITS = 17  # significant digits that identify a float


class Unit(NamedTuple):
    """How a metric is shown."""

    name: str
    symbol: str
    factor: float  # multiplies the stored fraction

    @property
    def heading(self) -> str:
        return f"{self.name} {self.symbol}"

    @property
    def suffix(self) -> str:
        return "per million" if self.factor == 1e6 else self.symbol

    def format_value(self, value: float, signed: bool = False) -> str:
        return f"{value * self.factor:{'+' if signed else ''}.1f}"

    def format_interval(self, interval: Interval, signed: bool = False) -> str:
        low, high = self.format_value(interval.low, signed), self.format_value(interval.high, signed)
        return f"{self.format_value(interval.mean, signed)} [{low}, {high}]"


UNITS = {
    "iou": Unit("IoU", "%", 100),
    "niou": Unit("nIoU", "%", 100),
    "f1": Unit("F1", "%", 100),
    "pd": Unit("Pd", "%", 100),
    "fa": Unit("Fa", "1e-6", 1e6),
}


def format_count(count: float) -> str:
    """Return `count` with three significant digits and a metric prefix, such as `1.16M`."""
    for scale, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= scale:
            return f"{count / scale:.3g}{prefix}"
    return f"{count:g}"


def format_value(value: Any, digits: int = 3) -> str:
    if value is None:
        return ""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def shorten_key(key: str) -> str:
    """Return a config key without its section: `lr` for `train.lr`."""
    return key.partition(".")[2]


def format_values(values: Mapping[str, Any], digits: int = 3, full_keys: bool = False) -> str:
    """Return `key=value` pairs for the values that are not None."""
    return " ".join(
        f"{key if full_keys else shorten_key(key)}={format_value(value, digits)}"
        for key, value in values.items()
        if value is not None
    )


def format_distinct_labels(candidates: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a label for each candidate's values, with as many digits as it takes to tell unequal ones apart."""
    exact_labels = [format_values(values, _EXACT_DIGITS, full_keys=True) for values in candidates]
    for full_keys in (False, True):
        for digits in range(3, _EXACT_DIGITS):
            labels = [format_values(values, digits, full_keys) for values in candidates]
            if len(set(labels)) == len(set(exact_labels)):
                return labels
    return exact_labels
