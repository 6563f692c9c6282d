"""The `train.` keys. A recipe is a set of defaults for them."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from orchestrator.models.base import BaseConfig
from orchestrator.models.losses import LossWeights

Flips = Literal["auto", "always", "never"]
MAX_SEED = 2**31 - 1
MAX_STEPS = 10**8
# The same pixel count per step, with more context: on unseen clutter, small crops take lamps and treetops for targets.
UNSEEN_DOMAIN_DEFAULTS = {"train.crop": 64, "train.batch_size": 4}
# Norm statistics from fewer batches or crops than these are noisy enough to change the false alarms.
MIN_CALIBRATION_BATCHES = 12
MIN_CALIBRATION_CROPS = 192
_CROP_KEYS = ("mosaic", "flips", "target_share", "alarm_share", "distractor_share", "mining")


class TrainConfig(BaseConfig):
    """The defaults are the `fast` recipe."""

    recipe: Literal["fast", "paper"] = Field("fast", description="Sets the defaults of the other keys.")
    steps: int = Field(
        2700, ge=1, le=MAX_STEPS, description="Training steps. In a sweep, the default comes from the budget."
    )
    optimizer: Literal["muon", "adam"] = Field(
        "muon",
        description="`muon` applies Muon to the inner spatial kernels, and Adam to the other parameters with the "
        "learning rate divided by a quarter of the layer's fan-in.",
    )
    lr: float = Field(0.015, gt=0, description="Learning rate.")
    warmup: int = Field(10, ge=0, description="Steps of linear learning rate warmup.")
    decay: Literal["average", "poly"] = Field(
        "average",
        description="`average` uses `lr / √(1 + step / 100)` and averages the weights, so training can stop at any "
        "step. `poly` decays to zero with power 0.9.",
    )
    initial_gain: float = Field(0.3, description="Initial value of the gain λ in each RFONet block (its Eq. 19).")
    batch_size: int = Field(16, ge=1, le=4096, description="Crops or frames per step.")
    crop: int = Field(32, ge=0, le=1024, description="Size of the square crops in pixels, or 0 for whole frames.")
    mosaic: bool = Field(True, description="Tile each dataset's crops into one image.")
    flips: Flips = Field(
        "auto", description="Flip and transpose the crops. `auto` does so for each dataset whose masks are centered."
    )
    target_share: float = Field(0.5, ge=0, le=1, description="Fraction of the crops that lie on a target.")
    alarm_share: float = Field(
        0.35,
        ge=0,
        le=1,
        description="Fraction that lie on the model's false alarms, or on bright clutter until it has some.",
    )
    distractor_share: float = Field(
        0.05, ge=0, le=1, description="Fraction that lie on bright clutter. The remaining crops are uniformly random."
    )
    mining: float = Field(
        0.6, ge=0, le=10, description="Pixels searched for false alarms, every 50 steps, per pixel trained on."
    )
    resize: int = Field(0, ge=0, le=4096, description="Size that whole frames are resized to, or 0 to keep theirs.")
    contrast_window: int = Field(
        15,
        ge=0,
        le=255,
        description="The input is each pixel's contrast to its 3x3 neighborhood and to a window of this odd size, "
        "compressed with asinh. 0 gives the network raw intensities.",
    )
    bce: float = Field(20.0, ge=0, description="Weight of the cross-entropy term, beside the soft IoU loss.")
    alarm_weight: float = Field(3.0, gt=0, description="Loss weight of pixels more than 3 pixels from any target.")
    sparsity: float = Field(0.0, ge=0, description="Weight of the L1 term on the probabilities.")
    mixed_precision: bool = Field(
        True, description="Train in bfloat16 on GPUs and CPUs (AVX-512 BF16) that have it. Scoring is in float32."
    )
    gpu_path: Literal["eager", "graph"] = Field(
        "graph", description="`graph` replays the step as a CUDA graph where the network allows it."
    )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.crop and self.resize:
            raise ValueError(
                f"train.resize={self.resize} applies to whole frames, but train.crop={self.crop}; set one of them to 0"
            )
        total_fraction = self.target_share + self.alarm_share + self.distractor_share
        if total_fraction > 1 + 1e-9:
            raise ValueError(
                "train.target_share, train.alarm_share and train.distractor_share must add up to at most 1, "
                f"got {total_fraction:g}"
            )
        if self.contrast_window and (self.contrast_window < 3 or self.contrast_window % 2 == 0):
            raise ValueError(f"train.contrast_window must be 0 or an odd number from 3, got {self.contrast_window}")
        return self

    @property
    def loss_weights(self) -> LossWeights:
        return LossWeights(sparsity=self.sparsity, bce=self.bce, false_alarm=self.alarm_weight)

    @property
    def calibration_batch_count(self) -> int:
        """The number of batches on which the norm statistics of the averaged weights are measured."""
        if not self.crop:
            return MIN_CALIBRATION_BATCHES
        return max(MIN_CALIBRATION_BATCHES, MIN_CALIBRATION_CROPS // self.batch_size)

    def get_unused_keys(self) -> dict[str, str]:
        return {} if self.crop else dict.fromkeys(_CROP_KEYS, "train.crop is 0")

    def get_identity(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_identity().items() if key not in ("recipe", "gpu_path")}
