"""SCTransNet (Yuan et al., TGRS 2024): a U-Net whose skip connections attend to each other's channels."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ..layers import FusedHeads, ResidualBlock, build_conv_norm, crop_like, pad_to_multiple, upsample
from ..recipes import S2CPNET_RECIPE, PaperRecipe
from ..s2cp_config import S2CPMixin

STAGE_COUNT = 4
NEGATIVE_SLOPE = 0.01
FEED_FORWARD_EXPANSION = 2.66
OAM_EXPANSION = 2


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of (N, C, H, W)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _build_pointwise_conv(input_width: int, width: int) -> nn.Conv2d:
    return nn.Conv2d(input_width, width, 1, bias=False)


class _GroupedConv(nn.Conv2d):
    """A grouped convolution, depthwise by default. It avoids bfloat16, which is several times slower on a CPU."""

    def __init__(self, width: int, kernel_size: int = 3, group_width: int = 1) -> None:
        super().__init__(width, width, kernel_size, padding=kernel_size // 2, groups=width // group_width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.to(self.weight.dtype))


class CrossAttention(nn.Module):
    """Each level's channels attend to the channels of all levels."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        total_width = sum(widths)
        self.norm = ChannelNorm(total_width)
        self.key = nn.Sequential(_build_pointwise_conv(total_width, total_width), _GroupedConv(total_width))
        self.value = nn.Sequential(_build_pointwise_conv(total_width, total_width), _GroupedConv(total_width))
        self.queries = nn.ModuleList(
            nn.Sequential(ChannelNorm(width), _build_pointwise_conv(width, width), _GroupedConv(width, group_width=2))
            for width in widths
        )
        self.outputs = nn.ModuleList(_build_pointwise_conv(width, width) for width in widths)

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Map one (N, C, H, W) for each level to the same shapes. The levels differ only in C."""
        all_levels = self.norm(torch.cat(list(levels), dim=1))
        key = functional.normalize(self.key(all_levels).flatten(2), dim=2)
        value = self.value(all_levels).flatten(2)
        attended = []
        for x, query, output in zip(levels, self.queries, self.outputs, strict=True):
            similarity = torch.matmul(functional.normalize(query(x).flatten(2), dim=2), key.mT) / key.shape[1] ** 0.5
            # With one head, this layer norm equals the paper's instance norm.
            weights = functional.layer_norm(similarity, similarity.shape[1:]).softmax(dim=2)
            attended.append(x + output(torch.matmul(weights, value).reshape(x.shape)))
        return attended


class FeedForward(nn.Module):
    """Two depthwise branches of different kernel sizes, followed by efficient channel attention (ECA)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden_width = int(FEED_FORWARD_EXPANSION * width)
        self.norm = ChannelNorm(width)
        self.branches = nn.ModuleList(
            nn.Sequential(_build_pointwise_conv(width, hidden_width), _GroupedConv(hidden_width, kernel_size))
            for kernel_size in (3, 5)
        )
        self.output = _build_pointwise_conv(2 * hidden_width, width)
        self.eca = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, C, H, W) to the same shape."""
        normalized = self.norm(x)
        mixed = self.output(torch.cat([branch(normalized) for branch in self.branches], dim=1).relu_())
        channel_weights = self.eca(mixed.mean(dim=(2, 3))[:, None]).sigmoid()  # (N, 1, C)
        return x + mixed * channel_weights[:, 0, :, None, None]


class TransformerLayer(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.attention = CrossAttention(widths)
        self.feed_forwards = nn.ModuleList(map(FeedForward, widths))

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        return [feed_forward(x) for feed_forward, x in zip(self.feed_forwards, self.attention(levels), strict=True)]


class ChannelGate(nn.Module):
    """Channel-wise cross attention (CCA), which scales the channels of a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_skip = nn.Linear(width, width)
        self.of_decoder = nn.Linear(width, width)

    def forward(self, skip: Tensor, upsampled: Tensor) -> Tensor:
        """Map two tensors of shape (N, C, H, W) to one."""
        logit_sum = self.of_skip(skip.mean(dim=(2, 3))) + self.of_decoder(upsampled.mean(dim=(2, 3)))
        return skip * (logit_sum / 2).sigmoid()[..., None, None]


def _build_decoder(input_width: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        build_conv_norm(input_width, width), nn.ReLU(True), build_conv_norm(width, width), nn.ReLU(True)
    )


class SCTransNet(nn.Module):
    def __init__(self, config: SCTransNetConfig, domain_count: int) -> None:
        super().__init__()
        widths = config.get_encoder_widths()
        decoder_widths = [widths[0], *widths[:-1]]
        patch_sizes = [2 ** (STAGE_COUNT - stage) for stage in range(STAGE_COUNT)]
        self.encoders = nn.ModuleList(
            ResidualBlock(input_width, width, NEGATIVE_SLOPE) for input_width, width in pairwise([1, *widths])
        )
        self.bottom = ResidualBlock(widths[-1], widths[-1], NEGATIVE_SLOPE)
        self.embeddings = nn.ModuleList(
            nn.Conv2d(width, width, size, stride=size) for width, size in zip(widths, patch_sizes, strict=True)
        )
        self.transformer = nn.Sequential(*(TransformerLayer(widths) for _ in range(config.layers)))
        self.norms = nn.ModuleList(map(ChannelNorm, widths))
        self.restorers = nn.ModuleList(build_conv_norm(width, width, 1) for width in widths)
        self.decoders = nn.ModuleList(
            _build_decoder(2 * width, output_width) for width, output_width in zip(widths, decoder_widths, strict=True)
        )
        self.heads = FusedHeads([*decoder_widths, widths[-1]], kernel_size=1)
        self.after_encoders = config.build_encoder_modules(domain_count)
        self.gates = config.build_skip_gates(widths, OAM_EXPANSION) or nn.ModuleList(map(ChannelGate, widths))

    def forward(self, frames: Tensor) -> Tensor:
        """Return the logits (N, 1, H, W) of `frames` (N, 1, H, W). In training mode, 5 side outputs follow."""
        x = pad_to_multiple(frames, 2**STAGE_COUNT)
        skips: list[Tensor] = []
        for encoder, encoder_module in zip(self.encoders, self.after_encoders, strict=True):
            skips.append(encoder_module(encoder(x)))
            x = functional.max_pool2d(skips[-1], 2)
        tokens = self.transformer([embed(skip) for embed, skip in zip(self.embeddings, skips, strict=True)])
        levels = [self.bottom(x)]
        for stage in reversed(range(STAGE_COUNT)):
            skip = skips.pop()
            context = upsample(self.norms[stage](tokens[stage]).to(skip.dtype), skip)
            skip = skip + self.restorers[stage](context).relu_()
            upsampled = upsample(levels[0], skip)
            skip = self.gates[stage](skip, upsampled)
            levels.insert(0, self.decoders[stage](torch.cat([skip, upsampled], dim=1)))
        return crop_like(self.heads(levels), frames)


class SCTransNetConfig(S2CPMixin):
    name: str = "sctransnet"
    channels: int = Field(
        32, ge=2, le=128, multiple_of=2, description="Channels of the first stage. Each further stage doubles them."
    )
    layers: int = Field(4, ge=1, le=12, description="Transformer layers.")

    def get_encoder_widths(self) -> Sequence[int]:
        return [self.channels * 2**stage for stage in range(STAGE_COUNT)]

    def get_paper_recipe(self) -> PaperRecipe:
        return S2CPNET_RECIPE

    def build_model(self, domain_count: int = 1) -> nn.Module:
        return SCTransNet(self, domain_count)
