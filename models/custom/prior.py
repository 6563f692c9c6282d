"""Initializing the heads of a custom model to the foreground prior, as those of the built-in models are.

With PyTorch's default bias, a model predicts a target at half of all pixels. The first training steps then fit its
features to the background, and it learns the targets several times more slowly, or never.
"""

import torch
from torch import Tensor, nn

from ..layers import PRIOR_LOGIT
from .probe import PROBE_BATCH_SIZE, PROBE_SIZE

# A map whose mean logit is further from 0 was initialized explicitly, or loaded from a file.
MAX_DEFAULT_LOGIT = 2.0
# The gradient of a map's mean logit is 1 for the bias of its head, or 0.5 for one of two averaged heads. It is much
# smaller for the bias of a gate.
MIN_HEAD_GRADIENT = 0.3


def measure_bias_shifts(network: nn.Module) -> dict[str, Tensor]:
    """Return the shift to add to each head's bias, by parameter name. This also applies the shifts to `network`.

    In training mode, `network` maps frames to the supervised maps (N, C, H, W), with the prediction in channel 0.
    """
    biases = {
        name: parameter
        for name, parameter in network.named_parameters()
        if name.endswith("bias") and parameter.numel() <= 2 and parameter.requires_grad
    }
    frames = 0.1 * torch.randn(PROBE_BATCH_SIZE, 1, PROBE_SIZE, PROBE_SIZE)
    initial_logits = network(frames)
    shifts: dict[str, Tensor] = {}
    if initial_logits[:, 0].mean().abs() > MAX_DEFAULT_LOGIT:
        return shifts
    for channel in reversed(range(initial_logits.shape[1])):  # the prediction last, since it may fuse the others
        unshifted_names = [name for name in biases if name not in shifts]
        mean_logit = network(frames)[:, channel].mean()
        if not unshifted_names or not mean_logit.requires_grad:
            continue
        gradients = torch.autograd.grad(mean_logit, [biases[name] for name in unshifted_names], materialize_grads=True)
        head_gradients = {
            name: gradient
            for name, gradient in zip(unshifted_names, gradients, strict=True)
            if gradient.max() >= MIN_HEAD_GRADIENT
        }
        squared_norm = sum(gradient.square().sum() for gradient in head_gradients.values())
        for name, gradient in head_gradients.items():
            shifts[name] = (PRIOR_LOGIT - mean_logit.detach()) * gradient / squared_norm
            biases[name].data += shifts[name]
    return shifts
