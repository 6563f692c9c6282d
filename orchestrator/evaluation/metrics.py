"""IoU, nIoU, F1, Pd and Fa: the one definition that every command uses."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from orchestrator.data.components import find_components

METRICS = ("iou", "niou", "f1", "pd", "fa")
MATCH_DISTANCE = 3.0

Scores = dict[str, float]


@dataclass
class MetricAccumulator:
    """Counts over frames, added one at a time."""

    frames: int = 0
    pixels: int = 0
    overlap: int = 0
    union: int = 0
    frame_iou_sum: float = 0.0
    targets: int = 0
    detected: int = 0
    false_pixels: int = 0

    def update_counts(self, predicted: np.ndarray, truth: np.ndarray, ignored: np.ndarray | None = None) -> None:
        """The `ignored` pixels count in no metric."""
        if ignored is not None:
            predicted = predicted & ~ignored
            self.pixels -= int(np.count_nonzero(ignored))
        overlap, union = int(np.count_nonzero(predicted & truth)), int(np.count_nonzero(predicted | truth))
        targets, blobs = find_components(truth), find_components(predicted)
        _, matched = match_components(targets, blobs)
        self.frames += 1
        self.pixels += truth.size
        self.overlap += overlap
        self.union += union
        self.frame_iou_sum += overlap / union if union else 1.0
        self.targets += len(targets)
        self.detected += len(matched)
        self.false_pixels += int(np.delete(blobs[:, 2], matched).sum())

    def compute_metrics(self) -> Scores:
        """Fractions. Where there is nothing to find and nothing is found, the score is perfect."""
        return {
            "iou": self.overlap / self.union if self.union else 1.0,
            "niou": self.frame_iou_sum / self.frames,
            "f1": 2 * self.overlap / (self.union + self.overlap) if self.union else 1.0,
            "pd": self.detected / self.targets if self.targets else 1.0,
            "fa": self.false_pixels / max(1, self.pixels),
        }


def match_components(targets: np.ndarray, blobs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the targets and of the blobs that are matched one to one.

    Each target in raster order takes the first free blob in raster order within `MATCH_DISTANCE`. That is not always
    the nearest, but it is the rule of BasicIRSTD and PyIRSTDMetrics, from which published figures come.
    """
    matches: dict[int, int] = {}
    if len(targets) and len(blobs):
        # Moved off zero: the tree would split there at a denormal number, for ever where those are flushed.
        nearby = KDTree(blobs[:, :2] + 1).query_ball_point(
            targets[:, :2] + 1, MATCH_DISTANCE + 1e-6, return_sorted=True
        )
        for target_index, candidates in enumerate(nearby):
            for blob_index in candidates:
                distance = np.linalg.norm(blobs[blob_index, :2] - targets[target_index, :2])
                if blob_index not in matches and distance < MATCH_DISTANCE:
                    matches[blob_index] = target_index
                    break
    return np.array(list(matches.values()), int), np.array(list(matches), int)
