"""The confirmation and its verdict, on simulated scores."""

import random
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from orchestrator.analysis.verdict import compute_verdict
from orchestrator.data.domains import count_frames
from orchestrator.experiment.journal import Journal
from orchestrator.search.confirmation import Confirmation
from orchestrator.tasks import Phases
from tests.analysis.simulated_sweeps import (
    LEARNING_RATE_SPACE,
    SHORT_TRAINING,
    simulate_confirmation,
    simulate_noisy_search,
)
from tests.helpers import simulate_search


def skip_search_and_checkpoint_setup(monkeypatch, directory):
    """Skip the sampler and the file operations, which decide nothing in a confirmation and take half of its time."""
    retention = SimpleNamespace(
        on_task_end=lambda trial: None, pop_trial_to_restore=lambda: None, evict_checkpoints=lambda: None
    )
    monkeypatch.setattr("orchestrator.search.coordinator.Exploration", lambda *arguments: None)
    monkeypatch.setattr("orchestrator.search.coordinator.CheckpointRetentionPolicy", lambda *arguments: retention)
    monkeypatch.setattr("tempfile.TemporaryDirectory", lambda: nullcontext(str(directory)))


@pytest.mark.parametrize("test_noise", [0.002, 0.02])
def test_equal_candidates_give_nominal_error_rate_and_coverage(create_plan, monkeypatch, tmp_path, test_noise):
    plan = create_plan(LEARNING_RATE_SPACE, budget="quick", set=SHORT_TRAINING)
    trials = simulate_noisy_search(plan).state.trials
    skip_search_and_checkpoint_setup(monkeypatch, tmp_path)
    rng = random.Random(0)
    verdicts = []
    for _ in range(1000):
        journal = Journal()
        journal.state.trials += trials
        simulate_confirmation(plan, journal, rng=rng, test_noise=test_noise)
        verdicts.append(compute_verdict(plan.spec, journal.state))
    gains = [verdict.findings[1].difference.gain for verdict in verdicts]
    scores = [verdict.winner.scores["iou"] for verdict in verdicts]
    better_rate = np.mean([verdict.call == "better" for verdict in verdicts])
    gain_coverage = np.mean([gain.low <= 0 <= gain.high for gain in gains])
    score_coverage = np.mean([score.low <= 0.6 <= score.high for score in scores])
    print(f"better: {better_rate:.1%}, difference covered: {gain_coverage:.1%}, score covered: {score_coverage:.1%}")
    assert better_rate <= 0.05
    assert 0.93 <= gain_coverage <= 0.97
    assert 0.93 <= score_coverage <= 0.97


def test_much_better_candidate_wins(create_plan):
    def get_true_iou(config):
        return 0.85 if config["train.lr"] == 0.03 else 0.5

    plan = create_plan(LEARNING_RATE_SPACE, set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan, get_true_iou)
    simulate_confirmation(plan, journal, get_true_iou)
    verdict = compute_verdict(plan.spec, journal.state)
    assert (verdict.winner.values, verdict.call) == ({"train.lr": 0.03}, "better")
    assert "Its IoU differs from that of the default config by +3" in verdict.sentence


def test_stages_run_in_order_on_their_own_seeds(create_plan):
    plan = create_plan(LEARNING_RATE_SPACE, set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan)
    task_kinds = simulate_confirmation(plan, journal)
    assert task_kinds == sorted(task_kinds, key=["selection", "verdict", "test"].index)
    seeds = {replicate.seed for replicate in journal.state.replicates}
    assert len(seeds) == len({(replicate.stage, replicate.seed) for replicate in journal.state.replicates}) == 2 + 5
    assert plan.spec.search.seed not in seeds


def test_adding_seeds_trains_only_new_seeds_and_keeps_winner(create_plan):
    plan = create_plan(LEARNING_RATE_SPACE, budget="quick", set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan)
    simulate_confirmation(plan, journal)
    expected_values = compute_verdict(plan.spec, journal.state).winner.values
    task_kinds = simulate_confirmation(plan, journal, rng=random.Random(1), phases=Phases(search=False, seed_count=5))
    assert task_kinds == ["verdict"] * 4 + ["test"] * 4
    winner = compute_verdict(plan.spec, journal.state).winner
    assert (winner.values, winner.seeds) == (expected_values, 5)


def test_extending_search_invalidates_verdict(create_plan):
    plan = create_plan(LEARNING_RATE_SPACE, budget="quick", trials=3, set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan)
    simulate_confirmation(plan, journal)
    assert compute_verdict(plan.spec, journal.state)
    simulate_search(create_plan(LEARNING_RATE_SPACE, trials=6, set=SHORT_TRAINING), lambda config, steps: 0.7, journal)
    assert compute_verdict(plan.spec, journal.state) is None


def test_schedule_sweep_compares_sorted_reference_and_other_families(create_plan):
    plan = create_plan("erf_schedule", trials=20, set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan)
    simulate_confirmation(plan, journal)
    findings = compute_verdict(plan.spec, journal.state).findings
    assert [finding.values for finding in findings if "sorted" in finding.roles] == [{"model.schedule": "1-1-2"}]
    assert len({finding.family for finding in findings}) >= 4


@pytest.fixture
def confirmed_rows(create_plan):
    """The state and the findings of a space of nine rows, of which the one with 32 channels diverges."""

    def get_true_iou(config):
        return None if config["model.channels"] == 32 else 0.6

    plan = create_plan("rfonet_table8", set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan, get_true_iou)
    simulate_confirmation(plan, journal, get_true_iou)
    return journal.state, compute_verdict(plan.spec, journal.state).findings


def test_diverged_row_is_only_significant_difference(confirmed_rows):
    _, (_, *rows) = confirmed_rows
    assert [row.values for row in rows if row.difference.call != "cannot tell"] == [{"model.channels": 32}]


def test_rows_get_bonferroni_intervals_on_test_split(confirmed_rows):
    state, (reference, *rows) = confirmed_rows

    def list_test_ious(finding):
        replicates = [trial for trial in state.replicates if trial.test_result and trial.values == finding.values]
        return [replicate.test_result.scores["iou"] for replicate in replicates]

    assert (len(rows), {row.split for row in rows}) == (8, {"test"})
    expected = stats.ttest_rel(list_test_ious(rows[0]), list_test_ious(reference)).confidence_interval(1 - 0.05 / 8)
    assert (rows[0].difference.gain.low, rows[0].difference.gain.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("remaining_seconds", "selection_seed_count", "verdict_seed_count"),
    [(1000, 2, 3), (100, 2, 2), (70, 1, 2), (40, 1, None)],
)
def test_confirmation_shrinks_to_fit_time_limit(
    create_plan, remaining_seconds, selection_seed_count, verdict_seed_count
):
    plan = create_plan(LEARNING_RATE_SPACE, budget="quick", set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan, lambda config: 10 * config["train.lr"])
    deadline = journal.state.elapsed + remaining_seconds
    plan.spec.budget.max_seconds = deadline + plan.spec.budget.finalization_seconds
    task_kinds = simulate_confirmation(plan, journal, phases=Phases())  # the time limit applies only with a search
    verdict = compute_verdict(plan.spec, journal.state)
    assert task_kinds.count("selection") == 3 * selection_seed_count
    assert (verdict.winner.seeds if verdict else None) == verdict_seed_count
    assert journal.state.elapsed <= deadline


@pytest.mark.parametrize(("max_seconds", "expected"), [(150, 1.1 * 10 * 9), (400, 220), (4000, 1.1 * 24 * 9)])
def test_reserved_time_grows_for_extra_seeds(create_plan, max_seconds, expected):
    """The selection takes 4 trainings of 9 seconds, and each seed of the verdict takes 2 more."""
    plan = create_plan(LEARNING_RATE_SPACE, budget="quick", set=SHORT_TRAINING)
    journal = simulate_noisy_search(plan)
    # The limits of `--time` alone. With that option, the confirmation's size would depend on this machine's speed.
    plan.spec.budget.max_trials, plan.spec.budget.max_seconds = None, max_seconds
    confirmation = Confirmation(plan.spec, journal, count_frames(plan.domains.frames), "")
    assert confirmation.estimate_reserved_seconds(max_seconds, slot_count=1) == pytest.approx(expected)
