"""Decoding masks to labels. The encoding is inferred once for a dataset, from all of its mask files."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel

from orchestrator.data.images import read_mask_values
from orchestrator.errors import InputError

BACKGROUND, TARGET, IGNORED = 0, 1, 2
ASPECT_TOLERANCE = 0.01
MAX_COUNTED_VALUES = 256
# Resizing can leave a few masks with gray pixels or with no bright pixel. A larger fraction indicates another encoding.
MAX_FAINT_FRACTION = 0.1
# Values up to this are class labels, where the only other value is at full scale.
MAX_CLASS_LABEL = 8
_IGNORE_LABELS = (255, 65535, -1, -100)


@dataclass(frozen=True)
class MaskEncoding:
    """Values above `threshold` are targets, or with `invert` the others. `None` leaves a field to be inferred."""

    threshold: float | None = None
    invert: bool | None = None
    ignore: float | None = None


class MaskOptions(NamedTuple):
    """The wording of error messages: the name of the masks, and the options that set their `MaskEncoding`."""

    subject: str
    threshold: str
    invert: str
    ignore: str | None = None  # None for predictions, which have no ignore label and may be logits


class MaskStatistics(BaseModel):
    """The pixel values in some mask files.

    `file_counts` maps each value to the number of files that contain it, and is None beyond `MAX_COUNTED_VALUES`
    values. `file_maxima` maps each value to the number of files whose maximum it is.
    """

    file_counts: Counter[float] | None = Counter()
    file_maxima: Counter[float] = Counter()
    minimum: float = 1e300
    max_nonzero_values_per_file: int = 0

    @property
    def maximum(self) -> float:
        return max(self.file_maxima, default=0.0)


def compute_mask_statistics(path: Path) -> MaskStatistics:
    pixels = read_mask_values(path)
    values = np.unique(pixels[pixels != 0])  # most pixels are 0, and need no sorting
    file_counts = None
    if len(values) < MAX_COUNTED_VALUES:
        file_counts = Counter(map(float, values))
        if not pixels.all():
            file_counts[0.0] = 1
    return MaskStatistics(
        file_counts=file_counts,
        file_maxima=Counter([float(pixels.max())]),
        minimum=float(pixels.min()),
        max_nonzero_values_per_file=len(values),
    )


def merge_mask_statistics(parts: Iterable[MaskStatistics]) -> MaskStatistics:
    merged = MaskStatistics()
    for part in parts:
        if merged.file_counts is None or part.file_counts is None or len(merged.file_counts) > MAX_COUNTED_VALUES:
            merged.file_counts = None
        else:
            merged.file_counts.update(part.file_counts)
        merged.file_maxima.update(part.file_maxima)
        merged.minimum = min(merged.minimum, part.minimum)
        merged.max_nonzero_values_per_file = max(merged.max_nonzero_values_per_file, part.max_nonzero_values_per_file)
    return merged


def infer_mask_encoding(statistics: MaskStatistics, user_encoding: MaskEncoding, options: MaskOptions) -> MaskEncoding:
    """Complete `user_encoding` with a threshold and an ignore label. Raise `InputError` if values are ambiguous."""
    if user_encoding.threshold is not None:
        return user_encoding
    ignore = user_encoding.ignore
    if ignore is None and options.ignore:
        ignore = _infer_ignore_label(statistics)
    if ignore is not None and statistics.file_counts is not None:
        threshold = _infer_label_threshold(sorted(statistics.file_counts.keys() - {ignore}))
    else:
        threshold = _infer_threshold(statistics, is_prediction=options.ignore is None)
    if threshold is None:
        remedy = f"Set the value above which a pixel is a target with {options.threshold}"
        if options.ignore:
            remedy += f", and any value to ignore with {options.ignore}"
        raise InputError(f"{options.subject} have {_format_values(statistics)}, which is ambiguous. {remedy}")
    return replace(user_encoding, threshold=threshold, ignore=ignore)


def _infer_ignore_label(statistics: MaskStatistics) -> float | None:
    """Return the ignore label if the masks follow the segmentation convention: 0, 1 and one reserved value."""
    if statistics.file_counts is None or statistics.max_nonzero_values_per_file < 2:
        return None
    counts = statistics.file_counts
    for label in _IGNORE_LABELS:
        if counts.keys() == {0, 1, label} and 2 * counts[1] >= counts[label]:  # rarer 1s may be noise
            return label
    return None


def _infer_label_threshold(values: list[float]) -> float | None:
    if len(values) > 2:
        return None
    return sum(values) / 2 if len(values) == 2 else 0.5


def _infer_threshold(statistics: MaskStatistics, is_prediction: bool) -> float | None:
    """Return the threshold between background and target values, or None if the values are ambiguous."""
    minimum, maximum, file_counts = statistics.minimum, statistics.maximum, statistics.file_counts
    if is_prediction and minimum < 0:  # logits; with no positive value they may be log-probabilities
        return 0.0 if maximum > 0 else None
    if minimum >= 0 and maximum <= 1:
        return 0.5 if is_prediction or maximum > 0.5 or maximum == 0 else None
    if file_counts is not None and len(file_counts) <= 2:
        return _infer_label_threshold(sorted(file_counts))
    if minimum < 0:
        return None
    if file_counts is not None and statistics.max_nonzero_values_per_file == 1 and 0 in file_counts:
        # Every file is binary, but they differ in the value. A small one may be another class.
        return 127.5 if min(file_counts.keys() - {0}) > 127.5 else None
    threshold = 127.5 if maximum <= 255 else 32767.5
    if maximum < threshold or maximum > 65535:
        return None
    if not is_prediction and (_has_class_labels(statistics, threshold) or _has_faint_masks(statistics, threshold)):
        return None
    return threshold


def _has_class_labels(statistics: MaskStatistics, threshold: float) -> bool:
    """Return whether the gray values are class labels, as opposed to antialiasing or JPEG artifacts.

    Antialiased and JPEG masks have many values near full scale. Class labels with an ignore label have only one.
    """
    if statistics.file_counts is None:
        return False
    counts = statistics.file_counts
    if len(counts) > 3 and sum(value > threshold for value in counts) > 1:
        return False
    gray_values = [value for value in counts if 0 < value < 0.9 * statistics.maximum]
    return any(
        max(gray_values) <= MAX_CLASS_LABEL or counts[value] > MAX_FAINT_FRACTION * counts[statistics.maximum]
        for value in gray_values
    )


def _has_faint_masks(statistics: MaskStatistics, threshold: float) -> bool:
    faint_count = sum(count for value, count in statistics.file_maxima.items() if 0 < value <= threshold)
    bright_count = sum(count for value, count in statistics.file_maxima.items() if value > threshold)
    return faint_count > MAX_FAINT_FRACTION * bright_count


def _format_values(statistics: MaskStatistics) -> str:
    if statistics.file_counts is not None and len(statistics.file_counts) <= 10:
        return "the values " + ", ".join(f"{value:g}" for value in sorted(statistics.file_counts))
    maxima = sorted(value for value in statistics.file_maxima if value)
    lowest_maximum = f", and some files none above {maxima[0]:g}" if len(maxima) > 1 else ""
    return f"values from {statistics.minimum:g} to {statistics.maximum:g}{lowest_maximum}"


def find_polarity_problem(target_fraction: float, encoding: MaskEncoding, options: MaskOptions) -> str | None:
    """Return a message if most pixels would be targets and `encoding.invert` is not set."""
    if encoding.invert is not None or target_fraction <= 0.5:
        return None
    return (
        f"{target_fraction:.0%} of the pixels of {options.subject} would be targets, so they may be inverted. "
        f"Specify whether they are inverted with {options.invert}"
    )


def read_labels(path: Path, encoding: MaskEncoding) -> tuple[np.ndarray, bool]:
    """Return a uint8 array of `BACKGROUND`, `TARGET` and `IGNORED`, shape (H, W), and whether the mask is faint.

    A faint mask has nonzero pixels, but none above the threshold. If `encoding.threshold` is None, the threshold is
    half of 1, 255 or 65535, whichever is the first to bound the values of this file.
    """
    values = read_mask_values(path)
    threshold = encoding.threshold
    if threshold is None:
        full_scale = next((scale for scale in (1, 255) if values.max() <= scale), 65535)
        threshold = full_scale / 2
    labels = ((values > threshold) != bool(encoding.invert)).astype(np.uint8)
    if encoding.ignore is not None:
        labels[values == encoding.ignore] = IGNORED
    is_faint = bool(values.min() < values.max() <= threshold and values.min() == 0 and not labels.any())
    return labels, is_faint


def resize_labels(labels: np.ndarray, shape: tuple[int, ...], path: Path) -> tuple[np.ndarray, str | None]:
    """Return `labels` at the frame's `shape`, and a notice if they were rescaled."""
    if labels.shape == shape:
        return labels, None
    sizes = f"is {labels.shape[1]}x{labels.shape[0]}, but its image is {shape[1]}x{shape[0]}"
    if abs(labels.shape[1] / labels.shape[0] * shape[0] / shape[1] - 1) > ASPECT_TOLERANCE:
        raise InputError(f"{path} {sizes}: the aspect ratios differ")
    resized = Image.fromarray(labels).resize((shape[1], shape[0]), Image.Resampling.NEAREST)
    return np.asarray(resized), f"{path.name} {sizes}: the mask was rescaled"
