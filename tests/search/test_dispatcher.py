"""Spreading tasks over workers with several slots, isolating crashes, and filling spare slots."""

import pytest

from benchmarks.slot_usage import simulate_slots
from orchestrator.analysis.verdict import compute_verdict
from orchestrator.experiment.journal import Journal
from orchestrator.search.coordinator import Coordinator
from orchestrator.search.dispatcher import Dispatcher
from orchestrator.search.exploration import MIN_BATCH_SIZE
from orchestrator.tasks import Phases, TrainResult

SPACE = "search: {train.lr: {low: 1e-4, high: 1, log: true}}"


def create_dispatcher(plan, worker_count, slot_count, max_slot_count=512):
    coordinator = Coordinator(plan.spec, Journal(), plan.directory.storage, plan.domains.frames, Phases(confirm=False))
    dispatcher = Dispatcher(coordinator, max_slot_count)
    for worker_id in range(worker_count):
        dispatcher.add_worker(worker_id, slot_count)
    return dispatcher


def count_assigned_tasks(dispatcher):
    return sorted(map(len, dispatcher.assign_tasks().values()))


@pytest.mark.parametrize(
    ("trial_count", "max_slot_count", "expected"), [(4, 512, [1] * 4), (200, 6, [1, 1, 2, 2]), (200, 512, [32] * 4)]
)
def test_tasks_spread_over_all_workers(create_plan, trial_count, max_slot_count, expected):
    plan = create_plan(SPACE, trials=trial_count, sampler="random")
    assert count_assigned_tasks(create_dispatcher(plan, 4, 32, max_slot_count)) == expected


def test_learning_sampler_is_asked_in_batches(create_plan):
    assert count_assigned_tasks(create_dispatcher(create_plan(SPACE, trials=30), 1, 32)) == [MIN_BATCH_SIZE]


def run_with_crashes(dispatcher, slot_count, is_crash):
    """Run one worker, which is replaced whenever `is_crash` is true of its tasks. Return the crashed task counts."""
    coordinator, running, crash_sizes = dispatcher.coordinator, [], []
    while running := running + dispatcher.assign_tasks().get(0, []):
        if is_crash([coordinator.get_trial(task).number for task in running], len(crash_sizes)):
            crash_sizes.append(len(running))
            running = []
            dispatcher.remove_worker(0, is_node_lost=False)
            dispatcher.add_worker(0, slot_count)
        else:
            task = running.pop()
            result = TrainResult(task.target_step, {"iou": 0.5, "peak_iou": 0.5, "latency": 0.0}, 1, 1.0)
            dispatcher.record_outcome(0, task, result, slot_count)
    return crash_sizes


def test_single_crash_fails_no_trial(create_plan):
    dispatcher = create_dispatcher(create_plan(SPACE, trials=8), 1, 8)
    assert run_with_crashes(dispatcher, 8, lambda numbers, crash_count: crash_count == 0) == [8]
    assert all(trial.results and not trial.failure for trial in dispatcher.coordinator.state.trials)


@pytest.mark.parametrize("faulty_number", [0, 5])
def test_only_trial_that_crashes_alone_fails(create_plan, faulty_number):
    dispatcher = create_dispatcher(create_plan(SPACE, trials=8), 1, 8)
    crash_sizes = run_with_crashes(dispatcher, 8, lambda numbers, crash_count: faulty_number in numbers)
    assert crash_sizes == [8, 8, 4, 2, 1, 1, 1]
    assert [trial.number for trial in dispatcher.coordinator.state.trials if trial.failure] == [faulty_number]


@pytest.mark.parametrize("space", ["erf_schedule", SPACE, "rfonet_table8"])
def test_spare_slots_add_paired_seeds_to_verdict(create_plan, space):
    plan = create_plan(space, budget="quick", set={"model.blocks": 1} if space == "erf_schedule" else None)
    state, _ = simulate_slots(plan, 64, seed=0)
    reference, *others = compute_verdict(plan.spec, state).findings
    assert reference.seeds > plan.spec.budget.confirmation.verdict_seed_count
    assert {finding.difference.seeds for finding in others} == {reference.seeds}
    assert state.replicates[0].created_time <= state.search_end.time
    assert (
        min(replicate.test_result.elapsed for replicate in state.replicates if replicate.test_result)
        > state.winner.elapsed
    )
    assert len({(replicate.stage, replicate.seed, str(replicate.config)) for replicate in state.replicates}) == len(
        state.replicates
    )


def test_few_slots_keep_budget_seeds(create_plan):
    plan = create_plan(SPACE, budget="quick")
    state, _ = simulate_slots(plan, 4, seed=0)
    assert (state.confirmation.selection_seed_count, state.winner.verdict_seed_count) == (2, 3)
