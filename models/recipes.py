"""The training recipes of the papers, which `train.recipe=paper` selects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class PaperRecipe:
    """`train_values` replace the defaults of the `train.` keys of the same names."""

    epoch_count: int
    train_values: Mapping[str, Any]


RFONET_RECIPE = PaperRecipe(
    epoch_count=800,
    train_values={
        "optimizer": "adam",
        "lr": 1e-4,
        "warmup": 0,
        "decay": "poly",
        "batch_size": 8,
        "crop": 0,
        "resize": 256,
        "contrast_window": 0,
        "bce": 0.0,
        "alarm_weight": 1.0,
        "sparsity": 0.1,
        "initial_gain": 1.0,
        "mixed_precision": False,
    },
)
S2CPNET_RECIPE = PaperRecipe(epoch_count=300, train_values={**RFONET_RECIPE.train_values, "lr": 5e-4, "sparsity": 0.0})
