"""The ordering of trials within a rung and across rungs."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from orchestrator.experiment.events import FailureEvent, ResultEvent
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.ranking import RungRanking, rank_rungs, rank_trials
from tests.helpers import TINY_CONFIG

TIED_SCORES = st.lists(st.sampled_from([0.1, 0.2, 0.3, 0.4]), min_size=1, max_size=20)


@pytest.fixture
def spec(create_plan):
    """A spec with rungs at 1, 3 and 9 steps."""
    return create_plan("search: {train.lr: [0.1, 0.2]}", set=TINY_CONFIG | {"train.steps": 9}).spec


def build_result(scores, rung=1, steps=None):
    return ResultEvent(rung=rung, steps=steps or rung, scores=scores, frame_count=1, seconds=1, losses=[])


def build_ranking(scores, objectives=("iou",)):
    return RungRanking(1, objectives, dict(enumerate(map(build_result, scores))))


def add_trial(journal, iou, rungs):
    trial = journal.add_trial({}, {}, [], seed=0)
    for rung in rungs:
        journal.append_event(build_result({"iou": iou, "peak_iou": 1 - iou}, rung), trial)
    return trial


@pytest.mark.parametrize(("objective", "direction"), [("iou", 1), ("fa", -1)])
@given(values=TIED_SCORES)
def test_percentiles_match_scipy_mean_ranks(objective, direction, values):
    ranking = build_ranking([{"iou": value, "fa": value} for value in values], [objective])
    expected = 100 * (rankdata(direction * np.array(values)) - 0.5) / len(values)
    assert ranking.percentiles == pytest.approx(dict(enumerate(expected)))


def test_tied_trials_keep_their_order():
    assert build_ranking([{"iou": iou} for iou in (0.2, 0.5, 0.2, 0.5)]).ranked_numbers == [1, 3, 0, 2]


def test_nan_and_empty_predictions_tie_for_last():
    scores = [{"iou": 0, "fa": 0}, {"iou": 0.5, "fa": math.nan}, {"iou": 0.1, "fa": 0.9}, {"iou": 0.1, "fa": 0.8}]
    assert build_ranking(scores, ["fa"]).percentiles == {0: 25, 1: 25, 2: 62.5, 3: 87.5}


def test_pareto_front_ranks_before_dominated_trial_with_higher_iou():
    scores = [{"iou": iou, "params": params} for iou, params in ((0.2, 1), (0.8, 9), (0.9, 5), (0, 0))]
    ranking = build_ranking(scores, ["iou", "params"])
    assert (ranking.pareto_front, ranking.ranked_numbers) == ([2, 0], [2, 0, 1, 3])


def test_single_objective_has_no_pareto_front():
    assert build_ranking([{"iou": 0.5}]).pareto_front == []


def test_only_lower_rungs_rank_by_peak_iou(spec):
    journal = Journal()
    for iou in (0.2, 0.7):
        add_trial(journal, iou, [1, 3, 9])
    assert [ranking.ranked_numbers for ranking in rank_rungs(journal.state.trials, spec)] == [[0, 1], [0, 1], [1, 0]]


def test_result_before_end_of_rung_is_not_ranked_there(spec):
    journal = Journal()
    trial = add_trial(journal, 0.5, [1])
    journal.append_event(build_result({"iou": 0.5, "peak_iou": 0.5}, rung=3, steps=2), trial)
    assert [ranking.ranked_numbers for ranking in rank_rungs(journal.state.trials, spec)] == [[0], [], []]


def test_trials_rank_by_rung_then_score_without_failures(spec):
    journal = Journal()
    add_trial(journal, 0.8, [1])
    add_trial(journal, 0.1, [1, 3])
    add_trial(journal, 0.9, [1])
    add_trial(journal, 0.9, [])
    journal.append_event(FailureEvent(kind="diverged", message="NaN"), add_trial(journal, 0.9, [1, 3]))
    assert [trial.number for trial in rank_trials(journal.state.trials, spec)] == [1, 2, 0]
