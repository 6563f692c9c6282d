import numpy as np
import pytest
import torch

from orchestrator.reporting import spectra


def test_erf_of_convolution_is_its_kernel():
    convolution = torch.nn.Conv2d(1, 1, 3, padding=1)
    erf = spectra.compute_erf(convolution, [np.zeros((16, 16), np.uint16)])
    kernel = convolution.weight.detach()[0, 0].abs().numpy()
    np.testing.assert_allclose(erf[7:10, 7:10], kernel / kernel.sum(), rtol=1e-5)


def test_radial_spectrum_of_impulse_is_flat():
    assert spectra.compute_radial_spectrum(np.pad([[1.0]], 64)) == pytest.approx(1)


def test_phase_is_congruent_on_edge():
    edge = np.tile(np.arange(64) >= 32, (64, 1)) + 0.01 * np.random.default_rng(0).normal(size=(64, 64))
    congruency = spectra.compute_phase_congruency(edge)
    assert congruency[:, 31:33].mean() > 0.9 > congruency[:, 10:20].mean() + 0.1
