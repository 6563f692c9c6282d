"""The module that gives a custom model the inputs and outputs of a built-in model."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from ..layers import crop_like, pad_to_multiple, upsample
from .outputs import OutputKind, convert_to_logits, flatten_outputs
from .probe import PROBE_BATCH_SIZE, PROBE_SIZE, Measurements, use_running_statistics
from .saturation import UnsaturatedActivations
from .selection import Selection

# Few U-Nets accept frames of any size, but nearly all accept multiples of this size.
INPUT_SIZE_MULTIPLE = 32
# In a smaller batch, batch norm after global pooling has too few values per channel to estimate their statistics.
MIN_POOLED_BATCH_SIZE = 8


class NetworkFactory(Protocol):
    """What the adapter needs of `CustomModelConfig`, which imports this module."""

    def measure_network(self) -> Measurements: ...

    def select_outputs(self) -> Selection: ...

    def call_function(self) -> nn.Module: ...


class CustomModelAdapter(nn.Module):
    """Wraps the user's module, `inner`, so that it accepts frames of any size and returns logits.

    The adapter has no parameter or buffer of its own, so its state is that of `inner`.
    """

    def __init__(self, config: NetworkFactory) -> None:
        super().__init__()
        self.config = config
        self.measurements = config.measure_network()
        self.selection = config.select_outputs()
        self.inner = config.call_function()
        if any(isinstance(module, LazyModuleMixin) for module in self.inner.modules()):
            self._initialize_lazy_modules()

    def forward(self, frames: Tensor) -> Tensor:
        """Map `frames` (N, 1, H, W) to logits of that shape, or in training mode to one channel per supervised map."""
        if self.training:
            kinds = self.selection.supervised_kinds
            measured_maps = self.measurements.train_maps
        else:
            kinds = {self.selection.prediction_path: self.selection.prediction_kind}
            measured_maps = self.measurements.eval_maps
        padded = pad_to_multiple(frames, INPUT_SIZE_MULTIPLE)
        inputs = padded.expand(-1, self.measurements.input_channel_count, -1, -1)
        outputs = self._run_inner(inputs.clone(memory_format=torch.contiguous_format), kinds.values())
        maps = []
        for path, kind in kinds.items():
            logits = convert_to_logits(outputs[path], kind, self.selection.is_two_class)
            if len(outputs) > 1 or measured_maps[path].size != PROBE_SIZE:
                logits = upsample(logits, padded)
            maps.append(logits)
        logits = torch.cat(maps, dim=1) if len(maps) > 1 else maps[0]
        return crop_like(logits, frames)

    def _run_inner(self, inputs: Tensor, kinds: Collection[OutputKind]) -> dict[str, Any]:
        """Return the outputs of `inner` for `inputs` (N, C, H, W), by path. `kinds` are those of the maps in use."""
        with ExitStack() as stack:
            if inputs.device.type != "cpu":
                stack.enter_context(inputs.device)  # for tensors that `inner` creates without a device
            if any(kind != "logits" for kind in kinds) and not torch.compiler.is_exporting():
                stack.enter_context(UnsaturatedActivations(widen_clamps=self.training))
            if self.training and len(inputs) < MIN_POOLED_BATCH_SIZE:
                norms = [self.inner.get_submodule(name) for name in self.measurements.pooled_norms]
                stack.enter_context(use_running_statistics(norms))
            return flatten_outputs(self.inner(inputs))

    @torch.no_grad()
    def _initialize_lazy_modules(self) -> None:
        self.inner(torch.rand(PROBE_BATCH_SIZE, self.measurements.input_channel_count, PROBE_SIZE, PROBE_SIZE))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Make `to` also convert the tensors that modules keep as plain attributes."""
        internal_names = vars(nn.Module()).keys()
        for module in self.inner.modules():
            attributes = vars(module)
            for name in attributes.keys() - internal_names:
                attributes[name] = _convert_tensors(attributes[name], fn)
        return super()._apply(fn, recurse)

    def __deepcopy__(self, memo: dict[int, Any]) -> CustomModelAdapter:
        """Build the module again and load the state, as loading a model file does.

        Copying `inner` would fail on stored activations, and leave its closures and hooks bound to the original.
        """
        with torch.random.fork_rng(devices=[]):
            duplicate = CustomModelAdapter(self.config)
        duplicate.to(next(self.parameters()).device).load_state_dict(self.state_dict())
        return duplicate.train(self.training)


def _convert_tensors(value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """Convert a tensor, or those in nested lists, tuples and dicts. Lists and dicts keep their identity."""
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return convert(value.detach())
    if type(value) is tuple:
        return tuple(_convert_tensors(item, convert) for item in value)
    if type(value) is list:
        value[:] = [_convert_tensors(item, convert) for item in value]
    elif type(value) is dict:
        value.update({key: _convert_tensors(item, convert) for key, item in value.items()})
    return value
