"""Addressing the outputs of a custom model, and converting its maps to logits."""

import dataclasses
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, Literal

from torch import Tensor

OutputKind = Literal["logits", "probabilities", "log_probabilities"]
# The distance from 1 to the second float32 below it.
PROBABILITY_EPSILON = 2**-23


def flatten_outputs(outputs: Any) -> dict[str, Any]:
    """Return each leaf by its dotted path, such as `1` or `maps.0`. A bare tensor has the path `0`."""
    children = _get_children(outputs)
    if children is None:
        return {"0": outputs}
    leaves = {}
    for key, child in children.items():
        if _get_children(child) is None:
            leaves[str(key)] = child
        else:
            leaves |= {f"{key}.{path}": leaf for path, leaf in flatten_outputs(child).items()}
    return leaves


def _get_children(node: Any) -> Mapping[Any, Any] | None:
    if isinstance(node, Mapping):
        return node
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if isinstance(node, SimpleNamespace):
        return vars(node)
    if dataclasses.is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def normalize_path(path: str, leaf_paths: Collection[str]) -> str:
    """Return `path` with each negative index replaced by the index that it has in `leaf_paths`."""
    prefix = ""
    for part in path.split("."):
        if part.startswith("-") and part[1:].isdecimal():
            siblings = [leaf.removeprefix(prefix).partition(".")[0] for leaf in leaf_paths if leaf.startswith(prefix)]
            length = max((int(sibling) + 1 for sibling in siblings if sibling.isdecimal()), default=0)
            part = str(length + int(part))
        prefix += f"{part}."
    return prefix.removesuffix(".")


def add_channel_axis(output: Tensor) -> Tensor:
    """Return an (N, H, W) map as (N, 1, H, W), and any other tensor unchanged."""
    return output.unsqueeze(1) if output.ndim == 3 else output


def convert_to_logits(output: Tensor, kind: OutputKind, is_two_class: bool) -> Tensor:
    """Return the foreground logits (N, C, H, W). With `is_two_class`, channel 1 is the foreground and C is 1."""
    output = add_channel_axis(output)
    if kind != "logits":
        probabilities = output.float().exp() if kind == "log_probabilities" else output.float()
        probabilities = probabilities.clamp(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
        output = probabilities.log()
        if not is_two_class:
            output = output - (1 - probabilities).log()
    if is_two_class:
        return output[:, 1:] - output[:, :1]
    return output
