"""The diagnostics, which are what the report measures on frames, and their format in evidence.json."""

import base64
import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from orchestrator.experiment.spec import StoredModel
from orchestrator.fileio.ownership import compute_digest
from orchestrator.reporting.spectra import CONGRUENCY_BIN_COUNT, RADIAL_BIN_COUNT

NOISE_LEVELS = (10, 20, 30)  # standard deviations, on a scale of 0 to 255
LOGIT_THRESHOLDS = (-8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6)
DEFAULT_THRESHOLD_INDEX = LOGIT_THRESHOLDS.index(0)
# The minimum and maximum target area in pixels, by stored label.
AREA_RANGES = {"1 to 10": (1, 10), "11 to 30": (11, 30), "31 to 80": (31, 80), "over 80": (81, None)}
SCORED_MODEL_COUNT = 2

_CHECKSUM_KEY = "sha256"


def _require_length(length: int) -> Any:
    return Field(min_length=length, max_length=length)


def _validate_base64(text: str) -> str:
    base64.b64decode(text, validate=True)
    return text


def _validate_square(matrix: list[list[float]]) -> list[list[float]]:
    if {len(row) for row in matrix} != {len(matrix)}:
        raise ValueError("the matrix must be square and not empty")
    return matrix


_ThresholdCurve = Annotated[list[float], _require_length(len(LOGIT_THRESHOLDS))]


class SizeGroup(StoredModel):
    """The scores on the targets of one of `AREA_RANGES`."""

    area_label: str = Field(alias="pixels")
    target_count: int = Field(alias="targets")
    pd: float
    iou: float


class ModelDiagnostics(StoredModel):
    """`erf`, the effective receptive field, is empty if the frames have no target."""

    label: str
    params: int
    erf: Annotated[list[list[float]], AfterValidator(_validate_square)] = Field([], exclude_if=lambda erf: not erf)


class ScoredModelDiagnostics(ModelDiagnostics):
    tpr: _ThresholdCurve
    fpr: _ThresholdCurve
    pd: _ThresholdCurve
    fa: _ThresholdCurve
    # Without noise, and then at each of `NOISE_LEVELS`.
    noise_ious: Annotated[list[float], _require_length(1 + len(NOISE_LEVELS))] = Field(alias="noise")
    size_groups: list[SizeGroup] = Field(alias="sizes")
    overlays: list[Annotated[str, AfterValidator(_validate_base64)]] = Field(alias="frames")  # PNGs


class DomainSpectra(StoredModel):
    amplitude: Annotated[list[float], _require_length(RADIAL_BIN_COUNT)]
    congruency: Annotated[list[float], _require_length(CONGRUENCY_BIN_COUNT)]


class Diagnostics(StoredModel):
    identity: list[Any] = Field(alias="of")  # of the measured models
    split: Literal["val", "test"]
    frame_count: int = Field(alias="frames")
    models: list[ScoredModelDiagnostics | ModelDiagnostics]  # the first `SCORED_MODEL_COUNT` are scored
    domains: dict[str, DomainSpectra] = Field(min_length=1)

    @property
    def scored_models(self) -> list[ScoredModelDiagnostics]:
        return [model for model in self.models if isinstance(model, ScoredModelDiagnostics)]


def serialize_diagnostics(diagnostics: Diagnostics) -> bytes:
    document = diagnostics.model_dump()
    return json.dumps(document | {_CHECKSUM_KEY: _compute_checksum(document)}).encode()


def parse_diagnostics(content: bytes | None) -> Diagnostics | None:
    """Return None if `content` is missing or damaged. Files of release 0.1.0 have no checksum."""
    try:
        document = json.loads(content or b"")
        diagnostics = Diagnostics.model_validate(document, strict=True)
    except ValueError, RecursionError:
        return None
    first_models = diagnostics.models[:SCORED_MODEL_COUNT]
    if not first_models or not all(isinstance(model, ScoredModelDiagnostics) for model in first_models):
        return None
    checksum = document.pop(_CHECKSUM_KEY, None)
    if checksum is not None and checksum != _compute_checksum(document):
        return None
    return diagnostics


def _compute_checksum(document: dict[str, Any]) -> str:
    return compute_digest(json.dumps(document, sort_keys=True).encode())
