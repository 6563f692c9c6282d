"""Mask encodings are inferred once for all files, and ignored pixels count in neither loss nor metrics."""

import numpy as np
import pytest
import torch
from PIL import Image

import orchestrator
from orchestrator import InputError
from orchestrator.data.dataset import load_datasets
from orchestrator.models.losses import LossWeights, compute_detection_loss
from tests.helpers import TINY_CONFIG, draw_scene, save_image

FRAME_COUNT = 12
NOISE = np.random.default_rng(0).random((32, 32))


def draw_target_mask(index):
    """Return the Boolean mask of frame `index`. The last three frames have no target."""
    return (draw_scene(index)[1] > 0) & (index < FRAME_COUNT - 3)


def write_masks(directory, encode, suffix=".png"):
    for index in range(FRAME_COUNT):
        save_image(directory / f"f{index:02d}{suffix}", encode(draw_target_mask(index)))
    return directory


def add_ignore_band(mask, target=1, ignore=255, dtype=np.uint8):
    labels = mask.astype(dtype) * target
    labels[:2] = ignore
    return labels


@pytest.mark.parametrize(
    ("encode", "suffix"),
    [
        (lambda mask: np.where(mask, 252, NOISE > 0.7).astype(np.uint8), ".png"),
        (lambda mask: np.where(mask, 255, NOISE > 0.7).astype(np.uint8), ".png"),
        (lambda mask: np.where(mask, 64000, 200 * NOISE).astype(np.uint16), ".png"),
        (lambda mask: np.where(mask, 0.9, 0.4 * NOISE).astype(np.float32), ".tif"),
        (lambda mask: np.where(mask, 0.2 + NOISE, -9 * NOISE).astype(np.float32), ".tif"),
        (lambda mask: np.where(mask, 6, -6).astype(np.float32), ".tif"),
        (lambda mask: mask.astype(np.uint8) * 38, ".png"),
        (lambda mask: mask.astype(np.uint8) + 1, ".png"),
        (lambda mask: mask.astype(np.uint8) * 255, ".jpg"),
    ],
)
def test_perfect_predictions_score_one_in_any_encoding(tmp_path, encode, suffix):
    mask_directory = write_masks(tmp_path / "truth", lambda mask: mask)
    scores = orchestrator.score(write_masks(tmp_path / "predicted", encode, suffix), masks=mask_directory)
    assert (scores["iou"], scores["fa"]) == (1, 0)


@pytest.mark.parametrize(
    ("encode", "message", "option"),
    [
        (
            lambda mask: np.where(mask, 3, NOISE > 0.5).astype(np.uint8),
            "values 0, 1, 3.*--prediction-threshold",
            {"prediction_threshold": 2},
        ),
        (
            lambda mask: np.where(mask, 4000, 900 * NOISE).astype(np.uint16),
            "to 4000.*--prediction-threshold",
            {"prediction_threshold": 2000},
        ),
        (lambda mask: ~mask, "--prediction-invert", {"prediction_invert": True}),
    ],
)
def test_ambiguous_predictions_name_their_values_and_the_option(tmp_path, encode, message, option):
    mask_directory = write_masks(tmp_path / "truth", lambda mask: mask)
    prediction_directory = write_masks(tmp_path / "predicted", encode)
    with pytest.raises(InputError, match=message):
        orchestrator.score(prediction_directory, masks=mask_directory)
    assert orchestrator.score(prediction_directory, masks=mask_directory, **option)["iou"] == 1


def test_mixed_binary_conventions_are_ambiguous(tmp_path):
    mask_directory = write_masks(tmp_path / "truth", lambda mask: mask)
    save_image(mask_directory / "f00.png", draw_target_mask(0).astype(np.uint8))
    prediction_directory = write_masks(tmp_path / "predicted", lambda mask: mask)
    with pytest.raises(InputError, match=r"values 0, 1, 255.*--mask-threshold"):
        orchestrator.score(prediction_directory, masks=mask_directory)
    assert orchestrator.score(prediction_directory, masks=mask_directory, mask_threshold=0)["iou"] == 1


@pytest.mark.parametrize(("target", "ignore"), [(2, 255), (38, 255), (255, 128)])
def test_other_ignore_conventions_need_the_option(tmp_path, target, ignore):
    mask_directory = write_masks(tmp_path / "truth", lambda mask: add_ignore_band(mask, target, ignore))
    prediction_directory = write_masks(tmp_path / "predicted", lambda mask: add_ignore_band(mask, 255))
    with pytest.raises(InputError, match=r"values 0, \d+, 255.*--mask-ignore"):
        orchestrator.score(prediction_directory, masks=mask_directory)
    scores = orchestrator.score(prediction_directory, masks=mask_directory, mask_ignore=ignore)
    assert (scores["iou"], scores["fa"]) == (1, 0)


def test_voc_palette_masks_have_an_ignore_label(tmp_path):
    (tmp_path / "truth").mkdir()
    for index in range(FRAME_COUNT):
        image = Image.fromarray(add_ignore_band(draw_target_mask(index)))
        image.putpalette([0, 0, 0, 128, 0, 0, *[0] * 3 * 253, 224, 224, 192])
        image.save(tmp_path / f"truth/f{index:02d}.png")
    assert (
        orchestrator.score(write_masks(tmp_path / "predicted", lambda mask: mask), masks=tmp_path / "truth")["iou"] == 1
    )


def test_unlabeled_targets_in_an_ignore_region_harm_neither_training_nor_scores(tmp_path):
    for index in range(30):
        left, mask = draw_scene(index)
        right, _ = draw_scene(100 + index)
        save_image(tmp_path / f"data/images/{index}.png", np.hstack([left, right]))
        save_image(tmp_path / f"data/masks/{index}.png", np.hstack([mask // 255, np.full_like(mask, 255)]))
    [dataset] = load_datasets(tmp_path / "data")
    assert set(dataset.splits["train"].get_points("targets")[:, 3]) == {9}
    assert dataset.splits["train"].get_points("distractors")[:, 2].max() < 32
    assert "255 as the ignore label" in dataset.notices[0]
    orchestrator.train("rfonet", data=tmp_path / "data", out=tmp_path / "run", set=TINY_CONFIG | {"train.steps": 100})
    scores = orchestrator.evaluate(tmp_path / "run")
    assert scores["iou"] > 0.8
    assert scores["fa"] == 0


def test_ignored_pixels_get_no_gradient():
    logits = torch.randn(2, 3, 8, 8, requires_grad=True)
    labels = torch.randint(3, (2, 1, 8, 8)).float()
    compute_detection_loss(logits, labels, LossWeights(0.1, 20, 3), labels == 2).backward()
    assert torch.equal(logits.grad == 0, (labels == 2).expand_as(logits))
