"""Promotion, resuming and time limits, on simulated searches."""

import math
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.analysis.summary import build_summary
from orchestrator.experiment.events import StartEvent
from orchestrator.experiment.journal import Journal
from orchestrator.search.rungs import plan_rungs
from tests.helpers import simulate_search

NINE_STEPS = {"train.steps": 9}  # the rungs are 1, 3 and 9
LEARNING_RATE_SPACE = "search: {train.lr: {low: 1e-4, high: 1, log: true}}"


def get_random_score(config, steps):
    return random.Random(f"{config}{steps}").random()


def list_promotions(plan, first_scores):
    """Return the number of each trial that leaves the first rung, with the count of trials at that time."""
    journal, promotions, remaining_scores = Journal(), [], iter(first_scores)
    trials = journal.state.trials

    def get_score(config, steps):
        if steps == 3:
            number = next(trial.number for trial in trials if trial.config == config)
            promotions.append((number, len(trials)))
        return next(remaining_scores) if steps == 1 else 0.5

    simulate_search(plan, get_score, journal)
    return promotions


def list_values_and_steps(journal):
    return [(trial.values, trial.steps) for trial in journal.state.trials]


def test_promotion_requires_three_results(create_plan):
    plan = create_plan(LEARNING_RATE_SPACE, trials=4, set=NINE_STEPS)
    assert list_promotions(plan, [0.9, 0.5, 0.1, 0.1])[0] == (0, 3)


def test_paused_trial_is_promoted_later(create_plan):
    plan = create_plan(LEARNING_RATE_SPACE, trials=7, set=NINE_STEPS)
    assert list_promotions(plan, [0.5, 0.6, 0.1, 0.1, 0.2, 0.3, 0.1]) == [(1, 3), (0, 6)]


@pytest.mark.parametrize(("objectives", "expected_number"), [(["iou"], 0), (["f1", "params"], 0), (["iou", "fa"], 1)])
def test_lower_rung_ranks_by_peak_iou_unless_objective_uses_fixed_threshold(create_plan, objectives, expected_number):
    scores = [{"iou": iou, "f1": iou, "peak_iou": peak, "fa": 0} for iou, peak in ((0, 0.4), (0.3, 0.3), (0.2, 0.2))]
    remaining_scores = iter([*scores, scores[0]])
    plan = create_plan(LEARNING_RATE_SPACE, trials=3, set=NINE_STEPS, objectives=objectives)
    state = simulate_search(plan, lambda config, steps: next(remaining_scores), max_task_count=4).state
    assert [trial.number for trial in state.trials if trial.steps == 3] == [expected_number]


def test_last_rung_ranks_by_iou(create_plan):
    def get_scores(config, steps):
        return {"iou": config["train.lr"], "peak_iou": 1 - config["train.lr"]}

    plan = create_plan("search: {train.lr: [0.1, 0.2]}", set=NINE_STEPS)
    state = simulate_search(plan, get_scores).state
    assert build_summary(plan.directory, plan.spec, state).best["train.lr"] == 0.2


@pytest.mark.parametrize("score", [0.0, 0.4, math.nan])
def test_tied_or_nan_trials_are_promoted_only_after_last_trial(create_plan, score):
    plan = create_plan(LEARNING_RATE_SPACE, trials=9, set=NINE_STEPS)
    assert list_promotions(plan, [score] * 9) == [(0, 9), (1, 9)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(trial_count=st.integers(1, 25), slot_count=st.integers(1, 5), max_task_count=st.integers(1, 25))
def test_resumed_sweep_trains_each_trial_once(create_plan, trial_count, slot_count, max_task_count):
    plan = create_plan(LEARNING_RATE_SPACE, trials=trial_count, set=NINE_STEPS)
    journal = simulate_search(plan, get_random_score, max_task_count=max_task_count, slot_count=slot_count)
    journal.append_event(StartEvent())
    trials = simulate_search(plan, get_random_score, journal, slot_count=slot_count).state.trials
    assert len({trial.values["train.lr"] for trial in trials}) == len(trials) == trial_count
    assert all([result.steps for result in trial.results] in ([1], [1, 3], [1, 3, 9]) for trial in trials)
    assert sum(trial.steps == 9 for trial in trials) >= min(2, trial_count)


def test_resumed_sweep_equals_uninterrupted_sweep(create_plan, tmp_path):
    plan = create_plan("erf_schedule", trials=16, set=NINE_STEPS)
    path = tmp_path / "record.jsonl"
    simulate_search(plan, get_random_score, Journal(path), max_task_count=13)
    with path.open("a") as file:
        file.write('{"event": "resu')
    simulate_search(plan, get_random_score, Journal(path))
    resumed = list_values_and_steps(Journal(path))
    assert resumed == list_values_and_steps(simulate_search(plan, get_random_score))
    assert resumed[0][0] == {"model.schedule": "1-2-1"}


@pytest.mark.parametrize("slot_count", [1, 2, 4])
def test_timed_sweep_completes_top_ranked_trials_in_time(create_plan, slot_count):
    plan = create_plan(LEARNING_RATE_SPACE, time="1000s", set={"train.steps": 270}, confirm=False)
    state = simulate_search(plan, get_random_score, slot_count=slot_count).state
    assert 930 < state.elapsed <= 1000
    assert sum(trial.steps == 270 for trial in state.trials) >= 2
    assert state.end.reason == "time"


def test_searched_step_count_limits_its_trial(create_plan):
    plan = create_plan("search: {train.steps: [2, 5, 9]}")
    state = simulate_search(plan, lambda config, steps: config["train.steps"] / 10).state
    assert {trial.values["train.steps"]: trial.steps for trial in state.trials} == {2: 1, 5: 5, 9: 9}


def test_every_row_is_fully_trained_under_each_budget(create_plan):
    def get_score(config, steps):
        return config["model.channels"] / 100

    plan = create_plan("rfonet_table8", budget="quick")
    plan.directory.write_spec(plan.spec)
    journal = simulate_search(plan, get_score)
    simulate_search(create_plan("rfonet_table8", budget="standard"), get_score, journal)
    assert [[result.steps for result in trial.results] for trial in journal.state.trials] == [[200, 2700]] * 9


@pytest.mark.parametrize(
    ("max_steps", "stored_rungs", "expected"),
    [
        (2700, [], [100, 300, 900, 2700]),
        (2700, [40, 120, 360], [40, 120, 360, 900, 2700]),
        (100, [40, 120, 360], [40, 120, 360]),
        (2, [], [2]),
    ],
)
def test_planned_rungs_keep_stored_rungs(max_steps, stored_rungs, expected):
    assert plan_rungs(max_steps, stored_rungs) == expected
