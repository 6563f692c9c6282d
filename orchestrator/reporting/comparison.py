"""A page that compares several sweeps, to show whether the best candidate depends on the data."""

from collections.abc import Sequence
from itertools import combinations
from statistics import mean
from typing import Any

from orchestrator.analysis import tables
from orchestrator.analysis.units import format_distinct_labels
from orchestrator.analysis.verdict import Verdict, get_reference_name
from orchestrator.experiment.spec import Spec
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.reporting.page import Section, render_page
from orchestrator.reporting.search_sections import FAMILY_DEFINITION, RUNG_DEFINITION, format_rank_correlation
from orchestrator.reporting.sweep_results import SweepResults

CandidateKey = tuple[tuple[str, Any], ...]


def render_comparison(sweeps: Sequence[SweepResults]) -> bytes:
    sweeps_by_name = {f"{number}. {sweep.spec.name}": sweep for number, sweep in enumerate(sweeps, 1)}
    winner_labels = format_distinct_labels([dict(_get_winner_key(sweep)) for sweep in sweeps])
    sections = [_build_winners_section(sweeps_by_name, winner_labels), _build_agreement_section(sweeps)]
    if any(sweep.family_percentiles for sweep in sweeps):
        sections.append(_build_family_section(sweeps_by_name))
    for name, sweep in sweeps_by_name.items():
        if sweep.summary.verdict:
            sections.append(_build_verdict_section(name, sweep.spec, sweep.summary.verdict))
    ranked_on = "; ".join(f"{name}: {sweep.spec.search.ranked_on}" for name, sweep in sweeps_by_name.items())
    headline = _format_headline(sweeps, winner_labels)
    return render_page("Comparison of sweeps", headline, None, f"Trials were ranked on: {ranked_on}.", sections)


def _build_winners_section(sweeps_by_name: dict[str, SweepResults], winner_labels: Sequence[str]) -> Section:
    percentiles_by_sweep = [_get_candidate_percentiles(sweep) for sweep in sweeps_by_name.values()]
    rows = []
    for (name, sweep), label in zip(sweeps_by_name.items(), winner_labels, strict=True):
        row = {
            "sweep": name,
            "winner": label,
            "best challenger vs. reference": _format_challenger_result(sweep.summary.verdict),
        }
        key = _get_winner_key(sweep)
        for number, percentiles in enumerate(percentiles_by_sweep, 1):
            row[f"percentile in sweep {number}"] = f"{percentiles[key]:.0f}" if key in percentiles else "not tried"
        rows.append(row)
    note = (
        "The percentile of each winner among each sweep's trials at the first rung, from one seed; 100 is the best. "
        f"{RUNG_DEFINITION} The best challenger is a sweep's best candidate other than its reference config."
    )
    return Section("Winners", note, rows)


def _build_agreement_section(sweeps: Sequence[SweepResults]) -> Section:
    percentiles = [_get_candidate_percentiles(sweep) for sweep in sweeps]
    rows = []
    for first, second in combinations(range(len(sweeps)), 2):
        distance = sweeps[first].spec.fingerprint.compute_distance(sweeps[second].spec.fingerprint)
        rows.append(
            {
                "sweeps": f"{first + 1} and {second + 1}",
                "dataset distance": f"{distance:.2f}",
                "rank correlation": format_rank_correlation(percentiles[first], percentiles[second]),
            }
        )
    note = (
        "Spearman's rank correlation is over the candidates that both sweeps tried, at the first rung. A low value may "
        "be due to the data or to the seed. The dataset distance is the root mean square of the log ratios of the "
        "datasets' statistics (target area, signal-to-clutter ratio and spectral energy); 0 means that they are equal."
    )
    return Section("Agreement between sweeps", note, rows)


def _build_family_section(sweeps_by_name: dict[str, SweepResults]) -> Section:
    rows = []
    for family in dict.fromkeys(family for sweep in sweeps_by_name.values() for family in sweep.family_percentiles):
        row = {"family": family}
        for name, sweep in sweeps_by_name.items():
            percentiles = sweep.family_percentiles.get(family)
            row[name] = f"{mean(percentiles):.0f}" if percentiles else ""
        rows.append(row)
    note = f"The mean percentile of each family's trials at the first rung; 100 is the best. {FAMILY_DEFINITION}"
    return Section("Schedule families", note, rows)


def _build_verdict_section(name: str, spec: Spec, verdict: Verdict) -> Section:
    notes = [
        verdict.sentence,
        tables.format_protocol(spec),
        f"The reference is {get_reference_name(spec)}.",
        *tables.list_verdict_notes(verdict),
    ]
    return Section(name, "\n".join(notes), tables.build_verdict_table(verdict))


def _get_candidate_percentiles(sweep: SweepResults) -> dict[CandidateKey, float]:
    """Return the percentile of each candidate at the first rung."""
    return {
        _get_candidate_key(sweep.spec, sweep.state.trials[number].values): percentile
        for number, percentile in sweep.rankings[0].percentiles.items()
    }


def _get_winner_key(sweep: SweepResults) -> CandidateKey:
    verdict = sweep.summary.verdict
    return _get_candidate_key(sweep.spec, verdict.winner.values if verdict else sweep.ranked_trials[0].values)


def _get_candidate_key(spec: Spec, values: dict[str, Any]) -> CandidateKey:
    """Return what identifies a candidate across sweeps: its exact searched values, or else its model's name."""
    searched_values = sorted((key, value) for key, value in values.items() if value is not None)
    return tuple(searched_values) or ((MODEL_NAME_KEY, spec.base_values[MODEL_NAME_KEY]),)


def _format_challenger_result(verdict: Verdict | None) -> str:
    if not verdict:
        return "not confirmed"
    if not verdict.call:
        return ""
    return f"{verdict.findings[1].label}: {verdict.call}"


def _format_headline(sweeps: Sequence[SweepResults], winner_labels: Sequence[str]) -> str:
    if len(set(winner_labels)) == 1:
        return f"Every sweep has the same winner, {winner_labels[0]}: no sign that the best config depends on the data."
    calls = [sweep.summary.verdict.call for sweep in sweeps if sweep.summary.verdict]
    significant_count = calls.count("better") + calls.count("worse")
    return (
        f"The winners differ: {'; '.join(winner_labels)}. In {significant_count} of the {len(sweeps)} sweeps, the best "
        "challenger differs significantly from the reference. Where it does not, a different winner is no evidence "
        "that the best config depends on the data. To test that, list the winners as the rows of one search space, "
        "and sweep it on each dataset."
    )
