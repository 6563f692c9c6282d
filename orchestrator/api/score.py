"""`score`: score any method's saved predictions."""

from pathlib import Path
from typing import Any

from orchestrator.data.masks import MaskEncoding
from orchestrator.evaluation.mask_scoring import score_directories
from orchestrator.fileio.paths import PathLike


def score(
    predicted: PathLike,
    *,
    masks: PathLike,
    mask_threshold: float | None = None,
    mask_invert: bool | None = None,
    mask_ignore: float | None = None,
    prediction_threshold: float | None = None,
    prediction_invert: bool | None = None,
) -> dict[str, Any]:
    """Score saved predictions against the true masks of the same names.

    The encoding of each directory is inferred from all of its files. The options resolve an ambiguous one.

    Args:
        predicted: A directory of predicted masks, probability maps or logits.
        masks: The directory of true masks.
        mask_threshold: In the true masks, targets are above this value.
        mask_invert: Whether the true masks have dark targets on a bright background.
        mask_ignore: In the true masks, the value of unlabeled pixels.
        prediction_threshold: In the predictions, targets are above this value.
        prediction_invert: Whether the predictions have dark targets on a bright background.

    Returns:
        `iou`, `niou`, `f1`, `pd` and `fa` over all `frames`, and any `notices`.

    Raises:
        InputError: A file cannot be read or has no true mask, or an encoding is ambiguous.
    """
    return score_directories(
        Path(predicted).expanduser(),
        Path(masks).expanduser(),
        MaskEncoding(prediction_threshold, prediction_invert),
        MaskEncoding(mask_threshold, mask_invert, mask_ignore),
    )
