"""Deleting the checkpoints that can no longer matter, and finding needed ones that are damaged.

A lost checkpoint costs only time: a trial without one trains again from its seed.
"""

import math

from orchestrator.experiment.directory import get_checkpoint_directory
from orchestrator.experiment.ranking import rank_rungs, rank_trials
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState, Trial
from orchestrator.fileio.names import STATE_FILE, get_model_file_name, is_checkpoint_name
from orchestrator.fileio.storage import Storage
from orchestrator.fileio.tensor_file import is_valid_tensor_file
from orchestrator.search.rungs import get_min_complete_count

# A third of each rung is promoted. The margin is for future trials and for a larger budget.
RETAINED_FRACTION = 0.5
# Eviction ranks all trials, so it runs only after tasks for this fraction of them.
_EVICTION_INTERVAL_FRACTION = 0.05


class CheckpointRetentionPolicy:
    def __init__(self, storage: Storage, spec: Spec, state: ExperimentState) -> None:
        self.storage = storage
        self.spec = spec
        self.state = state
        self._evicted_steps: dict[int, int] = {}  # by trial number
        self._tasks_since_eviction = 0
        # A crash or a full disk may have truncated the models of an earlier run.
        self._unverified_trials = rank_trials(state.trials, spec)[:1]
        self._unverified_trials += [replicate for replicate in state.replicates if replicate.has_verdict_model]

    def on_task_end(self, trial: Trial) -> None:
        directory = get_checkpoint_directory(trial)
        is_trained_replicate = trial.stage is not None and bool(trial.results)
        if trial.failure or (is_trained_replicate and not trial.has_verdict_model):
            self._delete_checkpoints(directory)
        elif is_trained_replicate:
            self.storage.delete_file(f"{directory}/{STATE_FILE}")
        elif len(trial.results) > 1:
            self.storage.delete_file(f"{directory}/{get_model_file_name(trial.results[-2].steps)}")
        if trial.stage is None:
            self._tasks_since_eviction += 1
        if self._tasks_since_eviction > _EVICTION_INTERVAL_FRACTION * len(self.state.trials):
            self.evict_checkpoints()

    def evict_checkpoints(self) -> None:
        """Delete the checkpoints of low-ranked trials. A complete trial keeps its model."""
        self._tasks_since_eviction = 0
        for trial in self._list_evictable_trials():
            if trial.pending_rung is not None or self._evicted_steps.get(trial.number) == trial.steps:
                continue
            self._evicted_steps[trial.number] = trial.steps
            if trial.is_complete(self.spec.budget.max_steps):
                self.storage.delete_file(f"{get_checkpoint_directory(trial)}/{STATE_FILE}")
            else:
                self._delete_checkpoints(get_checkpoint_directory(trial))

    def pop_trial_to_restore(self) -> Trial | None:
        """Return a trial whose model is needed, but is damaged or missing. Each is returned once."""
        while self._unverified_trials:
            trial = self._unverified_trials.pop()
            name = f"{get_checkpoint_directory(trial)}/{get_model_file_name(trial.steps)}"
            if not trial.failure and not is_valid_tensor_file(self.storage.read_bytes(name)):
                return trial
        return None

    def _delete_checkpoints(self, directory: str) -> None:
        """A directory that also holds a file of the user's, such as an export, stays with that file."""
        names = self.storage.list_files(directory)
        checkpoint_names = [name for name in names if is_checkpoint_name(name)]
        if checkpoint_names == names:
            self.storage.delete_directory(directory)
            return
        for name in checkpoint_names:
            self.storage.delete_file(f"{directory}/{name}")

    def _list_evictable_trials(self) -> list[Trial]:
        """Return the trials in the worse half of their last rung, except those on its Pareto front."""
        if self.spec.search.rows:
            return []
        min_retained_count = 2 * get_min_complete_count(self.spec.search.objectives)
        evictable_trials = []
        for ranking in rank_rungs(self.state.trials, self.spec):
            retained_count = max(min_retained_count, math.ceil(RETAINED_FRACTION * len(ranking.results)))
            pareto_front = set(ranking.pareto_front)
            for number in ranking.ranked_numbers[retained_count:]:
                trial = self.state.trials[number]
                if ranking.results[number] is trial.results[-1] and number not in pareto_front:
                    evictable_trials.append(trial)
        return evictable_trials
