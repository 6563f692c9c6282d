"""S²CPNet's three modules, which help a model generalize to datasets that it was not trained on.

Equation numbers refer to the S²CPNet paper. docs/models.md lists the parts that are our interpretation.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import BatchNorm

# A spectral component below this amplitude is rounding noise, and its phase is undefined.
AMPLITUDE_EPSILON = 1e-4
VARIANCE_EPSILON = 1e-6

Ranking = Literal["variance", "mean"]


def _build_mlp(in_channels: int, hidden_channels: int, out_channels: int, bias: bool = True) -> nn.Sequential:
    """Return W₂(LeakyReLU(W₁(x))), which applies to the last axis."""
    return nn.Sequential(
        nn.Linear(in_channels, hidden_channels, bias),
        nn.LeakyReLU(inplace=True),
        nn.Linear(hidden_channels, out_channels, bias),
    )


def _convert_to_polar(real: Tensor, imaginary: Tensor) -> tuple[Tensor, Tensor]:
    """Return the amplitude and the phase, in the shape of the inputs and with finite gradients at zero.

    A negligible imaginary part is set to 0, so that rounding noise cannot change a phase from π to −π.
    """
    amplitude = (real.square() + imaginary.square() + AMPLITUDE_EPSILON**4).sqrt()
    imaginary = torch.where(imaginary.abs() > AMPLITUDE_EPSILON, imaginary, 0.0)
    real = torch.where(amplitude > AMPLITUDE_EPSILON, real, 1.0)
    return amplitude, torch.atan2(imaginary, real)


class PhaseRectification(nn.Module):
    """The phase rectification module (PRM, Eq. 2-6): scales features by a map learned from their Fourier spectrum.

    It is initialized to the identity. The FFT is orthonormal, so amplitudes do not grow with the frame size.
    """

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.norm = BatchNorm(channel_count)
        self.phase = _build_mlp(channel_count, channel_count, channel_count)
        self.amplitude = _build_mlp(channel_count, channel_count, channel_count, bias=False)
        nn.init.zeros_(self.amplitude.get_parameter("2.weight"))

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, C, H, W) to the same shape."""
        dtype = self.norm.weight.dtype
        # The float32 FFT of onnxruntime is inaccurate enough to change a phase from π to −π.
        fft_dtype = torch.float64 if torch.compiler.is_exporting() else dtype
        normalized = self.norm(x).to(fft_dtype).permute(0, 2, 3, 1)
        with torch.autocast(x.device.type, enabled=False):
            spectrum = torch.view_as_real(torch.fft.rfft2(normalized, dim=(1, 2), norm="ortho"))  # Eq. 2
            real, imaginary = spectrum.unbind(-1)
            amplitude, phase = _convert_to_polar(real.to(dtype).contiguous(), imaginary.to(dtype).contiguous())
            phase = phase + self.phase(phase).tanh()  # Eq. 3
            amplitude = self.amplitude(amplitude)  # Eq. 4
            rectified = torch.view_as_complex(torch.stack([amplitude * phase.cos(), amplitude * phase.sin()], dim=-1))
            indication = torch.fft.irfft2(rectified, x.shape[2:], dim=(1, 2), norm="ortho")  # Eq. 5
        return x * (indication.to(x.dtype).contiguous().permute(0, 3, 1, 2) + 1)  # Eq. 6


class OrthogonalAttention(nn.Module):
    """The orthogonal attention mechanism (OAM, Eq. 7-10): gates a skip connection by its row and column means."""

    def __init__(self, skip_channels: int, decoder_channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.rows = _build_mlp(skip_channels + decoder_channels, hidden_channels, skip_channels)
        self.columns = _build_mlp(skip_channels + decoder_channels, hidden_channels, skip_channels)

    def forward(self, skip: Tensor, upsampled: Tensor) -> Tensor:
        """Return `skip` (N, C, H, W), gated. `upsampled` holds the decoder features (N, `decoder_channels`, H, W)."""
        inputs = [x.permute(0, 2, 3, 1) for x in (skip, upsampled)]
        row_means = torch.cat([x.mean(2, keepdim=True) for x in inputs], dim=3)  # Eq. 7, 8
        column_means = torch.cat([x.mean(1, keepdim=True) for x in inputs], dim=3)
        gate = (self.rows(row_means) + self.columns(column_means)).sigmoid()  # Eq. 9, 10
        return skip * gate.permute(0, 3, 1, 2)


def compute_style(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the style of `x` (N, C, H, W): the mean and the standard deviation over H and W, each (N, C)."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = x.mean(dim=(2, 3), keepdim=True)
    return mean[..., 0, 0], ((x - mean).square().mean(dim=(2, 3)) + VARIANCE_EPSILON).sqrt()


def scale_and_shift(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Return `x * scale + shift`, for `x` of shape (N, C, H, W) and `scale` and `shift` of shape (N, C)."""
    return x * scale.to(x.dtype)[..., None, None] + shift.to(x.dtype)[..., None, None]


class StyleRecomposition(nn.Module):
    """Selective style recomposition (SSR, Eq. 11-15): moves an image's style toward those of the source domains.

    Each source domain has a prototype, which is the running average of its styles. A training batch must hold the same
    number of images from each source domain, ordered by domain.
    """

    # The prototypes, each (domains, C).
    means: Tensor
    deviations: Tensor

    def __init__(
        self,
        channel_count: int,
        domain_count: int,
        selected_channel_count: int,
        preserved_fraction: float,
        ranking: Ranking,
    ) -> None:
        """In the paper's notation, `selected_channel_count` is ⌈τ·C⌉ and `preserved_fraction` is λ."""
        super().__init__()
        self.chosen = selected_channel_count
        self.preserved = preserved_fraction
        self.ranking = ranking
        self.momentum = 0.05  # 1 − α
        self.register_buffer("means", torch.zeros(domain_count, channel_count))
        self.register_buffer("deviations", torch.ones(domain_count, channel_count))
        self.register_buffer("unseen", torch.ones(()))  # 1 until the first training batch, then 0

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, C, H, W) to the same shape."""
        mean, deviation = compute_style(x)
        if self.training:
            self._update_prototypes(mean, deviation)
        with torch.no_grad():
            # The Kullback-Leibler divergence of each image from each prototype, as Gaussians: (N, domains).
            distances = (deviation[:, None] ** 2 + (mean[:, None] - self.means) ** 2) / (2 * self.deviations**2)
            divergence = ((self.deviations / deviation[:, None]).log() + distances - 0.5).sum(dim=2)
            domain_weights = functional.softmax(-divergence, dim=1)[..., None]  # Eq. 12
            channel_scores = deviation if self.ranking == "variance" else mean
            selected_channels = channel_scores.topk(self.chosen, dim=1).indices
            blend_weight = torch.zeros_like(mean).scatter(1, selected_channels, 1 - self.preserved)  # Eq. 13
            new_mean = (domain_weights * self.means).sum(dim=1)  # Eq. 14
            new_deviation = (domain_weights * self.deviations).sum(dim=1)
        gain = new_deviation / deviation
        return scale_and_shift(x, 1 + blend_weight * (gain - 1), blend_weight * (new_mean - gain * mean))  # Eq. 15

    @torch.no_grad()
    def _update_prototypes(self, mean: Tensor, deviation: Tensor) -> None:
        """Update the running averages with the styles (N, C) of a batch (Eq. 11). The first batch has weight 1."""
        is_first_batch = self.get_buffer("unseen")
        for prototypes, image_statistics in ((self.means, mean), (self.deviations, deviation)):
            domain_statistics = image_statistics.unflatten(0, (len(prototypes), -1)).mean(dim=1)
            prototypes.lerp_(domain_statistics, is_first_batch.clamp(min=self.momentum))
        is_first_batch.zero_()
