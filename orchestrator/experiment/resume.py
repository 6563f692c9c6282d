"""The check that a sweep or training run is resumed with the settings that it was started with."""

from collections.abc import Mapping
from typing import Any

from orchestrator.errors import InputError, format_bullet_list


def validate_resume(
    stored_values: Mapping[str, Any], requested_values: Mapping[str, Any], location: object, kind: str, option: str
) -> None:
    """Raise `InputError` with each difference. `kind` names what is at `location`, and `option` selects another."""
    differences = [
        f"{key}: was {stored_values.get(key, 'not given')}, now {requested_values.get(key, 'not given')}"
        for key in sorted({*stored_values, *requested_values})
        if stored_values.get(key) != requested_values.get(key)
    ]
    if differences:
        raise InputError(
            f"{location} holds a different {kind}:\n{format_bullet_list(differences)}\n"
            f"Give another {option}, or the same options as before."
        )
