"""RFONet: a U-Net whose blocks refine features along a schedule of effective receptive fields (ERFs).

Equation numbers are the paper's. docs/models.md says which parts are this project's interpretation.
"""

import math
from collections.abc import Callable
from typing import Annotated, Literal, Self

import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from ..erf_schedule import Levels, normalize_schedule, parse_schedule
from ..layers import crop_like
from ..operators import OPERATORS
from .resunet import UNetConfig

NORM_GROUPS = 4
# Below this count, batch norm would erase the signal, so the statistics come from the features before pooling.
MIN_VALUES_PER_CHANNEL = 8

Norm = Literal["batch", "group"]
Operator = Literal["convolution", "deformable", "rfaconv", "attention"]
ScaledOperator = Callable[[Tensor], Tensor]


def count_values_per_channel(x: Tensor) -> int:
    return x.numel() // x.shape[1]


class StepBatchNorm(nn.Module):
    """Batch norm with one scale and shift, and running statistics for each step, whose input distributions differ."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int, step_count: int) -> None:
        super().__init__()
        self.momentum = 0.1
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(step_count, width))
        self.register_buffer("running_var", torch.ones(step_count, width))

    def forward(self, x: Tensor, step: int = 0, population: Tensor | None = None) -> Tensor:
        """Normalize `x` (N, C, H, W). In training mode, the statistics are those of `population`, if given."""
        # Without `.data`, autograd treats a later step's update of the buffer as an in-place change to this row.
        running_mean = (self.running_mean.data if self.training else self.running_mean)[step]
        running_var = (self.running_var.data if self.training else self.running_var)[step]
        if not self.training or (population is None and count_values_per_channel(x) > 1):
            return functional.batch_norm(
                x, running_mean, running_var, self.weight, self.bias, self.training, self.momentum
            )
        if population is None:
            population = x
        var, mean = torch.var_mean(population.float(), dim=(0, 2, 3), correction=0)
        running_mean.lerp_(mean.detach(), self.momentum)
        running_var.lerp_(var.detach(), self.momentum)
        scale = self.weight * torch.rsqrt(var + 1e-5)
        return x * scale[:, None, None] + (self.bias - mean * scale)[:, None, None]


class StepGroupNorm(nn.GroupNorm):
    """Group norm with the signature of `StepBatchNorm`."""

    def forward(self, x: Tensor, step: int = 0, population: Tensor | None = None) -> Tensor:
        # Unlike `functional.group_norm`, this accepts a group with a single value.
        return torch.group_norm(x, self.num_groups, self.weight, self.bias)


def build_norm(kind: Norm, width: int, step_count: int = 1) -> nn.Module:
    if kind == "batch":
        return StepBatchNorm(width, step_count)
    return StepGroupNorm(math.gcd(NORM_GROUPS, width), width)


class Refinement(nn.Module):
    """Eq. 19: F(x) = λ · Conv3x3(ReLU(Norm(x))), or the same with another operator for the convolution."""

    def __init__(self, width: int, norm: Norm, operator: Operator, step_count: int = 1) -> None:
        super().__init__()
        self.norm = build_norm(norm, width, step_count)
        self.operator: nn.Module
        if operator in OPERATORS:
            self.operator = OPERATORS[operator](width)
        else:
            self.operator = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.gain = nn.Parameter(torch.ones(()))

    def get_scaled_operator(self) -> ScaledOperator:
        """Return the operator multiplied by λ, for all steps of one forward pass to share."""
        if isinstance(self.operator, nn.Conv2d):  # λ scales the kernel, which is far smaller than the feature map
            kernel = self.gain * self.operator.weight
            return lambda x: functional.conv2d(x, kernel, padding=1)
        return lambda x: self.gain * self.operator(x)

    def forward(self, x: Tensor, operator: ScaledOperator, step: int = 0, population: Tensor | None = None) -> Tensor:
        return operator(self.norm(x, step, population).relu_())


def pool_to_level(x: Tensor, level: int) -> Tensor:
    """Max-pool `x` (N, C, H, W) by a factor of 2 ** `level`, rounding the size up."""
    return functional.max_pool2d(x, 2**level, ceil_mode=True) if level else x


def unpool_from_level(x: Tensor, level: int, reference: Tensor) -> Tensor:
    """Upsample `x` (N, C, H, W) by a factor of 2 ** `level`, and crop it to the size of `reference`."""
    if not level:
        return x
    x = functional.interpolate(x, scale_factor=2**level, mode="nearest")
    return crop_like(x, reference)


class ERFBlock(nn.Module):
    """Eq. 15-21: y = x + F'(V(x) + F(x)), where each step of V is x + up(F(pool(x)))."""

    def __init__(
        self, width: int, levels: Levels, norm: Norm, operator: Operator = "convolution", residual: bool = True
    ) -> None:
        super().__init__()
        self.levels = levels
        self.residual = residual
        self.shared = Refinement(width, norm, operator, step_count=len(levels) + 1)
        self.closing = Refinement(width, norm, operator)

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, C, H, W) to the same shape."""
        operator = self.shared.get_scaled_operator()
        refined = self.shared(x, operator, len(self.levels))
        if self.residual:
            refined.add_(x)
        refined.add_(self._run_cycle(x, operator))  # Eq. 20
        return self.closing(refined, self.closing.get_scaled_operator()).add_(x)  # Eq. 21

    def _run_cycle(self, x: Tensor, operator: ScaledOperator) -> Tensor:
        """Return V(x) − x by Eq. 16-18, or V(x) if there is no residual and each step replaces the features.

        Every step adds a map that is constant on the cells of the schedule's finest level, and such a map passes
        through max pooling unchanged. So all steps run on that level's grid, and only their sum is upsampled.
        """
        finest_level = min(self.levels)
        initial_state = state = pool_to_level(x, finest_level)
        for step, level in enumerate(self.levels):
            coarse = pool_to_level(state, level - finest_level)
            population = None
            if self.training and count_values_per_channel(coarse) < MIN_VALUES_PER_CHANNEL:
                # These are the same features before pooling.
                population = x + unpool_from_level(state - initial_state, finest_level, x)
            coarse_update = self.shared(coarse, operator, step, population)
            update = unpool_from_level(coarse_update, level - finest_level, state)
            state = state + update if self.residual else update
        return unpool_from_level(state - initial_state if self.residual else state, finest_level, x)


class RFONetConfig(UNetConfig):
    """The defaults are the paper's."""

    name: str = "rfonet"
    schedule: Annotated[str, BeforeValidator(normalize_schedule)] = Field(
        "1-2-1", description="The ERF schedule: the pooling level of each refinement step in a block."
    )
    norm: Norm = Field(
        "batch", description="`group` takes statistics over the whole input, which may not carry from crops to frames."
    )
    operator: Operator = Field(
        "convolution",
        description="The operator of each step: 3x3 convolution, deformable convolution (after DCNv4), RFAConv "
        "(without its inner norm), or attention in 8x8 windows.",
    )
    residual: bool = Field(True, description="If false, each step replaces the features, as in the paper's Table VI.")

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        part_count = len(parse_schedule(self.schedule))
        if part_count not in (1, self.stages + 1):
            raise ValueError(
                f"model.schedule has {part_count} parts, but model.stages={self.stages} takes one, or "
                f"{self.stages + 1}: one per stage and one for the bottom"
            )
        return self

    def build_block(self, width: int, stage: int) -> nn.Module:
        levels_by_stage = parse_schedule(self.schedule)
        levels = levels_by_stage[stage] if len(levels_by_stage) > 1 else levels_by_stage[0]
        return ERFBlock(width, levels, self.norm, self.operator, self.residual)

    def initialize_weights(self, network: nn.Module, initial_gain: float) -> None:
        for module in network.modules():
            if isinstance(module, Refinement):
                nn.init.constant_(module.gain, initial_gain)

    def build_head_norm(self) -> nn.Module:
        return build_norm(self.norm, self.channels)
