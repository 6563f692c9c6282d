"""A sweep's tables and the notes that explain them, for the terminal, the report and the table files."""

from collections.abc import Iterable
from typing import Any

from orchestrator.analysis.statistics import Interval
from orchestrator.analysis.summary import Summary
from orchestrator.analysis.units import UNITS, format_count, format_value, format_values, shorten_key
from orchestrator.analysis.verdict import Finding, Verdict
from orchestrator.experiment.events import Role
from orchestrator.experiment.spec import Spec
from orchestrator.fileio.table_formats import Cell, Row, Rows
from orchestrator.models.keys import SCHEDULE_KEY

_DEFAULT_METRICS = ("iou", "pd", "fa")
_METRIC_DEFINITIONS = {
    "iou": "IoU: intersection over union of all pixels.",
    "niou": "nIoU: the mean of each frame's IoU.",
    "f1": "F1: the F1 score of all pixels.",
    "pd": "Pd: probability of detection, per target.",
    "fa": "Fa: false alarm pixels per million pixels.",
}
# A candidate with several roles is shown with the first of them.
_ROLE_LABELS: dict[Role, str] = {
    "reference": "reference",
    "sorted": "sorted reference",
    "finalist": "finalist",
    "family": "best of family",
}
_ROLE_DEFINITIONS = {
    "reference": "the config that the other candidates are compared with",
    "sorted reference": "the reference's schedule with its levels sorted, which tests their order at equal cost",
    "finalist": "a top-ranked trial of the search",
    "best of family": "the top-ranked trial of another schedule family",
}


def build_metric_cell(metric: str, value: float | None, column: str | None = None) -> Cell:
    """Return a cell that shows `value` in the metric's unit. The CSV `column` is named `metric` by default."""
    return Cell("" if value is None else UNITS[metric].format_value(value), {column or metric: value})


def build_integer_cell(column: str, value: int) -> Cell:
    return Cell(str(value), {column: value})


def _build_count_cell(column: str, count: float | None) -> Cell:
    return Cell("" if count is None else format_count(count), {column: count})


def _build_interval_cell(metric: str, interval: Interval | None, prefix: str, signed: bool = False) -> Cell:
    columns = f"{prefix}_mean", f"{prefix}_low", f"{prefix}_high"
    if interval is None:
        return Cell("", dict.fromkeys(columns))
    values = dict(zip(columns, (interval.mean, interval.low, interval.high), strict=True))
    return Cell(UNITS[metric].format_interval(interval, signed), values)


def build_leaderboard_table(summary: Summary, max_row_count: int | None = None) -> Rows:
    return [_build_trial_row(trial, summary) for trial in summary.trials[:max_row_count]]


def _build_trial_row(trial: dict[str, Any], summary: Summary) -> Row:
    """Return the cells for one of `summary.trials`. A failed trial has no scores, and gets empty cells."""
    number = trial["trial"]
    row: dict[str, str | Cell] = {"trial": build_integer_cell("trial", number)}
    if len(summary.objectives) > 1:
        is_on_front = number in summary.pareto_front
        text = f"{number}*" if is_on_front else str(number)
        row["trial"] = Cell(text, {"trial": number, "on_pareto_front": int(is_on_front)})
    for key in summary.searched:
        heading = key if shorten_key(key) in row else shorten_key(key)
        row[heading] = Cell(format_value(trial[key]), {key: trial[key]})
    row["state"] = trial["state"]
    row["trained steps"] = build_integer_cell("steps", trial["steps"])
    for metric in _list_leaderboard_metrics(summary):
        row[UNITS[metric].heading] = build_metric_cell(metric, trial.get(f"val_{metric}"), f"val_{metric}")
    row["params"] = _build_count_cell("params", trial.get("params"))
    row["MACs"] = _build_count_cell("macs", trial.get("macs"))
    if "latency" in summary.objectives:
        seconds = trial.get("latency")
        row["latency ms"] = Cell("" if seconds is None else f"{seconds * 1000:.1f}", {"latency_seconds": seconds})
    return row


def _list_leaderboard_metrics(summary: Summary) -> list[str]:
    return [metric for metric in UNITS if metric in _DEFAULT_METRICS or metric in summary.objectives]


def list_leaderboard_notes(summary: Summary) -> list[str]:
    notes = [
        f"Scores are from one seed, on {summary.ranked_on}. Compare only trials with equal trained steps.",
        format_metric_definitions(_list_leaderboard_metrics(summary)),
        "MACs: multiply-accumulate operations for a 256x256 frame.",
    ]
    if any(trial["state"] == "pruned" for trial in summary.trials):
        notes.append("pruned: stopped before the full number of steps.")
    if SCHEDULE_KEY in summary.searched:
        notes.append(
            "schedule: the levels of an RFONet block's steps, in order. Level s pools by 2^s, so a higher level has a "
            "larger effective receptive field (ERF)."
        )
    if summary.pareto_front:
        objectives = ", ".join(summary.objectives)
        notes.append(f"*: on the Pareto front of {objectives}: no equally trained trial is better in all of them.")
    return notes


def format_metric_definitions(metrics: Iterable[str]) -> str:
    return " ".join(_METRIC_DEFINITIONS[metric] for metric in metrics)


def build_verdict_table(verdict: Verdict) -> Rows:
    return [_build_finding_row(finding, verdict) for finding in verdict.findings]


def _build_finding_row(finding: Finding, verdict: Verdict) -> Row:
    metric, difference = verdict.metric, finding.difference
    row: dict[str, str | Cell] = {"candidate": finding.label}
    if any(other.family for other in verdict.findings):
        row["family"] = finding.family or ""
    row["role"] = ", ".join(_list_role_labels(finding, verdict))
    row["split"] = finding.split
    row["seeds"] = build_integer_cell("seeds", finding.seeds)
    row[UNITS[metric].heading] = _build_interval_cell(metric, finding.scores[metric], metric)
    gain = difference.gain if difference else None
    row["difference"] = _build_interval_cell(metric, gain, f"{metric}_difference", signed=True)
    row["result"] = difference.call if difference else ""
    return row


def _list_role_labels(finding: Finding, verdict: Verdict) -> list[str]:
    labels = [label for role, label in _ROLE_LABELS.items() if role in finding.roles][:1]
    return ["winner", *labels] if finding is verdict.winner else labels


def list_verdict_notes(verdict: Verdict) -> list[str]:
    notes = ["Each score is a mean over new seeds, with its 95% confidence interval in brackets."]
    difference_count = sum(finding.difference is not None for finding in verdict.findings)
    if difference_count:
        notes.append("difference: the candidate's score minus the reference's, on the same seeds and split.")
        notes.append('result: "better" or "worse" than the reference if that interval excludes 0, else "cannot tell".')
    if difference_count > 1:
        notes.append(
            "Where several candidates are compared at once, the intervals of their differences are wider "
            "(Bonferroni correction), so that the 95% applies to all of them jointly."
        )
    labels = {label for finding in verdict.findings for label in _list_role_labels(finding, verdict)}
    notes += [f"{label}: {definition}." for label, definition in _ROLE_DEFINITIONS.items() if label in labels]
    if any(finding.family for finding in verdict.findings):
        notes.append("family: the shape of the schedule, such as v for one that rises and falls like 1-2-1.")
    return notes


def build_target_table(results: list[dict[str, Any]]) -> Rows:
    """Return the table of a cross-domain protocol, from the rows of `targets.parquet`."""
    return [
        {name: result[name] for name in ("target", "sources", "model")}
        | {unit.heading: build_metric_cell(metric, result[metric]) for metric, unit in UNITS.items()}
        for result in results
    ]


def format_protocol(spec: Spec) -> str:
    """Return how the models were trained and scored, which the page and every table file state."""
    search = spec.search
    datasets = ", ".join(f"{dataset.name} (digest {dataset.digest})" for dataset in search.trained_sources)
    recipe = "searched" if "train.recipe" in search.parameters else spec.base_values["train.recipe"]
    settings = f"the {recipe} training recipe"
    fixed_params = {
        key: value for key, value in search.fixed_params.items() if key not in ("train.steps", "train.recipe")
    }
    if fixed_text := format_values(fixed_params):
        settings += f" and {fixed_text}"
    return (
        f"Trained on {datasets} for up to {spec.budget.max_steps} steps with {settings}. "
        f"Ranked on {search.ranked_on}, with seed {search.seed}; no test frame was used for any selection. "
        "Masks are thresholded at a probability of 0.5. For the probability of detection (Pd), a target is detected "
        "if the centroid of a predicted region is within 3 pixels of its own."
    )
