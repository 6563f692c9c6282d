"""RFONet's U-Net layout with any kind of block, and the plain residual U-Net in Table IV of its paper."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ..layers import PRIOR_LOGIT, BatchNorm, ResidualBlock, crop_like, pad_to_multiple
from ..recipes import RFONET_RECIPE, S2CPNET_RECIPE, PaperRecipe
from ..s2cp_config import S2CP_PREFIX, S2CPMixin

MAX_WIDTH = 1024
OAM_EXPANSION = 1


class UNet(nn.Module):
    def __init__(self, config: UNetConfig, domain_count: int) -> None:
        super().__init__()
        widths = config.get_encoder_widths()

        def build_blocks(stage: int) -> nn.Sequential:
            width = config.channels * 2**stage
            blocks = [config.build_block(width, stage) for _ in range(config.blocks)]
            return nn.Sequential(*blocks)

        self.stem = nn.Conv2d(1, widths[0], 3, padding=1)
        self.encoders = nn.ModuleList(build_blocks(stage) for stage in range(config.stages))
        self.downs = nn.ModuleList(nn.Conv2d(width, 2 * width, 2, stride=2, bias=False) for width in widths)
        self.bottom = build_blocks(config.stages)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2, bias=False) for width in widths)
        self.merges = nn.ModuleList(nn.Conv2d(2 * width, width, 3, padding=1, bias=False) for width in widths)
        self.decoders = nn.ModuleList(build_blocks(stage) for stage in range(config.stages))
        self.head_norm = config.build_head_norm()
        self.head = nn.Conv2d(widths[0], 1, 1)
        nn.init.constant_(self.head.get_parameter("bias"), PRIOR_LOGIT)
        self.after_encoders = config.build_encoder_modules(domain_count)
        self.gates = config.build_skip_gates(widths, OAM_EXPANSION)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the logits (N, 1, H, W) of `frames` (N, 1, H, W)."""
        x = self.stem(pad_to_multiple(frames, 2 ** len(self.encoders)))
        skips = []
        for encoder, encoder_module, downsample in zip(self.encoders, self.after_encoders, self.downs, strict=True):
            skips.append(encoder_module(encoder(x)))
            x = downsample(skips[-1])
        x = self.bottom(x)
        for stage in reversed(range(len(skips))):
            skip = skips.pop()
            upsampled = self.ups[stage](x)
            if self.gates:
                skip = self.gates[stage](skip, upsampled)
            x = self.decoders[stage](self.merges[stage](torch.cat([upsampled, skip], dim=1)))
        return crop_like(self.head(self.head_norm(x).relu_()), frames)


class UNetConfig(S2CPMixin):
    """The defaults are the RFONet paper's."""

    channels: int = Field(
        16, ge=1, le=256, description="Channels of the first stage. Each stage doubles them, up to 1,024."
    )
    stages: int = Field(3, ge=1, le=6, description="Number of times that the encoder halves the resolution.")
    blocks: int = Field(2, ge=1, le=8, description="Blocks in each stage.")

    @model_validator(mode="after")
    def _validate_width(self) -> Self:
        if self.channels * 2**self.stages > MAX_WIDTH:
            raise ValueError(
                f"model.channels={self.channels}, doubled by each of model.stages={self.stages}, "
                f"exceeds the maximum of {MAX_WIDTH} channels"
            )
        return self

    @abstractmethod
    def build_block(self, width: int, stage: int) -> nn.Module:
        """Return a block that preserves the shape (N, `width`, H, W). The bottom is stage `self.stages`."""

    def build_head_norm(self) -> nn.Module:
        return BatchNorm(self.channels)

    def get_encoder_widths(self) -> Sequence[int]:
        return [self.channels * 2**stage for stage in range(self.stages)]

    def get_paper_recipe(self) -> PaperRecipe:
        return S2CPNET_RECIPE if self.name.startswith(S2CP_PREFIX) else RFONET_RECIPE

    def build_model(self, domain_count: int = 1) -> nn.Module:
        return UNet(self, domain_count)


class ResUNetConfig(UNetConfig):
    name: str = "resunet"

    def build_block(self, width: int, stage: int) -> nn.Module:
        return ResidualBlock(width, width)
