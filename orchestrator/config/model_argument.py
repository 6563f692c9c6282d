"""Resolving the argument that names one model: a name, `FILE.py:FUNCTION`, or a YAML file of config keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.config.custom_models import register_model
from orchestrator.config.schema import Config, FlatConfig, flatten_keys, resolve_config, validate_keys_are_used
from orchestrator.errors import InputError
from orchestrator.fileio.paths import PathLike
from orchestrator.fileio.yaml_loader import read_yaml
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.models.registry import DEFAULT_MODEL


def load_model_values(model: PathLike, overrides: Mapping[str, Any] | None) -> FlatConfig:
    """Return the keys that `model` and `overrides` set, with the model's registered name."""
    path = Path(model).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        try:
            content = read_yaml(path) if path.is_file() else None
        except InputError as error:
            raise InputError(f"{model}: {error}") from None
        if not isinstance(content, dict):
            raise InputError(f"{model} is not a file of KEY: VALUE lines.")
        values = flatten_keys(content)
        values[MODEL_NAME_KEY] = register_model(values.get(MODEL_NAME_KEY, DEFAULT_MODEL), path.parent)
    else:
        values = {MODEL_NAME_KEY: str(model)}
    values |= flatten_keys(overrides or {})
    values[MODEL_NAME_KEY] = register_model(values[MODEL_NAME_KEY])
    return values


def resolve_single_config(values: FlatConfig) -> Config:
    """Return the config with `values`. Raise `InputError` if one of them has no effect."""
    config = resolve_config(values)
    typed_values = config.to_flat()
    validate_keys_are_used({key: typed_values[key] for key in values}, (), [config])
    return config
