"""Effective receptive fields (ERFs) of models, and frequency statistics of frames."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from orchestrator.data.frames import FULL_SCALE, Frames
from orchestrator.inference.tensors import to_tensor

WINDOW_SIZE = 128
RADIAL_BIN_COUNT = 32
CONGRUENCY_BIN_COUNT = 20
_WAVELENGTHS = (3, 6, 12, 24)  # of the log-Gabor filters, in pixels
_MAX_SPECTRUM_FRAMES = 12
_MAX_SPECTRUM_SIZE = 256


def crop_target_windows(domains: Sequence[Frames], max_count: int) -> list[np.ndarray]:
    """Return normalized crops of shape (WINDOW_SIZE, WINDOW_SIZE), each with a target at its center pixel."""
    targets = [(frames, point) for frames in domains for point in frames.get_points("targets").round().astype(int)]
    stride = max(1, len(targets) // max_count)
    windows = []
    for frames, (index, row, column, _) in targets[::stride][:max_count]:
        padded_image = np.pad(frames.get_input(index), WINDOW_SIZE // 2, "edge")
        windows.append(padded_image[row : row + WINDOW_SIZE, column : column + WINDOW_SIZE])
    return windows


def compute_erf(detector: nn.Module, windows: Sequence[np.ndarray]) -> np.ndarray:
    """Return the ERF of the center output, averaged over `windows` (S, S). It has their shape, and sums to 1.

    This is Definition 2 of the RFONet paper: the magnitude of the output's gradient with respect to each input pixel.
    """
    erf = np.zeros(windows[0].shape)
    for window in windows:
        center = len(window) // 2
        image = to_tensor(window)[None].requires_grad_()
        [gradient] = torch.autograd.grad(detector(image)[0, 0, center, center], image)
        contribution = gradient[0, 0].abs().numpy()
        erf += contribution / (contribution.sum() or 1)
    return erf / (erf.sum() or 1)


def compute_erf_radius(erf: np.ndarray, fraction: float) -> float:
    """Return the radius in pixels of the centered circle that contains `fraction` of `erf` (S, S)."""
    rows, columns = np.indices(erf.shape) - len(erf) // 2
    distances = np.hypot(rows, columns).ravel()
    order = np.argsort(distances, kind="stable")
    cumulative_fractions = erf.ravel()[order].cumsum()
    index = min(int(np.searchsorted(cumulative_fractions, fraction)), erf.size - 1)
    return float(distances[order][index])


def compute_radial_spectrum(pixels: np.ndarray) -> np.ndarray:
    """Return the mean amplitude of `pixels` (H, W) in `RADIAL_BIN_COUNT` equal rings up to 0.5 cycles per pixel."""
    ring_indices = (np.hypot(*_compute_frequency_grid(pixels.shape)) * 2 * RADIAL_BIN_COUNT).astype(int).ravel()
    totals = np.bincount(ring_indices, np.abs(np.fft.fft2(pixels)).ravel(), minlength=RADIAL_BIN_COUNT)
    counts = np.bincount(ring_indices, minlength=RADIAL_BIN_COUNT)
    return (totals / np.maximum(counts, 1))[:RADIAL_BIN_COUNT]


def compute_phase_congruency(pixels: np.ndarray) -> np.ndarray:
    """Return Kovesi's phase congruency of the monogenic signal, shape (H, W).

    It is 1 where all scales are in phase, as on an edge or a spot.
    """
    row_frequencies, column_frequencies = _compute_frequency_grid(pixels.shape)
    radius = np.hypot(row_frequencies, column_frequencies).clip(min=1e-9)
    spectrum = np.fft.fft2(pixels)
    even_responses, odd_responses = [], []
    for wavelength in _WAVELENGTHS:
        band = spectrum * np.exp(-(np.log(radius * wavelength) ** 2) / (2 * np.log(0.55) ** 2))
        even_responses.append(np.fft.ifft2(band).real)
        odd_responses.append(np.fft.ifft2(band * (1j * column_frequencies - row_frequencies) / radius))
    local_energy = np.hypot(np.sum(even_responses, 0), np.abs(np.sum(odd_responses, 0)))
    total_amplitude = np.hypot(even_responses, np.abs(odd_responses)).sum(axis=0)
    return local_energy / (total_amplitude + 1e-9)


def compute_domain_spectra(frames: Frames) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean radial amplitude spectrum and the mean histogram of phase congruency of a sample of `frames`."""
    amplitudes, histograms = [], []
    for index in range(0, len(frames), math.ceil(len(frames) / _MAX_SPECTRUM_FRAMES)):
        pixels = frames.get_image(index)[:_MAX_SPECTRUM_SIZE, :_MAX_SPECTRUM_SIZE] / FULL_SCALE
        amplitudes.append(compute_radial_spectrum(pixels - pixels.mean()) / np.sqrt(pixels.size))
        counts, _ = np.histogram(compute_phase_congruency(pixels), CONGRUENCY_BIN_COUNT, (0, 1))
        histograms.append(counts / pixels.size)
    return np.mean(amplitudes, axis=0), np.mean(histograms, axis=0)


def _compute_frequency_grid(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertical and horizontal frequency of each FFT coefficient, in cycles per pixel."""
    row_frequencies, column_frequencies = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")
    return row_frequencies, column_frequencies
