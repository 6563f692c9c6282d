"""A network with its preprocessing: normalized frames go in, logits at each frame's own size come out."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from orchestrator.config.schema import Config
from orchestrator.data.normalization import Normalization
from orchestrator.inference.tensors import resize_images

# Frames have most of their energy at low frequencies; the gains even that out, which speeds learning.
FINE_GAIN = 25.0
WIDE_GAIN = 4.0


def _subtract_local_mean(padded: Tensor, window: int, margin: int) -> Tensor:
    mean = functional.avg_pool2d(functional.avg_pool2d(padded, (window, 1), 1), (1, window), 1)
    return functional.pad(padded, [-margin] * 4) - functional.pad(mean, [window // 2 - margin] * 4)


def compute_local_contrast(padded: Tensor, window: int) -> Tensor:
    """Return each pixel's compressed contrast to its neighbors and to the window. The sides shrink by `window - 1`."""
    fine_contrast = _subtract_local_mean(padded, 3, window // 2)
    wide_contrast = _subtract_local_mean(padded, window, window // 2)
    return torch.asinh(FINE_GAIN * fine_contrast + WIDE_GAIN * wide_contrast)


class Detector(nn.Module):
    def __init__(
        self, config: Config, domains: int = 1, normalization: Normalization = Normalization.UNIT_OR_STRETCH
    ) -> None:
        """`normalization` is the rule that its input must have been through."""
        super().__init__()
        self.config, self.domains, self.normalization = config, domains, normalization
        self.keeps_size = not config.train.resize
        self.network = config.model.build_model(domains)
        if config.model.channels_last:
            self.network.to(memory_format=torch.channels_last)

    def prepare_frames(self, frames: Tensor, has_margin: bool = False) -> Tensor:
        window = self.config.train.contrast_window
        if not window:
            return frames
        return compute_local_contrast(
            frames if has_margin else functional.pad(frames, [window // 2] * 4, "replicate"), window
        )

    def run_network(self, prepared: Tensor) -> Tensor:
        # With one channel both layouts are the same bytes, and only these strides say which the network should keep.
        if not torch.compiler.is_exporting():
            _, _, height, width = prepared.shape
            prepared = prepared.contiguous().as_strided(prepared.shape, (height * width, 1, width, 1))
        return self.network(prepared).float()

    def forward(self, frames: Tensor) -> Tensor:
        if not self.config.train.resize:
            return self.run_network(self.prepare_frames(frames))
        probabilities = self.run_network(self.prepare_frames(resize_images(frames, self.config.train.resize))).sigmoid()
        return functional.interpolate(probabilities, frames.shape[2:], mode="bilinear").logit(eps=1e-6)
