"""Finding out whether a function depends on the host, so that a replay of its kernels would differ from a call.

This works on the CPU too.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # its documented location

_HOST_READS = (Tensor.tolist, Tensor.numpy, Tensor.cpu, Tensor.__array__)
_HOST_WRITES = (torch.tensor, torch.as_tensor, Tensor.new_tensor)


def find_host_access(function: Callable[[], None], network: nn.Module) -> str | None:
    """Call `function`, which runs `network`, and return how it depends on the host, if it does."""
    host_state = _read_host_state(network)
    with _FunctionMonitor() as function_monitor, _OperatorMonitor() as operator_monitor:
        function()
    if operation := function_monitor.operation or operator_monitor.operation:
        return f"it calls {operation}, which moves values between the device and the host"
    if _read_host_state(network) != host_state:
        return "it draws random numbers or changes attributes on the host"
    return None


class _FunctionMonitor(TorchFunctionMode):
    """Sees the transfers that reach no operator."""

    operation: str | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _HOST_READS or (func in _HOST_WRITES and not isinstance(args[-1] if args else None, Tensor)):
            self.operation = func.__name__
        return func(*args, **(kwargs or {}))


class _OperatorMonitor(TorchDispatchMode):
    """Sees the operators whose result, or whose result's shape, the host must wait for."""

    operation: str | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten.index.Tensor:
            is_transfer = any(index is not None and index.dtype == torch.bool for index in args[1])
        elif func is torch.ops.aten._to_copy.default:
            is_transfer = args[0].device != result.device
        else:
            is_transfer = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
        if is_transfer:
            self.operation = str(func)
        return result


def _read_host_state(network: nn.Module) -> list[object]:
    """Return what a replay would leave unchanged: the host's random generators and the modules' plain attributes."""
    attributes = [
        {name: value for name, value in vars(module).items() if isinstance(value, bool | int | float | str)}
        for module in network.modules()
    ]
    state: list[object] = [random.getstate(), repr(np.random.get_state(legacy=False)), attributes]
    if next(network.parameters()).device.type != "cpu":
        state.append(torch.get_rng_state().tolist())
    return state
