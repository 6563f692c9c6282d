import pytest

from orchestrator.reporting.comparison import render_comparison
from orchestrator.reporting.sweep_results import SweepResults
from tests.analysis.simulated_sweeps import SHORT_TRAINING, simulate_confirmation, simulate_noisy_search
from tests.helpers import simulate_search


def test_comparison_names_challenger_by_distinct_label(create_plan):
    plan = create_plan("search: {train.lr: [0.015, 0.01501]}", set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan)
    simulate_confirmation(plan, journal)
    sweep = SweepResults(plan.directory, plan.spec, journal.state)
    assert f"<td>lr=0.01501: {sweep.summary.verdict.call}</td>" in render_comparison([sweep, sweep]).decode()


@pytest.mark.parametrize(
    ("spaces", "expected"),
    [
        (["search: {train.lr: [0.02001, 0.01]}", "search: {train.lr: [0.02002, 0.01]}"], "lr=0.02001; lr=0.02002"),
        (["resunet", "mshnet"], "name=resunet; name=mshnet"),
    ],
)
def test_comparison_distinguishes_different_winners(create_plan, spaces, expected):
    sweeps = []
    for space in spaces:
        plan = create_plan(space, set=SHORT_TRAINING)
        journal = simulate_search(plan, lambda config, steps: config["train.lr"])
        sweeps.append(SweepResults(plan.directory, plan.spec, journal.state))
    assert f"The winners differ: {expected}." in render_comparison(sweeps).decode()
