"""What a sweep optimizes, and how scores on several objectives are ordered."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from operator import ge

import numpy as np

# 1 for an objective to maximize, and -1 for one to minimize.
DIRECTIONS = {"iou": 1, "niou": 1, "f1": 1, "pd": 1, "fa": -1, "params": -1, "macs": -1, "latency": -1}
COST_OBJECTIVES = ("params", "macs", "latency")
LIMIT_NAMES = ("params", "macs")
PEAK_IOU = "peak_iou"

SortKey = tuple[float, float]  # the negated Pareto rank and the signed first objective; greater is better


def get_early_objectives(objectives: Sequence[str]) -> Sequence[str]:
    """Return the scores that rank trials below the last rung.

    Early in training, IoU at a threshold of 0.5 mostly shows whose confidence has passed 0.5, so the IoU at the best
    threshold replaces it. Beside an objective that is still taken at 0.5, that would reward a model that detects
    nothing and so has no false alarms.
    """
    if {"niou", "pd", "fa"}.intersection(objectives):
        return objectives
    return [PEAK_IOU if name in ("iou", "f1") else name for name in objectives]


def compute_signed_objectives(scores: Sequence[Mapping[str, float]], objectives: Sequence[str]) -> np.ndarray:
    """Return an array of shape (len(scores), len(objectives)) in which greater is always better.

    A model that detects nothing gets -inf for every objective, though it has no false alarms and may be the smallest.
    """
    iou_name = PEAK_IOU if PEAK_IOU in objectives else "iou"
    values = np.array([[row[name] for row in scores] for name in objectives], float).T
    values *= [1 if name == PEAK_IOU else DIRECTIONS[name] for name in objectives]
    has_detections = np.array([row[iou_name] > 0 for row in scores], bool)
    values[~has_detections | np.isnan(values).any(axis=1)] = -np.inf
    return values


def compute_pareto_ranks(values: np.ndarray) -> np.ndarray:
    """Return 0 for the rows that no other row dominates, 1 for those that only these dominate, and so on."""
    distinct_rows, inverse_indices = np.unique(values, axis=0, return_inverse=True)
    # In descending order, only an earlier row can dominate a row, and the first objective need not be compared.
    fronts: list[list[list[float]]] = []
    ranks = []
    for row in reversed(distinct_rows[:, 1:].tolist()):
        rank = bisect_left(fronts, True, key=lambda front: not any(_is_at_least(other, row) for other in front))
        if rank == len(fronts):
            fronts.append([])
        fronts[rank] = [other for other in fronts[rank] if not _is_at_least(row, other)]
        fronts[rank].append(row)
        ranks.append(rank)
    return np.array(ranks[::-1], int)[inverse_indices.ravel()]


def compute_sort_keys(values: np.ndarray) -> list[SortKey]:
    """Return a key for each row of signed objective `values`."""
    is_valid = np.isfinite(values[:, 0])
    keys = np.full((len(values), 2), -np.inf)
    keys[is_valid, 0] = -compute_pareto_ranks(values[is_valid]) if values.shape[1] > 1 else 0
    keys[is_valid, 1] = values[is_valid, 0]
    return [(rank, value) for rank, value in keys.tolist()]


def _is_at_least(row: Sequence[float], other: Sequence[float]) -> bool:
    return all(map(ge, row, other))
