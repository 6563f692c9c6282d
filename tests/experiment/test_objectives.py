"""Ordering scores on several objectives."""

import operator

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.experiment.objectives import compute_pareto_ranks


def build_rows_strategy(objective_count):
    return st.lists(st.tuples(*[st.integers(0, 4)] * objective_count), min_size=1, max_size=30)


@given(st.integers(2, 4).flatmap(build_rows_strategy))
def test_pareto_rank_is_one_above_highest_dominating_rank(rows):
    ranks = dict(zip(rows, compute_pareto_ranks(np.array(rows, float)), strict=True))
    for row in rows:
        dominating_ranks = [ranks[other] for other in rows if other != row and all(map(operator.ge, other, row))]
        assert ranks[row] == max(dominating_ranks, default=-1) + 1
