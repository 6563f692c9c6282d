"""Built-in synthetic scenes: three domains that differ in clutter spectrum, noise and target size."""

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from orchestrator.data.cache import Row, build_row, cache_rows
from orchestrator.data.frames import FULL_SCALE, Frames
from orchestrator.data.normalization import Normalization

FRAME_SIZE = 128
SPLIT_SIZES = {"train": 128, "val": 24, "test": 48}


@dataclass(frozen=True)
class SyntheticDomainConfig:
    spectral_slope: float  # the clutter's amplitude is proportional to frequency ** -spectral_slope
    clutter_std: float
    edge_contrast: float  # of the cloud banks or ridges
    noise_std: float
    radius_range: tuple[float, float]  # a target's half width at half maximum, in pixels
    contrast_range: tuple[float, float]
    anisotropy: float = 1.0  # above 1, the clutter forms horizontal streaks


SYNTHETIC_DOMAINS = {
    "synthetic-sky": SyntheticDomainConfig(
        spectral_slope=2.0,
        clutter_std=0.10,
        edge_contrast=0.18,
        noise_std=0.012,
        radius_range=(1.2, 2.2),
        contrast_range=(0.08, 0.3),
    ),
    "synthetic-sea": SyntheticDomainConfig(
        spectral_slope=1.3,
        clutter_std=0.06,
        edge_contrast=0.05,
        noise_std=0.03,
        radius_range=(1.8, 3.2),
        contrast_range=(0.13, 0.4),
        anisotropy=4,
    ),
    "synthetic-land": SyntheticDomainConfig(
        spectral_slope=1.2,
        clutter_std=0.08,
        edge_contrast=0.12,
        noise_std=0.008,
        radius_range=(2.4, 4.5),
        contrast_range=(0.16, 0.45),
    ),
}


def load_synthetic_frames(
    name: str, split: str, normalization: Normalization = Normalization.UNIT_OR_STRETCH
) -> Frames:
    """Return one split of a built-in domain. Its frames count as 8-bit: only `STRETCH` stretches them."""
    config = SYNTHETIC_DOMAINS[name]
    # This text is part of stored digests, so it must not follow the names of the class and its fields.
    parameters = (
        f"Look(slope={config.spectral_slope}, clutter={config.clutter_std}, edges={config.edge_contrast}, "
        f"noise={config.noise_std}, radius={config.radius_range}, contrast={config.contrast_range}, "
        f"stretch={config.anisotropy})"
    )
    digest = hashlib.sha256(f"{name}{split}{parameters}{FRAME_SIZE}{SPLIT_SIZES}".encode()).hexdigest()[:32]
    rows = tuple(range(SPLIT_SIZES[split]))
    path = cache_rows(f"{digest}.{normalization}", rows, partial(_generate_row, name, split, normalization))
    return Frames(path, rows)


def _generate_random_field(rng: np.random.Generator, spectral_slope: float, anisotropy: float) -> np.ndarray:
    """Return standardized noise with a power-law spectrum, shape (FRAME_SIZE, FRAME_SIZE)."""
    frequency = np.hypot(np.fft.fftfreq(FRAME_SIZE)[:, None], anisotropy * np.fft.rfftfreq(FRAME_SIZE))
    white_spectrum = np.fft.rfft2(rng.normal(size=(FRAME_SIZE, FRAME_SIZE)))
    field = np.fft.irfft2(white_spectrum / (frequency + 1 / FRAME_SIZE) ** spectral_slope)
    return (field - field.mean()) / field.std()


def _generate_row(name: str, split: str, normalization: Normalization, index: int) -> Row:
    config = SYNTHETIC_DOMAINS[name]
    rng = np.random.default_rng([*f"{name}/{split}".encode(), index])
    image = rng.uniform(0.25, 0.45) + config.clutter_std * _generate_random_field(
        rng, config.spectral_slope, config.anisotropy
    )
    image += config.edge_contrast / 2 * np.tanh(6 * _generate_random_field(rng, 2.2, config.anisotropy))
    mask = np.zeros((FRAME_SIZE, FRAME_SIZE), bool)
    rows, columns = np.mgrid[:FRAME_SIZE, :FRAME_SIZE]
    for _ in range(rng.integers(1, 4)):
        row, column = rng.uniform(6, FRAME_SIZE - 6, 2)
        # Coordinates relative to the target's center, as complex numbers, rotated by a random angle.
        rotated = ((rows - row) + 1j * (columns - column)) * np.exp(1j * rng.uniform(0, np.pi))
        radii = rng.uniform(*config.radius_range, 2)
        profile = 0.5 ** (((rotated.real / radii[0]) ** 2 + (rotated.imag / radii[1]) ** 2) ** 1.5)
        image += rng.uniform(*config.contrast_range) * profile
        mask |= profile > 0.5
    image += rng.normal(0, config.noise_std, image.shape)
    levels = np.rint(image.clip(0, 1) * FULL_SCALE) / FULL_SCALE
    is_stretched = normalization is Normalization.STRETCH
    inputs = normalization.normalize_frame(levels) if is_stretched else levels.astype(np.float32)
    return build_row(f"{split}-{index:04d}", inputs, mask)
