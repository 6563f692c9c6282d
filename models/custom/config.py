"""The config of a custom model: a function that returns an `nn.Module`, and whose arguments are config keys."""

import inspect
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, create_model
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ..base import ModelConfig
from ..recipes import S2CPNET_RECIPE, PaperRecipe
from .adapter import CustomModelAdapter
from .outputs import OutputKind
from .prior import measure_bias_shifts
from .probe import Measurements, isolate_probe, measure_network
from .selection import AUTO, Selection, select_outputs

MAX_PARAMS = 250_000_000
MAX_TENSORS = 20_000
OUTPUT_KEY = "output"
OUTPUT_KIND_KEY = "output_kind"
_KEY_TYPES = {key_type.__name__: key_type for key_type in (bool, int, float, str)}


class CustomModelConfig(ModelConfig):
    """The base of the classes that `build_config_class` creates, one for each custom model."""

    function: ClassVar[Callable[..., nn.Module]]
    channels_last = False  # custom models often call `view`, which needs the contiguous memory format

    output: str = AUTO
    output_kind: OutputKind | Literal["auto"] = "auto"

    def build_model(self, domains: int = 1) -> nn.Module:
        network = CustomModelAdapter(self)
        for name, shift in _measure_bias_shifts_cached(self).items():
            network.get_parameter(name).data += shift
        return network

    def get_paper_recipe(self) -> PaperRecipe:
        return S2CPNET_RECIPE

    def get_min_image_count(self) -> int:
        return self.measure_network().min_batch_size

    def freeze_measurements(self) -> Self:
        selection = self.select_outputs()
        return self.model_copy(update={"output": selection.prediction_path, "output_kind": selection.prediction_kind})

    def call_function(self) -> nn.Module:
        """Return the user's module, without the adapter."""
        with register_module_parameter_registration_hook(_build_size_guard()):
            network = type(self).function(**self.model_dump(exclude={"name", "output", "output_kind"}))
        if not isinstance(network, nn.Module):
            raise TypeError(f"the function must return a torch.nn.Module, not {type(network).__name__}")
        return network

    def measure_network(self) -> Measurements:
        return _measure_network_cached(self.model_copy(update={"output": AUTO, "output_kind": AUTO}))

    def select_outputs(self) -> Selection:
        fields = type(self).model_fields
        return select_outputs(
            self.measure_network(),
            self.output,
            None if self.output_kind == "auto" else self.output_kind,
            path_key=f"model.{fields['output'].alias}",
            kind_key=f"model.{fields['output_kind'].alias}",
        )


@lru_cache(maxsize=256)
def _measure_network_cached(config: CustomModelConfig) -> Measurements:
    with isolate_probe():
        return measure_network(config.call_function())


@lru_cache(maxsize=256)
def _measure_bias_shifts_cached(config: CustomModelConfig) -> dict[str, Tensor]:
    with isolate_probe():
        return measure_bias_shifts(CustomModelAdapter(config).train())


def _build_size_guard() -> Callable[[nn.Module, str, nn.Parameter], None]:
    """Return a parameter registration hook that raises `ValueError` above `MAX_PARAMS` or `MAX_TENSORS`.

    The hook runs before a layer initializes its weights, which is when their memory is committed.
    """
    parameter_count = tensor_count = 0

    def count_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal parameter_count, tensor_count
        tensor_count += 1
        if not nn.parameter.is_lazy(parameter):
            parameter_count += parameter.numel()
        if parameter_count > MAX_PARAMS or tensor_count > MAX_TENSORS:
            raise ValueError(
                f"the model exceeds the limit of {MAX_PARAMS:,} parameters or {MAX_TENSORS:,} tensors: construction "
                f"stopped at {parameter_count:,} parameters in {tensor_count:,} tensors"
            )

    return count_parameter


def get_unused_key(key: str, argument_keys: Collection[str]) -> str:
    """Return `key`, with underscores appended while it is one of the function's `argument_keys`."""
    while key in argument_keys:
        key += "_"
    return key


def build_config_class(
    name: str, function: Callable[..., nn.Module], signature: inspect.Signature
) -> type[CustomModelConfig]:
    """Return a config class with a key for each argument of `function` whose default is a bool, int, float or str.

    A key has the annotated type of its argument if that is one of these four, and otherwise the type of the default.
    """
    fields: dict[str, Any] = {"name": (str, name)}
    argument_keys = []
    for argument in signature.parameters.values():
        if argument.default is argument.empty and argument.kind not in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL):
            raise ValueError(f"the function's argument {argument.name} needs a default value")
        if type(argument.default) in _KEY_TYPES.values() and argument.name != "name":
            annotation_name = getattr(argument.annotation, "__name__", str(argument.annotation))
            key_type = _KEY_TYPES.get(annotation_name, type(argument.default))
            # The argument's name is only an alias, so that it cannot collide with an attribute of pydantic's.
            fields[f"argument_{argument.name}"] = (key_type, Field(key_type(argument.default), alias=argument.name))
            argument_keys.append(argument.name)
    output_alias = get_unused_key(OUTPUT_KEY, argument_keys)
    kind_alias = get_unused_key(OUTPUT_KIND_KEY, argument_keys)
    fields["output"] = (str, Field(AUTO, alias=output_alias, coerce_numbers_to_str=True))
    fields["output_kind"] = (CustomModelConfig.model_fields["output_kind"].annotation, Field(AUTO, alias=kind_alias))
    config_class = create_model("CustomModelConfig", __base__=CustomModelConfig, **fields)
    config_class.function = function
    return config_class
