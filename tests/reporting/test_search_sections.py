from orchestrator.reporting.search_sections import build_search_sections, format_rank_correlation
from orchestrator.reporting.sweep_results import SweepResults
from tests.analysis.simulated_sweeps import SHORT_TRAINING, simulate_noisy_search


def test_ssr_sweep_plots_tau_and_lambda(create_plan, tiny_dataset, other_dataset):
    config = SHORT_TRAINING | {"model.channels": 4}
    plan = create_plan("ssr", data=[tiny_dataset, other_dataset], trials=3, set=config)
    sweep = SweepResults(plan.directory, plan.spec, simulate_noisy_search(plan).state)
    [section] = [section for section in build_search_sections(sweep) if "SSR" in section.title]
    assert len(section.plots) == 1


def test_rank_correlation_uses_common_keys():
    first = {0: 10, 1: 20, 2: 30, 3: 40}
    assert format_rank_correlation(first, {0: 3, 1: 2, 2: 1, 9: 5}) == "-1.00 (3 trials)"
    assert format_rank_correlation(first, {0: 3, 1: 2}) == "too few trials (2)"
    assert format_rank_correlation(first, {0: 1, 1: 1, 2: 1}) == "all tied (3 trials)"
