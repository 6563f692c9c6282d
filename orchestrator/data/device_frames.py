"""Frames as tensors. On the CPU they are the memory-mapped cache file, and on a GPU one copy of it."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from orchestrator.data.frames import FULL_SCALE, Frames
from orchestrator.data.symmetry import has_centered_masks

# A cache file that would take more than this fraction of a GPU's free memory stays on the host.
MAX_GPU_MEMORY_FRACTION = 0.4


class DeviceFrames:
    """`content` holds the bytes of the whole cache file of `frames`: 2 per pixel for images, and 1 for labels."""

    def __init__(self, frames: Frames, content: Tensor) -> None:
        self.frames = frames
        self.device = content.device
        self._labels = content
        self._codes = content[: len(content) // 2 * 2].view(torch.int16)
        file, rows = frames.file, list(frames.rows)
        self.shapes = self._to_tensor(np.column_stack([file.heights[rows], file.widths[rows]]))
        self._image_starts = self._to_tensor(file.image_starts[rows] // 2)
        self._label_starts = self._to_tensor(file.mask_starts[rows])
        self._offsets = self._to_tensor(file.offsets[rows])
        self._scales = self._to_tensor(file.scales[rows])

    def __len__(self) -> int:
        return len(self.frames)

    @cached_property
    def targets(self) -> Tensor:
        """Shape (N, 4): the frame's index, row, column and area."""
        return self._to_tensor(self.frames.get_points("targets"))

    @cached_property
    def distractors(self) -> Tensor:
        """Shape (N, 4): the frame's index, row, column, and the cumulative sum of the contrasts."""
        points = self.frames.get_points("distractors")
        points[:, 3] = points[:, 3].cumsum()
        return self._to_tensor(points)

    @cached_property
    def has_centered_masks(self) -> bool:
        return has_centered_masks(self.frames)

    @cached_property
    def distinct_shapes(self) -> set[tuple[int, int]]:
        return {self.frames.get_shape(index) for index in range(len(self))}

    def get_frame(self, index: int) -> tuple[Tensor, Tensor]:
        """Return the normalized float32 image and the uint8 labels, each (1, H, W)."""
        file, row = self.frames.file, self.frames.rows[index]
        height, width = self.frames.get_shape(index)
        codes = self._codes.narrow(0, int(file.image_starts[row]) // 2, height * width)
        labels = self._labels.narrow(0, int(file.mask_starts[row]), height * width)
        image = _normalize_codes(codes, float(file.offsets[row]), float(file.scales[row]))
        return image.view(1, height, width), labels.view(1, height, width)

    def gather_pixels(self, indices: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Return images and labels (N, 1, H, W) for frame `indices` (N,) and coordinates that broadcast to (N, H, W).

        Beyond a frame's edge its last pixel repeats, as it does when whole frames are scored.
        """
        indices = indices[:, None, None]
        heights, widths = self.shapes[indices].unbind(-1)
        pixels = rows.clamp(min=0).minimum(heights - 1) * widths + columns.clamp(min=0).minimum(widths - 1)
        codes = self._codes.take(self._image_starts[indices] + pixels)
        images = _normalize_codes(codes, self._offsets[indices], self._scales[indices])
        return images[:, None], self._labels.take(self._label_starts[indices] + pixels)[:, None]

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        # A blocking copy, so that every stream may read the result.
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.device)


class DeviceFrameCache:
    """Gives all trainers of a device the same copy of each cache file."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._contents: dict[Path, Tensor] = {}
        self._frames: dict[Frames, DeviceFrames] = {}

    def load_frames(self, frames: Frames) -> DeviceFrames:
        if frames.path not in self._contents:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the map is read-only
                content = torch.from_numpy(frames.file.content)
            self._contents[frames.path] = content.to(self.device) if self._fits_on_device(content) else content
        if frames not in self._frames:
            self._frames[frames] = DeviceFrames(frames, self._contents[frames.path])
        return self._frames[frames]

    def _fits_on_device(self, content: Tensor) -> bool:
        if self.device.type == "cpu":
            return True
        return content.nbytes <= MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(self.device)[0]


def load_device_frames(domains: Sequence[Frames], device: torch.device) -> list[DeviceFrames]:
    cache = DeviceFrameCache(device)
    return [cache.load_frames(frames) for frames in domains]


def copy_to_device(values: np.ndarray, device: torch.device) -> Tensor:
    """Return `values` on `device`, without waiting for the work that is queued there."""
    tensor = torch.from_numpy(values)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def _normalize_codes(codes: Tensor, offset: Tensor | float, scale: Tensor | float) -> Tensor:
    """`codes` are unsigned 16-bit values in an int16 tensor, because PyTorch cannot index uint16 on every device."""
    return offset + scale * ((codes.int() & FULL_SCALE) / FULL_SCALE)
