"""The training loss. Equation numbers are those of the RFONet paper."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

# A pixel within this distance of a target is part of its outline. A detection further away is a false alarm.
OUTLINE_RADIUS = 3
_CERTAIN_BACKGROUND_LOGIT = -50.0


@dataclass(frozen=True)
class LossWeights:
    """The values of `train.sparsity`, `train.bce` and `train.alarm_weight`."""

    sparsity: float
    bce: float
    false_alarm: float


def compute_soft_iou_loss(probabilities: Tensor, targets: Tensor) -> Tensor:
    """Return Eq. 38 over the batch, with one pixel of smoothing so that a batch without a target has a loss."""
    intersection = (probabilities * targets).sum(dim=(0, 2, 3))
    return 1 - ((intersection + 1) / (probabilities.sum(dim=(0, 2, 3)) + targets.sum() - intersection + 1)).mean()


def compute_detection_loss(
    logits: Tensor, targets: Tensor, weights: LossWeights, ignored: Tensor | None = None
) -> Tensor:
    """Return Eq. 39 plus a cross-entropy term, for `logits` (N, C, H, W) and `targets` (N, 1, H, W).

    The L1 term is a mean, because as a sum it holds every probability at zero. Crops show far less background per
    target than frames do, which `weights.false_alarm` compensates. With side outputs, the loss is the mean over the
    channels. Pixels where the Boolean `ignored` is set add nothing to the loss and get no gradient.
    """
    if ignored is not None:
        logits = logits.masked_fill(ignored, _CERTAIN_BACKGROUND_LOGIT)
        targets = targets.masked_fill(ignored, 0)
    probabilities = logits.sigmoid()
    weighted_probabilities, pixel_weights = probabilities, None
    if weights.false_alarm != 1:
        is_near_target = functional.max_pool2d(targets, 2 * OUTLINE_RADIUS + 1, stride=1, padding=OUTLINE_RADIUS)
        pixel_weights = weights.false_alarm + (1 - weights.false_alarm) * is_near_target
        weighted_probabilities = probabilities * pixel_weights
    loss = compute_soft_iou_loss(weighted_probabilities, targets) + weights.sparsity * probabilities.mean()
    if weights.bce:
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), pixel_weights)
        loss = loss + weights.bce * cross_entropy
    return loss
