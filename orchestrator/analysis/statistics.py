"""Confidence intervals and paired comparisons over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

ERROR_RATE = 0.05
POWER = 0.8
MAX_SEEDS_NEEDED = 1000


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """A paired comparison with the reference. The fields are keys of `--json`.

    Attributes:
        gain: The confidence interval of the candidate's score minus the reference's.
        seeds: The number of paired seeds.
        call: `better` or `worse` if `gain` excludes zero, and otherwise `cannot tell`.
        seeds_needed: For `cannot tell`, the seed count that would resolve it, or None if that exceeds 1,000.
    """

    gain: Interval
    seeds: int
    call: str
    seeds_needed: int | None


def compute_interval(values: Sequence[float] | np.ndarray, comparison_count: int = 1) -> Interval:
    """Return Student's 95% confidence interval for the mean of two or more `values`.

    It has the Bonferroni correction, so that `comparison_count` such intervals hold simultaneously at 95%.
    """
    mean, count = float(np.mean(values)), len(values)
    critical_value = stdtrit(count - 1, 1 - ERROR_RATE / 2 / comparison_count)
    half_width = float(critical_value * np.std(values, ddof=1)) / math.sqrt(count)
    return Interval(mean, mean - half_width, mean + half_width)


def compare_paired_scores(
    scores: Sequence[float], reference_scores: Sequence[float], direction: int = 1, comparison_count: int = 1
) -> Difference:
    """Compare scores of the same seeds, in the same order. `direction` is -1 if a lower score is better."""
    differences = np.subtract(scores, reference_scores)
    gain = compute_interval(differences, comparison_count)
    if gain.low <= 0 <= gain.high:
        return Difference(gain, len(differences), "cannot tell", _estimate_seed_count(differences, comparison_count))
    return Difference(gain, len(differences), "better" if direction * gain.mean > 0 else "worse", None)


def _estimate_seed_count(differences: np.ndarray, comparison_count: int) -> int | None:
    """Return the smallest seed count that detects this mean difference, at this variance, with probability `POWER`."""
    counts = np.arange(len(differences) + 1, MAX_SEEDS_NEEDED + 1)
    margins = stdtrit(counts - 1, 1 - ERROR_RATE / 2 / comparison_count) + stdtrit(counts - 1, POWER)
    sufficient_counts = counts[margins * differences.std(ddof=1) < abs(differences.mean()) * np.sqrt(counts)]
    return int(sufficient_counts[0]) if len(sufficient_counts) else None
