"""`submit`: send a sweep to a cluster as a Ray job, with this package, the space, custom models and the options."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.api.options import SweepOptions, get_space_label, to_list
from orchestrator.cluster.jobs import JobClient, JobError
from orchestrator.cluster.packaging import copy_package
from orchestrator.config.custom_models import install_model_code, read_model_code
from orchestrator.config.search_space import SpaceDefinition
from orchestrator.config.space_file import load_space
from orchestrator.errors import InputError
from orchestrator.execution.allocation import GpuFraction
from orchestrator.fileio.paths import PathLike, Sources
from orchestrator.fileio.storage import is_uri, normalize_location
from orchestrator.models.keys import MODEL_NAME_KEY

JOB_FILE = "job.json"


def submit(
    space: PathLike,
    *,
    address: str,
    install: bool = False,
    packages: Sequence[str] = (),
    data: Sources = None,
    target: Sources = None,
    rank_on: str | None = None,
    out: PathLike | None = None,
    budget: str | None = None,
    trials: int | None = None,
    time: str | float | None = None,
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    lists: str | None = None,
    sampler: str = "structured",
    objectives: str | Sequence[str] = ("iou",),
    limits: Mapping[str, str | float] | None = None,
    warm_start: Sources = None,
    confirm: bool = True,
    workers: int | None = None,
    gpus_per_trial: GpuFraction = None,
    storage: PathLike | None = None,
    tracking_uri: str | None = None,
) -> str:
    """Send a sweep to a Ray cluster, and return without waiting for it. The same call resumes the sweep.

    The parameters that are not listed here are those of `sweep`.

    Args:
        address: The URL of Ray's dashboard, such as `http://head:8265`.
        install: Whether each node installs this package's dependencies.
        packages: Further packages for each node to install.
        data: The datasets, by the paths at which the cluster's head finds them. They are not uploaded.
        storage: A shared directory or an `s3://` URI for the sweep. Without it, all nodes must share `out`.

    Returns:
        The job's ID.

    Raises:
        InputError: An argument or the space is invalid, or the cluster does not accept the job.
    """
    return submit_sweep(SweepOptions.from_arguments(locals()), address, install, packages, {})


def submit_sweep(
    options: SweepOptions, address: str, install: bool, packages: Sequence[str], command_options: Mapping[str, Any]
) -> str:
    """`command_options` are the command line's options that `SweepOptions` lacks."""
    options.validate_values()
    if not options.storage and not options.out:
        raise InputError(
            "A job's own directory is temporary. Give the sweep --storage, or an --out that all nodes share."
        )
    space = load_space(os.fspath(options.space), options.set)
    requirements = [*_list_dependencies(), *packages] if install else packages
    with tempfile.TemporaryDirectory() as temporary_directory:
        job_directory = copy_package(Path(temporary_directory))
        space_name = f"{get_space_label(options.space)}.yaml"
        _write_space(space, job_directory / space_name)
        job_options = replace(
            options,
            space=space_name,
            set=None,
            address="auto",
            out=normalize_location(options.out) if options.out else None,
            storage=options.parse_storage(),
            data=_resolve_shared_paths(options.data),
            target=_resolve_shared_paths(options.target),
            warm_start=_resolve_shared_paths(options.warm_start),
        )
        job = {"options": asdict(job_options), **command_options}
        (job_directory / JOB_FILE).write_text(json.dumps(job), encoding="utf-8")
        name = str(job_options.storage or job_options.out)
        command = f"python -m orchestrator run-job {JOB_FILE}"
        try:
            return JobClient(address).submit_job(name, command, job_directory, requirements)
        except JobError as error:
            raise InputError(str(error)) from None


def _list_dependencies() -> list[str]:
    """Return this package's requirements without extras, and without Ray, which must stay the cluster's."""
    requirements = metadata.requires("orchestrator") or []
    return [line for line in requirements if "extra" not in line and not line.startswith("ray[")]


def _resolve_shared_paths(paths: Sources) -> list[str]:
    """A path that exists here is assumed to be on a shared mount. Any other is left for the head to resolve."""
    resolved_paths = []
    for path in to_list(paths):
        is_local = not is_uri(path) and Path(path).expanduser().exists()
        resolved_paths.append(normalize_location(path) if is_local else str(path))
    return resolved_paths


def _write_space(space: SpaceDefinition, path: Path) -> None:
    """Write `space` as one file, with the code of its custom models beside it."""
    model_paths = {}
    for name in {*space.keys.model_names, space.base_values[MODEL_NAME_KEY]}:
        if code := read_model_code(name):
            file_and_function, _, digest = name.rpartition("@")
            install_model_code(name, code, path.parent / "networks" / digest)
            model_paths[name] = f"networks/{digest}/{file_and_function}"
    content: dict[str, Any] = {"set": space.fixed_params}
    if space.rows and space.parameters:
        content["rows"] = space.rows
    else:
        content["search"] = {key: value.model_dump(exclude_none=True) for key, value in space.parameters.items()}
        content["start"] = space.start_points
    path.write_text(json.dumps(_replace_strings(content, model_paths), ensure_ascii=False), encoding="utf-8")


def _replace_strings(value: Any, replacements: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replace_strings(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_strings(item, replacements) for item in value]
    return replacements.get(value, value)
