"""The files that are derived from the journal.

Users do not edit the Parquet tables, the study or the copy of the model, so these are always replaced.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path

from orchestrator.analysis.report_files import ReportDirectory
from orchestrator.analysis.summary import Summary
from orchestrator.errors import InputError
from orchestrator.experiment.checkpoints import fetch_checkpoint
from orchestrator.experiment.directory import DIAGNOSTICS_FILE, ExperimentDirectory
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState
from orchestrator.fileio.atomic import write_atomically
from orchestrator.fileio.names import MODEL_FILE
from orchestrator.notices import print_notice
from orchestrator.search.candidates import CandidateSpace
from orchestrator.search.study import create_frozen_trial, export_study
from orchestrator.tracking.parquet import write_tables
from orchestrator.tracking.trial_configs import write_configs

STUDY_FILE = "optuna.log"


def write_outputs(
    directory: ExperimentDirectory, spec: Spec, state: ExperimentState, summary: Summary, run_ids: Mapping[int, str]
) -> list[Path]:
    """Write the derived files, and return those to upload to the storage and to MLflow, including the report's."""
    trials = [trial for trial in state.trials if trial.has_outcome]
    files = write_tables(directory.path, spec, trials, state.replicates, run_ids)
    write_configs(directory.path, spec, trials)
    space = CandidateSpace.from_search_config(spec.search, spec.base_values).space
    objectives = spec.search.objectives
    frozen_trials = [create_frozen_trial(trial, space, objectives, spec.budget.max_steps) for trial in trials]
    export_study(directory.path / STUDY_FILE, spec.name, frozen_trials, objectives)
    if summary.model:
        _copy_model(directory, summary.model)
    report_names = ReportDirectory(directory.path, in_sweep=True).list_outputs()
    files += [directory.path / name for name in (STUDY_FILE, MODEL_FILE, DIAGNOSTICS_FILE, *report_names)]
    return [path for path in files if path.is_file()]


def _copy_model(directory: ExperimentDirectory, checkpoint_path: Path) -> None:
    try:
        if not fetch_checkpoint(directory, checkpoint_path):
            return
    except InputError as error:  # the existing copy may be the only intact one
        print_notice(f"{MODEL_FILE} is left as it is. {error}")
        return
    with write_atomically(directory.path / MODEL_FILE) as temporary_path:
        shutil.copyfile(checkpoint_path, temporary_path)
