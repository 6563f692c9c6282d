"""The learning rate and the weight average, as functions of a step count that is a tensor."""

import torch
from torch import Tensor

from orchestrator.config.recipe import TrainConfig

POLY_POWER = 0.9
INVERSE_SQRT_STEPS = 100
# Step t enters the average with a weight in proportion to t to this power.
AVERAGING_POWER = 8


def compute_learning_rate(recipe: TrainConfig, step: Tensor, time_fraction: Tensor) -> Tensor:
    """`step` counts from 0. A `poly` decay follows the steps or `time_fraction`, whichever is further."""
    learning_rate = recipe.lr * ((step + 1) / (recipe.warmup or 1)).clamp(max=1)
    if recipe.decay == "poly":
        return learning_rate * (1 - time_fraction.maximum(step / recipe.steps)).clamp(min=0) ** POLY_POWER
    return learning_rate * (1 + step / INVERSE_SQRT_STEPS).rsqrt()


def update_average(averages: list[Tensor], weights: list[Tensor], step: Tensor) -> None:
    differences = torch._foreach_sub(weights, averages)
    torch._foreach_mul_(differences, (AVERAGING_POWER + 1) / (AVERAGING_POWER + 1 + step))
    torch._foreach_add_(averages, differences)
