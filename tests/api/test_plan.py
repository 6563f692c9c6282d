"""Validating a sweep's options and planning it."""

import pytest

from orchestrator import InputError
from orchestrator.api.dry_run import estimate_plans
from orchestrator.experiment.journal import Journal
from tests.helpers import TINY_CONFIG, simulate_search, write_dataset


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ("erf_schedul", {}, "Did you mean erf_schedule"),
        ("backbone", {"set": {"model.chanels": 8}}, "Did you mean model.channels"),
        ("backbone", {"set": {"lr": 1}}, "Did you mean train.lr"),
        ("backbone", {"set": {"train.lr": "-1"}}, "train.lr cannot be -1"),
        ("backbone", {"set": {"train.lr": "nan"}}, "train.lr cannot be nan"),
        ("backbone", {"set": {"train.steps": True}}, "expected a number"),
        ("backbone", {"set": {"model.schedule": "1/2"}}, "has 2 parts"),
        ("backbone", {"time": "20"}, "with its unit"),
        ("backbone", {"trials": 0}, "--trials cannot be 0"),
        ("backbone", {"budget": "standrd"}, "Did you mean standard"),
        ("backbone", {"objectives": ["miou"]}, "Did you mean"),
        ("backbone", {"limits": {"params": "10"}}, "above the limit of 10"),
        ("backbone", {"data": "no/such/directory"}, "is not a directory"),
        ("erf_schedule", {"set": {"model.name": "mshnet"}}, "mshnet has no key model.schedule"),
        ("backbone", {"set": {"model.ssr.tau": 0.5}}, "model.ssr.tau would have no effect: model.ssr is off"),
        ("search: {model.ssr.tau: [0.1, 0.2]}", {}, "no effect"),
        ("search: {train.mining: [0, 1]}", {"set": {"train.crop": 0}}, "no effect: train.crop is 0"),
        ("rows: [{model.stages: 2}, {model.stages: 2, model.schedule: 1/2}]", {}, "Not every row"),
        ("extends: rfonet_table4\nsearch: {train.lr: [1, 2]}", {}, "takes no search"),
        ("backbone", {"rank_on": "target"}, "needs a --target"),
        ("serach: {}", {}, "Did you mean search"),
        ("search: {train.lr: {low: 1, hgh: 2}}", {}, "Did you mean high"),
        ("search: {train.lr: {low: 2, high: 1}}", {}, "low must be less than high, got low=2, high=1"),
        ("search: {train.lr: {low: 1}}", {}, "train.lr.high"),
        ("search: {train.lr: 1e-3}", {}, "put it under set"),
        ("search: {model.channels: [8, 0]}", {}, "model.channels cannot be 0"),
        ("search: {model.norm: {low: 1, high: 2}}", {}, "not a number"),
        ("search: {model.schedule: [1, 2, 1]}", {}, r"Write \[1-2-1\]"),
        ("search: {model.schedule: {families: [ascendng]}}", {}, "Did you mean ascending"),
        ("search:\n  train.lr: [1]\n  train.lr: [2]", {}, "line 3 gives train.lr a second time"),
        ("search: {train.lr: {choice: [1], when: {train.lr: 1}}}", {}, "form a cycle: train.lr -> train.lr"),
        ("search: {train.lr: {choice: [1], when: {model.nrom: batch}}}", {}, "Did you mean model.norm"),
        ("search: {train.lr: {choice: [1, 2], when: {model.norm: group}}}", {}, "train.lr would never be searched"),
        ("search: {train.lr: [1, 2]}\nstart: [{train.lr: 3}]", {}, "not among the searched"),
        ("search: {train.lr: {low: 1, high: 2}}", {"sampler": "grid"}, "give it a step"),
        ("search: [unclosed", {}, "not valid YAML"),
        ("# set: nothing", {}, "the file is empty"),
        ("set: {model: {channels: 8}, model.channels: 4}", {}, "model.channels is given twice: 8 and 4"),
        ("search: {model: {channels: [8]}, model.channels: [4]}", {}, "model.channels is given twice"),
        ("set: {train.steps: 1.25e1}", {}, "train.steps cannot be 12.5"),
        ("extends: space.yaml", {}, "extends itself"),
        ("set: &loop {model: *loop}", {}, "exceeds the limit"),
    ],
)
def test_invalid_input_is_rejected_before_any_write(create_plan, tmp_path, space, options, message):
    with pytest.raises(InputError, match=message):
        create_plan(space, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "options", [{"storage": "s3://key:hunter2/x@bucket/a"}, {"tracking_uri": "https://me:hunter2@mlflow"}]
)
def test_uri_with_password_is_rejected_without_showing_it(create_plan, options):
    with pytest.raises(InputError, match="holds a password") as error:
        create_plan("backbone", **options)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("option", ["out", "storage"])
def test_location_with_other_files_is_rejected(create_plan, tiny_dataset, option):
    with pytest.raises(InputError, match="already holds other files"):
        create_plan("backbone", **{option: tiny_dataset})


def test_fixed_key_is_removed_from_extended_preset(create_plan):
    space = "extends: backbone\nset: {model.stages: 2}\nsearch: {train.lr: [0.1, 0.2]}"
    plan = create_plan(space, set={"model.blocks": "1"})
    assert list(plan.spec.search.parameters) == ["model.channels", "train.lr"]
    assert plan.candidate_count == 10


def test_paper_recipe_sets_base_learning_rate(create_plan):
    assert create_plan("backbone", set={"train.recipe": "paper"}).spec.base_values["train.lr"] == 1e-4


def test_target_enlarges_crops_unless_batch_is_configured(create_plan, other_dataset):
    def get_crop_and_batch_size(**options):
        values = create_plan("rfonet", **options).spec.base_values
        return values["train.crop"], values["train.batch_size"]

    assert get_crop_and_batch_size() == (32, 16)
    assert get_crop_and_batch_size(target=other_dataset) == (64, 4)
    assert get_crop_and_batch_size(target=other_dataset, set={"train.batch_size": 8}) == (32, 8)
    assert get_crop_and_batch_size(target=other_dataset, budget="paper") == (0, 8)


@pytest.fixture
def stored_plan(create_plan):
    """A plan whose spec is in the output directory."""
    plan = create_plan("backbone", budget="quick", set={"train.lr": 0.01})
    plan.directory.write_spec(plan.spec)
    return plan


@pytest.fixture
def started_plan(stored_plan):
    """A stored plan whose sweep has one trial."""
    journal = Journal(stored_plan.directory.journal_path)
    simulate_search(stored_plan, lambda config, steps: 0.5, journal, max_task_count=1)
    return stored_plan


def test_sweep_without_trials_is_replaced_only_by_different_search(create_plan, stored_plan):
    assert create_plan("backbone", set={"train.lr": 0.01}).spec.id == stored_plan.spec.id
    assert create_plan("backbone").spec.id != stored_plan.spec.id


def test_resume_with_changed_options_lists_differences(create_plan, started_plan):
    with pytest.raises(InputError, match=r"seed: was 0, now 1\n.*train.lr: was 0.01, now 0.03"):
        create_plan("backbone", seed=1, set={"train.lr": 0.03})


def test_resume_with_changed_dataset_is_rejected(create_plan, started_plan, tmp_path):
    with pytest.raises(InputError, match="digest"):
        create_plan("backbone", data=write_dataset(tmp_path / "other"), set={"train.lr": 0.01})


def test_resume_with_larger_budget_keeps_stored_rungs(create_plan, started_plan):
    stored_budget = started_plan.spec.budget
    budget = create_plan("backbone", budget="standard", set={"train.lr": "1e-2"}).spec.budget
    assert budget.is_larger_than(stored_budget)
    assert (budget.rungs[:3], budget.val_fractions[:3]) == (stored_budget.rungs, stored_budget.val_fractions)


def test_dry_run_counts_and_measures_candidates(create_plan, tmp_path):
    estimate = estimate_plans([create_plan("search: {model.schedule: [1-2-1, 1-2-3]}", set=TINY_CONFIG)])
    assert (estimate.candidates, estimate.trials, estimate.params[0]) == (2, 2, estimate.params[1])
    assert estimate.macs[0] < estimate.macs[1]
    assert not (tmp_path / "out").exists()
