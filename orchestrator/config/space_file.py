"""Loading a search space from a preset or a YAML file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError
from pathlib import Path
from typing import Any

from orchestrator.config.custom_models import register_model
from orchestrator.config.schema import ConfigKeys, FlatConfig, flatten_keys, merge_unique_keys
from orchestrator.config.search_space import SpaceDefinition, build_parameter
from orchestrator.errors import InputError, format_suggestion
from orchestrator.fileio.yaml_loader import read_yaml
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.models.registry import DEFAULT_MODEL, MODELS
from orchestrator.search_spaces.space import PRESETS, Space

_SECTION_TYPES = {"description": str, "extends": str, "set": dict, "search": dict, "start": list, "rows": list}
_TYPE_DESCRIPTIONS: dict[type, str] = {str: "text", dict: "KEY: VALUE lines", list: "a list"}
_BUILT_IN_KEY_PREFIXES = {"model", "train"} | {
    config_class.multi_domain_module.key for config_class in MODELS.values() if config_class.multi_domain_module
}


@dataclass(frozen=True)
class _SpaceFile:
    """One file. `label` is the chain of names that leads to it. A section that is None is inherited."""

    label: str
    directory: Path
    description: str
    extends: str
    fixed_params: FlatConfig
    search: dict[str, Any]
    start_points: list[FlatConfig] | None
    rows: list[FlatConfig] | None


def load_space(name: str | Path, fixed_params: Mapping[str, Any] | None = None) -> SpaceDefinition:
    """Return the space of a preset, a YAML file or one model, with `fixed_params` applied on top."""
    fixed_params = flatten_keys(fixed_params or {})
    if str(name) in MODELS or ".py:" in str(name):
        files = []
        fixed_params = {MODEL_NAME_KEY: str(name)} | fixed_params
    else:
        files = _read_files(str(name), Path(), str(name))

    # The models decide which keys exist, so they are resolved first.
    model_names = [DEFAULT_MODEL]
    for file in files:
        with _add_error_context(file.label):
            model_names = _register_models(file) or model_names
    if MODEL_NAME_KEY in fixed_params:
        fixed_params[MODEL_NAME_KEY] = register_model(fixed_params[MODEL_NAME_KEY])
        model_names = [fixed_params[MODEL_NAME_KEY]]

    space = SpaceDefinition(ConfigKeys(model_names))
    for file in files:
        with _add_error_context(file.label):
            _apply_file(file, space)
            _validate_conditions(space)
    space.fix_params(fixed_params)
    if not space.parameters:
        space.rows = [{}]
    return space


@contextmanager
def _add_error_context(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def _read_files(name: str, directory: Path, label: str, extending_paths: tuple[Path, ...] = ()) -> list[_SpaceFile]:
    """Return the file `name` after those that it extends."""
    path = PRESETS.get(name) or directory / Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"{label} is neither a preset nor a file. {format_suggestion(name, [*PRESETS, *MODELS])}")
    with _add_error_context(label):
        if path.resolve() in extending_paths:
            raise InputError("it extends itself.")
        file = _parse_file(read_yaml(path), label, path.parent)
    if not file.extends:
        return [file]
    parents = _read_files(file.extends, path.parent, f"{label}: {file.extends}", (*extending_paths, path.resolve()))
    return [*parents, file]


def _parse_file(content: Any, label: str, directory: Path) -> _SpaceFile:
    if not isinstance(content, dict):
        raise InputError(f"expected sections such as {', '.join(_SECTION_TYPES)}.")
    for section, value in content.items():
        if section not in _SECTION_TYPES:
            raise InputError(f"{section} is not a section. {format_suggestion(section, _SECTION_TYPES)}")
        if value and not isinstance(value, _SECTION_TYPES[section]):
            raise InputError(f"{section} takes {_TYPE_DESCRIPTIONS[_SECTION_TYPES[section]]}.")
    return _SpaceFile(
        label=label,
        directory=directory,
        description=content.get("description") or "",
        extends=content.get("extends") or "",
        fixed_params=flatten_keys(content.get("set") or {}),
        search=merge_unique_keys(_flatten_search(content.get("search") or {})),
        start_points=_parse_points(content, "start"),
        rows=_parse_points(content, "rows"),
    )


def _parse_points(content: dict[str, Any], section: str) -> list[FlatConfig] | None:
    if section not in content:
        return None
    points = content[section] or []
    if not all(isinstance(point, dict) for point in points):
        raise InputError(f"each entry of {section} takes KEY: VALUE lines.")
    return [flatten_keys(point) for point in points]


def _flatten_search(section: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each searched key with its options. A mapping holds nested keys only under a prefix of other keys."""
    for name, value in section.items():
        if name in _BUILT_IN_KEY_PREFIXES and isinstance(value, dict) and "choice" not in value:
            yield from _flatten_search({f"{name}.{key}": options for key, options in value.items()})
        else:
            yield name, value


def _register_models(file: _SpaceFile) -> list[str]:
    """Replace each model name in `file` by its registered name, and return those that the candidates may have."""
    candidate_points = [file.fixed_params, *(file.rows or [])]
    for point in [*candidate_points, *(file.start_points or [])]:
        if MODEL_NAME_KEY in point:
            point[MODEL_NAME_KEY] = register_model(point[MODEL_NAME_KEY], file.directory)
    options = file.search.get(MODEL_NAME_KEY)
    choices = options.get("choice") if isinstance(options, dict) else options
    if isinstance(choices, list):
        choices[:] = [register_model(choice, file.directory) for choice in choices]
        return choices
    return list(dict.fromkeys(point[MODEL_NAME_KEY] for point in candidate_points if MODEL_NAME_KEY in point))


def _apply_file(file: _SpaceFile, space: SpaceDefinition) -> None:
    space.description = file.description
    space.fix_params(file.fixed_params)
    if file.rows:
        space.parameters, space.start_points = {}, []
        space.rows = [_parse_point(row, space.keys) for row in file.rows]
        for key in dict.fromkeys(key for row in space.rows for key in row):
            choices = [row[key] for row in space.rows if key in row]
            space.parameters[key] = build_parameter(key, {"choice": choices}, space.keys)
    if space.rows and (file.search or file.start_points):
        raise InputError("a space with rows trains only those, so it takes no search or start.")
    for key, options in file.search.items():
        if key in file.fixed_params and "when" not in options:
            raise InputError(f"{key} is under both set and search.")
        space.parameters[key] = build_parameter(key, options, space.keys)
        if not space.parameters[key].when:
            space.fixed_params.pop(key, None)
    if file.start_points is not None:
        space.start_points = [_parse_start_point(point, space) for point in file.start_points]


def _parse_point(point: FlatConfig, keys: ConfigKeys) -> FlatConfig:
    return {key: keys.parse_value(key, value) for key, value in point.items()}


def _parse_start_point(raw_point: FlatConfig, space: SpaceDefinition) -> FlatConfig:
    point = _parse_point(raw_point, space.keys)
    for key, value in point.items():
        parameter = space.parameters.get(key)
        if parameter is None or parameter.to_optuna_params(key, value, space.base_values | point) is None:
            raise InputError(f"start has {key}={value}, which is not among the searched values.")
    return point


def _validate_conditions(space: SpaceDefinition) -> None:
    base_values = space.base_values
    for key in space.parameters:
        if blocking_key := space.find_blocking_key(key):
            raise InputError(f"{key} would never be searched: {blocking_key} is always {base_values[blocking_key]}.")
    try:
        Space(space.parameters, base_values)
    except CycleError as error:
        raise InputError(f"the `when` conditions form a cycle: {' -> '.join(error.args[1])}.") from None
