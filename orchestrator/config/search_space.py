"""A search space as the user defined it: fixed keys, searched keys, and the rules that apply to both."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from orchestrator.config.custom_models import get_config_class
from orchestrator.config.schema import ConfigKeys, FlatConfig, flatten_keys, resolve_config, validate_fields
from orchestrator.errors import InputError, format_suggestion
from orchestrator.models.base import MultiDomainModule
from orchestrator.models.keys import MODEL_NAME_KEY, SCHEDULE_KEY
from orchestrator.search_spaces.families import FAMILIES, FREE_FAMILY
from orchestrator.search_spaces.parameters import Choice, Parameter, Range, ScheduleChoice, ScheduleFamilies


@dataclass
class SpaceDefinition:
    """With `rows`, those are the only candidates, and `parameters` lists their values."""

    keys: ConfigKeys
    description: str = ""
    fixed_params: FlatConfig = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    start_points: list[FlatConfig] = field(default_factory=list)
    rows: list[FlatConfig] = field(default_factory=list)

    @property
    def base_values(self) -> FlatConfig:
        return self.keys.get_base_values(self.fixed_params)

    def fix_params(self, values: Mapping[str, Any]) -> None:
        """Fix `values`. A key that was searched only under other values of these is no longer searched."""
        for key, value in flatten_keys(values).items():
            self.fixed_params[key] = self.keys.parse_value(key, value)
            self._remove_parameter(key)
        while blocked_keys := [key for key in self.parameters if self.find_blocking_key(key) in self.fixed_params]:
            self._remove_parameter(blocked_keys[0])

    def find_blocking_key(self, key: str) -> str | None:
        """Return a key whose constant value fails the `when` condition of `key`."""
        for other_key, allowed_values in self.parameters[key].when.items():
            if other_key not in self.parameters and self.base_values[other_key] not in allowed_values:
                return other_key
        return None

    def list_multi_domain_modules(self) -> list[MultiDomainModule]:
        """Return the modules that need several source domains and that some candidate may enable."""
        modules = []
        for name in self.keys.model_names:
            module = get_config_class(name).multi_domain_module
            if module is None or module in modules:
                continue
            default = resolve_config({MODEL_NAME_KEY: name}).to_flat()[module.key]
            if module.key in self.parameters or self.fixed_params.get(module.key, default):
                modules.append(module)
        return modules

    def restrict_to_one_domain(self) -> list[str]:
        """Disable the modules that need several source domains, and return a notice for each.

        Raises:
            InputError: The user asked for such a module, by enabling it or by setting or searching its options.
        """
        notices = []
        for module in self.list_multi_domain_modules():
            is_optional = module.key in self.parameters and not self.rows
            named_keys = [key for key in (*self.parameters, *self.fixed_params) if key.startswith(module.key)]
            is_requested = any(self.fixed_params.get(key) is not False for key in named_keys)
            if is_requested and not is_optional:
                raise InputError(
                    f"{module.name} ({module.key}) needs two or more source domains, because {module.reason}. "
                    f"Train on two or more --data, or leave {module.name} out."
                )
            self.fix_params({module.key: False})
            notices.append(f"{module.name} is off, because it needs two or more source domains")
        return notices

    def _remove_parameter(self, key: str) -> None:
        self.parameters.pop(key, None)
        distinct_rows = {}
        for row in self.rows:
            remaining_row = {name: value for name, value in row.items() if name != key}
            distinct_rows[frozenset(remaining_row.items())] = remaining_row
        self.rows = list(distinct_rows.values())


def build_parameter(key: str, options: Any, keys: ConfigKeys) -> Parameter:
    """Return the parameter for one entry of a `search` section, with its values in the type of `key`."""
    keys.validate_key(key)
    if not isinstance(options, dict):
        _validate_choice_list(key, options)
        options = {"choice": options}
    parameter_class = _select_parameter_class(key, options)
    for option in options:
        if option not in parameter_class.model_fields:
            suggestion = format_suggestion(option, {*parameter_class.model_fields, "choice"})
            raise InputError(f"{key} has no option {option}. {suggestion}")
    parameter = validate_fields(parameter_class, options, key)

    conditions = {other_key: _parse_values(other_key, values, keys) for other_key, values in parameter.when.items()}
    typed_options: dict[str, Any] = {"when": conditions}
    if isinstance(parameter, Choice):
        typed_options["choice"] = _parse_values(key, parameter.choice, keys)
    elif isinstance(parameter, Range):
        value_type = type(keys.get_base_values({})[key])
        if value_type not in (int, float):
            raise InputError(f"{key} is not a number, so it takes a list of choices.")
        _parse_values(key, [parameter.low, parameter.high], keys)
        typed_options["integer"] = value_type is int
    elif isinstance(parameter, ScheduleFamilies):
        valid_families = [*FAMILIES, FREE_FAMILY]
        for family in parameter.families:
            if family not in valid_families:
                suggestion = format_suggestion(family, valid_families)
                raise InputError(f"{key}: there is no family named {family}. {suggestion}")
    return validate_fields(parameter_class, options | typed_options, key)


def _validate_choice_list(key: str, choices: Any) -> None:
    if not isinstance(choices, list):
        raise InputError(f"{key} takes a list of choices, or low and high. To fix its value, put it under set.")
    if key == SCHEDULE_KEY and len(choices) > 1 and all(str(choice).isdecimal() for choice in choices):
        raise InputError(
            f"{key} could be one schedule or {len(choices)} of one step each. "
            f"Write [{'-'.join(choices)}] or {{choice: [{', '.join(choices)}]}}."
        )


def _select_parameter_class(key: str, options: Mapping[str, Any]) -> type[Parameter]:
    if key == SCHEDULE_KEY:
        return ScheduleChoice if "choice" in options else ScheduleFamilies
    return Choice if "choice" in options else Range


def _parse_values(key: str, values: list[Any], keys: ConfigKeys) -> list[Any]:
    return list(dict.fromkeys(keys.parse_value(key, value) for value in values))
