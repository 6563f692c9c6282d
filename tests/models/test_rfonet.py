"""RFONet against NumPy versions of its paper's equations, and the notation of its schedules."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate2d

from orchestrator import describe
from orchestrator.models.erf_schedule import normalize_schedule, parse_schedule
from orchestrator.models.losses import LossWeights, compute_detection_loss
from orchestrator.models.zoo.rfonet import ERFBlock, RFONetConfig
from orchestrator.search_spaces.families import FAMILIES

SCHEDULES = st.lists(st.integers(0, 4), min_size=1, max_size=6).map(tuple)


def compute_refinement(refinement, x, step):
    """Return Eq. 19 for `x` of shape (C, H, W)."""
    norm = {name: tensor.numpy() for name, tensor in refinement.norm.state_dict().items()}
    normalized = (x.T - norm["running_mean"][step]) / np.sqrt(norm["running_var"][step] + 1e-5)
    activations = np.maximum(normalized * norm["weight"] + norm["bias"], 0).T
    kernels = refinement.operator.weight.detach().numpy()
    convolved = []
    for channel_kernels in kernels:
        pairs = zip(activations, channel_kernels, strict=True)
        convolved.append(sum(correlate2d(channel, kernel, "same") for channel, kernel in pairs))
    return refinement.gain.item() * np.array(convolved)


def compute_cycle_step(refinement, x, level, step, residual):
    """Return Eq. 17 for `x` of shape (C, H, W)."""
    cell_size = 2**level
    _, height, width = x.shape
    rows = []
    for top in range(0, height, cell_size):
        cells = [x[:, top : top + cell_size, left : left + cell_size] for left in range(0, width, cell_size)]
        rows.append([cell.max(axis=(1, 2)) for cell in cells])
    correction = compute_refinement(refinement, np.array(rows).transpose(2, 0, 1), step)
    return residual * x + correction.repeat(cell_size, 1).repeat(cell_size, 2)[:, :height, :width]


@given(SCHEDULES, st.integers(3, 19), st.integers(3, 19), st.booleans())
def test_block_matches_paper_equations(levels, height, width, residual):
    torch.manual_seed(0)
    block = ERFBlock(2, levels, "batch", residual=residual).double().eval()
    for tensor in block.state_dict().values():
        if tensor.ndim < 4:
            tensor.uniform_(0.5, 1.5)
    x = torch.randn(1, 2, height, width, dtype=torch.float64)
    cycled = frame = x[0].numpy()
    for step, level in enumerate(levels):  # Eq. 16
        cycled = compute_cycle_step(block.shared, cycled, level, step, residual)
    combined = cycled + compute_refinement(block.shared, frame, len(levels))  # Eq. 20
    np.testing.assert_allclose(block(x)[0].detach(), frame + compute_refinement(block.closing, combined, 0), atol=1e-9)


@pytest.mark.parametrize("schedule", [*(build_levels(4) for build_levels in FAMILIES.values()), "0", "1-2-1/1/2/3-1"])
def test_parameter_count_is_independent_of_schedule(schedule):
    assert describe("rfonet", set={"model.schedule": schedule})["params"] == 1_162_733


def test_macs_match_paper():
    assert describe("rfonet")["macs"] == pytest.approx(6.5e9, rel=0.01)


@pytest.mark.parametrize("norm", ["batch", "group"])
@pytest.mark.parametrize("shape", [(1, 1), (17, 33), (45, 8)])
def test_deep_schedule_has_finite_gradients_at_any_frame_size(shape, norm):
    network = RFONetConfig(schedule="1-4-6", channels=2, stages=2, blocks=1, norm=norm).build_model()
    logits = network(torch.full((1, 1, *shape), 0.5))
    compute_detection_loss(logits, torch.zeros_like(logits), LossWeights(0.1, 10, 3)).backward()
    assert logits.shape == (1, 1, *shape)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_each_step_has_separate_running_statistics():
    block = ERFBlock(2, (1, 2, 1), "batch")
    block(torch.randn(2, 2, 16, 16))
    assert len(block.shared.norm.running_mean.unique(dim=0)) == 4


def test_per_stage_schedule_is_assigned_to_stages():
    network = RFONetConfig(schedule="1/2/3", stages=2, channels=1).build_model()
    stages = [*network.encoders, network.bottom, *network.decoders]
    assert [stage[0].levels for stage in stages] == [(1,), (2,), (3,), (1,), (2,)]


def test_loss_matches_paper_equation():
    logits = torch.tensor([[[[0.0, 2.0, -1.0]]]])
    targets = torch.tensor([[[[1.0, 1.0, 0.0]]]])
    x, y = logits.sigmoid(), targets
    expected = 1 - ((x * y).sum() + 1) / ((x + y - x * y).sum() + 1) + 0.1 * x.mean()
    assert compute_detection_loss(logits, targets, LossWeights(0.1, 0, 1)) == pytest.approx(expected)


@given(SCHEDULES)
def test_equivalent_notations_give_same_schedule(levels):
    dashed = "-".join(map(str, levels))
    spellings = [dashed.replace("-", separator) for separator in (",", ", ", " ", "\u2013")]
    for value in [*spellings, list(levels), str(list(levels)), f"{dashed}/{dashed}", [list(levels)] * 3]:
        assert normalize_schedule(value) == dashed
        assert parse_schedule(value) == (levels,)


@pytest.mark.parametrize("value", ["", "121", "1--2", "-1", "1.5", "v", "1-2/", "1-" * 70 + "1", True, []])
def test_invalid_schedule_is_rejected(value):
    with pytest.raises(ValueError, match=r"schedule|levels"):
        parse_schedule(value)
