"""What the confirmation found. The fields of `Verdict` and `Finding` are keys of `--json`."""

from dataclasses import dataclass
from statistics import mean
from typing import Any, Literal

from orchestrator.analysis.statistics import (
    MAX_SEEDS_NEEDED,
    Difference,
    Interval,
    compare_paired_scores,
    compute_interval,
)
from orchestrator.analysis.units import UNITS, format_distinct_labels
from orchestrator.evaluation.metrics import METRICS
from orchestrator.experiment.events import SELECTION, VERDICT, Role
from orchestrator.experiment.ranking import rank_trials
from orchestrator.experiment.replicates import get_replicate_scores, get_replicates, get_verdict_metric
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.search_spaces.controls import get_config_family

_MIN_PAIRED_SEEDS = 2


@dataclass(frozen=True)
class Finding:
    """One candidate's scores over the verdict's seeds.

    Attributes:
        label: The searched values, as text.
        values: The searched values.
        trial: The number of its trial in the search, if it had one.
        roles: Why it was retrained: `reference`, `finalist`, `row`, `sorted` or `family`.
        family: The family of its ERF schedule, if the schedule is searched.
        split: `test` or `val`.
        seeds: The number of seeds.
        scores: The `mean`, `low` and `high` of each metric's 95% confidence interval.
        difference: The paired `gain` over the reference, with its `call` and the `seeds_needed` to resolve it.
        best_repeat: The row of `repeats.parquet` with its best validation score.
    """

    label: str
    values: dict[str, Any]
    trial: int | None
    roles: list[Role]
    family: str | None
    split: str
    seeds: int
    scores: dict[str, Interval]
    difference: Difference | None
    best_repeat: int | None


@dataclass(frozen=True)
class Verdict:
    """The result of a sweep's confirmation.

    Attributes:
        sentence: The result in words.
        call: How the best challenger compares with the reference: `better`, `worse` or `cannot tell`.
        metric: The metric that decides.
        winner: The candidate with the best mean validation score on the selection seeds.
        findings: The reference, then the best challenger, then the other compared candidates.
        flattery: The selection bias: the search's validation score of `search_leader`, minus its mean on new seeds.
        search_leader: The label of the search's top-ranked candidate, which need not be the winner.
    """

    sentence: str
    call: str | None
    metric: str
    winner: Finding
    findings: list[Finding]
    flattery: float | None
    search_leader: str | None = None


def compute_verdict(spec: Spec, state: ExperimentState) -> Verdict | None:
    """Return None until the confirmation has finished."""
    selection = state.winner
    configs = [candidate.config for candidate in state.candidates]
    pending_configs = [trial.config for trial in state.replicates if trial.stage == VERDICT and trial.pending_rung]
    if not selection or any(config in configs for config in pending_configs):
        return None
    labels = _format_labels(spec, state)
    findings = _compute_findings(spec, state, labels, selection.challenger_index)
    if 0 not in findings or selection.challenger_index not in findings:
        return None
    for index, finding in findings.items():
        replicates = get_replicates(state, state.candidates[index], VERDICT).values()
        failed_count = sum(trial.failure.kind == "failed" for trial in replicates if trial.failure)
        if finding.seeds + failed_count < selection.verdict_seed_count:
            return None

    metric, _ = get_verdict_metric(spec)
    winner, challenger = findings[selection.winner_index], findings[selection.challenger_index]
    sentence = _format_winner(spec, metric, winner, is_reference=selection.winner_index == 0)
    if challenger.difference:
        sentence += " " + _format_comparison(spec, metric, challenger, challenger.difference, challenger is winner)
    selection_bias, leader_label = None, None
    if estimate := _estimate_selection_bias(spec, state, metric):
        leader_index, selection_bias = estimate
        leader_label = labels[leader_index]
        sentence += " " + _format_selection_bias(leader_label, metric, selection_bias)
    call = challenger.difference.call if challenger.difference else None
    return Verdict(sentence, call, metric, winner, list(findings.values()), selection_bias, leader_label)


def get_reference_name(spec: Spec) -> str:
    return "the first row" if spec.search.rows and spec.search.parameters else "the default config"


def _compute_findings(
    spec: Spec, state: ExperimentState, labels: list[str], challenger_index: int
) -> dict[int, Finding]:
    """Return the findings by candidate index, for the candidates that have enough seeds."""
    main_split: Literal["val", "test"] = "test" if spec.search.has_test else "val"
    main_indices = list(dict.fromkeys([0, challenger_index]))
    other_indices = [
        index
        for index, candidate in enumerate(state.candidates)
        if index not in main_indices and candidate.has_role("row", "sorted", "family")
    ]
    findings = {}
    for index in main_indices + other_indices:
        # All rows form one family of comparisons. Otherwise the challenger is one, and the other candidates another.
        if spec.search.rows:
            split, comparison_count = main_split, max(1, len(main_indices) + len(other_indices) - 1)
        elif index in main_indices:
            split, comparison_count = main_split, 1
        else:
            split, comparison_count = "val", len(other_indices)
        if finding := _compute_finding(spec, state, index, labels[index], split, comparison_count):
            findings[index] = finding
    return findings


def _compute_finding(
    spec: Spec, state: ExperimentState, index: int, label: str, split: Literal["val", "test"], comparison_count: int
) -> Finding | None:
    candidate = state.candidates[index]
    metric, direction = get_verdict_metric(spec)
    scores = get_replicate_scores(state, candidate, VERDICT, split)
    reference_scores = get_replicate_scores(state, state.candidates[0], VERDICT, split)
    paired_seeds = sorted(scores.keys() & reference_scores.keys())
    if len(paired_seeds) < _MIN_PAIRED_SEEDS:
        return None
    difference = None
    if index > 0:
        values = [scores[seed][metric] for seed in paired_seeds]
        reference_values = [reference_scores[seed][metric] for seed in paired_seeds]
        difference = compare_paired_scores(values, reference_values, direction, comparison_count)
    replicates = [trial for trial in get_replicates(state, candidate, VERDICT).values() if trial.has_verdict_model]
    best_replicate = max(replicates, key=lambda trial: direction * trial.results[-1].scores[metric], default=None)
    return Finding(
        label=label,
        values=candidate.values,
        trial=candidate.trial_number,
        roles=candidate.roles,
        family=get_config_family(spec.search.parameters, candidate.config),
        split=split,
        seeds=len(scores),
        scores={name: _clip_interval(compute_interval([row[name] for row in scores.values()])) for name in METRICS},
        difference=difference,
        best_repeat=best_replicate.number if best_replicate else None,
    )


def _clip_interval(interval: Interval) -> Interval:
    return Interval(interval.mean, max(0.0, interval.low), min(1.0, interval.high))


def _estimate_selection_bias(spec: Spec, state: ExperimentState, metric: str) -> tuple[int, float] | None:
    """Return the candidate index of the top-ranked trial, and its search score minus its mean on new seeds."""
    trial = next(iter(rank_trials(state.trials, spec)), None)
    if trial is None or not trial.is_complete(spec.budget.max_steps):
        return None
    for index, candidate in enumerate(state.candidates):
        if candidate.trial_number != trial.number:
            continue
        values = []
        for stage in (SELECTION, VERDICT):
            values += [scores[metric] for scores in get_replicate_scores(state, candidate, stage, "val").values()]
        if values:
            return index, trial.results[-1].scores[metric] - mean(values)
    return None


def _format_labels(spec: Spec, state: ExperimentState) -> list[str]:
    labels = format_distinct_labels([candidate.values for candidate in state.candidates])
    return [
        label or ("defaults" if spec.search.parameters else candidate.config[MODEL_NAME_KEY])
        for label, candidate in zip(labels, state.candidates, strict=True)
    ]


def _format_winner(spec: Spec, metric: str, winner: Finding, is_reference: bool) -> str:
    name = f"{get_reference_name(spec)} ({winner.label})" if is_reference and spec.search.parameters else winner.label
    scores = ", ".join(
        f"{UNITS[key].name} {UNITS[key].format_interval(winner.scores[key])} {UNITS[key].suffix}"
        for key in dict.fromkeys([metric, "pd", "fa"])
    )
    if winner.split == "test":
        frames = f"the test split of {spec.search.tested_on}"
    else:
        frames = "the validation split, as there is no test split,"
    return f"The winner is {name}: on {frames} it has {scores}, over {winner.seeds} new seeds."


def _format_comparison(spec: Spec, metric: str, challenger: Finding, difference: Difference, is_winner: bool) -> str:
    unit, reference = UNITS[metric], get_reference_name(spec)
    subject = "Its" if is_winner else f"The best challenger is {challenger.label}. Its"
    gain = unit.format_interval(difference.gain, signed=True)
    text = f"{subject} {unit.name} differs from that of {reference} by {gain}"
    if difference.call != "cannot tell":
        return f"{text}, so it is {difference.call}."
    count = f"about {difference.seeds_needed}" if difference.seeds_needed else f"more than {MAX_SEEDS_NEEDED:,}"
    return (
        f"{text}. That interval includes zero, so this sweep cannot tell which is better. "
        f"Resolving a difference of this size would take {count} seeds."
    )


def _format_selection_bias(label: str, metric: str, bias: float) -> str:
    unit = UNITS[metric]
    return (
        f"The search ranked {label} first, with a validation {unit.name} that was {unit.format_value(abs(bias))} "
        f"{'above' if bias >= 0 else 'below'} its own mean on new seeds."
    )
