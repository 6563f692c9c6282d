"""Hard negative mining: finding a model's false alarms in the training frames, so that crops can be placed on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from orchestrator.data.device_frames import DeviceFrames, copy_to_device
from orchestrator.data.masks import BACKGROUND
from orchestrator.inference.detector import Detector
from orchestrator.inference.predictor import get_batch_size
from orchestrator.training.batch_sampler import CHUNK_STEPS, get_sample_index

BUFFER_CAPACITY = 1024
WINDOW_SIZE = 256
MAX_WINDOW_COUNT = 64
PEAKS_PER_WINDOW = 8
# A near miss is almost as informative as a false alarm, and there are more of them.
MIN_LOGIT = -3.0
_PEAK_SPACING = 9


@dataclass(frozen=True)
class _Windows:
    """The windows of one domain for one pass. The tensors are overwritten in place."""

    images: Tensor  # (N, 1, H, W)
    is_excluded: Tensor  # (N, 1, H, W): labeled, or outside the frame
    origins: Tensor  # (N, 3): the frame's index, the top row and the left column


class HardNegativeMiner:
    """`negatives[domain]` holds the latest first. Each row is a frame's index, a row, a column, and 1 if it is used."""

    def __init__(
        self, domains: Sequence[DeviceFrames], pixels_per_step: float, seed: int, device: torch.device
    ) -> None:
        self.domains = domains
        self.seed = seed
        self.negatives = torch.zeros(len(domains), BUFFER_CAPACITY, 4, device=device)
        window_pixels = mean(min(WINDOW_SIZE**2, domain.frames.pixel_count / len(domain)) for domain in domains)
        total_count = min(MAX_WINDOW_COUNT, CHUNK_STEPS * pixels_per_step / window_pixels)
        self.window_count = math.ceil(total_count / len(domains))  # per domain
        self._windows = [self._allocate_windows(domain, device) for domain in domains]

    def load_windows(self, chunk_index: int) -> None:
        """Select the windows for the pass that precedes this chunk of steps."""
        rng = np.random.default_rng([self.seed, chunk_index, 1])
        for domain, windows in zip(self.domains, self._windows, strict=True):
            height, width = windows.images.shape[2:]
            origins = []
            for position in range((chunk_index - 1) * self.window_count, chunk_index * self.window_count):
                _, index = get_sample_index([domain], position, self.seed)
                free_range = np.subtract(domain.frames.get_shape(index), (height, width)).clip(min=0)
                origins.append([index, *rng.integers(free_range + 1)])
            device_origins = copy_to_device(np.array(origins), domain.device)
            indices, tops, lefts = device_origins.unbind(1)
            rows = tops[:, None, None] + torch.arange(height, device=domain.device)[:, None]
            columns = lefts[:, None, None] + torch.arange(width, device=domain.device)
            images, labels = domain.gather_pixels(indices, rows, columns)
            heights, widths = domain.shapes[indices, :, None, None].unbind(1)
            is_outside = (rows >= heights) | (columns >= widths)
            windows.images.copy_(images)
            windows.is_excluded.copy_((labels != BACKGROUND) | is_outside[:, None])
            windows.origins.copy_(device_origins)

    @torch.no_grad()
    def mine_negatives(self, detector: Detector) -> None:
        """Add the detector's highest peaks in the loaded windows to `negatives`. This reads no value on the host."""
        detector.eval()
        for negatives, windows in zip(self.negatives, self._windows, strict=True):
            batch_size = get_batch_size(windows.images.shape[2:], windows.images.device)
            logits = torch.cat([detector(images) for images in windows.images.split(batch_size)])
            candidates = torch.cat([_find_peaks(logits, windows), negatives])
            used_first = (1 - candidates[:, 3]).argsort(stable=True)
            negatives.copy_(candidates[used_first[:BUFFER_CAPACITY]])
        detector.train()

    def _allocate_windows(self, domain: DeviceFrames, device: torch.device) -> _Windows:
        height = min(WINDOW_SIZE, max(height for height, _ in domain.distinct_shapes))
        width = min(WINDOW_SIZE, max(width for _, width in domain.distinct_shapes))
        images = torch.zeros(self.window_count, 1, height, width, device=device)
        origins = torch.zeros(self.window_count, 3, dtype=torch.long, device=device)
        return _Windows(images, torch.zeros_like(images, dtype=torch.bool), origins)


def _find_peaks(logits: Tensor, windows: _Windows) -> Tensor:
    """Return rows of `negatives` for the highest local maxima of `logits` (N, 1, H, W) that are away from labels."""
    logits = logits.masked_fill(_compute_local_max(windows.is_excluded.float()) > 0, -math.inf)
    logits = logits.masked_fill(logits < _compute_local_max(logits), -math.inf).flatten(1)
    values, pixels = logits.topk(min(PEAKS_PER_WINDOW, logits.shape[1]))
    indices, tops, lefts = windows.origins[..., None].unbind(1)
    width = windows.images.shape[3]
    columns = [indices.expand_as(pixels), tops + pixels // width, lefts + pixels % width, (values > MIN_LOGIT).long()]
    return torch.stack(columns, dim=2).flatten(0, 1).float()


def _compute_local_max(values: Tensor) -> Tensor:
    values = functional.max_pool2d(values, (_PEAK_SPACING, 1), 1, (_PEAK_SPACING // 2, 0))
    return functional.max_pool2d(values, (1, _PEAK_SPACING), 1, (0, _PEAK_SPACING // 2))
