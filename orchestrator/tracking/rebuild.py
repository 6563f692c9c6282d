"""Rebuilding the derived files of a sweep that is not running."""

from contextlib import suppress

from orchestrator.analysis.summary import build_summary
from orchestrator.errors import InputError
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.spec import Spec
from orchestrator.fileio.locks import lock_directory
from orchestrator.tracking.derived_files import write_outputs
from orchestrator.tracking.parquet import read_run_ids
from orchestrator.tracking.tracker import sync_local_store


def rebuild_outputs(directory: ExperimentDirectory, spec: Spec) -> None:
    """Write the derived files again, unless the sweep is running or its directory is read-only."""
    with suppress(InputError, PermissionError), lock_directory(directory.path):
        run_ids = read_run_ids(directory.path)
        if run_ids is None and directory.database_path.exists() and not spec.tracking_uri:
            sync_local_store(directory)  # reads the run IDs from MLflow, and calls write_outputs
            return
        state = directory.read_state()
        write_outputs(directory, spec, state, build_summary(directory, spec, state), run_ids or {})
