"""A sweep's results in the terminal, and the commands to run next."""

import shlex
from collections import Counter
from typing import Any

from orchestrator.analysis import tables
from orchestrator.analysis.summary import Summary
from orchestrator.analysis.units import UNITS
from orchestrator.display.console import print_table, stdout_console
from orchestrator.durations import format_duration
from orchestrator.experiment.directory import REPORT_FILE

_STATUS_PHRASES = {
    "running": "is running",
    "interrupted": "was interrupted; the same sweep command resumes it",
    "failed": "failed; see ray.log",
    "trials": "has run all its trials",
    "time": "has reached its time limit",
    "exhausted": "has tried every candidate in its search space",
}


def print_summary(summary: Summary, top: int = 10) -> None:
    """Print the status, the verdict, and the `top` trials, or more if the Pareto front has more."""
    state_counts = Counter(row["state"] for row in summary.trials)
    counts = ", ".join(f"{count} {state}" for state, count in state_counts.items()) or "no results"
    stdout_console.print(
        f"\n{summary.name} {_STATUS_PHRASES[summary.state]}: {counts}, in {format_duration(summary.seconds)}."
    )
    if not summary.trials:
        return
    print_table(tables.build_leaderboard_table(summary, max(top, len(summary.pareto_front))))
    stdout_console.print("\n".join(tables.list_leaderboard_notes(summary)))
    if summary.verdict:
        print_table(tables.build_verdict_table(summary.verdict))
        stdout_console.print("\n".join(tables.list_verdict_notes(summary.verdict)))
        stdout_console.print(f"\n{summary.verdict.sentence}")
    if summary.best:
        _print_next_commands(summary)


def _print_next_commands(summary: Summary) -> None:
    location = shlex.quote(summary.storage or str(summary.folder))
    purposes = {}
    if not summary.verdict:
        purposes[f"confirm {location}"] = "retrain the top-ranked trials on new seeds, for a verdict"
    purposes[f"ui {location}"] = "compare trials in MLflow"
    purposes[f"predict {location} IMAGES --out masks"] = "predict masks with the model"
    if not summary.storage and (summary.folder / REPORT_FILE).exists():
        stdout_console.print(f"\nThe report is {summary.folder / REPORT_FILE}.")
    else:
        purposes[f"report {location}"] = "write the report"
    stdout_console.print("\nNext:")
    command_width = max(map(len, purposes))
    for command, purpose in purposes.items():
        stdout_console.print(f"  orchestrator {command:<{command_width}}  # {purpose}")


def print_target_table(rows: list[dict[str, Any]]) -> None:
    print_table(tables.build_target_table(rows))
    stdout_console.print(tables.format_metric_definitions(UNITS))
    stdout_console.print("Scores are on the test split of each target dataset. The models were selected on:")
    for ranked_on in dict.fromkeys(row["ranked_on"] for row in rows if row["ranked_on"]):
        stdout_console.print(f"  {ranked_on}")
