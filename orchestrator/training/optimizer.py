"""Adam, and Muon (Jordan et al., 2024) for the inner kernels.

The classes of `torch.optim` do not serve: its Muon takes no convolution kernels, and iterates in bfloat16, which is
slow on most CPUs. All state is in tensors that are updated in place, so a step can be replayed as a graph.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

MUON_MOMENTUM = 0.9
# Beside Muon, Adam takes the 1x1 kernels and linear layers, which cost more to orthogonalize than to use. Its step
# changes an output in proportion to the fan-in, so the learning rate is divided by the fan-in beyond this one.
FULL_RATE_FAN_IN = 4
# A wider kernel is orthogonalized in blocks of rows, because the cost grows with the cube of their count.
MAX_ROWS = 128
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ITERATION_COUNT = 5


class Optimizer:
    def __init__(self, parameters: Sequence[Tensor], name: str) -> None:
        kernels_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        parameters_by_scale: dict[float, list[Tensor]] = defaultdict(list)
        for parameter in parameters:
            is_inner = name == "muon" and parameter.ndim in (2, 4) and min(parameter.shape[:2]) > 1
            fan_in = parameter.numel() // len(parameter) if is_inner else 1
            if is_inner and fan_in > parameter.shape[1] and fan_in >= len(parameter):
                kernels_by_shape[parameter.shape].append(parameter)
            else:
                parameters_by_scale[min(1, FULL_RATE_FAN_IN / fan_in)].append(parameter)
        self._groups: list[_MuonGroup | _AdamGroup] = [_MuonGroup(kernels) for kernels in kernels_by_shape.values()]
        beta2 = 0.99 if name == "muon" else 0.999
        self._groups += [_AdamGroup(group, scale, beta2) for scale, group in parameters_by_scale.items()]

    def state_dict(self, names: Mapping[Tensor, str]) -> dict[str, Tensor]:
        """Return views of the state, by the parameters' `names`."""
        return {key: tensor for group in self._groups for key, tensor in group.state_dict(names).items()}

    @torch.no_grad()
    def step(self, gradients: Mapping[Tensor, Tensor], learning_rate: Tensor) -> None:
        for group in self._groups:
            group.step([gradients[parameter] for parameter in group.parameters], learning_rate)


class _MuonGroup:
    """Kernels of one shape, which are orthogonalized as one batch."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        self.momentum = torch.cat([torch.zeros_like(_to_matrices(kernel)) for kernel in parameters])

    def state_dict(self, names: Mapping[Tensor, str]) -> dict[str, Tensor]:
        """A momentum has its kernel's input channels last."""
        momenta = self._split_by_kernel(self.momentum)
        return {
            f"momentum.{names[kernel]}": momentum for kernel, momentum in zip(self.parameters, momenta, strict=True)
        }

    def step(self, gradients: list[Tensor], learning_rate: Tensor) -> None:
        matrices = torch.cat([_to_matrices(gradient) for gradient in gradients])
        self.momentum.lerp_(matrices, 1 - MUON_MOMENTUM)
        updates = orthogonalize_matrices(matrices.lerp_(self.momentum, MUON_MOMENTUM)).mul_(learning_rate)
        torch._foreach_sub_([kernel.permute(0, 2, 3, 1) for kernel in self.parameters], self._split_by_kernel(updates))

    def _split_by_kernel(self, matrices: Tensor) -> list[Tensor]:
        outputs, inputs, height, width = self.parameters[0].shape
        return list(matrices.view(len(self.parameters), outputs, height, width, inputs))


class _AdamGroup:
    def __init__(self, parameters: list[Tensor], learning_rate_scale: float, beta2: float) -> None:
        self.parameters = parameters
        self.learning_rate_scale = learning_rate_scale
        self.beta2 = beta2
        self.state = {
            "exp_avg": [torch.zeros_like(parameter) for parameter in parameters],
            "exp_avg_sq": [torch.zeros_like(parameter) for parameter in parameters],
            "step": [parameter.new_zeros(()) for parameter in parameters],
        }

    def state_dict(self, names: Mapping[Tensor, str]) -> dict[str, Tensor]:
        return {
            f"{key}.{names[parameter]}": tensor
            for key, tensors in self.state.items()
            for parameter, tensor in zip(self.parameters, tensors, strict=True)
        }

    def step(self, gradients: list[Tensor], learning_rate: Tensor) -> None:
        # The fused kernel reads raw memory, so each gradient must have the strides of its parameter.
        for index, parameter in enumerate(self.parameters):
            if gradients[index].stride() != parameter.stride():
                gradients[index] = torch.empty_like(parameter).copy_(gradients[index])
        adam(
            params=self.parameters,
            grads=gradients,
            exp_avgs=self.state["exp_avg"],
            exp_avg_sqs=self.state["exp_avg_sq"],
            max_exp_avg_sqs=[],
            state_steps=self.state["step"],
            fused=True,
            capturable=learning_rate.is_cuda,
            lr=self.learning_rate_scale * learning_rate,
            beta1=0.9,
            beta2=self.beta2,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of `matrices` (N, R, C) near 1. The iteration runs on the smaller Gram matrices."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    gram = matrices @ matrices.mT
    identity = torch.eye(gram.shape[1], device=gram.device)
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    transform = identity
    for iteration in range(_ITERATION_COUNT):
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        transform = polynomial @ transform if iteration else polynomial
        if iteration < _ITERATION_COUNT - 1:
            gram = polynomial @ gram @ polynomial
    return transform @ matrices


def _to_matrices(kernel: Tensor) -> Tensor:
    """Return blocks of the kernel's rows, as a view if it is channels_last."""
    row_count = len(kernel) if len(kernel) <= MAX_ROWS else math.gcd(len(kernel), MAX_ROWS // 2)
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel) // row_count, row_count, -1)
