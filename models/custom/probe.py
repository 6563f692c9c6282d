"""Measuring the inputs and outputs of a custom model, by running it on seeded frames on the CPU."""

import math
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from .outputs import OutputKind, add_channel_axis, flatten_outputs

PROBE_BATCH_SIZE = 2
PROBE_SIZE = 64
# An output's range is measured with this many of its last parameter tensors set to large random values.
_HEAD_TENSOR_COUNT = 4
_STRESS_SCALES = (1e3, -1e3, 30.0, -30.0)
# Bicubic interpolation takes probabilities nearly this far outside [0, 1].
_RANGE_MARGIN = 0.5
_EDGE_NAME_PATTERN = re.compile(r"(?<![a-z])(edge|boundary|contour)", re.IGNORECASE)


@dataclass(frozen=True)
class OutputMap:
    """The measurements of one output that has the shape of an image."""

    channel_count: int
    size: int  # its height and width for a frame of size PROBE_SIZE
    layers: frozenset[str]  # the trainable modules that it depends on
    is_edge_map: bool  # by the name of its key or of its last layer
    kind: OutputKind | None  # None if it is never negative, yet exceeds 1
    response: float  # its standard deviation over a frame, with random weights in the last layers


@dataclass(frozen=True)
class Measurements:
    """The result of `measure_network`. Outputs are addressed by the paths of `flatten_outputs`."""

    input_channel_count: int
    eval_paths: tuple[str, ...]  # of every output, map or not
    eval_maps: Mapping[str, OutputMap]
    train_maps: Mapping[str, OutputMap]
    pooled_norms: tuple[str, ...]  # batch norm modules that get one value per image and channel
    min_batch_size: int


@contextmanager
def isolate_probe() -> Iterator[None]:
    """Seed PyTorch and enable float32 gradients, whatever the caller's state is, and restore that state."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        torch.default_generator.manual_seed(0)
        yield


@contextmanager
def use_running_statistics(norms: list[nn.Module]) -> Iterator[None]:
    """Put each of `norms` in evaluation mode for the duration of the context."""
    with ExitStack() as stack:
        for norm in norms:
            stack.callback(norm.train, norm.training)
            norm.eval()
        yield


def measure_network(network: nn.Module) -> Measurements:
    """Run `network` in both modes, inside `isolate_probe`. This changes its buffers, so discard it afterwards.

    Raises:
        ValueError: if it returns no map that can be trained and scored.
    """
    network.eval()
    frames, outputs = _find_accepted_input(network)
    eval_maps = _measure_maps(network, frames)
    if not any(output.channel_count <= 2 for output in eval_maps.values()):
        received = ", ".join(map(_describe_output, outputs.values())) or "nothing"
        raise ValueError(
            f"frames of shape {tuple(frames.shape)} must give a map of shape (N, 1, H, W), (N, 2, H, W) or (N, H, W), "
            f"but the model returned {received}"
        )
    network.train()
    pooled_norms = _find_pooled_norms(network, frames)
    train_maps = _measure_maps(network, frames)
    if not any(output.layers for output in train_maps.values()):
        raise ValueError("no map that the model returns in training mode depends on a trainable parameter")
    min_batch_size = _measure_min_batch_size(network, frames, pooled_norms)
    return Measurements(frames.shape[1], tuple(outputs), eval_maps, train_maps, pooled_norms, min_batch_size)


def _describe_output(output: Any) -> str:
    return str(tuple(output.shape)) if isinstance(output, Tensor) else type(output).__name__


def _compute_outputs(network: nn.Module, frames: Tensor) -> dict[str, Any]:
    return flatten_outputs(network(frames.clone()))  # a network may change its input in place


@torch.no_grad()
def _find_accepted_input(network: nn.Module) -> tuple[Tensor, dict[str, Any]]:
    """Return frames with the channel count that `network` takes, 1 or 3, and its outputs for them."""
    frames = torch.rand(PROBE_BATCH_SIZE, 1, PROBE_SIZE, PROBE_SIZE)
    errors = []
    for candidate in (frames, frames.repeat(1, 3, 1, 1)):
        try:
            return candidate, _compute_outputs(network, candidate)
        except Exception as error:  # custom code may raise any exception
            errors.append(error)
    one_channel_error, three_channel_error = errors
    # PyTorch raises a plain RuntimeError for a channel mismatch. The text only selects the error to report.
    if "to have 3 channels" in str(one_channel_error):
        raise three_channel_error
    raise one_channel_error


@torch.no_grad()
def _find_pooled_norms(network: nn.Module, frames: Tensor) -> tuple[str, ...]:
    """Return the names of the batch norm modules that receive one value per image and channel."""
    names = {module: name for name, module in network.named_modules() if isinstance(module, _BatchNorm)}
    pooled_names = set()

    def record_norm(norm: Any, inputs: Any, output: Tensor) -> None:
        if output.shape[:2].numel() == output.numel() and len(output) == len(frames):
            pooled_names.add(names[norm])

    with ExitStack() as hooks:
        for norm in names:
            hooks.enter_context(norm.register_forward_hook(record_norm))
        _compute_outputs(network, frames)
    return tuple(sorted(pooled_names))


@torch.no_grad()
def _measure_min_batch_size(network: nn.Module, frames: Tensor, pooled_norms: tuple[str, ...]) -> int:
    try:
        with use_running_statistics([network.get_submodule(name) for name in pooled_norms]):
            _compute_outputs(network, frames[:1])
    except Exception:  # it ran on the whole batch, so the batch size is the cause
        return PROBE_BATCH_SIZE
    return 1


def _is_map(output: Any, is_only_output: bool) -> bool:
    if not isinstance(output, Tensor) or not output.is_floating_point() or output.ndim not in (3, 4):
        return False
    height, width = output.shape[-2:]
    if is_only_output and PROBE_SIZE % height:  # convolutions without padding crop a map; they do not scale it
        return False
    return len(output) == PROBE_BATCH_SIZE and height == width > 1


def _measure_maps(network: nn.Module, frames: Tensor) -> dict[str, OutputMap]:
    """Return the measurements of each image-shaped output for `frames` (N, C, H, W), in the current mode, by path."""
    outputs = _compute_outputs(network, frames)
    maps = {path: add_channel_axis(output) for path, output in outputs.items() if _is_map(output, len(outputs) == 1)}
    layer_names: dict[Tensor, str] = {
        parameter: name.rpartition(".")[0] for name, parameter in network.named_parameters()
    }
    parameters = {path: _list_parameters(output, layer_names) for path, output in maps.items()}
    head_parameters = [parameter for path in maps for parameter in parameters[path][:_HEAD_TENSOR_COUNT]]
    if not head_parameters:  # the network detaches its outputs in this mode
        head_parameters = list(layer_names)[-_HEAD_TENSOR_COUNT:]
    head_parameters = list(dict.fromkeys(head_parameters))
    noise = [torch.randn_like(parameter) for parameter in head_parameters]
    randomized_outputs = _compute_perturbed_outputs(network, frames, head_parameters, noise)
    stressed_outputs = [
        _compute_perturbed_outputs(network, 10 * (frames - 0.5), head_parameters, [scale * values for values in noise])
        for scale in _STRESS_SCALES
    ]
    output_maps = {}
    for path, output in maps.items():
        layers = [layer_names[parameter] for parameter in parameters[path]]
        samples = [output.detach()]
        for perturbed_outputs in (randomized_outputs, *stressed_outputs):
            if path in perturbed_outputs:
                samples.append(perturbed_outputs[path])
        output_maps[path] = OutputMap(
            channel_count=output.shape[1],
            size=output.shape[2],
            layers=frozenset(layers),
            is_edge_map=any(_EDGE_NAME_PATTERN.search(name) for name in (path, *layers[:1])),
            kind=_classify_values(torch.cat([sample.float().flatten() for sample in samples])),
            response=randomized_outputs.get(path, output).detach().float().std(dim=(-2, -1)).mean().item(),
        )
    return output_maps


def _list_parameters(output: Tensor, known_parameters: Mapping[Any, str]) -> list[Tensor]:
    """Return the parameters that `output` depends on, those closest to it in the autograd graph first."""
    parameters, visited = [], set()
    queue: deque[Any] = deque([output.grad_fn])
    while queue:
        node = queue.popleft()
        if node is None or node in visited:
            continue
        visited.add(node)
        if getattr(node, "variable", None) in known_parameters:
            parameters.append(node.variable)
        queue.extend(parent for parent, _ in node.next_functions)
    return parameters


@torch.no_grad()
def _compute_perturbed_outputs(
    network: nn.Module, frames: Tensor, parameters: list[Tensor], values: list[Tensor]
) -> dict[str, Any]:
    """Return the outputs with `parameters` set to `values`, or an empty dict if the network raises."""
    originals = [parameter.clone() for parameter in parameters]
    for parameter, value in zip(parameters, values, strict=True):
        parameter.copy_(value)
    try:
        return _compute_outputs(network, frames)
    except AssertionError, ValueError, RuntimeError:
        return {}
    finally:
        for parameter, original in zip(parameters, originals, strict=True):
            parameter.copy_(original)


def _classify_values(values: Tensor) -> OutputKind | None:
    """Return the output kind that the range of `values` implies, or None if they exceed 1 and are never negative."""
    min_value = values.masked_fill(values.isnan(), math.inf).min().item()
    max_value = values.masked_fill(values.isnan(), -math.inf).max().item()
    if min_value > -_RANGE_MARGIN and max_value < 1 + _RANGE_MARGIN:
        return "probabilities"
    if abs(max_value) < _RANGE_MARGIN:
        return "log_probabilities"
    return "logits" if min_value < 0 else None
