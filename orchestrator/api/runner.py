"""One run of a sweep: lock its directory, run the driver, follow the journal, and write the outputs."""

import errno
import time
from collections.abc import Callable
from dataclasses import replace

from orchestrator.analysis.summary import Summary, build_summary
from orchestrator.api.plan import Plan
from orchestrator.cluster.subprocesses import ChildError
from orchestrator.config.custom_models import CODE_DIRECTORY, install_model_code, read_model_code, uninstall_model_code
from orchestrator.data.domains import count_frames
from orchestrator.display.progress import print_plan, show_sweep_progress
from orchestrator.engine.device_slots import MAX_SLOT_COUNT
from orchestrator.errors import RunError
from orchestrator.execution.driver import DriverConfig
from orchestrator.execution.launcher import launch_driver
from orchestrator.execution.resources import ResourceConfig
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.lease import acquire_lease
from orchestrator.experiment.remote import publish_files, pull_journal
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState
from orchestrator.fileio.locks import lock_directory
from orchestrator.reporting.sweep_report import write_sweep_report
from orchestrator.search.coordinator import Coordinator
from orchestrator.search.cost_model import estimate_remaining_seconds
from orchestrator.tasks import Phases
from orchestrator.tracking.tracker import track_sweep


def run_plan(plan: Plan, start_time: float, quiet: bool = False) -> Summary:
    """Run a planned sweep, whose `--time` counts from the Unix time `start_time`."""

    def print_header(state: ExperimentState) -> None:
        if not quiet:
            show_plan(plan, state)

    phases = Phases(confirm=plan.spec.budget.has_confirmation)
    config = DriverConfig(plan.directory, plan.domains.frames, plan.resources, phases, start_time)
    return run_experiment(config, plan.spec, quiet, plan.max_trial_count, print_header)


def show_plan(plan: Plan, state: ExperimentState) -> None:
    print_plan(
        plan.spec,
        state,
        plan.domains,
        output_directory=plan.directory.path,
        candidate_count=plan.candidate_count,
        workers=_format_resources(plan.resources),
        notices=plan.notices,
    )


def run_experiment(
    config: DriverConfig,
    spec: Spec,
    quiet: bool,
    max_trial_count: int | None = None,
    on_start: Callable[[ExperimentState], None] = lambda state: None,
) -> Summary:
    """Run the remaining tasks of `config.phases`. Here `config.start_time` is that of this run alone."""
    directory = config.directory
    try:
        with lock_directory(directory.path), acquire_lease(directory) as lease_lost:
            pull_journal(directory)
            journal = Journal(directory.journal_path)
            state = journal.state
            start_time = config.start_time - state.elapsed
            journal.clock = lambda: time.time() - start_time
            # The driver has another working directory.
            config = replace(
                config, start_time=start_time, directory=replace(directory, path=directory.path.absolute())
            )
            _store_spec(directory, spec)
            on_start(state)

            def estimate_seconds() -> float | None:
                if not config.phases.search:
                    return None
                # Workers may measure their slot counts as they start.
                running_count = sum(trial.running_rung is not None for trial in state.trials + state.replicates)
                slot_count = max(config.resources.slot_count, running_count)
                return estimate_remaining_seconds(
                    spec,
                    state,
                    journal.clock(),
                    frame_counts=count_frames(config.frames),
                    trial_count=max_trial_count,
                    slot_count=slot_count,
                )

            with track_sweep(directory, spec, quiet):
                if _has_remaining_work(config, spec, journal):
                    with show_sweep_progress(state, journal.clock, estimate_seconds, quiet) as on_events:
                        driver_error = launch_driver(config, journal, lease_lost, on_events)
                    if driver_error:
                        raise RunError(f"{_format_stop(driver_error)} Ray's output is in {directory.log_path}.")
                if state.has_result:
                    write_sweep_report(directory, spec, state, config.frames, config.phases.search)
            summary = build_summary(directory, spec, state)
    except OSError as error:
        raise RunError(_format_stop(error)) from error
    if not summary.best:
        cause = next((trial.failure.message for trial in reversed(state.trials) if trial.failure), "none")
        raise RunError(f"No trial was scored; the last error: {cause}. See {directory.log_path}.")
    return summary


def _format_resources(resources: ResourceConfig) -> str:
    location = " on the cluster" if resources.address else ""
    if not resources.uses_gpus:
        return f"{resources.worker_count}{location}, each with one CPU core"
    max_count = min(resources.slots_per_worker or MAX_SLOT_COUNT, resources.max_slots_per_worker)
    return f"{resources.worker_count}{location}, each with one GPU and up to {max_count} trials at once"


def _store_spec(directory: ExperimentDirectory, spec: Spec) -> None:
    """Write the spec and the code of its custom models. A replaced spec is one that never had a trial."""
    code_directory = directory.path / CODE_DIRECTORY
    if directory.spec_path.exists() and (replaced_spec := directory.read_spec()).id != spec.id:
        directory.database_path.unlink(missing_ok=True)
        for name in replaced_spec.search.list_models():
            uninstall_model_code(name, code_directory)
    directory.write_spec(spec)
    paths = [directory.spec_path]
    for name in spec.search.list_models():
        code = read_model_code(name)
        install_model_code(name, code, code_directory)
        paths += [code_directory / relative_path for relative_path in code]
    publish_files(directory, *paths)


def _has_remaining_work(config: DriverConfig, spec: Spec, journal: Journal) -> bool:
    if not journal.state.end:
        return True
    return Coordinator(spec, journal, config.directory.storage, config.frames, config.phases).has_remaining_work()


def _format_stop(error: OSError | ChildError) -> str:
    cause = "the disk is full" if error.errno == errno.ENOSPC else str(error).rstrip(".")
    return f"The sweep stopped: {cause}. Finished work is kept, and the same command resumes."
