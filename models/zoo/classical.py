"""Two classical detectors that need no training and serve as baselines."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


class _SaliencyDetector(nn.Module):
    """Marks the pixels whose saliency exceeds two thresholds, both computed per frame."""

    peak_share: float  # the first threshold, as a fraction of the maximum saliency
    deviations: float  # the second threshold, in standard deviations above the mean saliency

    @abstractmethod
    def compute_saliency(self, frames: Tensor) -> Tensor:
        """Return the saliency (N, 1, H, W) of `frames` (N, 1, H, W)."""

    def forward(self, frames: Tensor) -> Tensor:
        """Return the saliency minus the threshold, (N, 1, H, W). Like logits, it is positive on targets."""
        saliency = self.compute_saliency(frames)
        deviation, mean = torch.std_mean(saliency, dim=(2, 3), correction=0, keepdim=True)
        peak = saliency.amax(dim=(2, 3), keepdim=True)
        threshold = torch.maximum(self.peak_share * peak, mean + self.deviations * deviation).clamp(min=1e-7)
        return saliency - threshold


class TopHat(_SaliencyDetector):
    """The white top-hat transform (Rivest and Fortin, 1996): the frame minus its morphological opening."""

    side = 7  # the size of the square structuring element, in pixels
    peak_share = 0.5
    deviations = 8.0

    def compute_saliency(self, frames: Tensor) -> Tensor:
        eroded = -functional.max_pool2d(-frames, self.side, 1, self.side // 2)
        opened = functional.max_pool2d(eroded, self.side, 1, self.side // 2)
        return frames - opened


class MPCM(_SaliencyDetector):
    """The multiscale patch-based contrast measure (Wei et al., 2016).

    The contrast of a patch in one direction is the product of its differences from the two opposite neighbors. The
    saliency is the minimum over the directions, and then the maximum over the patch sizes.
    """

    sides = (3, 5, 7)  # the patch sizes, in pixels
    peak_share = 0.3
    deviations = 12.0

    def compute_saliency(self, frames: Tensor) -> Tensor:
        contrasts = [self._compute_contrast(frames, patch_size) for patch_size in self.sides]
        return torch.stack(contrasts).amax(dim=0).clamp(min=0)

    def _compute_contrast(self, frames: Tensor, patch_size: int) -> Tensor:
        """Return the minimum contrast over the directions, (N, 1, H, W)."""
        height, width = frames.shape[2:]
        padded = functional.pad(frames, [patch_size + patch_size // 2] * 4, "replicate")
        means = functional.avg_pool2d(padded, patch_size, 1)

        def get_patch_means(row_offset: int, column_offset: int) -> Tensor:
            """Return the mean of the patch at this offset from each pixel. Offsets are in patches."""
            rows = means.narrow(2, (1 + row_offset) * patch_size, height)
            return rows.narrow(3, (1 + column_offset) * patch_size, width)

        center = get_patch_means(0, 0)
        contrasts = []
        for row_offset, column_offset in _DIRECTIONS:
            neighbor = get_patch_means(row_offset, column_offset)
            opposite_neighbor = get_patch_means(-row_offset, -column_offset)
            contrasts.append((center - neighbor) * (center - opposite_neighbor))
        return torch.stack(contrasts).amin(dim=0)


CLASSICAL_MODELS: dict[str, type[_SaliencyDetector]] = {"tophat": TopHat, "mpcm": MPCM}
