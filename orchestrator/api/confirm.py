"""`confirm`: run a sweep's confirmation, or add seeds to it."""

import time

from orchestrator.analysis.summary import Summary
from orchestrator.api.runner import run_experiment
from orchestrator.config.schema import resolve_config
from orchestrator.errors import InputError, validate_range
from orchestrator.execution.allocation import GpuFraction, allocate_resources
from orchestrator.execution.driver import DriverConfig
from orchestrator.execution.resources import MAX_WORKERS
from orchestrator.experiment.datasets import reload_domains
from orchestrator.experiment.remote import open_experiment_directory
from orchestrator.fileio.paths import PathLike, Sources
from orchestrator.search.confirmation import MIN_SEED_COUNT
from orchestrator.tasks import Phases

MAX_SEED_COUNT = 1000


def confirm(
    folder: PathLike,
    *,
    seeds: int | None = None,
    data: Sources = None,
    workers: int | None = None,
    gpus_per_trial: GpuFraction = None,
    address: str | None = None,
    quiet: bool = False,
) -> Summary:
    """Retrain a sweep's best candidates on new seeds for a verdict, or add seeds to its verdict.

    Args:
        folder: The sweep's output directory or storage.
        seeds: The total number of seeds for the verdict, from 2. The default is the budget's.
        data: The new paths of the sweep's datasets, if they have moved.
        workers: As for `sweep`.
        gpus_per_trial: As for `sweep`.
        address: As for `sweep`.
        quiet: Whether to leave out the progress, which goes to standard error.

    Returns:
        The sweep's summary, with its verdict.

    Raises:
        InputError: An argument is invalid, the sweep has no scored trial, or a dataset is not found.
        RunError: The storage failed.
    """
    start_time = time.time()
    validate_range("--seeds", seeds, MIN_SEED_COUNT, MAX_SEED_COUNT)
    validate_range("--workers", workers, 1, MAX_WORKERS)
    directory = open_experiment_directory(folder)
    spec = directory.read_spec()
    scored_trials = [trial for trial in directory.read_state().trials if trial.results]
    if not scored_trials:
        raise InputError(f"{folder} has no scored trial yet.")
    frames = reload_domains(spec, data).frames
    config = resolve_config(scored_trials[0].config)
    resources = allocate_resources(workers, gpus_per_trial, address, directory.storage, config, spec.search.objectives)
    phases = Phases(search=False, seed_count=seeds)
    return run_experiment(DriverConfig(directory, frames, resources, phases, start_time), spec, quiet)
