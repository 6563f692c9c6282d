"""Naming the parts of a version 1 training state, which is one flat tensor. The order below must never change."""

from collections import defaultdict

import torch
from torch import Tensor

from orchestrator.inference.detector import Detector


def unflatten_state(flat: Tensor, detector: Detector) -> dict[str, Tensor]:
    """Return the tensors under their version 2 names. Raises `ValueError` if `flat` does not fit `detector`."""
    shapes = _list_shapes(detector)
    sizes = [shape.numel() for shape in shapes.values()]
    if sum(sizes) != flat.numel():
        raise ValueError(f"expected {sum(sizes)} values, got {flat.numel()}")
    return {name: values.view(shapes[name]) for name, values in zip(shapes, flat.split(sizes), strict=True)}


def _list_shapes(detector: Detector) -> dict[str, torch.Size]:
    recipe = detector.config.train
    weights = {name: weight.shape for name, weight in detector.named_parameters() if weight.requires_grad}
    shapes = {f"model.{name}": shape for name, shape in weights.items()}
    shapes |= {f"model.{name}": buffer.shape for name, buffer in detector.named_buffers()}
    if recipe.decay == "average":
        shapes |= {f"ema.{name}": shape for name, shape in weights.items()}

    muon_groups: dict[torch.Size, list[str]] = defaultdict(list)
    adam_groups: dict[float, list[str]] = defaultdict(list)
    for name, shape in weights.items():
        is_inner = recipe.optimizer == "muon" and len(shape) in (2, 4) and min(shape[:2]) > 1
        fan_in = shape.numel() // shape[0] if is_inner else 1
        if is_inner and fan_in > shape[1] and fan_in >= shape[0]:
            muon_groups[shape].append(name)
        else:
            adam_groups[min(1, 4 / fan_in)].append(name)
    for (outputs, inputs, height, width), names in muon_groups.items():
        shapes |= {f"optimizer.momentum.{name}": torch.Size([outputs, height, width, inputs]) for name in names}
    for names in adam_groups.values():
        shapes |= {f"optimizer.{kind}.{name}": weights[name] for kind in ("exp_avg", "exp_avg_sq") for name in names}
        shapes |= {f"optimizer.step.{name}": torch.Size() for name in names}
    return shapes | {"mining.negatives": torch.Size([detector.domains, 1024, 4])}
