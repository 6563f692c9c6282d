import numpy as np

from orchestrator.analysis.statistics import compare_paired_scores, compute_interval


def test_lower_score_is_better_in_negative_direction():
    assert compare_paired_scores([1, 2, 3.1], [5, 6, 7], direction=-1).call == "better"


def test_interval_of_equal_values_has_zero_width():
    assert compute_interval([2, 2]).low == 2


def test_seeds_needed_give_nominal_power():
    rng = np.random.default_rng(0)
    seed_count = compare_paired_scores(np.array([-0.5, 0.5, 1.5]), np.zeros(3)).seeds_needed
    calls = [compare_paired_scores(rng.normal(0.5, 1, seed_count), np.zeros(seed_count)).call for _ in range(500)]
    assert 0.75 < calls.count("better") / len(calls) < 0.87
