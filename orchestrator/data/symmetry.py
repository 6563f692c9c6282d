"""Whether a dataset allows flip augmentation. Masks that are offset from their targets, as after resizing, do not."""

import math

import numpy as np

from orchestrator.data.frames import Frames

MAX_SAMPLED_TARGETS = 1000
# In pixels. Targets are so small that an offset of a third of a pixel costs several points of IoU
# when flips randomize its direction.
MAX_OFFSET = 0.15
_MAX_STANDARD_ERRORS = 3


def compute_mask_offsets(frames: Frames) -> np.ndarray:
    """Return the mask centroid minus the intensity centroid for a sample of the targets, shape (N, 2): row, column."""
    targets = frames.get_points("targets")
    stride = max(1, math.ceil(len(targets) / MAX_SAMPLED_TARGETS))
    offsets = [np.empty((0, 2))]
    for target in targets[::stride]:
        image = frames.get_image(int(target[0]))
        mask_centroid, area = target[1:3], target[3]
        radius = math.ceil(math.sqrt(area) / 2) + 2
        corner = np.maximum(np.round(mask_centroid).astype(int) - radius, 0)
        top, left = corner
        window = image[top : top + 2 * radius + 1, left : left + 2 * radius + 1]
        contrast = np.abs(window - np.median(window))
        weights = np.maximum(contrast - contrast.max() / 2, 0)
        if weights.any():
            intensity_centroid = (np.indices(weights.shape) * weights).sum(axis=(1, 2)) / weights.sum()
            offsets.append(mask_centroid - corner - intensity_centroid)
    return np.vstack(offsets)


def has_centered_masks(frames: Frames) -> bool:
    """Return False only if the median offset is significant, since small datasets gain the most from flips."""
    offsets = compute_mask_offsets(frames)
    if len(offsets) < 2:
        return True
    standard_error = np.linalg.norm(offsets.std(axis=0, ddof=1)) / math.sqrt(len(offsets))
    median_offset = np.linalg.norm(np.median(offsets, axis=0))
    return bool(median_offset <= max(MAX_OFFSET, _MAX_STANDARD_ERRORS * standard_error))
