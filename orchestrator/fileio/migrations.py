"""Migrating stored specs, training runs and model headers from older format versions to the current one.

A config key that is added needs no migration as long as its default does what the code did before it existed.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from orchestrator.errors import InputError

FORMAT_VERSION = 2
Document = dict[str, Any]
Migration = Callable[[Document], Document]


def migrate_document(document: Document, migrations: Mapping[int, Migration], source: object) -> Document:
    """Apply `migrations[N]` to go from version N to N + 1. A malformed `document` raises `KeyError` or `TypeError`."""
    version = document["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade orchestrator to open it."
        )
    for old_version in range(version, FORMAT_VERSION):
        document = migrations[old_version](document) | {"format_version": old_version + 1}
    return document


def migrate_config(config: Document) -> Document:
    """Return a complete flat config of any version with the keys that keep its behavior."""
    return config | _get_version_1_outputs(config, [config.get("model.name", "")])


def select_output_keys(config: Document) -> Document:
    """Return the keys that choose a custom model's prediction, which a migrated run passes on when it is resumed."""
    return {key: value for key, value in config.items() if key.rstrip("_") in ("model.output", "model.output_kind")}


def _get_version_1_outputs(config: Document, model_names: Iterable[str]) -> Document:
    """Return the keys that keep version 1's rule: a custom model's prediction is its first output, read as logits."""
    if "model.output_kind" in config or not any("@" in name for name in model_names):
        return {}
    output_key = "model.output_" if "model.output" in config else "model.output"  # an argument may have that name
    return {output_key: "0", "model.output_kind": "logits"}


def _migrate_spec_1(spec: Document) -> Document:
    search_config = spec["question"]
    base_values = spec["base"]
    model_names = [base_values["model.name"], *search_config["search"].get("model.name", {}).get("choice", [])]
    outputs = _get_version_1_outputs(base_values, model_names)
    search_config = search_config | {"pins": search_config["pins"] | outputs}
    return spec | {"data_version": 1, "question": search_config, "base": base_values | outputs}


def _migrate_run_1(run: Document) -> Document:
    return migrate_config(run) | {"data_version": 1}


def _migrate_model_header_1(header: Document) -> Document:
    return header | {
        "config": migrate_config(header["config"]),
        "normalization": "stretch" if header["stretches"] else "unit_or_stretch",
        "data_version": 1,
        "datasets": [],
    }


SPEC_MIGRATIONS = {1: _migrate_spec_1}
RUN_MIGRATIONS = {1: _migrate_run_1}
MODEL_MIGRATIONS = {1: _migrate_model_header_1}
# The tensors of version 1 have no names: training/state_version_1.py assigns them.
STATE_MIGRATIONS: dict[int, Migration] = {1: lambda header: header | {"is_flat": True}}
