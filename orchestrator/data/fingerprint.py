"""Summary statistics of a detection task, for reports and for finding similar tasks."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from orchestrator.data.frames import FULL_SCALE, Frames

BAND_COUNT = 5
MAX_SAMPLED_FRAMES = 64
_BACKGROUND_MARGIN = 10  # in pixels around a target
_QUANTILES = (0.1, 0.5, 0.9)


class Fingerprint(BaseModel):
    """Statistics of the targets and the clutter. Areas and ratios are 10th, 50th and 90th percentiles.

    Band `s` has the frequencies that level `s` resolves and level `s + 1` does not; the last has the rest. Energies are
    fractions that sum to 1. Theorem 4 of the RFONet paper relates the best schedule to these weights.
    """

    target_area: list[float]
    signal_to_clutter: list[float]
    clutter_energy: list[float]
    target_energy: list[float]

    def compute_distance(self, other: Fingerprint) -> float:
        """Return the root mean square of the log ratios of the two fingerprints' values."""
        ratios = (self._to_vector() + 1e-3) / (other._to_vector() + 1e-3)
        return float(np.sqrt(np.mean(np.log(ratios) ** 2)))

    def _to_vector(self) -> np.ndarray:
        return np.concatenate(list(self.model_dump().values()))


def compute_fingerprint(domains: Sequence[Frames]) -> Fingerprint:
    """Return the fingerprint of `domains`. All but the areas come from a sample of the frames that have targets."""
    areas, ratios, clutter_energies, target_energies = [], [], [], []
    for frames in domains:
        targets = frames.get_points("targets")
        areas.append(targets[:, 3])
        frame_indices = np.unique(targets[:, 0]).astype(int)
        stride = math.ceil(len(frame_indices) / MAX_SAMPLED_FRAMES)
        for index in frame_indices[::stride]:
            image, mask = frames[index]
            pixels = image / FULL_SCALE
            for _, row, column, area in targets[targets[:, 0] == index]:
                ratios.append(_compute_signal_to_clutter(pixels, mask, row, column, area))
            clutter_energies.append(_compute_band_fractions(pixels))
            target_energies.append(_compute_band_fractions(mask))
    return Fingerprint(
        target_area=np.quantile(np.concatenate(areas), _QUANTILES).round(2).tolist(),
        signal_to_clutter=np.quantile(ratios, _QUANTILES).round(2).tolist(),
        clutter_energy=np.mean(clutter_energies, axis=0).round(4).tolist(),
        target_energy=np.mean(target_energies, axis=0).round(4).tolist(),
    )


def _compute_signal_to_clutter(pixels: np.ndarray, mask: np.ndarray, row: float, column: float, area: float) -> float:
    """Return |target mean − background mean| / background standard deviation, in a window around one target."""
    radius = int(np.sqrt(area) / 2) + _BACKGROUND_MARGIN
    window = tuple(slice(max(0, int(center) - radius), int(center) + radius + 1) for center in (row, column))
    target = pixels[window][mask[window]]
    background = pixels[window][~mask[window]]
    if not target.size or not background.size:
        return 0.0
    return abs(target.mean() - background.mean()) / max(background.std(), 1 / 255)


def _compute_band_fractions(pixels: np.ndarray) -> np.ndarray:
    """Return the fraction of the spectral energy of `pixels` (H, W) in each octave, shape (BAND_COUNT,)."""
    height, width = pixels.shape
    power = np.abs(np.fft.fft2(pixels - pixels.mean())) ** 2
    frequency = np.maximum.outer(np.abs(np.fft.fftfreq(height)), np.abs(np.fft.fftfreq(width)))
    band = np.floor(-np.log2(2 * frequency.clip(min=2.0**-BAND_COUNT))).astype(int)
    energy = np.bincount(band.ravel(), power.ravel(), minlength=BAND_COUNT)
    return energy / (energy.sum() or 1)
