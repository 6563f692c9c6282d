"""Training batches. Each follows from the seed, the step and the mined negatives, so a trial resumes exactly.

A batch holds equally many images of each domain, in the domains' order. Its labels are those of data/masks.py.
"""

from collections.abc import Sequence, Sized
from functools import lru_cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from orchestrator.config.recipe import TrainConfig
from orchestrator.data.device_frames import DeviceFrames, copy_to_device
from orchestrator.inference.tensors import resize_images

# The steps between two mining passes. One table of random numbers serves all of them.
CHUNK_STEPS = 50
# The largest distance of a crop's center from its point, as a fraction of the crop's size.
MAX_JITTER = 0.35
# The columns of the table.
_ORDER, _PHASE, _CHOICE = 0, 1, 2
_POSITION, _FLIPS = slice(3, 5), slice(5, 8)
_COLUMN_COUNT = 8


class CropSampler:
    """Samples crops on targets, on mined negatives, on distractors and at random, where the frames are stored.

    `negatives` has the shape (domain count, capacity, 4), as `HardNegativeMiner` fills it.
    """

    def __init__(
        self, domains: Sequence[DeviceFrames], recipe: TrainConfig, batch_size: int, negatives: Tensor, seed: int
    ) -> None:
        self.domains = domains
        self.recipe = recipe
        self.batch_size = batch_size
        self.negatives = negatives
        self.seed = seed
        self.margin = recipe.contrast_window // 2

    def sample_batches(self, first_step: int, step_count: int) -> tuple[Tensor, Tensor]:
        """Return images and labels of shape (step_count, batch size, 1, H, W), for steps within one chunk.

        The images have `margin` more pixels on each side than the labels.
        """
        chunk_index, start = divmod(first_step, CHUNK_STEPS)
        table = np.random.default_rng([self.seed, chunk_index]).random((CHUNK_STEPS, self.batch_size, _COLUMN_COUNT))
        table = table[start : start + step_count]
        # Stratified, so that each batch has the recipe's fraction of each kind of crop, in random order.
        table[..., _ORDER] = (table[..., _ORDER].argsort(axis=1) + table[:, :1, _PHASE]) / self.batch_size
        images, labels = [], []
        for index, domain_table in enumerate(np.split(table, len(self.domains), axis=1)):
            domain = self.domains[index]
            random = copy_to_device(domain_table.reshape(-1, _COLUMN_COUNT), domain.device)
            domain_images, domain_labels = self._sample_crops(domain, self.negatives[index].to(domain.device), random)
            images.append(domain_images.to(self.negatives.device).unflatten(0, (step_count, -1)))
            labels.append(domain_labels.to(self.negatives.device).unflatten(0, (step_count, -1)))
        return torch.cat(images, dim=1), torch.cat(labels, dim=1)

    def _sample_crops(self, domain: DeviceFrames, negatives: Tensor, random: Tensor) -> tuple[Tensor, Tensor]:
        size, margin = self.recipe.crop, self.margin
        indices, centers = self._sample_centers(domain, negatives, random)
        corners = (centers - size / 2).minimum(domain.shapes[indices] - size).clamp(min=0).long()

        allows_flips = domain.has_centered_masks if self.recipe.flips == "auto" else self.recipe.flips == "always"
        flips = random[:, _FLIPS] < (0.5 if allows_flips else 0)
        offsets = torch.arange(-margin, size + margin, device=domain.device)
        coordinates = corners[..., None] + torch.where(flips[:, :2, None], offsets.flip(0), offsets)
        images, labels = domain.gather_pixels(indices, coordinates[:, 0, :, None], coordinates[:, 1, None, :])
        labels = labels[..., margin : margin + size, margin : margin + size]
        is_transposed = flips[:, 2, None, None, None]
        return torch.where(is_transposed, images.mT, images), torch.where(is_transposed, labels.mT, labels)

    def _sample_centers(self, domain: DeviceFrames, negatives: Tensor, random: Tensor) -> tuple[Tensor, Tensor]:
        """Return frame indices (N,) and centers (N, 2). A kind of point that a domain lacks falls to a later kind."""
        recipe = self.recipe
        target_end, negative_end, distractor_end = accumulate(
            [recipe.target_share, recipe.alarm_share, recipe.distractor_share]
        )
        kinds, choices, positions = random[:, _ORDER, None], random[:, _CHOICE], random[:, _POSITION]
        jitter = functional.pad((2 * positions - 1) * MAX_JITTER * recipe.crop, (1, 0))

        indices = (choices * len(domain)).long()
        points = torch.cat([indices[:, None], positions * domain.shapes[indices]], dim=1)
        if len(domain.distractors):
            cumulative_contrast = domain.distractors[:, 3].contiguous()
            rows = torch.searchsorted(cumulative_contrast, choices * cumulative_contrast[-1])
            is_distractor = (kinds >= target_end) & (kinds < distractor_end)
            points = torch.where(is_distractor, domain.distractors[rows, :3] + jitter, points)
        negative_count = negatives[:, 3].sum()
        is_negative = (kinds >= target_end) & (kinds < negative_end) & (negative_count > 0)
        points = torch.where(is_negative, negatives[(choices * negative_count).long(), :3] + jitter, points)
        if len(domain.targets):
            rows = (choices * len(domain.targets)).long()
            points = torch.where(kinds < target_end, domain.targets[rows, :3] + jitter, points)
        return points[:, 0].long(), points[:, 1:]


class FrameSampler:
    """Samples whole frames in shuffled epochs. They are resized, or else padded to the largest in their batch."""

    def __init__(
        self, domains: Sequence[DeviceFrames], resize: int, batch_size: int, device: torch.device, seed: int
    ) -> None:
        self.domains = domains
        self.resize = resize
        self.batch_size = batch_size
        self.device = device
        self.seed = seed

    def sample_batches(self, first_step: int, step_count: int) -> tuple[Tensor, Tensor]:
        """Return images and labels of shape (step_count, batch size, 1, H, W)."""
        frames = []
        for step in range(first_step, first_step + step_count):
            positions = range(step * self.batch_size, (step + 1) * self.batch_size)
            for position in sorted(positions, key=lambda position: position % len(self.domains)):
                frames.append(self._load_frame(position))
        height = max(image.shape[1] for image, _ in frames)
        width = max(image.shape[2] for image, _ in frames)
        images, labels = [], []
        for image, frame_labels in frames:
            padding = (0, width - image.shape[2], 0, height - image.shape[1])
            images.append(functional.pad(image, padding, mode="replicate"))
            labels.append(functional.pad(frame_labels, padding))
        return torch.stack(images).unflatten(0, (step_count, -1)), torch.stack(labels).unflatten(0, (step_count, -1))

    def _load_frame(self, position: int) -> tuple[Tensor, Tensor]:
        domain_index, index = get_sample_index(self.domains, position, self.seed)
        image, labels = self.domains[domain_index].get_frame(index)
        image, labels = image.to(self.device), labels.to(self.device)
        if not self.resize:
            return image, labels
        labels = functional.interpolate(labels[None].float(), self.resize, mode="nearest-exact")[0]
        return resize_images(image[None], self.resize)[0], labels


def get_sample_index(domains: Sequence[Sized], position: int, seed: int) -> tuple[int, int]:
    """Return the domain and the frame at `position` in an endless sequence that alternates between shuffled domains."""
    domain_position, domain_index = divmod(position, len(domains))
    epoch, index = divmod(domain_position, len(domains[domain_index]))
    return domain_index, int(_shuffle_indices(len(domains[domain_index]), seed, epoch)[index])


@lru_cache(maxsize=256)
def _shuffle_indices(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
