import numpy as np
import pytest
import torch

from orchestrator.data.dataset import load_datasets
from orchestrator.data.symmetry import compute_mask_offsets, has_centered_masks
from tests.helpers import REAL_DATA, draw_scene, needs_real_data, save_image
from tests.training.test_batch_sampler import sample_crops


def load_shifted_frames(root, shift, is_dark=False):
    for index in range(20):
        image, mask = draw_scene(index)
        save_image(root / "images" / f"{index}.png", 255 - image if is_dark else image)
        save_image(root / "masks" / f"{index}.png", np.roll(mask, shift, axis=(0, 1)))
    return load_datasets(root)[0].splits["train"]


@pytest.mark.parametrize("is_dark", [False, True])
@pytest.mark.parametrize("shift", [(0, 0), (1, 0), (-1, 1)])
def test_mask_offset_is_measured(tmp_path, shift, is_dark):
    frames = load_shifted_frames(tmp_path, shift, is_dark)
    assert np.median(compute_mask_offsets(frames), axis=0) == pytest.approx(shift, abs=0.1)
    assert has_centered_masks(frames) == (shift == (0, 0))


def test_masks_without_visible_targets_count_as_centered(tmp_path):
    for index in range(20):
        save_image(tmp_path / "images" / f"{index}.png", np.full((32, 32), 10 * index, np.uint8))
        save_image(tmp_path / "masks" / f"{index}.png", draw_scene(index)[1])
    assert has_centered_masks(load_datasets(tmp_path)[0].splits["train"])


def test_domain_is_flipped_only_if_masks_are_centered(tmp_path):
    domains = [load_shifted_frames(tmp_path / "centered", (0, 0)), load_shifted_frames(tmp_path / "shifted", (1, 0))]
    auto = sample_crops(domains, margin=0, flips="auto")
    always = sample_crops(domains, margin=0, flips="always")
    never = sample_crops(domains, margin=0, flips="never")
    assert torch.equal(auto[0], torch.cat([always[0][:3], never[0][3:]]))
    assert not torch.equal(always[0][:3], never[0][:3])
    assert torch.equal(auto[0][3:, :, :-1] > 0.5, auto[1][3:, :, 1:].bool())


@needs_real_data
def test_only_sirst_has_centered_masks_among_public_datasets():
    datasets = load_datasets([REAL_DATA / name for name in ("NUDT-SIRST", "SIRST", "IRSTD-1K-256")])
    assert [has_centered_masks(dataset.splits["train"]) for dataset in datasets] == [False, True, False]
