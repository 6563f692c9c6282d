"""Converting frames to a network's input."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def to_tensor(image: np.ndarray) -> Tensor:
    """Return a normalized frame as a float32 tensor of shape (1, H, W)."""
    return torch.from_numpy(image.astype(np.float32, copy=False))[None]


def resize_images(images: Tensor, side: int) -> Tensor:
    return functional.interpolate(images, side, mode="bilinear", antialias=True)
