"""How the coordinator handles failures of workers, tasks and the storage, and lost models."""

import errno

import pytest
import torch

from orchestrator.experiment.events import StartEvent
from orchestrator.experiment.journal import Journal
from orchestrator.fileio.storage import StorageError
from orchestrator.fileio.tensor_file import write_tensors
from orchestrator.search.coordinator import MAX_WORKER_FAILURES, Coordinator
from orchestrator.search.exploration import MAX_INITIAL_FAILURES
from orchestrator.tasks import Phases, StorageFailure, TaskFailure, TrainResult
from tests.helpers import TINY_CONFIG, simulate_search

TRIAL_COUNT = 15


@pytest.fixture
def plan(create_plan):
    space = "search: {train.lr: {low: 1e-4, high: 1, log: true}}"
    return create_plan(space, trials=TRIAL_COUNT, sampler="random", set=TINY_CONFIG | {"train.steps": 9})


def create_coordinator(plan, journal=None):
    journal = journal or Journal()
    return Coordinator(plan.spec, journal, plan.directory.storage, plan.domains.frames, Phases(confirm=False))


def start_task(coordinator):
    [task] = coordinator.get_next_tasks(1)
    return task


def build_result(task):
    scores = {"iou": 0.5, "peak_iou": 0.5, "latency": 0.0}
    return TrainResult(task.target_step, scores, frame_count=1, seconds=1.0)


def record_worker_failures(coordinator, count, is_blameless=False):
    for _ in range(count):
        coordinator.record_worker_failure(start_task(coordinator), is_blameless)


def run_failing_tasks(coordinator, get_failure):
    """Run the sweep to its end. `get_failure` receives the trial's number."""
    while tasks := coordinator.get_next_tasks(1):
        coordinator.record_outcome(tasks[0], get_failure(coordinator.get_trial(tasks[0]).number))


def test_task_is_retried_after_worker_failure(plan):
    coordinator = create_coordinator(plan)
    task = start_task(coordinator)
    coordinator.record_worker_failure(task, is_blameless=False)
    assert start_task(coordinator) == task


def test_trial_fails_at_worker_failure_limit(plan):
    coordinator = create_coordinator(plan)
    record_worker_failures(coordinator, MAX_WORKER_FAILURES - 1)
    [trial] = coordinator.state.trials
    assert trial.failure is None
    record_worker_failures(coordinator, 1)
    assert (trial.failure.kind, trial.failure.error_type) == ("failed", "WorkerCrash")
    assert coordinator.get_trial(start_task(coordinator)).number == 1


def test_lost_node_does_not_count_toward_worker_failure_limit(plan):
    coordinator = create_coordinator(plan)
    record_worker_failures(coordinator, MAX_WORKER_FAILURES + 1, is_blameless=True)
    [trial] = coordinator.state.trials
    assert (trial.failure, trial.worker_failure_count) == (None, 0)


def test_result_resets_worker_failure_count(plan):
    coordinator = create_coordinator(plan)
    record_worker_failures(coordinator, MAX_WORKER_FAILURES - 1)
    task = start_task(coordinator)
    coordinator.record_outcome(task, build_result(task))
    assert coordinator.state.trials[0].worker_failure_count == 0


def test_storage_failure_raises_error_and_leaves_task_for_next_run(plan):
    coordinator = create_coordinator(plan)
    task = start_task(coordinator)
    with pytest.raises(StorageError, match="no space") as error:
        coordinator.record_outcome(task, StorageFailure("no space", errno.ENOSPC))
    assert error.value.errno == errno.ENOSPC
    assert not coordinator.state.trials[0].has_outcome
    coordinator.journal.append_event(StartEvent())
    assert start_task(create_coordinator(plan, coordinator.journal)) == task


@pytest.mark.parametrize("kind", MAX_INITIAL_FAILURES)
def test_sweep_fails_at_limit_of_one_error_type(plan, kind):
    coordinator = create_coordinator(plan)
    run_failing_tasks(coordinator, lambda number: TaskFailure(kind, "RuntimeError", "x" * number))
    assert len(coordinator.state.trials) == MAX_INITIAL_FAILURES[kind]
    assert coordinator.state.end.reason == "failed"


def test_error_types_are_counted_separately(plan):
    coordinator = create_coordinator(plan)
    run_failing_tasks(coordinator, lambda number: TaskFailure("failed", ["KeyError", "ValueError"][number % 2], "same"))
    assert len(coordinator.state.trials) == 2 * MAX_INITIAL_FAILURES["failed"] - 1


def test_failure_limit_does_not_apply_after_first_result(plan):
    coordinator = create_coordinator(plan)
    task = start_task(coordinator)
    coordinator.record_outcome(task, build_result(task))
    run_failing_tasks(coordinator, lambda number: TaskFailure("failed", "RuntimeError", "same"))
    assert len(coordinator.state.trials) == TRIAL_COUNT


def test_failed_trials_are_retried_if_no_trial_had_result(plan):
    coordinator = create_coordinator(plan)
    run_failing_tasks(coordinator, lambda number: TaskFailure("failed", "ImportError", "missing"))
    coordinator.journal.append_event(StartEvent())
    resumed = create_coordinator(plan, coordinator.journal)
    assert resumed.get_trial(start_task(resumed)).number == 0


def test_sweep_does_not_finish_while_task_is_running(plan):
    plan.spec.budget.max_trials = 1
    coordinator = create_coordinator(plan)
    assert len(coordinator.get_next_tasks(3)) == 1
    assert not coordinator.get_next_tasks(3)
    assert not coordinator.is_finished


def finish_search(plan):
    """Return the journal of a finished search, and its top-ranked trial, whose valid model is in the storage."""
    journal = simulate_search(plan, lambda config, steps: config["train.lr"])
    trial = max(journal.state.trials, key=lambda trial: trial.values["train.lr"])
    write_tensors(plan.directory.get_model_path(trial), "model", {"weight": torch.ones(100)}, {})
    return journal, trial


def test_finished_sweep_with_valid_model_has_no_remaining_work(plan):
    journal, _ = finish_search(plan)
    assert not create_coordinator(plan, journal).has_remaining_work()


@pytest.mark.parametrize("damage", ["deleted", "truncated"])
def test_lost_model_is_restored_without_new_result(plan, damage):
    journal, trial = finish_search(plan)
    path = plan.directory.get_model_path(trial)
    if damage == "deleted":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-1])
    assert create_coordinator(plan, journal).has_remaining_work()

    expected_results = list(trial.results)
    journal.append_event(StartEvent())
    coordinator = create_coordinator(plan, journal)
    task = start_task(coordinator)
    assert (coordinator.get_trial(task), task.target_step) == (trial, 9)
    coordinator.record_outcome(task, build_result(task))
    assert not coordinator.get_next_tasks(1)
    assert trial.results == expected_results
    assert journal.state.end.reason == "trials"
