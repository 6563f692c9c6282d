"""Which checkpoint files are deleted, and which models are restored."""

import pytest
import torch

from orchestrator.experiment.directory import get_checkpoint_directory
from orchestrator.experiment.events import SELECTION, VERDICT, FailureEvent, ResultEvent, TaskStartEvent
from orchestrator.experiment.journal import Journal
from orchestrator.fileio.names import STATE_FILE, get_model_file_name
from orchestrator.fileio.tensor_file import write_tensors
from orchestrator.search.retention import CheckpointRetentionPolicy
from tests.helpers import TINY_CONFIG


class StoredTrials:
    """A journal whose trials have checkpoint files. The rungs are 1, 3 and 9."""

    def __init__(self, plan):
        self.spec = plan.spec
        self.directory = plan.directory
        self.storage = plan.directory.storage
        self.journal = Journal()

    def add_trial(self, iou, rungs=(1,), stage=None, params=1):
        trial = self.journal.add_trial({}, {"train.steps": 9}, [], seed=0, stage=stage)
        scores = {"iou": iou, "peak_iou": iou, "params": params}
        for rung in rungs:
            event = ResultEvent(rung=rung, steps=rung, scores=scores, frame_count=1, seconds=1, losses=[])
            self.journal.append_event(event, trial)
        self.write_file(trial, STATE_FILE)
        self.write_file(trial, get_model_file_name(trial.steps))
        return trial

    def add_ranked_trials(self, count, rungs=(1,)):
        """Add trials in order from best to worst."""
        return [self.add_trial(1 / (1 + index), rungs) for index in range(count)]

    def write_file(self, trial, name):
        self.storage.write_bytes(f"{get_checkpoint_directory(trial)}/{name}", b"content")

    def list_files(self, trial):
        return self.storage.list_files(get_checkpoint_directory(trial))

    def list_retained_numbers(self):
        return [trial.number for trial in self.journal.state.trials if self.list_files(trial)]

    def create_policy(self):
        return CheckpointRetentionPolicy(self.storage, self.spec, self.journal.state)


@pytest.fixture
def stored(create_plan):
    return StoredTrials(create_plan("search: {train.lr: [0.1, 0.2]}", set=TINY_CONFIG | {"train.steps": 9}))


def test_new_result_deletes_previous_model(stored):
    trial = stored.add_trial(0.5, rungs=(1, 3))
    stored.write_file(trial, get_model_file_name(1))
    stored.create_policy().on_task_end(trial)
    assert stored.list_files(trial) == [get_model_file_name(3), STATE_FILE]


@pytest.mark.parametrize("user_files", [[], ["model.onnx"]])
def test_failure_deletes_only_checkpoint_files(stored, user_files):
    trial = stored.add_trial(0.5)
    for name in user_files:
        stored.write_file(trial, name)
    stored.journal.append_event(FailureEvent(kind="diverged", message="NaN"), trial)
    stored.create_policy().on_task_end(trial)
    assert stored.list_files(trial) == user_files


@pytest.mark.parametrize(("stage", "expected"), [(SELECTION, []), (VERDICT, [get_model_file_name(9)])])
def test_only_verdict_replicate_keeps_model(stored, stage, expected):
    replicate = stored.add_trial(0.5, rungs=(9,), stage=stage)
    stored.create_policy().on_task_end(replicate)
    assert stored.list_files(replicate) == expected


@pytest.mark.parametrize(("trial_count", "expected_count"), [(4, 4), (6, 4), (11, 6)])
def test_eviction_keeps_better_half_and_at_least_four(stored, trial_count, expected_count):
    stored.add_ranked_trials(trial_count)
    stored.create_policy().evict_checkpoints()
    assert stored.list_retained_numbers() == list(range(expected_count))


def test_evicted_complete_trial_keeps_model(stored):
    trials = stored.add_ranked_trials(5, rungs=(1, 3, 9))
    stored.create_policy().evict_checkpoints()
    assert stored.list_files(trials[3]) == [get_model_file_name(9), STATE_FILE]
    assert stored.list_files(trials[4]) == [get_model_file_name(9)]


def test_eviction_skips_promoted_and_running_trials(stored):
    trials = stored.add_ranked_trials(6)
    stored.journal.append_event(TaskStartEvent(rung=3), trials[5])
    stored.add_trial(0.01, rungs=(1, 3))
    stored.create_policy().evict_checkpoints()
    assert stored.list_retained_numbers() == [0, 1, 2, 3, 5, 6]


def test_eviction_keeps_pareto_front(stored):
    stored.spec.search.objectives = ["iou", "params"]
    for size in range(1, 11):
        stored.add_trial(size / 10, params=size)
    stored.add_trial(0.05, params=10)
    stored.create_policy().evict_checkpoints()
    assert stored.list_retained_numbers() == list(range(10))


def test_rows_are_not_evicted(stored):
    stored.spec.search.rows = [{}]
    stored.add_ranked_trials(6)
    stored.create_policy().evict_checkpoints()
    assert stored.list_retained_numbers() == list(range(6))


def test_only_damaged_top_ranked_and_verdict_models_are_restored(stored):
    top_trial, _ = stored.add_ranked_trials(2, rungs=(1, 3, 9))
    stored.add_trial(0.5, rungs=(9,), stage=SELECTION)
    damaged_replicate = stored.add_trial(0.5, rungs=(9,), stage=VERDICT)
    valid_replicate = stored.add_trial(0.5, rungs=(9,), stage=VERDICT)
    write_tensors(stored.directory.get_model_path(valid_replicate), "model", {"weight": torch.ones(1)}, {})
    assert list(iter(stored.create_policy().pop_trial_to_restore, None)) == [damaged_replicate, top_trial]
