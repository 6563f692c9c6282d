"""Contrast stretching that is robust to stuck pixels, telemetry rows and no-data values.

Frames are tensors of shape (N, 1, H, W). Every function uses only operators that export for any frame size.
"""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

# Percentiles come from a grid of this many rows and columns, so their cost does not grow with the frame.
SAMPLE_GRID_SIZE = 128
# A pixel is an outlier at this many spreads (10th to 90th percentile) from the median.
OUTLIER_SPREADS = 2.5
# The frame's lowest value is a dead pixel or no data where it is stretched to less than this.
DEAD_LEVEL = -0.5
MAX_TELEMETRY_ROWS = 4
# Optics give a target's neighbors at least this fraction of its contrast.
MIN_NEIGHBOR_FRACTION = 0.125
_MAX_SPREADS = 1e6


def stretch_frames(frames: Tensor) -> Tensor:
    """Map the lowest and the highest pixel of each frame's scene to 0 and 1.

    On a frame without defects these are its minimum and maximum. Values outside are compressed logarithmically and
    never clipped, since a target of one pixel cannot be distinguished from a hot pixel.
    """
    median, spread = _compute_median_and_spread(frames)
    standardized = ((frames - median) / spread).clamp(-_MAX_SPREADS, _MAX_SPREADS)
    low = -_compute_scene_maximum(-standardized)
    high = _compute_scene_maximum(standardized)
    scene_range = torch.where(high > low, high - low, 1.0)
    levels = (standardized - low) / scene_range
    is_dead = (frames == frames.amin(dim=(2, 3), keepdim=True)) & (levels < DEAD_LEVEL)
    levels = levels.clamp(0, 1) + levels.clamp(min=1).log() - (1 - levels).clamp(min=1).log()
    return _fill_pixels(levels, is_dead, -low / scene_range)


def _compute_median_and_spread(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return each frame's median and its 10th to 90th percentile range, shape (N, 1, 1, 1)."""
    centers = 2 * torch.arange(SAMPLE_GRID_SIZE, device=frames.device) + 1
    rows = centers * frames.shape[2] // (2 * SAMPLE_GRID_SIZE)
    columns = centers * frames.shape[3] // (2 * SAMPLE_GRID_SIZE)
    samples = frames.index_select(2, rows).index_select(3, columns).flatten(1).sort(dim=1).values
    # A no-data value is the frame's lowest or highest, and may fill most of it.
    is_inner = (samples > samples[:, :1]) & (samples < samples[:, -1:])
    has_inner_values = is_inner.sum(dim=1, keepdim=True) > samples.shape[1] // 32
    is_valid = is_inner | ~has_inner_values
    median, spread = _compute_sample_statistics(samples, is_valid)
    # A second pass without the outliers, whose count would shift the ranks.
    is_inlier = (samples - median).abs() <= OUTLIER_SPREADS * spread
    median, spread = _compute_sample_statistics(samples, is_valid & is_inlier)
    frame_range = frames.amax(dim=(2, 3)) - frames.amin(dim=(2, 3))
    spread = torch.where(spread > 0, spread, torch.where(frame_range > 0, frame_range, 1.0))
    return median[..., None, None], spread[..., None, None]


def _compute_sample_statistics(samples: Tensor, is_valid: Tensor) -> tuple[Tensor, Tensor]:
    """Return the median and the spread, shape (N, 1), of sorted `samples` (N, S). Valid samples are contiguous."""
    valid_count = is_valid.sum(dim=1, keepdim=True)
    first_index = (is_valid.cumsum(dim=1) == 0).sum(dim=1, keepdim=True)

    def get_percentile(percent: int) -> Tensor:
        return samples.gather(1, first_index + (valid_count - 1) * percent // 100)

    spread = get_percentile(90) - get_percentile(10)
    # In a coarsely quantized frame, most pixels can have one value.
    return get_percentile(50), torch.where(spread > 0, spread, get_percentile(100) - get_percentile(0))


def _compute_scene_maximum(standardized: Tensor) -> Tensor:
    """Return the largest value that is background or the peak of an optical blur spot, shape (N, 1, 1, 1)."""
    height, width = standardized.shape[2:]
    padded = functional.pad(standardized, (1, 1, 1, 1))
    above = padded.narrow(2, 0, height).narrow(3, 1, width)
    below = padded.narrow(2, 2, height).narrow(3, 1, width)
    left = padded.narrow(2, 1, height).narrow(3, 0, width)
    right = padded.narrow(2, 1, height).narrow(3, 2, width)
    background = _reduce_windows(torch.where(standardized < -OUTLIER_SPREADS, 0.0, standardized), 5, torch.minimum)
    min_neighbor = background + MIN_NEIGHBOR_FRACTION * (standardized - background)

    def is_supporting(neighbor: Tensor) -> Tensor:
        """Return where `neighbor` indicates optical blur. One with exactly the same value is part of a defect."""
        return (neighbor >= min_neighbor) & (neighbor != standardized)

    is_blurred = (is_supporting(above) | is_supporting(below)) & (is_supporting(left) | is_supporting(right))
    # Stuck pixels share the sensor's limit. One of them on an edge of the scene can look blurred, but not all can.
    is_maximum = standardized == standardized.amax(dim=(2, 3), keepdim=True)
    is_isolated = torch.maximum(torch.maximum(above, below), torch.maximum(left, right)) < min_neighbor
    is_stuck_value = is_maximum & ((is_maximum & is_isolated).sum(dim=(2, 3), keepdim=True) > 0)

    rows = torch.arange(height, device=standardized.device)[:, None]
    is_edge_row = (rows < MAX_TELEMETRY_ROWS) | (rows >= height - MAX_TELEMETRY_ROWS)
    outlier_fraction = (standardized.abs() > OUTLIER_SPREADS).float().mean(dim=3, keepdim=True)
    is_telemetry = is_edge_row & (outlier_fraction > 0.125)
    is_scene = (standardized <= OUTLIER_SPREADS) | (is_blurred & ~is_stuck_value & ~is_telemetry)
    return torch.where(is_scene, standardized, 0.0).amax(dim=(2, 3), keepdim=True)


def _fill_pixels(levels: Tensor, is_missing: Tensor, default_level: Tensor) -> Tensor:
    """Replace missing pixels by the mean of their neighbors. A hole would give those neighbors a target's contrast."""
    is_present = (~is_missing).to(levels.dtype)
    total = _reduce_windows(levels * is_present, 3, torch.add)
    weight = _reduce_windows(is_present, 3, torch.add)
    neighbor_mean = torch.where(weight > 0, total / weight.clamp(min=1), default_level)
    return torch.where(is_missing, neighbor_mean, levels)


def _reduce_windows(values: Tensor, size: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combine each `size` x `size` window. On one channel this is several times faster than PyTorch's pooling."""
    result = functional.pad(values, [size // 2] * 4, "replicate")
    for axis in (2, 3):
        result = reduce(combine, [result.narrow(axis, start, values.shape[axis]) for start in range(size)])
    return result
