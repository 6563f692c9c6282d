"""The base classes of every config, and what a model's config declares to the rest of the project."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator
from torch import Tensor, nn

from .losses import LossWeights, compute_detection_loss
from .recipes import PaperRecipe

_SCIENTIFIC_NOTATION = re.compile(r"\d*\.?\d+[eE]\+?\d+")


class BaseConfig(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True, protected_namespaces=()
    )

    @field_validator("*", mode="before")
    @classmethod
    def _parse_number(cls, value: Any, info: ValidationInfo) -> Any:
        """Reject a Boolean for a numeric field, and accept text such as 1e3 for an integer field."""
        if cls.model_fields[str(info.field_name)].annotation not in (int, float):
            return value
        if isinstance(value, bool):
            raise ValueError("expected a number")
        if isinstance(value, str) and _SCIENTIFIC_NOTATION.fullmatch(value):
            return float(value)
        return value

    def get_unused_keys(self) -> dict[str, str]:
        """Return the keys that the other values leave without effect, each with the reason."""
        return {}

    def get_identity(self) -> dict[str, Any]:
        """Return values that are equal for two configs with the same behavior."""
        unused_keys = self.get_unused_keys()
        return {key: value for key, value in self.model_dump().items() if key not in unused_keys}


@dataclass(frozen=True)
class MultiDomainModule:
    """A module that needs two or more source domains. `key` enables it, and its options start with `key`."""

    key: str
    name: str
    reason: str


class ModelConfig(BaseConfig):
    """The `model.` keys of one network. The trainer, the search and the exports know a model only through this."""

    name: str = Field(description="A built-in model, or `FILE.py:FUNCTION`.")
    channels_last: ClassVar[bool] = True
    # True if a test shows that a training step never depends on the host. Otherwise a GPU checks that for each trial.
    is_replayable: ClassVar[bool] = False
    multi_domain_module: ClassVar[MultiDomainModule | None] = None

    @abstractmethod
    def build_model(self, domain_count: int = 1) -> nn.Module:
        """Return the network, for training on `domain_count` source domains."""

    @abstractmethod
    def get_paper_recipe(self) -> PaperRecipe:
        """Return the training that `train.recipe=paper` selects."""

    def initialize_weights(self, network: nn.Module, initial_gain: float) -> None:
        """Apply the part of the initialization that depends on the recipe."""

    def compute_loss(self, logits: Tensor, targets: Tensor, weights: LossWeights, ignored: Tensor | None) -> Tensor:
        """Return the scalar loss of `logits` (N, C, H, W) for `targets` and `ignored` of shape (N, 1, H, W)."""
        return compute_detection_loss(logits, targets, weights, ignored)

    def list_running_statistics(self, network: nn.Module) -> list[nn.Module]:
        """Return the modules whose statistics are measured again for averaged weights. Each has a `momentum`."""
        return [module for module in network.modules() if hasattr(module, "running_mean")]

    def list_frame_statistics(self, network: nn.Module) -> list[nn.Module]:
        """Return the modules whose statistics must come from whole frames, even if training is on crops."""
        return []

    def get_calibration_frame_count(self) -> int:
        """Return the number of whole frames per domain that the modules of `list_frame_statistics` need."""
        return 0

    def get_min_image_count(self) -> int:
        """Return the smallest number of images that a training batch may hold."""
        return 1

    def get_export_tolerance(self) -> float:
        """Return the largest accepted difference between a probability of the model and that of its export."""
        return 0.01

    def freeze_measurements(self) -> Self:
        """Return this config with each `auto` value replaced by the value measured on the network."""
        return self

    def accepts_empty_batch(self) -> bool:
        """Return whether the network runs on a batch of size 0, which makes counting its MACs almost free."""
        return False
