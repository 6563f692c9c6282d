"""The amount of arithmetic in a config: its parameters, its MACs, and its evaluation relative to a training step."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from orchestrator.config.schema import Config
from orchestrator.data.frames import Frames
from orchestrator.errors import InputError
from orchestrator.models.base import ModelConfig
from orchestrator.models.custom.selection import OutputError

MACS_FRAME_SIZE = 256
# The time of a forward pass over a pixel, relative to training on it, as measured on a CPU.
FORWARD_COST = 0.24
# The same with a margin, for estimates that a deadline depends on.
MAX_FORWARD_COST = 0.33
_CONVOLUTIONS = (functional.conv1d, functional.conv2d, functional.conv3d)
_FOURIER_TRANSFORMS = (torch.fft.rfft2, torch.fft.irfft2)
_MATRIX_PRODUCTS = (functional.linear, torch.matmul, torch.bmm, torch.mm, Tensor.matmul, Tensor.bmm, Tensor.mm)


@lru_cache(maxsize=4096)
def measure_complexity(model: ModelConfig) -> dict[str, int]:
    """Return `params`, and `macs` for one 256x256 frame. Raise `InputError` if the network cannot be built or run."""
    batch_size = 0 if model.accepts_empty_batch() else 1  # an empty batch has shapes, but needs no arithmetic
    try:
        with torch.random.fork_rng(devices=[]):
            network = model.build_model().eval()
        with torch.no_grad(), _MacCounter() as counter:
            network(torch.zeros(batch_size, 1, MACS_FRAME_SIZE, MACS_FRAME_SIZE))
    except OutputError as error:
        raise InputError(f"{model.name} cannot be used: {error}") from None
    except Exception as error:  # a custom network may raise anything
        values = " ".join(f"{key}={value}" for key, value in model.model_dump().items())
        raise InputError(f"The network with {values} cannot be used: {type(error).__name__}: {error}") from error
    return {"params": sum(parameter.numel() for parameter in network.parameters()), "macs": counter.mac_count}


def count_scoring_batches(config: Config, domains: Sequence[Frames]) -> float:
    """Return the number of training batches that have as many pixels as scoring `domains` reads."""
    frame_count = sum(map(len, domains))
    pixel_count = frame_count * config.train.resize**2 or sum(frames.pixel_count for frames in domains)
    pixels_per_image = config.train.crop**2 or pixel_count / frame_count
    return pixel_count / (config.train.batch_size * pixels_per_image)


def count_evaluation_batches(config: Config, domains: Sequence[Frames]) -> float:
    """Return `count_scoring_batches` plus the forward passes that calibrate the model before it is scored."""
    calibration_frame_count = config.model.get_calibration_frame_count() * len(domains) if config.train.crop else 0
    frame_ratio = 1 + calibration_frame_count / sum(map(len, domains))
    return count_scoring_batches(config, domains) * frame_ratio + config.train.calibration_batch_count


class _MacCounter(TorchFunctionMode):
    """Counts multiply-accumulates from shapes. `FlopCounterMode` needs a real forward pass, which is much slower."""

    mac_count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FOURIER_TRANSFORMS and not len(args[0]):  # only these reject an empty batch
            return func(args[0].new_zeros(1, *args[0].shape[1:]), *args[1:], **(kwargs or {}))[:0]
        result = func(*args, **(kwargs or {}))
        if func in _CONVOLUTIONS:
            self.mac_count += _count_elements(result) * math.prod(args[1].shape[1:])
        elif func is functional.conv_transpose2d:
            self.mac_count += _count_elements(args[0]) * math.prod(args[1].shape[1:])
        elif func in _MATRIX_PRODUCTS:
            self.mac_count += _count_elements(result) * args[0].shape[-1]
        elif func is functional.scaled_dot_product_attention:
            self.mac_count += (_count_elements(args[0]) + _count_elements(result)) * args[1].shape[-2]
        return result


def _count_elements(tensor: Tensor) -> int:
    """Count a batch of size 0 as one of size 1."""
    return math.prod(size or 1 for size in tensor.shape)
