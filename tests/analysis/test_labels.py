"""Each number is shown under the label of the candidate that it belongs to."""

from statistics import mean

import pytest

from orchestrator.analysis.units import format_distinct_labels
from orchestrator.analysis.verdict import compute_verdict
from tests.analysis.simulated_sweeps import (
    LEARNING_RATE_SPACE,
    SHORT_TRAINING,
    simulate_confirmation,
    simulate_noisy_search,
)
from tests.helpers import simulate_search


def test_selection_bias_names_top_ranked_trial_when_another_wins(create_plan):
    plan = create_plan(LEARNING_RATE_SPACE, set=SHORT_TRAINING)
    journal = simulate_search(plan, lambda config, steps: {0.05: 0.9, 0.04: 0.8}.get(config["train.lr"], 0.5))
    simulate_confirmation(plan, journal, lambda config: 0.8 if config["train.lr"] == 0.04 else 0.4)
    verdict = compute_verdict(plan.spec, journal.state)
    replicates = [replicate for replicate in journal.state.replicates if replicate.config["train.lr"] == 0.05]
    expected_bias = 0.9 - mean(replicate.results[-1].scores["iou"] for replicate in replicates)
    assert (verdict.winner.label, verdict.search_leader) == ("lr=0.04", "lr=0.05")
    assert verdict.flattery == pytest.approx(expected_bias)
    assert verdict.sentence.endswith(
        f"The search ranked lr=0.05 first, with a validation IoU that was {100 * expected_bias:.1f} above "
        "its own mean on new seeds."
    )


def test_close_values_get_distinct_labels(create_plan):
    plan = create_plan("search: {train.lr: [0.015, 0.01501]}", set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan)
    simulate_confirmation(plan, journal)
    findings = compute_verdict(plan.spec, journal.state).findings
    assert [finding.label for finding in findings] == ["lr=0.015", "lr=0.01501"]


def test_labels_use_full_keys_only_where_short_keys_collide():
    assert format_distinct_labels([{"model.depth": 1}, {"train.depth": 1}]) == ["model.depth=1", "train.depth=1"]
    assert format_distinct_labels([{"train.lr": 1 / 3}] * 2) == ["lr=0.333"] * 2
