"""The candidates that simulated searches generate."""

import math
import random

import pytest

from orchestrator.analysis.summary import build_summary
from orchestrator.experiment.journal import Journal
from orchestrator.search.generator import RANDOM_TRIAL_INTERVAL, SAMPLERS
from orchestrator.tasks import TaskFailure
from tests.helpers import simulate_search

NINE_STEPS = {"train.steps": 9}
LEARNING_RATE_SPACE = "search: {train.lr: {low: 1e-4, high: 1, log: true}}"


def get_random_score(config, steps):
    return random.Random(f"{config}{steps}").random()


def compute_unimodal_score(config, steps):
    """Return a score that is highest at a learning rate of 1e-3."""
    return steps / 9 / (1 + math.log10(config["train.lr"] / 1e-3) ** 2)


def list_model_based_trials(state, first_number):
    return [trial for trial in state.trials[first_number:] if trial.number % RANDOM_TRIAL_INTERVAL]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_finite_space_is_exhausted_without_duplicate_configs(create_plan, sampler):
    space = """
    search:
      model.schedule: {families: [v, w, f], depths: [1, 2, 3]}
      train.crop: [0, 32]
      train.mosaic: [true, false]
    """
    plan = create_plan(space, trials=100, sampler=sampler, set=NINE_STEPS)
    state = simulate_search(plan, get_random_score, slot_count=2).state
    assert len(state.trials) == plan.candidate_count == 4 * 3
    assert state.end.reason == "exhausted"


@pytest.mark.parametrize("seed", range(6))
def test_sampler_converges_to_optimum_despite_divergence(create_plan, seed):
    def get_score(config, steps):
        return None if config["train.lr"] > 0.05 else compute_unimodal_score(config, steps)

    state = simulate_search(create_plan(LEARNING_RATE_SPACE, trials=24, seed=seed, set=NINE_STEPS), get_score).state
    exponents = [math.log10(trial.values["train.lr"]) for trial in list_model_based_trials(state, 8)]
    assert sum(abs(exponent + 3) < 0.7 for exponent in exponents) >= 9  # of 11; random sampling gives 4


def test_sampler_generalizes_to_unseen_schedules(create_plan):
    def get_depth(config):
        return max(map(int, config["model.schedule"].split("-")))

    plan = create_plan("erf_schedule", trials=25, set=NINE_STEPS)
    state = simulate_search(plan, lambda config, steps: 1 / (1 + get_depth(config))).state
    assert sum(get_depth(trial.config) <= 2 for trial in list_model_based_trials(state, 10)) >= 8  # of 10


@pytest.mark.parametrize("sampler", ["structured", "tpe"])
def test_sampler_avoids_region_of_failed_trials(create_plan, sampler):
    def get_score(config, steps):
        if config["train.bce"] > 50:
            return TaskFailure("failed", "MemoryError", "out of memory")
        return 0.5 + config["train.bce"] % 1e-3

    plan = create_plan("search: {train.bce: {low: 0, high: 100}}", trials=40, sampler=sampler, set=NINE_STEPS)
    trials = list_model_based_trials(simulate_search(plan, get_score).state, 15)
    assert len(trials) == 16
    assert sum(bool(trial.failure) for trial in trials) <= 3  # random sampling gives 8


def test_limit_rejects_candidates_before_training(create_plan):
    plan = create_plan("backbone", trials=100, limits={"params": "0.1M"}, set=NINE_STEPS)
    trials = simulate_search(plan, get_random_score).state.trials
    sizes = {tuple(trial.values[f"model.{key}"] for key in ("stages", "channels", "blocks")) for trial in trials}
    assert sizes == {(2, 8, 1), (2, 8, 2), (2, 12, 1)}


@pytest.mark.parametrize("sampler", ["structured", "tpe"])
def test_multi_objective_search_prunes_trials_and_finds_pareto_front(create_plan, sampler):
    def get_score(config, steps):
        return compute_unimodal_score(config, steps) * config["model.channels"] / 8

    space = "search: {model.channels: [2, 4, 8], train.lr: [0.02, 1e-3, 1e-5, 0.5]}"
    plan = create_plan(space, objectives=["iou", "params"], sampler=sampler, set=NINE_STEPS)
    state = simulate_search(plan, get_score).state
    front = [state.trials[number].values for number in build_summary(plan.directory, plan.spec, state).pareto_front]
    assert front == [{"model.channels": channels, "train.lr": 1e-3} for channels in (8, 4, 2)]
    assert sum(trial.steps == 1 for trial in state.trials) >= 4


def test_warm_start_points_follow_default_in_order_of_dataset_similarity(create_plan, tmp_path):
    for dataset, learning_rate in (("synthetic-land", 0.006), ("synthetic-sky", 0.002)):
        space = f"search: {{train.lr: [{learning_rate}]}}"
        earlier_plan = create_plan(space, data=dataset, out=tmp_path / dataset, set=NINE_STEPS)
        earlier_plan.directory.write_spec(earlier_plan.spec)
        simulate_search(earlier_plan, get_random_score, Journal(earlier_plan.directory.journal_path))
    locations = [tmp_path / "synthetic-land", tmp_path / "synthetic-sky"]
    plan = create_plan(LEARNING_RATE_SPACE, data="synthetic-sky", warm_start=locations, trials=3, set=NINE_STEPS)
    trials = simulate_search(plan, get_random_score).state.trials
    assert [trial.values["train.lr"] for trial in trials] == [0.015, 0.002, 0.006]


def test_space_may_search_models_with_different_keys(create_plan):
    plan = create_plan("search: {model.name: [rfonet, mshnet], model.schedule: [1-2, 2-1]}")
    state = simulate_search(plan, lambda config, steps: 0.5).state
    rows = build_summary(plan.directory, plan.spec, state).trials
    expected = {("rfonet", "1-2"), ("rfonet", "2-1"), ("mshnet", None)}
    assert {(row["model.name"], row["model.schedule"]) for row in rows} == expected
