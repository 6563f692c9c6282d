"""MixStyle and DSU, the two style augmentations that the S²CPNet paper compares with its phase rectification module.

An image's style is the mean and the standard deviation of each feature channel.
"""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.distributions import Beta

from .s2cp import VARIANCE_EPSILON, compute_style, scale_and_shift

APPLY_PROBABILITY = 0.5
BETA_CONCENTRATION = 0.1


class _StyleAugmentation(nn.Module):
    """Replaces the style of each image in a random half of the training batches. In evaluation mode it does nothing."""

    @abstractmethod
    def sample_styles(self, styles: Tensor) -> Tensor:
        """Return a replacement for `styles` (N, 2, C), whose axis 1 holds the mean and the standard deviation."""

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, C, H, W) to the same shape."""
        if not self.training:
            return x
        styles = torch.stack(compute_style(x), dim=1)
        is_applied = torch.rand((), device=x.device) < APPLY_PROBABILITY
        new_styles = torch.where(is_applied, self.sample_styles(styles), styles)
        mean, deviation = styles.unbind(1)
        new_mean, new_deviation = new_styles.unbind(1)
        return scale_and_shift(x, new_deviation / deviation, new_mean - mean * new_deviation / deviation)


class MixStyle(_StyleAugmentation):
    """Interpolates each style with that of another image in the batch (Zhou et al., ICLR 2021)."""

    def sample_styles(self, styles: Tensor) -> Tensor:
        concentration = styles.new_full((len(styles), 1, 1), BETA_CONCENTRATION)
        blend_weight = Beta(concentration, concentration, validate_args=False).sample()
        shuffled_styles = styles[torch.randperm(len(styles), device=styles.device)]
        return styles + blend_weight * (shuffled_styles - styles).detach()


class DSU(_StyleAugmentation):
    """Adds Gaussian noise to each style, with the variance of the styles in the batch (Li et al., ICLR 2022)."""

    def sample_styles(self, styles: Tensor) -> Tensor:
        noise_scale = (styles.var(dim=0, correction=0) + VARIANCE_EPSILON).sqrt()
        return styles + torch.randn_like(styles) * noise_scale
