"""Preserving the gradient of a custom model that returns probabilities.

A sigmoid rounds to 1 from an input of 17 in float32, and of 6 in bfloat16. Its gradient is then 0, and no loss can
correct that pixel.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# The sigmoid of this value is still below 1 - PROBABILITY_EPSILON.
MAX_LOGIT = 15.0
# A clamp of probabilities with a bound this close to 0 or 1 only protects a logarithm in the author's loss.
MAX_CLAMP_MARGIN = 0.05

_SIGMOIDS = (torch.sigmoid, Tensor.sigmoid, torch.special.expit, functional.logsigmoid)
_IN_PLACE_SIGMOIDS = (torch.sigmoid_, Tensor.sigmoid_)
_TANHS = (torch.tanh, Tensor.tanh)
_SOFTMAXES = (
    torch.softmax,
    Tensor.softmax,
    functional.softmax,
    torch.log_softmax,
    Tensor.log_softmax,
    functional.log_softmax,
)
_CLAMPS = (torch.clamp, Tensor.clamp, Tensor.clamp_, torch.clip, Tensor.clip, Tensor.clip_)


def _clamp_logits(logits: Tensor, limit: float) -> Tensor:
    """Return `logits` in float32, clamped to ±`limit`, with the gradient of the identity."""
    logits = logits.float()
    return logits.detach().clamp(-limit, limit) + (logits - logits.detach())


def _widen_bound(bound: Any) -> Any:
    """Return 0 or 1 for a clamp bound within `MAX_CLAMP_MARGIN` of it, and any other argument unchanged."""
    if isinstance(bound, float) and 0 < min(bound, 1 - bound) <= MAX_CLAMP_MARGIN:
        return float(round(bound))
    return bound


class UnsaturatedActivations(TorchFunctionMode):
    """Computes sigmoid, tanh and two-class softmax in float32, on inputs too small to saturate them.

    No value changes by more than 1e-6. With `widen_clamps`, a clamp of the results to [ε, 1 − ε] becomes one to [0, 1].
    """

    def __init__(self, widen_clamps: bool) -> None:
        super().__init__()
        self.widen_clamps = widen_clamps
        # The results of those activations, and the tensors that are computed from them alone.
        self._activations = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not args:
            return func(**kwargs)
        result = self._compute_activation(func, args, kwargs)
        if result is None:
            if not self.widen_clamps or not self._has_only_activations(args):
                return func(*args, **kwargs)
            if func in _CLAMPS:
                args = tuple(map(_widen_bound, args))
                kwargs = {name: _widen_bound(bound) for name, bound in kwargs.items()}
            result = func(*args, **kwargs)
        if isinstance(result, Tensor):
            self._activations[result] = True
        return result

    def _compute_activation(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """Return the result of `func` on clamped inputs, or None if `func` is not a saturating activation."""
        logits, *options = args
        if func in _SIGMOIDS:
            return func(_clamp_logits(logits, MAX_LOGIT), *options, **kwargs)
        if func in _TANHS:
            return func(_clamp_logits(logits, MAX_LOGIT / 2), *options, **kwargs)
        if func in _IN_PLACE_SIGMOIDS:
            probabilities = _clamp_logits(logits, MAX_LOGIT).sigmoid()
            logits.copy_(probabilities)
            return probabilities
        if func in _SOFTMAXES:
            axis = options[0] if options else kwargs.get("dim")
            if axis is not None and logits.shape[axis] == 2:
                shifted = logits.float() - logits.detach().amax(axis, keepdim=True)
                return func(_clamp_logits(shifted, MAX_LOGIT), *options, **kwargs)
        return None

    def _has_only_activations(self, args: Any) -> bool:
        operands = args[0] if isinstance(args[0], list | tuple) else args
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        return bool(tensors) and all(tensor in self._activations for tensor in tensors)
