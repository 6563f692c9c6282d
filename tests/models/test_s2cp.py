"""Eq. 2 to 15 of the S²CPNet paper, each against NumPy. Arrays are (H, W, C), as in the paper."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from orchestrator.config.schema import resolve_config
from orchestrator.models.operators import Deformable
from orchestrator.models.s2cp import OrthogonalAttention, PhaseRectification, StyleRecomposition, compute_style
from orchestrator.models.style_mixing import DSU, MixStyle
from orchestrator.models.zoo.classical import CLASSICAL_MODELS


def set_random_weights(module):
    torch.manual_seed(0)
    for name, tensor in module.double().state_dict().items():
        if name.endswith(("running_var", "deviations")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.uniform_(-1, 1)
    return module.eval()


def draw_features(*shape):
    return torch.randn(*shape, dtype=torch.float64) * torch.rand(*shape[:2], 1, 1) + torch.randn(*shape[:2], 1, 1)


def to_array(image):
    return image.detach().permute(1, 2, 0).numpy()


def apply_mlp(layers, x):
    weights = {name: tensor.numpy() for name, tensor in layers.state_dict().items()}
    hidden = x @ weights["0.weight"].T + weights.get("0.bias", 0)
    return np.where(hidden > 0, hidden, 0.01 * hidden) @ weights["2.weight"].T + weights.get("2.bias", 0)


@pytest.mark.parametrize("shape", [(6, 8), (7, 5)])
def test_prm_matches_equations(shape):
    prm, x = set_random_weights(PhaseRectification(3)), draw_features(1, 3, *shape)
    e = to_array(x[0])
    norm = {name: tensor.numpy() for name, tensor in prm.norm.state_dict().items()}
    normalized = (e - norm["running_mean"]) / np.sqrt(norm["running_var"] + 1e-5) * norm["weight"] + norm["bias"]
    spectrum = np.fft.rfft2(normalized, axes=(0, 1), norm="ortho")
    amplitude, phase = np.abs(spectrum), np.angle(spectrum.real + 1j * (spectrum.imag.round(12) + 0))  # Eq. 2
    phase = phase + np.tanh(apply_mlp(prm.phase, phase))  # Eq. 3
    amplitude = apply_mlp(prm.amplitude, amplitude)  # Eq. 4
    indication = np.fft.irfft2(amplitude * np.exp(1j * phase), shape, axes=(0, 1), norm="ortho")  # Eq. 5
    np.testing.assert_allclose(to_array(prm(x)[0]), indication * e + e, atol=1e-9)  # Eq. 6


def test_prm_keeps_its_spectrum_in_float32_under_autocast():
    prm, x = set_random_weights(PhaseRectification(4)).float(), draw_features(2, 4, 16, 16).float()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = prm(x)
    assert torch.equal(mixed, prm(x))


def test_oam_matches_equations():
    oam, skip, decoded = (
        set_random_weights(OrthogonalAttention(3, 4, 5)),
        draw_features(1, 3, 6, 7),
        draw_features(1, 4, 6, 7),
    )
    e, d = to_array(skip[0]), to_array(decoded[0])
    rows = np.concatenate([e.sum(axis=1) / 7, d.sum(axis=1) / 7], axis=1)  # Eq. 7, 8
    columns = np.concatenate([e.sum(axis=0) / 6, d.sum(axis=0) / 6], axis=1)
    mask = apply_mlp(oam.rows, rows)[:, None] + apply_mlp(oam.columns, columns)[None]  # Eq. 9
    np.testing.assert_allclose(to_array(oam(skip, decoded)[0]), expit(mask) * e)  # Eq. 10


def test_prototype_is_moving_average_of_domain_in_training_only():
    ssr = StyleRecomposition(3, 2, 1, 0.3, "variance").double()
    first_batch, second_batch = draw_features(8, 3, 5, 5).split(4)
    ssr(first_batch)
    ssr(second_batch)
    ssr.eval()(draw_features(4, 3, 5, 5))
    for prototypes, statistic in ((ssr.means, np.mean), (ssr.deviations, np.std)):
        first = statistic(first_batch.numpy(), axis=(2, 3)).reshape(2, 2, 3).mean(axis=1)
        second = statistic(second_batch.numpy(), axis=(2, 3)).reshape(2, 2, 3).mean(axis=1)
        np.testing.assert_allclose(prototypes, 0.95 * first + 0.05 * second, atol=1e-4)  # Eq. 11


@pytest.mark.parametrize("ranking", ["variance", "mean"])
def test_ssr_matches_equations(ranking):
    ssr, x = set_random_weights(StyleRecomposition(5, 3, 2, 0.3, ranking)), draw_features(2, 5, 6, 7)
    means, deviations = ssr.means.numpy(), ssr.deviations.numpy()
    for e, recomposed in zip(map(to_array, x), map(to_array, ssr(x)), strict=True):
        mean, deviation = e.mean(axis=(0, 1)), np.sqrt(e.var(axis=(0, 1)) + 1e-6)
        kl = np.log(deviations / deviation) + (deviation**2 + (mean - means) ** 2) / (2 * deviations**2) - 0.5
        kappa = softmax(-kl.sum(axis=1))  # Eq. 12
        active = np.isin(range(5), np.argsort(deviation if ranking == "variance" else mean)[-2:])  # Eq. 13
        new_mean, new_deviation = np.where(active, [kappa @ means, kappa @ deviations], [mean, deviation])  # Eq. 14
        expected = 0.3 * e + 0.7 * (new_deviation * (e - mean) / deviation + new_mean)  # Eq. 15
        np.testing.assert_allclose(recomposed, expected)


def test_ssr_with_lambda_1_returns_input():
    x = draw_features(2, 4, 5, 5)
    assert torch.equal(set_random_weights(StyleRecomposition(4, 2, 4, 1.0, "variance"))(x), x)


def test_ssr_with_lambda_1_has_identity_key_of_no_ssr():
    overrides = [
        {"model.name": "s2cp-mshnet", "model.ssr.lambda": 1},
        {"model.name": "mshnet", "model.prm": 1, "model.oam": 1},
    ]
    assert len({resolve_config(values).get_identity_key() for values in overrides}) == 1


def test_tau_values_with_equal_channel_counts_have_one_identity_key():
    configs = [
        resolve_config({"model.ssr": True, "model.channels": 10, "model.ssr.tau": tau}) for tau in (0.26, 0.1 * 3, 0.31)
    ]
    assert [config.model.count_restyled_channels() for config in configs] == [{0: 3, 1: 6}, {0: 3, 1: 6}, {0: 4, 1: 7}]
    assert len({config.get_identity_key() for config in configs}) == 2


@pytest.mark.parametrize("value", ["1+2+3", "1-3", "1-2-3", "3, 2, 1", [1, 2, 3]])
def test_ssr_stages_are_normalized(value):
    assert resolve_config({"model.ssr": True, "model.ssr.stages": value}).model.ssr_stages == "1+2+3"


@pytest.mark.parametrize("mixing", [MixStyle(), DSU()])
def test_style_mixing_changes_only_style_in_training_only(mixing):
    torch.manual_seed(0)
    x = draw_features(6, 3, 8, 8)
    assert mixing.eval()(x) is x
    outputs = [mixing.train()(x) for _ in range(40)]
    changed = [output for output in outputs if not torch.allclose(output, x)]
    assert 10 < len(changed) < 30
    normalized = [
        ((y - compute_style(y)[0][..., None, None]) / y.std(dim=(2, 3), keepdim=True)).abs() for y in (x, changed[0])
    ]
    torch.testing.assert_close(*normalized)


def test_deformable_operator_is_initialized_as_convolution():
    operator, x = Deformable(4), torch.randn(2, 4, 5, 7)
    kernel = operator.weights.view(1, 1, 3, 3).expand(4, 1, 3, 3)
    expected = operator.output(torch.conv2d(operator.value(x), kernel, padding=1, groups=4))
    torch.testing.assert_close(operator(x), expected)


@pytest.mark.parametrize("name", CLASSICAL_MODELS)
def test_classical_detector_finds_spot_but_not_edge(name):
    frame = torch.zeros(1, 1, 96, 96)
    frame[..., 60:] = 0.5
    assert not (CLASSICAL_MODELS[name]()(frame) > 0).any()
    frame[..., 20:23, 30:33] = 0.3
    assert (CLASSICAL_MODELS[name]()(frame) > 0)[0, 0].nonzero().float().mean(dim=0).tolist() == [21, 31]
