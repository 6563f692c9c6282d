import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.recipe import TrainConfig
from orchestrator.data.dataset import load_datasets
from orchestrator.data.device_frames import load_device_frames
from orchestrator.training.batch_sampler import CropSampler, FrameSampler
from tests.helpers import CPU, write_dataset


def sample_crops(domains, step=0, seed=0, crop=16, margin=3, fractions=(1, 0, 0), negative=(0, 0, 0, 0), flips="auto"):
    """Return the images and labels of one batch of six crops."""
    recipe = TrainConfig(
        crop=crop,
        contrast_window=2 * margin + 1 if margin else 0,
        flips=flips,
        **dict(zip(("target_share", "alarm_share", "distractor_share"), fractions, strict=True)),
    )
    negatives = torch.tensor([[negative]] * len(domains), dtype=torch.float32)
    images, labels = CropSampler(load_device_frames(domains, CPU), recipe, 6, negatives, seed).sample_batches(step, 1)
    return images[0], labels[0]


def sample_frames(domains, batch_size, resize=0, step=0):
    images, labels = FrameSampler(load_device_frames(domains, CPU), resize, batch_size, CPU, 0).sample_batches(step, 1)
    return images[0], labels[0]


def load_train_frames(*paths):
    return [dataset.splits["train"] for dataset in load_datasets(list(paths))]


@given(st.integers(0, 10**6), st.integers(12, 30), st.integers(0, 5))
def test_crops_contain_target_and_align_with_labels(tiny_dataset, step, crop, margin):
    images, labels = sample_crops(load_train_frames(tiny_dataset), step, crop=crop, margin=margin, flips="always")
    # In these scenes the bright pixels are exactly the targets.
    assert torch.equal(images[..., margin : margin + crop, margin : margin + crop] > 0.5, labels.bool())
    assert labels.flatten(1).any(dim=1).all()


def test_crops_are_centered_on_mined_negatives(tiny_dataset):
    [frames] = load_train_frames(tiny_dataset)
    images, _ = sample_crops([frames], crop=1, margin=0, fractions=(0, 1, 0), negative=(4, 10, 20, 1))
    assert set((images.flatten() * 65535).round().tolist()) <= set(frames.get_image(4)[9:11, 19:21].ravel().tolist())


@given(st.integers(0, 10**6))
def test_every_batch_has_its_fraction_of_each_kind(tiny_dataset, step):
    [frames] = load_train_frames(tiny_dataset)
    row, column = np.argwhere(~frames.get_mask(0))[0]
    options = {"crop": 1, "margin": 0, "fractions": (0.5, 0.5, 0), "negative": (0, row, column, 1)}
    assert sample_crops([frames], step, **options)[1].sum() == 3


def test_batch_depends_only_on_seed_and_step(tiny_dataset):
    domains = load_device_frames(load_train_frames(tiny_dataset), CPU)
    first, second = [CropSampler(domains, TrainConfig(), 6, torch.zeros(1, 1, 4), seed) for seed in (0, 1)]
    assert torch.equal(first.sample_batches(50, 10)[0][5], first.sample_batches(55, 1)[0][0])
    assert not torch.equal(first.sample_batches(55, 1)[0], second.sample_batches(55, 1)[0])
    assert not torch.equal(first.sample_batches(55, 1)[0], first.sample_batches(5, 1)[0])


def test_frame_batches_contain_each_frame_once_per_epoch(tiny_dataset):
    [frames] = load_train_frames(tiny_dataset)
    images, _ = sample_frames([frames], len(frames), step=1)
    expected = torch.tensor(np.stack([frames.get_input(index) for index in range(len(frames))]))
    assert torch.equal(images[:, 0].unique(dim=0), expected.unique(dim=0))


def test_frames_of_different_sizes_share_batch(tiny_dataset, tmp_path):
    domains = load_train_frames(tiny_dataset, write_dataset(tmp_path, shape=(20, 40)))
    assert sample_frames(domains, 2)[1].shape == (2, 1, 32, 40)
    assert sample_frames(domains, 2, resize=24)[0].shape == (2, 1, 24, 24)
    assert sample_crops(domains, crop=64)[1].shape == (6, 1, 64, 64)
