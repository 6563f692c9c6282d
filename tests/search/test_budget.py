"""Named budgets, and fitting a budget to a time."""

import pytest

from orchestrator.search.budget import MIN_CONFIRMED_STEPS, BudgetPlanner
from orchestrator.search.cost_model import CostModel


def plan_timed_budget(plan, step_seconds, stored_budget=None):
    """Return the budget for 1,200 seconds on two workers."""
    config, frames = plan.example_configs[0], plan.domains.frames
    cost = CostModel.from_step_time(step_seconds, config, frames)
    planner = BudgetPlanner(plan.spec.search, config, frames, slot_count=2, cost=cost)
    return planner.plan_budget(name=None, max_trials=None, max_seconds=1200, confirm=True, stored=stored_budget)


def test_default_budget_is_quick_only_on_synthetic_data(create_plan):
    assert create_plan("backbone", data=None).spec.budget.name == "quick"
    assert create_plan("backbone").spec.budget.name == "standard"


def test_paper_budget_selects_paper_recipe_and_epoch_count(create_plan):
    spec = create_plan("backbone", budget="paper").spec
    assert (spec.base_values["train.recipe"], spec.budget.max_steps) == ("paper", 800 * 3)


@pytest.mark.parametrize(("step_seconds", "expected"), [(0.01, (True, 3)), (1.2, (True, 2)), (10, (False, 3))])
def test_slower_step_reduces_confirmation_before_disabling_it(create_plan, step_seconds, expected):
    budget = plan_timed_budget(create_plan("erf_schedule"), step_seconds)
    assert (budget.has_confirmation, budget.confirmation.verdict_seed_count) == expected
    if budget.has_confirmation:
        assert budget.max_steps >= MIN_CONFIRMED_STEPS


def test_resumed_timed_sweep_keeps_budget_at_another_step_time(create_plan):
    plan = create_plan("erf_schedule")
    stored_budget = plan_timed_budget(plan, 1.2)
    assert plan_timed_budget(plan, 0.01, stored_budget) == stored_budget
