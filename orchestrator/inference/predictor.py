"""A detector's logits for whole frames, in float32 and in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from orchestrator.inference.tensors import to_tensor

# Enough for 1920x1080. A larger frame is split into tiles, whose edges lie on every network's grid.
MAX_UNTILED_PIXELS = 2**21
TILE_SIZE = 1024
TILE_MARGIN = 128
# A CPU is fastest on what fits its cache, and a GPU needs more to be busy.
_BATCH_PIXELS = {"cpu": 2**16, "cuda": 2**19}


class DivergenceError(ArithmeticError):
    pass


def get_batch_size(shape: Sequence[int], device: torch.device) -> int:
    """Return the number of frames of this height and width to run at once."""
    return max(1, _BATCH_PIXELS[device.type] // (shape[0] * shape[1]))


def get_device(detector: nn.Module) -> torch.device:
    """A classical detector has no parameters, and runs on the CPU."""
    return next(detector.parameters(), torch.empty(0)).device


def compute_logits(detector: nn.Module, images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the logits (N, H, W) of normalized frames of one shape."""
    batch = torch.stack([to_tensor(image) for image in images]).to(get_device(detector))
    return compute_batch_logits(detector, batch)[:, 0].cpu().numpy()


@torch.inference_mode()
def compute_batch_logits(detector: nn.Module, images: Tensor) -> Tensor:
    """Return the logits of normalized `images` (N, 1, H, W), once the device has computed them."""
    with _disable_tf32(images.device):
        if images[0].numel() > MAX_UNTILED_PIXELS and getattr(detector, "keeps_size", False):
            logits = _compute_tiled_logits(detector, images)
        else:
            logits = detector(images)
    if logits.isnan().any():
        raise DivergenceError("the model's output is not a number")
    return logits


@contextmanager
def _disable_tf32(device: torch.device) -> Iterator[None]:
    """By default, cuDNN rounds the inputs of a float32 convolution to a 10-bit mantissa."""
    backends: Any = torch.backends
    settings = [backends.cudnn.conv, backends.cuda.matmul] if device.type == "cuda" else []
    precisions = [setting.fp32_precision for setting in settings]
    for setting in settings:
        setting.fp32_precision = "ieee"
    try:
        yield
    finally:
        for setting, precision in zip(settings, precisions, strict=True):
            setting.fp32_precision = precision


def _compute_tiled_logits(detector: nn.Module, images: Tensor) -> Tensor:
    logits = torch.empty_like(images)
    for top, left in product(range(0, images.shape[2], TILE_SIZE), range(0, images.shape[3], TILE_SIZE)):
        top_margin, left_margin = min(top, TILE_MARGIN), min(left, TILE_MARGIN)
        rows = slice(top - top_margin, top + TILE_SIZE + TILE_MARGIN)
        columns = slice(left - left_margin, left + TILE_SIZE + TILE_MARGIN)
        tile_logits = detector(images[..., rows, columns])[..., top_margin:, left_margin:]
        logits[..., top : top + TILE_SIZE, left : left + TILE_SIZE] = tile_logits[..., :TILE_SIZE, :TILE_SIZE]
    return logits
