"""The commands describe, spaces and data check."""

from typing import Annotated, Any

import typer

import orchestrator
from orchestrator.cli.options import JsonOption, ListsOption, ModelArgument, SetOption, parse_assignments, print_json
from orchestrator.errors import InputError, format_bullet_list

# The label, key and number format of each line.
_FINGERPRINT_LINES = (
    ("Target area in pixels (10%, median, 90%)", "target_area", ".0f"),
    ("Signal-to-clutter ratio (10%, median, 90%)", "signal_to_clutter", ".1f"),
    ("Clutter energy by octave, finest first", "clutter_energy", ".1%"),
    ("Target energy by octave, finest first", "target_energy", ".1%"),
)


def describe_model(model: ModelArgument, assignments: SetOption = None, as_json: JsonOption = False) -> None:
    """Show a model's size and every config key."""
    result = orchestrator.describe(model, set=parse_assignments("--set", assignments))
    if as_json:
        print_json(result)
        return
    print(f"{model}: {result['params']:,} parameters, {result['macs'] / 1e9:.2f} GMAC for a 256x256 frame\n")
    for key, value in result["config"].items():
        print(f"{key:<24}{value}")


def show_spaces(
    name: Annotated[
        str | None, typer.Argument(metavar="[SPACE]", help="A preset or a YAML file. Default: list the presets.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the preset search spaces, or show one."""
    import yaml

    from orchestrator.api.spaces import describe_space
    from orchestrator.search.candidates import MAX_LISTED_POINTS
    from orchestrator.search_spaces.space import PRESETS

    result = describe_space(name) if name else {preset: describe_space(preset) for preset in PRESETS}
    if as_json:
        print_json(result)
    elif name:
        print(yaml.safe_dump(result, sort_keys=False, default_flow_style=None, width=120, allow_unicode=True), end="")
    else:
        for preset, description in result.items():
            count = description["candidates"] or f"over {MAX_LISTED_POINTS}"
            print(f"{preset:<16}{count:>9} candidates   {description['description']}")


def check_dataset(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A dataset.")],
    lists: ListsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a dataset's splits, statistics and problems."""
    result = orchestrator.check_data(path, lists=lists)
    if as_json:
        print_json(result)
    else:
        _print_dataset(result)
    if result["problems"]:
        raise InputError(f"{path} cannot be used:\n{format_bullet_list(result['problems'], max_count=None)}")


def _print_dataset(result: dict[str, Any]) -> None:
    splits = ", ".join(f"{count} {split}" for split, count in result["splits"].items())
    print(f"{result['name']}: {splits} frames; {result['targets']} targets")
    if fingerprint := result["fingerprint"]:
        for label, key, number_format in _FINGERPRINT_LINES:
            values = "".join(f"{value:>7{number_format}}" for value in fingerprint[key])
            print(f"  {label:<44}{values}")
    for notice in result["notices"]:
        print(f"Note: {notice}.")
    if duplicates := result["near_duplicates"]:
        example = " and ".join(f"{name} ({split})" for split, name in duplicates[0].items())
        print(f"Note: {len(duplicates)} frames nearly equal one in another split, such as {example}; --json lists all.")
