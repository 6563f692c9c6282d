"""`describe`: the size and resolved config of a model."""

from collections.abc import Mapping
from typing import Any

from orchestrator.config.complexity import measure_complexity
from orchestrator.config.model_argument import load_model_values, resolve_single_config
from orchestrator.fileio.paths import PathLike


def describe(model: PathLike, *, set: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return a model's size and the value of each of its config keys.

    Args:
        model: A built-in model, `FILE.py:FUNCTION`, or a YAML file of config keys.
        set: Config keys to override, such as `{"model.channels": 8}`.

    Returns:
        `params`, `macs` for one 256x256 frame, and `config`.

    Raises:
        InputError: The model or a key is invalid, or the network cannot be built.
    """
    config = resolve_single_config(load_model_values(model, set))
    return {**measure_complexity(config.model), "config": config.freeze_measurements().to_flat()}
