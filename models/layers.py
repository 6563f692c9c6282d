"""Layers and shape helpers that several models share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# The probability with which a new model predicts a target at each pixel.
FOREGROUND_PRIOR = 0.01
PRIOR_LOGIT = math.log(FOREGROUND_PRIOR / (1 - FOREGROUND_PRIOR))


def _round_up_to_multiple(size: int, stride: int) -> int:
    # No operand is negative, because the runtimes of exported models round negative quotients differently.
    return (size + stride - 1) // stride * stride


def pad_to_multiple(frames: Tensor, stride: int) -> Tensor:
    """Pad `frames` (N, C, H, W) to multiples of `stride`, by replicating the last row and the last column."""
    height, width = frames.shape[2:]
    right_padding = _round_up_to_multiple(width, stride) - width
    bottom_padding = _round_up_to_multiple(height, stride) - height
    return functional.pad(frames, (0, right_padding, 0, bottom_padding), mode="replicate")


def crop_like(x: Tensor, reference: Tensor) -> Tensor:
    """Return the top left region of `x` (N, C, H, W) that has the height and width of `reference`."""
    if not torch.compiler.is_exporting() and x.shape[2:] == reference.shape[2:]:
        return x  # the backward pass of a slice would copy the gradient
    return x.narrow(2, 0, reference.shape[2]).narrow(3, 0, reference.shape[3])


def upsample(x: Tensor, reference: Tensor) -> Tensor:
    """Resize `x` (N, C, H, W) bilinearly to the height and width of `reference`."""
    return functional.interpolate(x, reference.shape[2:], mode="bilinear")


class BatchNorm(nn.BatchNorm2d):
    """Batch norm that uses its running statistics if the batch has one value per channel, and so no variance."""

    def forward(self, x: Tensor) -> Tensor:
        use_batch_statistics = self.training and x.numel() > x.shape[1]
        return functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, use_batch_statistics, self.momentum or 0.0
        )


def build_conv_norm(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Sequential:
    """Return a convolution of size `kernel` that preserves the height and width, followed by batch norm."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, BatchNorm(out_channels))


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions and an optional `attention` module, whose output is added to the input."""

    def __init__(
        self, in_channels: int, out_channels: int, negative_slope: float = 0.0, attention: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.activation = nn.LeakyReLU(negative_slope, inplace=True) if negative_slope else nn.ReLU(inplace=True)
        self.first = build_conv_norm(in_channels, out_channels)
        self.second = build_conv_norm(out_channels, out_channels)
        self.attention = attention or nn.Identity()
        self.shortcut = nn.Identity() if in_channels == out_channels else build_conv_norm(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, `in_channels`, H, W) to (N, `out_channels`, H, W)."""
        residual = self.activation(self.first(x))
        residual = self.attention(self.second(residual))
        return self.activation(residual + self.shortcut(x))


class FusedHeads(nn.Module):
    """A 1x1 prediction head for each decoder level, and a convolution of size `kernel` that fuses their outputs.

    The fusion is initialized to pass through the head of the finest level alone.
    """

    def __init__(self, level_channels: Sequence[int], kernel_size: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(nn.Conv2d(channel_count, 1, 1) for channel_count in level_channels)
        self.fusion = nn.Conv2d(len(level_channels), 1, kernel_size, padding=kernel_size // 2)
        nn.init.dirac_(self.fusion.weight)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """Return the fused logits (N, 1, H, W) for the features of L levels, of which the first is (N, C, H, W).

        In training mode, the upsampled logits of each level follow as further channels: (N, 1 + L, H, W).
        """
        level_logits = [head(features) for head, features in zip(self.heads, levels, strict=True)]
        finest_logits = level_logits[0]
        upsampled_logits = [upsample(logits, finest_logits) for logits in level_logits[1:]]
        side_outputs = torch.cat([finest_logits, *upsampled_logits], dim=1)
        logits = self.fusion(side_outputs)
        if self.training:
            logits = torch.cat([logits, side_outputs], dim=1)
        return logits.float() + PRIOR_LOGIT
