"""The one config, addressed by dotted keys such as `model.channels`."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, SerializeAsAny, ValidationError

from orchestrator.config.custom_models import get_config_class, register_model
from orchestrator.config.recipe import TrainConfig
from orchestrator.errors import InputError, format_suggestion
from orchestrator.models.base import BaseConfig, ModelConfig
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.models.registry import DEFAULT_MODEL, MODELS

FlatConfig = dict[str, Any]  # values by dotted key


class Config(BaseConfig):
    model: SerializeAsAny[ModelConfig]
    train: TrainConfig

    def to_flat(self) -> FlatConfig:
        return flatten_keys(self.model_dump())

    def freeze_measurements(self) -> Config:
        """Return the config to store with a model, so that loading it never depends on a measurement's outcome."""
        return self.model_copy(update={"model": self.model.freeze_measurements()})

    def get_unused_keys(self) -> dict[str, str]:
        return flatten_keys({"model": self.model.get_unused_keys(), "train": self.train.get_unused_keys()})

    def get_identity_key(self) -> str:
        """Return a string that is equal for configs that train the same network in the same way."""
        return json.dumps([self.model.get_identity(), self.train.get_identity()], sort_keys=True)

    def compute_paper_steps(self, frame_count: int) -> int:
        """Return the steps that the paper's number of epochs takes on `frame_count` training frames."""
        return self.model.get_paper_recipe().epoch_count * math.ceil(frame_count / self.train.batch_size)


class ConfigKeys:
    """The keys of one model, or of the several models that a space chooses among."""

    def __init__(self, model_names: Iterable[str] = (DEFAULT_MODEL,)) -> None:
        self.model_names = list(model_names)
        self._classes: dict[str, type[BaseConfig]] = {}
        for key in _get_field_names(TrainConfig):
            self._classes[f"train.{key}"] = TrainConfig
        for name in reversed(self.model_names):  # the first model's definition of a shared key applies
            config_class = get_config_class(name)
            for key in _get_field_names(config_class):
                self._classes[f"model.{key}"] = config_class

    def __contains__(self, key: str) -> bool:
        return key in self._classes

    def validate_key(self, key: str) -> None:
        if key in self:
            return
        if key in ConfigKeys(MODELS):
            raise InputError(
                f"{' or '.join(self.model_names)} has no key {key}. `orchestrator describe` lists a model's keys."
            )
        suffix = "." + key.rpartition(".")[2]
        similar_keys = [valid_key for valid_key in self._classes if valid_key.endswith(suffix)]
        suggestion = f"Did you mean {similar_keys[0]}?" if similar_keys else format_suggestion(key, self._classes)
        raise InputError(f"{key} is not a config key. {suggestion}")

    def get_base_values(self, fixed_params: Mapping[str, Any]) -> FlatConfig:
        """Return the value of every key before the search sets some. These need not form a valid config yet."""
        recipe = {key: value for key, value in fixed_params.items() if key == "train.recipe"}
        defaults: FlatConfig = {}
        for name in reversed(self.model_names):
            defaults |= resolve_config({MODEL_NAME_KEY: name} | recipe).to_flat()
        return defaults | dict(fixed_params)

    def parse_value(self, key: str, value: Any) -> Any:
        """Return `value` in the type and canonical form of `key`, regardless of the other keys."""
        self.validate_key(key)
        if key == MODEL_NAME_KEY:
            return register_model(value)
        config_class: Any = self._classes[key]
        field_name = _get_field_names(config_class)[key.partition(".")[2]]
        config = config_class.model_construct()
        try:
            config_class.__pydantic_validator__.validate_assignment(config, field_name, value)
        except ValidationError as error:
            # An error without a location concerns a combination of keys, which `resolve_config` validates.
            if error.errors()[0]["loc"]:
                raise InputError(_format_validation_error(error, key)) from None
        return getattr(config, field_name)


@cache
def get_config_keys(model_name: str) -> ConfigKeys:
    return ConfigKeys([model_name])


def resolve_config(values: Mapping[str, Any]) -> Config:
    """Return the config with `values`, which may be text, and defaults elsewhere. This never runs a named file."""
    model_name = str(values.get(MODEL_NAME_KEY, DEFAULT_MODEL))
    keys = get_config_keys(model_name)
    for key in values:
        keys.validate_key(key)
    model_values = _select_section(values, "model") | {"name": model_name}
    model = validate_fields(get_config_class(model_name), model_values, "model")
    train_values = _select_section(values, "train")
    if values.get("train.recipe") == "paper":
        train_values = {**model.get_paper_recipe().train_values, **train_values}
    return Config(model=model, train=validate_fields(TrainConfig, train_values, "train"))


def validate_keys_are_used(
    fixed_params: Mapping[str, Any], searched_keys: Collection[str], configs: Sequence[Config]
) -> None:
    """Raise `InputError` if a searched key, or one with a value other than its default, affects none of `configs`."""
    for key in [*searched_keys, *fixed_params]:
        reasons = [_get_unused_reason(key, config) for config in configs]
        if not all(reasons):
            continue
        defaults = get_config_keys(configs[0].model.name).get_base_values({})
        if key in searched_keys or fixed_params[key] != defaults.get(key):
            raise InputError(f"{key} would have no effect: {reasons[0]}.")


def validate_fields[Model: BaseModel](model_class: type[Model], values: Mapping[str, Any], prefix: str) -> Model:
    """Return `values` as a `model_class`, or raise an `InputError` that names the key below `prefix`."""
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        key_path = [part for part in error.errors()[0]["loc"] if isinstance(part, str)]
        raise InputError(_format_validation_error(error, ".".join([prefix, *key_path]))) from None


def flatten_keys(nested: Mapping[str, Any]) -> FlatConfig:
    """Return the leaves of nested mappings by dotted key."""
    items = []
    for name, value in nested.items():
        if isinstance(value, Mapping):
            items += [(f"{name}.{key}", leaf) for key, leaf in flatten_keys(value).items()]
        else:
            items.append((name, value))
    return merge_unique_keys(items)


def merge_unique_keys(items: Iterable[tuple[str, Any]]) -> FlatConfig:
    """Return `items` as a dict. Raise `InputError` if a key has two different values."""
    values: FlatConfig = {}
    for key, value in items:
        if key in values and values[key] != value:
            raise InputError(f"{key} is given twice: {values[key]} and {value}.")
        values[key] = value
    return values


def _get_unused_reason(key: str, config: Config) -> str | None:
    if key not in get_config_keys(config.model.name):
        return "no candidate has it"
    return config.get_unused_keys().get(key)


def _select_section(values: Mapping[str, Any], section: str) -> dict[str, Any]:
    return {key.partition(".")[2]: value for key, value in values.items() if key.startswith(f"{section}.")}


def _get_field_names(config_class: type[BaseConfig]) -> dict[str, str]:
    """Return the name of each field, by its key."""
    return {field.alias or name: name for name, field in config_class.model_fields.items()}


def _format_validation_error(error: ValidationError, key: str) -> str:
    details = error.errors()[0]
    cause = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if isinstance(details["input"], Mapping):
        return f"{key}: {cause}."
    return f"{key} cannot be {str(details['input'])[:80] or 'empty'}: {cause}."
