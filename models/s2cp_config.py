"""The config mixin that adds S²CPNet's modules, and the alternatives that its paper compares, to a U-Net."""

import math
import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from torch import nn

from .base import ModelConfig, MultiDomainModule
from .s2cp import OrthogonalAttention, PhaseRectification, Ranking, StyleRecomposition
from .style_mixing import DSU, MixStyle

S2CP_PREFIX = "s2cp-"
SSR_OPTION_KEYS = ("ssr.tau", "ssr.lambda", "ssr.ranking", "ssr.stages")
DEFAULT_SSR_STAGES = "1+2"  # also valid for an encoder with one stage
STYLE_MIXING_STAGE_COUNT = 2
SSR_FRAMES_PER_DOMAIN = 8
# The phase is discontinuous at π, so a rounding error can change a probability by more than in other networks.
PRM_EXPORT_TOLERANCE = 0.05
_STYLE_MIXERS = {"mixstyle": MixStyle, "dsu": DSU}


def _normalize_stages(value: object) -> str:
    """Return a list or range of stages, such as `1, 3` or `1-3`, in the form `1+2+3`."""
    text = str(value).strip("[]() ").replace("'", "")
    if not re.fullmatch(r"[1-9](\s*[-+, ]\s*[1-9])*", text):
        raise ValueError("expected encoder stages numbered from 1, such as 1 or 1+2")
    stages = {int(digit) for digit in re.findall(r"\d", text)}
    for first, last in re.findall(r"(?=(\d)\s*-\s*(\d))", text):
        stages.update(range(int(first), int(last)))
    return "+".join(map(str, sorted(stages)))


class S2CPMixin(ModelConfig):
    """A name that starts with `s2cp-` enables PRM, OAM and SSR."""

    is_replayable = True
    multi_domain_module = MultiDomainModule(
        key="model.ssr", name="SSR", reason="it shifts each frame's feature statistics toward those of the sources"
    )

    prm: bool = Field(False, description="Add phase rectification (PRM) after each encoder stage that has a skip.")
    oam: bool = Field(False, description="Add orthogonal attention (OAM) on each skip connection.")
    ssr: bool = Field(False, description="Add selective style recomposition (SSR). It needs two or more datasets.")
    ssr_tau: float = Field(0.3, gt=0, le=1, alias="ssr.tau", description="τ: the fraction of channels to restyle.")
    ssr_lambda: float = Field(
        0.3, ge=0, le=1, alias="ssr.lambda", description="λ: the weight of a restyled channel's original features."
    )
    ssr_ranking: Ranking = Field(
        "variance",
        alias="ssr.ranking",
        description="The statistic that selects the channels. The paper's text says variance, and its Eq. 13 mean.",
    )
    ssr_stages: Annotated[str, BeforeValidator(_normalize_stages)] = Field(
        DEFAULT_SSR_STAGES, alias="ssr.stages", description="The encoder stages that SSR follows, numbered from 1."
    )
    mixing: Literal["none", "mixstyle", "dsu"] = Field(
        "none", description="Add MixStyle or DSU, which the paper compares with PRM, after the first two stages."
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_name_prefix(cls, values: Any) -> Any:
        if isinstance(values, dict) and str(values.get("name")).startswith(S2CP_PREFIX):
            return {"prm": True, "oam": True, "ssr": True} | values
        return values

    @model_validator(mode="after")
    def _validate_ssr_stages(self) -> Self:
        stage_count = len(self.get_encoder_widths())
        if self.ssr and self.ssr_stages != DEFAULT_SSR_STAGES and int(self.ssr_stages[-1]) > stage_count:
            raise ValueError(f"model.ssr.stages={self.ssr_stages} exceeds the encoder's last stage, {stage_count}")
        return self

    @abstractmethod
    def get_encoder_widths(self) -> Sequence[int]:
        """Return the channel count of each stage that has a skip connection."""

    def count_restyled_channels(self) -> dict[int, int]:
        """Return ⌈τ·C⌉ for each stage index at which SSR has an effect."""
        if not self.ssr or self.ssr_lambda == 1:
            return {}
        return {
            stage: max(1, math.ceil(self.ssr_tau * width - 1e-9))
            for stage, width in enumerate(self.get_encoder_widths())
            if str(stage + 1) in self.ssr_stages
        }

    def build_encoder_modules(self, domain_count: int) -> nn.ModuleList:
        """Return the modules that follow each encoder stage.

        Build them last, so that a seed gives the same backbone weights with and without them.
        """
        stages = []
        restyled_counts = self.count_restyled_channels()
        for stage, width in enumerate(self.get_encoder_widths()):
            modules = nn.Sequential()
            if self.prm:
                modules.append(PhaseRectification(width))
            if self.mixing != "none" and stage < STYLE_MIXING_STAGE_COUNT:
                modules.append(_STYLE_MIXERS[self.mixing]())
            if count := restyled_counts.get(stage):
                modules.append(StyleRecomposition(width, domain_count, count, self.ssr_lambda, self.ssr_ranking))
            stages.append(modules)
        return nn.ModuleList(stages)

    def build_skip_gates(self, decoder_widths: Sequence[int], expansion: int) -> nn.ModuleList:
        """Return an OAM for each skip, with `expansion` times its width inside, or an empty list if OAM is off."""
        gates = nn.ModuleList()
        if self.oam:
            for width, decoder_width in zip(self.get_encoder_widths(), decoder_widths, strict=True):
                gates.append(OrthogonalAttention(width, decoder_width, expansion * width))
        return gates

    def get_unused_keys(self) -> dict[str, str]:
        return {} if self.ssr else dict.fromkeys(SSR_OPTION_KEYS, "model.ssr is off")

    def get_identity(self) -> dict[str, Any]:
        identity = {key: value for key, value in super().get_identity().items() if key not in SSR_OPTION_KEYS}
        restyled_counts = self.count_restyled_channels()
        identity["ssr"] = [restyled_counts, self.ssr_lambda, self.ssr_ranking] if restyled_counts else None
        identity["name"] = self.name.removeprefix(S2CP_PREFIX)
        return identity

    def list_running_statistics(self, network: nn.Module) -> list[nn.Module]:
        return super().list_running_statistics(network) + self.list_frame_statistics(network)

    def list_frame_statistics(self, network: nn.Module) -> list[nn.Module]:
        """Crops lie on targets and clutter. If a frame is restyled to their contrast, its noise gives false alarms."""
        return [module for module in network.modules() if isinstance(module, StyleRecomposition)]

    def get_calibration_frame_count(self) -> int:
        return SSR_FRAMES_PER_DOMAIN if self.count_restyled_channels() else 0

    def get_min_image_count(self) -> int:
        return 1 if self.mixing == "none" else 2

    def get_export_tolerance(self) -> float:
        return PRM_EXPORT_TOLERANCE if self.prm else super().get_export_tolerance()

    def accepts_empty_batch(self) -> bool:
        return True
