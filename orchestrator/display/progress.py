"""A sweep's plan and its progress."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.analysis.units import format_count, format_values
from orchestrator.data.domains import Domains
from orchestrator.display.bars import print_dataset_notices, show_status_bar
from orchestrator.display.console import stderr_console
from orchestrator.durations import format_duration
from orchestrator.experiment.events import (
    ConfirmationStartEvent,
    EvaluationEvent,
    Event,
    FailureEvent,
    ResultEvent,
    WorkerFailureEvent,
)
from orchestrator.experiment.spec import Budget, Spec
from orchestrator.experiment.state import ExperimentState
from orchestrator.notices import print_notice
from orchestrator.search.candidates import MAX_LISTED_POINTS
from orchestrator.tasks import format_eager_notice

_BAR_INTERVAL_SECONDS = 1.0
_MAX_LISTED_TASKS = 4


def print_plan(
    spec: Spec,
    state: ExperimentState,
    domains: Domains,
    *,
    output_directory: Path,
    candidate_count: int | None,
    workers: str,
    notices: Sequence[str],
) -> None:
    search = spec.search
    sources = [
        f"{dataset.name} ({len(dataset.splits['train'])} train, {len(dataset.splits['val'])} val)"
        for dataset in domains.sources
    ]
    count = f"over {MAX_LISTED_POINTS:,} distinct candidates"
    if candidate_count:
        count = _format_quantity(candidate_count, "distinct candidate")
    method = "each fully trained" if search.rows else f"{search.sampler} sampler"
    lines = {
        "Sweep": f"{spec.name}, in {output_directory}",
        "Data": ", ".join(sources),
        "Target": ", ".join(dataset.name for dataset in domains.targets),
        "Search": f"{', '.join(search.parameters) or 'no key'}: {count}, {method}",
        "Fixed": ", ".join(f"{key}={value}" for key, value in search.fixed_params.items()),
        "Goal": f"{', '.join(search.objectives)} on {search.ranked_on}",
        "Limits": ", ".join(f"{name} at most {format_count(limit)}" for name, limit in search.limits.items()),
        "Budget": _format_budget(spec.budget),
        "Confirm": _format_confirmation(spec.budget),
        "Storage": spec.storage,
        "MLflow": spec.tracking_uri,
        "Workers": workers,
    }
    if state.trials:
        lines["Resuming"] = (
            f"{_format_quantity(len(state.trials), 'trial')} and {format_duration(state.elapsed)} so far"
        )
    for label, text in lines.items():
        if text:
            stderr_console.print(f"{label:<9}{text}")
    print_dataset_notices([*domains.sources, *domains.targets], notices)


@contextmanager
def show_sweep_progress(
    state: ExperimentState,
    get_elapsed: Callable[[], float],
    estimate_remaining_seconds: Callable[[], float | None],
    quiet: bool,
) -> Iterator[Callable[[list[Event]], None]]:
    """Yield a function to call several times a second with the journal's new events, which `state` already has."""
    last_update_elapsed = 0.0
    eager_reasons: set[str] = set()
    with show_status_bar(quiet) as update_bar:

        def on_events(events: list[Event]) -> None:
            nonlocal last_update_elapsed
            if quiet:
                return
            for event in events:
                if line := _format_event(event, state):
                    stderr_console.print(line)
                reason = event.placement.get("eager_reason") if isinstance(event, ResultEvent) else None
                if reason and reason not in eager_reasons:
                    eager_reasons.add(reason)
                    print_notice(format_eager_notice(reason))
            elapsed = get_elapsed()
            if elapsed - last_update_elapsed <= _BAR_INTERVAL_SECONDS:
                return
            last_update_elapsed = elapsed
            labels = [trial.label for trial in state.trials + state.replicates if trial.running_rung]
            activity = f"running {', '.join(labels[:_MAX_LISTED_TASKS])}" if labels else "starting Ray"
            seconds = estimate_remaining_seconds()
            if seconds is None:
                update_bar(activity, None)
            else:
                update_bar(f"about {format_duration(seconds)} left; {activity}", elapsed / (elapsed + seconds))

        yield on_events


def _format_quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_budget(budget: Budget) -> str:
    limits = []
    if budget.max_trials:
        limits.append(_format_quantity(budget.max_trials, "trial"))
    if budget.max_seconds:
        limits.append(format_duration(budget.max_seconds))
    return f"{budget.name}: {' or '.join(limits)}; trials are compared at {', '.join(map(str, budget.rungs))} steps"


def _format_confirmation(budget: Budget) -> str:
    if not budget.has_confirmation:
        return ""
    confirmation = budget.confirmation
    return (
        f"the best {confirmation.finalist_count} and the reference, with at least "
        f"{confirmation.selection_seed_count} new seeds to select the winner and "
        f"{confirmation.verdict_seed_count} to test it"
    )


def _format_event(event: Event, state: ExperimentState) -> str | None:
    match event:
        case ConfirmationStartEvent():
            return "Confirming: the best candidates and the reference train again, on new seeds."
        case FailureEvent():
            outcome = f"{event.kind}: {event.message}"
        case WorkerFailureEvent():
            outcome = "lost its worker"
        case EvaluationEvent():
            outcome = f"  test split  IoU {100 * event.scores['iou']:5.1f}"
        case ResultEvent():
            outcome = f"{event.steps:>6} steps  IoU {100 * event.scores['iou']:5.1f}"
        case _:
            return None
    trial = state.get_trial(event)
    return f"{format_duration(event.elapsed):>7}  {trial.label:<9} {outcome}  {format_values(trial.values)}"
