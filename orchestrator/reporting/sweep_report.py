"""The report of one sweep: its page and its table files."""

from orchestrator.analysis import tables
from orchestrator.analysis.report_files import ReportDirectory
from orchestrator.analysis.units import UNITS, format_values
from orchestrator.analysis.verdict import Verdict, get_reference_name
from orchestrator.data.domains import FramesBySplit
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.replicates import get_verdict_metric
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState
from orchestrator.models.keys import MODEL_NAME_KEY, SCHEDULE_KEY
from orchestrator.reporting.diagnostics_schema import Diagnostics
from orchestrator.reporting.diagnostics_store import (
    DEFAULT_DIAGNOSTICS_SECONDS,
    compute_diagnostics,
    load_diagnostics,
    save_diagnostics,
)
from orchestrator.reporting.model_sections import build_dataset_section, build_model_sections
from orchestrator.reporting.page import RFONET_PAPER, Section, render_page
from orchestrator.reporting.search_sections import build_search_sections
from orchestrator.reporting.sweep_results import SweepResults
from orchestrator.search.budget import OUTPUT_SECONDS


def write_sweep_report(
    directory: ExperimentDirectory, spec: Spec, state: ExperimentState, frames: FramesBySplit, is_time_limited: bool
) -> None:
    """Write the report into the sweep's directory and its storage. A conflict or a damaged checkpoint is only noted.

    With `is_time_limited`, the diagnostics take only the time that the sweep's `--time` reserves for them.
    """
    sweep = SweepResults(directory, spec, state)
    if not sweep.ranked_trials:
        return
    diagnostics = load_diagnostics(sweep)
    if diagnostics:
        save_diagnostics(directory, diagnostics)
    else:
        max_seconds = DEFAULT_DIAGNOSTICS_SECONDS
        if is_time_limited and spec.budget.max_seconds:
            max_seconds = spec.budget.finalization_seconds - OUTPUT_SECONDS
        diagnostics = compute_diagnostics(sweep, frames, max_seconds, skip_damaged=True)
    report_directory = ReportDirectory(directory.path, in_sweep=True)
    files = render_report_files(report_directory, sweep, diagnostics)
    report_directory.write_report(files)
    if directory.remote and directory.is_remote_writable:
        ReportDirectory(directory.remote, in_sweep=True).write_report(files)


def render_report_files(
    report_directory: ReportDirectory, sweep: SweepResults, diagnostics: Diagnostics | None
) -> dict[str, bytes]:
    """Return the content of the page and of each table file, by name in `report_directory`."""
    spec, verdict = sweep.spec, sweep.summary.verdict
    sections = []
    if verdict:
        sections.append(_build_verdict_section(spec, verdict))
    sections.append(_build_leaderboard_section(sweep))
    sections += build_search_sections(sweep)
    sections += build_model_sections(diagnostics)
    sections.append(build_dataset_section(spec.fingerprint, diagnostics.domains if diagnostics else {}))

    protocol = tables.format_protocol(spec)
    exported_tables = {section.export_name: section.table for section in sections if section.export_name}
    table_files = report_directory.render_tables(exported_tables, protocol)
    headline = verdict.sentence if verdict else _format_unconfirmed_headline(sweep)
    page = render_page(spec.name, headline, verdict.call if verdict else None, protocol, sections, table_files.values())
    return {report_directory.page_name: page, **table_files}


def _build_verdict_section(spec: Spec, verdict: Verdict) -> Section:
    notes = [f"The reference is {get_reference_name(spec)}.", *tables.list_verdict_notes(verdict)]
    return Section("Confirmation on new seeds", "\n".join(notes), tables.build_verdict_table(verdict), "verdict")


def _build_leaderboard_section(sweep: SweepResults) -> Section:
    notes = tables.list_leaderboard_notes(sweep.summary)
    if SCHEDULE_KEY in sweep.summary.searched:
        notes.append(f"Schedules were introduced by {RFONET_PAPER}.")
    notes.append("Click a heading to sort.")
    return Section("Leaderboard", "\n".join(notes), tables.build_leaderboard_table(sweep.summary), "leaderboard")


def _format_unconfirmed_headline(sweep: SweepResults) -> str:
    metric, _ = get_verdict_metric(sweep.spec)
    unit = UNITS[metric]
    label = format_values(sweep.summary.chosen) or sweep.spec.base_values[MODEL_NAME_KEY]
    score = sweep.ranked_trials[0].results[-1].scores[metric]
    return (
        f"No verdict yet. The top-ranked trial is {label}, with a validation {unit.name} of "
        f"{unit.format_value(score)} {unit.suffix}. That is from one seed, so its rank may be due to chance. "
        "Run orchestrator confirm on this sweep to retrain the top-ranked trials on new seeds."
    )
