"""Estimates of task and sweep durations."""

from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.experiment.events import ResultEvent
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.spec import ConfirmationBudget
from orchestrator.search.cost_model import (
    ConfirmationTaskCounts,
    CostModel,
    count_confirmation_tasks,
    estimate_confirmation,
    estimate_makespan,
    estimate_remaining_seconds,
    estimate_search,
    estimate_trials_per_rung,
)
from tests.helpers import TINY_CONFIG, simulate_search

FRAME_COUNTS = {"val": 40, "test": 100}


@pytest.fixture
def plan(create_plan):
    """A plan with rungs at 30, 90 and 270 steps."""
    space = "search: {train.lr: {low: 1e-4, high: 1, log: true}}"
    return create_plan(space, trials=27, sampler="random", confirm=False, set=TINY_CONFIG | {"train.steps": 270})


def estimate_remaining(plan, state):
    return estimate_remaining_seconds(
        plan.spec, state, state.elapsed, frame_counts=FRAME_COUNTS, trial_count=27, slot_count=1
    )


def test_trial_cost_separates_training_from_validation():
    journal = Journal()
    trial = journal.add_trial({}, {}, [], seed=0)
    # A step takes 2 s, and a frame 0.5 s.
    for steps, frame_count, seconds in ((10, 8, 24), (30, 20, 74)):
        event = ResultEvent(
            rung=steps, steps=steps, scores={"latency": 0.5}, frame_count=frame_count, seconds=seconds, losses=[]
        )
        journal.append_event(event, trial)
    assert CostModel.from_trial(trial, FRAME_COUNTS) == CostModel(step_seconds=2, val_seconds=20, test_seconds=50)


def test_empty_test_split_costs_nothing(plan):
    cost = CostModel.from_step_time(0.1, plan.example_configs[0], plan.domains.frames | {"test": []})
    assert cost.val_seconds > cost.test_seconds == 0


def test_mean_cost_averages_each_field():
    assert CostModel.from_mean([CostModel(1, 2, 3), CostModel(3, 6, 9)]) == CostModel(2, 4, 6)


def test_training_estimate_scales_validation_by_fraction():
    assert CostModel(2, 20, 50).estimate_training(10, val_fraction=0.25) == 25


@pytest.mark.parametrize(
    ("task_seconds", "slot_count", "expected"), [([], 2, 0), ([3, 1, 1, 1], 2, 3), ([1, 1, 3], 2, 4), ([1, 2], 1, 3)]
)
def test_makespan_assigns_tasks_in_order_to_first_free_worker(task_seconds, slot_count, expected):
    assert estimate_makespan(task_seconds, slot_count) == expected


@given(st.lists(st.integers(0, 100), min_size=1), st.integers(1, 8))
def test_makespan_is_within_list_scheduling_bounds(task_seconds, slot_count):
    mean_load, longest = sum(task_seconds) / slot_count, max(task_seconds)
    assert max(mean_load, longest) <= estimate_makespan(task_seconds, slot_count) <= mean_load + longest


@pytest.mark.parametrize(
    ("space", "expected"),
    [("backbone", (8, 10, 10)), ("erf_schedule", (8, 25, 10)), ("rfonet_table8", (8, 45, 45)), ("rfonet", (0, 5, 5))],
)
def test_confirmation_task_counts_depend_on_kind_of_space(create_plan, space, expected):
    budget = ConfirmationBudget(finalist_count=3, selection_seed_count=2, verdict_seed_count=5, family_count=2)
    assert astuple(count_confirmation_tasks(create_plan(space).spec.search, budget)) == expected


def test_confirmation_stages_do_not_overlap():
    counts = ConfirmationTaskCounts(selection=3, verdict=3, test=2)
    # Each stage takes two rounds of 10 s, and the two evaluations fit beside the last training.
    assert estimate_confirmation(CostModel(1, 2, 5), counts, max_steps=8, slot_count=2) == 40


@pytest.mark.parametrize(("trial_count", "expected"), [(144, [144, 60, 25]), (3, [3, 2, 2]), (1, [1, 1, 1])])
def test_trials_per_rung_decrease_to_minimum_complete_count(plan, trial_count, expected):
    assert estimate_trials_per_rung(plan.spec, trial_count) == expected


def test_search_estimate_rounds_up_only_last_rung(plan):
    expected = 4.5 * 30 + 1.5 * 60 + 2 * 180
    assert estimate_search(CostModel(1, 0, 0), plan.spec, [9, 3, 3], slot_count=2) == pytest.approx(expected, abs=1)


def test_remaining_time_without_results_is_time_limit_or_unknown(plan):
    assert estimate_remaining(plan, Journal().state) is None
    plan.spec.budget.max_seconds = 500
    assert estimate_remaining(plan, Journal().state) == 500


def test_remaining_time_approximates_simulated_time(plan):
    def get_score(config, steps):
        return config["train.lr"]

    journal = simulate_search(plan, get_score, max_task_count=5)
    estimated_end = journal.state.elapsed + estimate_remaining(plan, journal.state)
    simulate_search(plan, get_score, journal)
    assert estimated_end == pytest.approx(journal.state.elapsed, rel=0.25)
    assert estimate_remaining(plan, journal.state) == 0
