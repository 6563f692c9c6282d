"""`orchestrator spaces`: what a search space contains."""

from typing import Any

from orchestrator.config.space_file import load_space
from orchestrator.search.candidates import CandidateSpace
from orchestrator.search_spaces.space import build_space


def describe_space(name: str) -> dict[str, Any]:
    """Return the sections of a preset or a YAML file, and its candidate count, which is None if it is too large."""
    definition = load_space(name)
    space = build_space(definition.parameters, definition.base_values, definition.rows)
    description = {
        "description": definition.description,
        "candidates": CandidateSpace(space, definition.fixed_params, limits={}).count_candidates(),
        "set": definition.fixed_params,
    }
    if definition.rows:
        return description | {"rows": definition.rows}
    search = {key: parameter.model_dump() for key, parameter in definition.parameters.items()}
    return description | {"search": search, "start": definition.start_points}
