"""A sweep's trials in Optuna's types."""

from collections.abc import Container, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.storages import InMemoryStorage, JournalStorage
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend
from optuna.trial import FixedTrial, FrozenTrial, TrialState

from orchestrator.experiment.objectives import DIRECTIONS
from orchestrator.experiment.state import Trial
from orchestrator.fileio.atomic import write_atomically
from orchestrator.search_spaces.space import Space

optuna.logging.set_verbosity(optuna.logging.WARNING)

STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def get_directions(objectives: Sequence[str]) -> list[Literal["maximize", "minimize"]]:
    return ["maximize" if DIRECTIONS[name] > 0 else "minimize" for name in objectives]


def create_frozen_trial(trial: Trial, space: Space, objectives: Sequence[str], max_steps: int) -> FrozenTrial:
    fixed_trial = FixedTrial(space.to_optuna_params(trial.values))
    space.suggest_values(fixed_trial)  # records the parameters' distributions
    status = trial.get_status(max_steps)
    results = [] if trial.failure else trial.results
    frozen_trial = optuna.trial.create_trial(
        state=STATES[status] if trial.has_outcome else TrialState.RUNNING,
        values=[results[-1].scores[name] for name in objectives] if results else None,
        params=fixed_trial.params,
        distributions=fixed_trial.distributions,
        intermediate_values={result.steps: result.scores[objectives[0]] for result in results},
        user_attrs={"trial": trial.number, "state": status, **trial.values},
    )
    frozen_trial.number = trial.number
    frozen_trial.datetime_start = datetime.fromtimestamp(trial.created_time)
    frozen_trial.datetime_complete = datetime.fromtimestamp(trial.updated_time) if trial.has_outcome else None
    return frozen_trial


class HistoryStorage(InMemoryStorage):
    """Shows a sampler the trials in `history`. Optuna's own storages cannot resume a pruned trial."""

    history: Sequence[FrozenTrial] = ()

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        history = [trial for trial in self.history if states is None or trial.state in states]
        return history + super().get_all_trials(study_id, deepcopy, states)


class _InMemoryJournalBackend(BaseJournalBackend):
    """Optuna's file journal locks and syncs the file for every trial."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs


def export_study(path: Path, name: str, trials: Sequence[FrozenTrial], objectives: Sequence[str]) -> None:
    journal = _InMemoryJournalBackend()
    study = optuna.create_study(storage=JournalStorage(journal), study_name=name, directions=get_directions(objectives))
    study.add_trials(trials)
    with write_atomically(path) as temporary_path:
        JournalFileBackend(str(temporary_path)).append_logs(journal.logs)
