"""MSHNet (Liu et al., CVPR 2024): a U-Net of residual blocks with CBAM, and a head at every scale."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ..layers import FusedHeads, ResidualBlock, crop_like, pad_to_multiple, upsample
from ..recipes import S2CPNET_RECIPE, PaperRecipe
from ..s2cp_config import S2CPMixin

STAGE_COUNT = 4
CBAM_REDUCTION = 16
OAM_EXPANSION = 6


class CBAM(nn.Module):
    """The convolutional block attention module (Woo et al., 2018): channel attention, then spatial attention."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        hidden_channels = max(1, channel_count // CBAM_REDUCTION)
        self.channels = nn.Sequential(
            nn.Linear(channel_count, hidden_channels, bias=False),
            nn.ReLU(),
            nn.Linear(hidden_channels, channel_count, bias=False),
        )
        self.places = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, C, H, W) to the same shape."""
        # Both maxima use operators that store indices, whose backward pass is much faster than that of `amax`.
        pooled = torch.stack([x.mean(dim=(2, 3)), _compute_spatial_max(x)], dim=1)
        x = x * self.channels(pooled).sum(dim=1).sigmoid()[..., None, None]
        pixels = x.permute(0, 2, 3, 1)
        pixel_statistics = torch.stack([pixels.mean(dim=3), pixels.max(dim=3).values], dim=3).permute(0, 3, 1, 2)
        return x * self.places(pixel_statistics).sigmoid()


def _compute_spatial_max(x: Tensor) -> Tensor:
    """Map (N, C, H, W) to (N, C)."""
    if x.requires_grad:
        return functional.adaptive_max_pool2d(x, 1)[..., 0, 0]
    return x.amax(dim=(2, 3))


def _build_level(in_channels: int, out_channels: int, block_count: int) -> nn.Sequential:
    blocks = [ResidualBlock(in_channels, out_channels, attention=CBAM(out_channels))]
    for _ in range(block_count - 1):
        blocks.append(ResidualBlock(out_channels, out_channels, attention=CBAM(out_channels)))
    return nn.Sequential(*blocks)


class MSHNet(nn.Module):
    def __init__(self, config: MSHNetConfig, domain_count: int) -> None:
        super().__init__()
        widths = [config.channels * 2**stage for stage in range(STAGE_COUNT + 1)]
        input_widths = [widths[0], *widths[:-1]]
        block_counts = [1] + [config.blocks] * (STAGE_COUNT - 1)
        self.stem = nn.Conv2d(1, widths[0], 1)
        self.encoders = nn.ModuleList(
            _build_level(input_widths[stage], widths[stage], block_counts[stage]) for stage in range(STAGE_COUNT)
        )
        self.bottom = _build_level(widths[-2], widths[-1], config.blocks)
        self.decoders = nn.ModuleList(
            _build_level(3 * widths[stage], widths[stage], block_counts[stage]) for stage in range(STAGE_COUNT)
        )
        self.heads = FusedHeads(widths[:-1], kernel_size=3)
        self.after_encoders = config.build_encoder_modules(domain_count)
        self.gates = config.build_skip_gates(widths[1:], OAM_EXPANSION)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the logits (N, 1, H, W) of `frames` (N, 1, H, W). In training mode, 4 side outputs follow."""
        x = self.stem(pad_to_multiple(frames, 2**STAGE_COUNT))
        skips: list[Tensor] = []
        for encoder, encoder_module in zip(self.encoders, self.after_encoders, strict=True):
            skips.append(encoder_module(encoder(x)))
            x = functional.max_pool2d(skips[-1], 2)
        levels = [self.bottom(x)]
        for stage in reversed(range(STAGE_COUNT)):
            skip = skips.pop()
            upsampled = upsample(levels[0], skip)
            if self.gates:
                skip = self.gates[stage](skip, upsampled)
            levels.insert(0, self.decoders[stage](torch.cat([skip, upsampled], dim=1)))
        return crop_like(self.heads(levels[:-1]), frames)


class MSHNetConfig(S2CPMixin):
    name: str = "mshnet"
    channels: int = Field(16, ge=1, le=64, description="Channels of the first stage. Each further stage doubles them.")
    blocks: int = Field(2, ge=1, le=8, description="Residual blocks in each stage after the first.")

    def get_encoder_widths(self) -> Sequence[int]:
        return [self.channels * 2**stage for stage in range(STAGE_COUNT)]

    def get_paper_recipe(self) -> PaperRecipe:
        return S2CPNET_RECIPE

    def build_model(self, domain_count: int = 1) -> nn.Module:
        return MSHNet(self, domain_count)
