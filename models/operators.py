"""Alternatives to the 3x3 convolution in RFONet's refinement function F (Table VII and Section V-F of its paper).

Each operator maps (N, C, H, W) to the same shape.
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import crop_like

KERNEL_POINT_COUNT = 9
CHANNELS_PER_GROUP = 16
WINDOW_SIZE = 8


def _build_projection(channel_count: int) -> nn.Conv2d:
    return nn.Conv2d(channel_count, channel_count, 1, bias=False)


class Deformable(nn.Module):
    """A deformable convolution based on DCNv4 (Xiong et al., 2024).

    Each channel group sums nine samples at predicted offsets, with predicted weights that need not sum to 1. The
    weights are bounded, because each layer would otherwise square an unusually bright input.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.groups = math.gcd(channel_count, max(1, channel_count // CHANNELS_PER_GROUP))
        self.context = nn.Conv2d(channel_count, channel_count, 3, padding=1, groups=channel_count)
        # Predicts a column offset, a row offset and a weight for each group and kernel point.
        self.placing = nn.Conv2d(channel_count, 3 * KERNEL_POINT_COUNT * self.groups, 1, bias=False)
        self.weights = nn.Parameter(torch.randn(self.groups, KERNEL_POINT_COUNT) / 3)
        self.value = _build_projection(channel_count)
        self.output = _build_projection(channel_count)
        nn.init.zeros_(self.placing.weight)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, channel_count, height, width = x.shape
        predictions = self.placing(self.context(x)).to(self.weights.dtype).contiguous()
        predictions = predictions.reshape(batch_size, 3, self.groups, KERNEL_POINT_COUNT, height, width)
        column_offsets, row_offsets, weights = predictions.unbind(1)  # each (N, groups, 9, H, W)

        point_indices = torch.arange(KERNEL_POINT_COUNT, device=x.device)[:, None, None]
        rows = row_offsets + torch.arange(height, device=x.device)[:, None] + (point_indices // 3 - 0.5)
        columns = column_offsets + torch.arange(width, device=x.device) + (point_indices % 3 - 0.5)
        grid = torch.stack([columns * 2 / width - 1, rows * 2 / height - 1], dim=-1)

        values = self.value(x).to(grid.dtype).contiguous()
        values = values.reshape(batch_size * self.groups, channel_count // self.groups, height, width)
        samples = functional.grid_sample(values, grid.flatten(0, 1).flatten(1, 2), align_corners=False)
        weights = (weights.tanh() + self.weights[..., None, None]).flatten(0, 1)[:, None]
        weighted_sum = (samples.unflatten(2, (KERNEL_POINT_COUNT, height)) * weights).sum(dim=2)
        weighted_sum = weighted_sum.reshape(batch_size, channel_count, height * width)
        # The 1x1 convolution runs as a matrix product, so that its gradient has the memory layout of `samples`.
        output = torch.matmul(self.output.weight.flatten(1), weighted_sum)
        return output.reshape(x.shape).contiguous(memory_format=torch.channels_last)


class RFAConv(nn.Module):
    """Receptive-field attention convolution (Zhang et al., 2023).

    It computes nine features for each channel and pixel, weights them by attention, and combines them linearly.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        # Equivalent to one grouped convolution with nine outputs per group, which PyTorch runs slowly.
        self.features = nn.ModuleList(
            nn.Conv2d(channel_count, channel_count, 3, padding=1, groups=channel_count)
            for _ in range(KERNEL_POINT_COUNT)
        )
        self.attention = nn.Parameter(torch.zeros(KERNEL_POINT_COUNT, 1, 1, channel_count))
        self.kernel = nn.Conv2d(channel_count, channel_count, 3, bias=False).weight

    def forward(self, x: Tensor) -> Tensor:
        pooled = functional.avg_pool2d(x, 3, 1, 1).permute(0, 2, 3, 1)
        scores = pooled * self.attention[:, None].to(x.dtype)
        attention_weights = scores.softmax(dim=0).to(x.dtype)  # (9, N, H, W, C)
        point_kernels = self.kernel.flatten(2).unbind(2)  # nine of (C, C)
        output = sum(
            functional.linear(weight * convolution(x).relu_().permute(0, 2, 3, 1), KERNEL_POINT_COUNT * kernel)
            for weight, convolution, kernel in zip(attention_weights, self.features, point_kernels, strict=True)
        )
        return cast(Tensor, output).permute(0, 3, 1, 2)


class WindowAttention(nn.Module):
    """Single-head self-attention within 8x8 windows.

    A depthwise convolution of the values encodes position and connects adjacent windows.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.query = _build_projection(channel_count)
        self.key = _build_projection(channel_count)
        self.value = _build_projection(channel_count)
        self.output = _build_projection(channel_count)
        self.position = nn.Conv2d(channel_count, channel_count, 3, padding=1, groups=channel_count, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, channel_count, height, width = x.shape
        row_count = (height + WINDOW_SIZE - 1) // WINDOW_SIZE
        column_count = (width + WINDOW_SIZE - 1) // WINDOW_SIZE

        def split_windows(features: Tensor) -> Tensor:
            """Map (N, C, padded H, padded W) to (N, windows, pixels per window, C)."""
            windows = features.reshape(batch_size, channel_count, row_count, WINDOW_SIZE, column_count, WINDOW_SIZE)
            windows = windows.permute(0, 2, 4, 3, 5, 1)
            return windows.reshape(batch_size, row_count * column_count, WINDOW_SIZE**2, channel_count)

        def merge_windows(windows: Tensor) -> Tensor:
            """Invert `split_windows`."""
            features = windows.reshape(batch_size, row_count, column_count, WINDOW_SIZE, WINDOW_SIZE, channel_count)
            features = features.transpose(2, 3)
            features = features.reshape(batch_size, row_count * WINDOW_SIZE, column_count * WINDOW_SIZE, channel_count)
            return features.permute(0, 3, 1, 2)

        padded = functional.pad(x, (0, column_count * WINDOW_SIZE - width, 0, row_count * WINDOW_SIZE - height))
        value_map = self.value(padded)
        query_map = self.query(padded)
        key_map = self.key(padded)
        queries = split_windows(query_map)
        keys = split_windows(key_map)
        values = split_windows(value_map)
        # Not `scaled_dot_product_attention`, whose backward pass is slow on a CPU for so few tokens.
        attention_weights = torch.matmul(queries / channel_count**0.5, keys.mT).softmax(dim=3)
        attended = merge_windows(torch.matmul(attention_weights, values))
        return crop_like(self.output(attended + self.position(value_map)), x)


OPERATORS = {"deformable": Deformable, "rfaconv": RFAConv, "attention": WindowAttention}
