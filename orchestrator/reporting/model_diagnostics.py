"""Running models on frames, to measure what the report shows about them."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orchestrator.data.components import find_components
from orchestrator.data.frames import Frames
from orchestrator.evaluation.metrics import MetricAccumulator, match_components
from orchestrator.inference.detector import Detector
from orchestrator.inference.model_file import load_model
from orchestrator.inference.overlay import DETECTED_COLOR, FALSE_ALARM_COLOR, MISSED_COLOR, draw_boxes
from orchestrator.inference.predictor import compute_logits
from orchestrator.reporting import spectra
from orchestrator.reporting.diagnostics_schema import (
    AREA_RANGES,
    DEFAULT_THRESHOLD_INDEX,
    LOGIT_THRESHOLDS,
    NOISE_LEVELS,
    SCORED_MODEL_COUNT,
    ModelDiagnostics,
    ScoredModelDiagnostics,
    SizeGroup,
)

ERF_WINDOW_COUNT = 6
MAX_OVERLAY_COUNT = 6
_MAX_OVERLAY_SIZE = 512  # in pixels
_TARGET_MARGIN = 3  # in pixels

# Components of shape (N, 3), as row, column and area, by the color of their boxes.
Boxes = dict[str, np.ndarray]


class _Sample(NamedTuple):
    """Arrays of shape (H, W)."""

    image: np.ndarray  # normalized
    target_mask: np.ndarray
    ignored_mask: np.ndarray | None


class _TargetResult(NamedTuple):
    """`intersection` and `union` are pixel counts in a window around the target."""

    area: float
    is_detected: bool
    intersection: int
    union: int


def measure_models(model_paths: Mapping[str, Path], domains: Sequence[Frames]) -> list[ModelDiagnostics]:
    """Return every model's ERF, with scores for the first `SCORED_MODEL_COUNT`, and overlays for the first."""
    samples = [
        _Sample(frames.get_input(index), frames.get_mask(index), frames.get_ignored(index))
        for frames in domains
        for index in range(len(frames))
    ]
    windows = spectra.crop_target_windows(domains, ERF_WINDOW_COUNT)
    models = []
    for index, (label, path) in enumerate(model_paths.items()):
        detector = load_model(path)
        model = ModelDiagnostics(label=label, params=sum(parameter.numel() for parameter in detector.parameters()))
        if windows:
            model.erf = spectra.compute_erf(detector, windows).round(8).tolist()
        if index < SCORED_MODEL_COUNT:
            model = _score_model(model, detector, samples, has_overlays=index == 0)
        models.append(model)
    return models


def _score_model(
    model: ModelDiagnostics, detector: Detector, samples: Sequence[_Sample], has_overlays: bool
) -> ScoredModelDiagnostics:
    accumulators = [MetricAccumulator() for _ in LOGIT_THRESHOLDS]
    target_results: list[_TargetResult] = []
    boxes_by_frame = []
    for image, target_mask, ignored_mask in samples:
        [logits] = compute_logits(detector, [image])
        if ignored_mask is not None:
            logits[ignored_mask] = -np.inf
        for accumulator, threshold in zip(accumulators, LOGIT_THRESHOLDS, strict=True):
            accumulator.update_counts(logits > threshold, target_mask, ignored_mask)
        frame_results, boxes = _match_targets(logits > 0, target_mask)
        target_results += frame_results
        boxes_by_frame.append(boxes)
    positive_count = sum(int(sample.target_mask.sum()) for sample in samples)
    negative_count = accumulators[0].pixels - positive_count
    scores = [accumulator.compute_metrics() for accumulator in accumulators]
    return ScoredModelDiagnostics(
        **model.model_dump(),
        tpr=[accumulator.overlap / max(positive_count, 1) for accumulator in accumulators],
        fpr=[(accumulator.union - positive_count) / max(negative_count, 1) for accumulator in accumulators],
        pd=[row["pd"] for row in scores],
        fa=[row["fa"] for row in scores],
        noise_ious=[scores[DEFAULT_THRESHOLD_INDEX]["iou"], *_compute_noise_ious(detector, samples)],
        size_groups=_group_by_size(target_results),
        overlays=_draw_overlays(samples, boxes_by_frame) if has_overlays else [],
    )


def _compute_noise_ious(detector: Detector, samples: Sequence[_Sample]) -> list[float]:
    """Return the IoU at each of `NOISE_LEVELS`. Every model gets the same noise."""
    rng = np.random.default_rng(0)
    accumulators = [MetricAccumulator() for _ in NOISE_LEVELS]
    for image, target_mask, ignored_mask in samples:
        for accumulator, level in zip(accumulators, NOISE_LEVELS, strict=True):
            noisy_image = image + rng.normal(0, level / 255, image.shape)
            [logits] = compute_logits(detector, [noisy_image.clip(min(0, image.min()), max(1, image.max()))])
            accumulator.update_counts(logits > 0, target_mask, ignored_mask)
    return [accumulator.compute_metrics()["iou"] for accumulator in accumulators]


def _match_targets(predicted_mask: np.ndarray, target_mask: np.ndarray) -> tuple[list[_TargetResult], Boxes]:
    """Return the result of each target in one frame, and the frame's hits, misses and false alarms."""
    targets, predictions = find_components(target_mask), find_components(predicted_mask)
    target_indices, prediction_indices = match_components(targets, predictions)
    results = []
    for index, (row, column, area) in enumerate(targets):
        radius = int(np.sqrt(area)) + _TARGET_MARGIN
        window = tuple(slice(max(0, int(center) - radius), int(center) + radius + 1) for center in (row, column))
        intersection = int((predicted_mask[window] & target_mask[window]).sum())
        union = int((predicted_mask[window] | target_mask[window]).sum())
        results.append(_TargetResult(area, index in target_indices, intersection, union))
    boxes = {
        DETECTED_COLOR: targets[target_indices],
        MISSED_COLOR: np.delete(targets, target_indices, 0),
        FALSE_ALARM_COLOR: np.delete(predictions, prediction_indices, 0),
    }
    return results, boxes


def _group_by_size(results: Sequence[_TargetResult]) -> list[SizeGroup]:
    groups = []
    for label, (min_area, max_area) in AREA_RANGES.items():
        members = [result for result in results if min_area <= result.area <= (max_area or math.inf)]
        if members:
            pd = sum(member.is_detected for member in members) / len(members)
            iou = sum(member.intersection for member in members) / max(sum(member.union for member in members), 1)
            groups.append(SizeGroup(area_label=label, target_count=len(members), pd=pd, iou=iou))
    return groups


def _draw_overlays(samples: Sequence[_Sample], boxes_by_frame: Sequence[Boxes]) -> list[str]:
    """Return base64 PNGs of the two frames with the most misses, the two with the most false alarms, then by hits."""
    indices: list[int] = []
    for color, max_count in ((MISSED_COLOR, 2), (FALSE_ALARM_COLOR, 2), (DETECTED_COLOR, MAX_OVERLAY_COUNT)):
        box_counts = {index: len(boxes[color]) for index, boxes in enumerate(boxes_by_frame)}
        candidates = [index for index, count in box_counts.items() if count and index not in indices]
        indices += sorted(candidates, key=box_counts.__getitem__, reverse=True)[:max_count]
    overlays = []
    for index in indices[:MAX_OVERLAY_COUNT]:
        image = samples[index].image
        stride = math.ceil(max(image.shape) / _MAX_OVERLAY_SIZE)
        scaled_boxes = {color: boxes / [stride, stride, stride**2] for color, boxes in boxes_by_frame[index].items()}
        buffer = io.BytesIO()
        draw_boxes(image[::stride, ::stride], scaled_boxes).save(buffer, "png")
        overlays.append(base64.b64encode(buffer.getvalue()).decode())
    return overlays
