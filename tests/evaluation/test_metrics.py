import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.evaluation.evaluator import PeakIoUAccumulator
from orchestrator.evaluation.metrics import METRICS, MetricAccumulator
from orchestrator.inference.device import configure_cpu_runtime
from tests.evaluation.metric_cases import generate_mask_pairs
from tests.helpers import CPU

# From pyirstdmetrics 1.0.2, by metric_cases.py.
EXPECTED_METRICS = {
    0: [0.044959128, 0.048108112, 0.086049544, 0.396226415, 0.007262731],
    1: [0.036988111, 0.038944661, 0.07133758, 0.431034483, 0.006741898],
    2: [0.062857143, 0.066165805, 0.11827957, 0.454545455, 0.006134259],
}


def compute_metrics(*pairs):
    accumulator = MetricAccumulator()
    for pair in pairs:
        accumulator.update_counts(*pair)
    return accumulator.compute_metrics()


def draw_points(*columns):
    """Return a mask with one pixel set in each of `columns`."""
    mask = np.zeros((5, 20), bool)
    mask[2, list(columns)] = True
    return mask


@pytest.mark.parametrize("seed", EXPECTED_METRICS)
def test_metrics_agree_with_pyirstdmetrics(seed):
    assert compute_metrics(*generate_mask_pairs(seed)) == pytest.approx(
        dict(zip(METRICS, EXPECTED_METRICS[seed], strict=True)), abs=1e-7
    )


def test_false_component_with_area_of_matched_one_is_counted():
    assert compute_metrics((draw_points(3, 15), draw_points(3))) == {
        "iou": 0.5,
        "niou": 0.5,
        "f1": 2 / 3,
        "pd": 1,
        "fa": 0.01,
    }


def test_component_at_distance_3_is_not_matched():
    assert [compute_metrics((draw_points(3 + distance), draw_points(3)))["pd"] for distance in (2, 3)] == [1, 0]


def test_matching_is_one_to_one():
    assert compute_metrics((draw_points(5), draw_points(4, 6)))["pd"] == 0.5
    assert compute_metrics((draw_points(2, 5), draw_points(4, 7)))["pd"] == 1


def test_target_matches_first_component_in_raster_order():
    target_mask, predicted_mask = np.zeros((2, 64, 64), bool)
    target_mask[19:22, 19:22] = predicted_mask[18, 19:22] = predicted_mask[20, 20] = True
    assert compute_metrics((predicted_mask, target_mask))["fa"] == 1 / 4096
    # The first target is matched to the only component in range of the second.
    target_mask, predicted_mask = draw_points(4, 7), np.roll(draw_points(5), -1, axis=0) | draw_points(3)
    assert compute_metrics((predicted_mask, target_mask))["pd"] == 0.5


def test_ignored_pixels_count_in_no_metric():
    assert compute_metrics((draw_points(3, 10, 15), draw_points(3), draw_points(15, 16, 17, 18))) == {
        "iou": 0.5,
        "niou": 0.5,
        "f1": 2 / 3,
        "pd": 1,
        "fa": 1 / 96,
    }


def test_correct_empty_frame_has_niou_1():
    assert compute_metrics((draw_points(), draw_points()), (draw_points(), draw_points(3)))["niou"] == 0.5


@given(st.integers(0, 1000))
def test_peak_iou_is_maximum_over_thresholds(seed):
    rng = np.random.default_rng(seed)
    target_masks = rng.random((3, 12, 12)) < 0.1
    logits = (rng.normal(-4, 1, target_masks.shape) + 2 * target_masks).astype(np.float32)
    accumulator = PeakIoUAccumulator(CPU)
    for frame, target_mask in zip(logits, target_masks, strict=True):
        accumulator.update_counts(torch.from_numpy(frame), torch.from_numpy(target_mask))
    masks = [logits > threshold for threshold in np.arange(-8, 8, 0.125)]
    assert accumulator.compute_peak_iou() == pytest.approx(
        max((mask & target_masks).sum() / (mask | target_masks).sum() for mask in masks)
    )


@pytest.mark.parametrize("logit", [-np.inf, -4.6, np.inf])
def test_constant_logits_have_peak_iou_0(logit):
    accumulator = PeakIoUAccumulator(CPU)
    target_mask = np.zeros((64, 64), bool)
    target_mask[:3, :3] = True
    accumulator.update_counts(torch.full(target_mask.shape, logit), torch.from_numpy(target_mask))
    assert accumulator.compute_peak_iou() == 0


def test_many_components_are_matched_while_denormals_are_flushed():
    predicted_mask = np.zeros((400, 80), bool)
    predicted_mask[0, ::2] = predicted_mask[399, 0] = True
    with configure_cpu_runtime():
        assert compute_metrics((predicted_mask, predicted_mask))["pd"] == 1
