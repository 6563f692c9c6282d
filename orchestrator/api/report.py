"""`report`: write a sweep's report, or compare several sweeps."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.analysis.report_files import DIAGNOSTICS_TABLES, ReportDirectory
from orchestrator.data.domains import FramesBySplit
from orchestrator.errors import InputError
from orchestrator.experiment.datasets import reload_domains
from orchestrator.experiment.directory import REPORT_FILE, ExperimentDirectory
from orchestrator.experiment.remote import open_experiment_directory
from orchestrator.experiment.spec import Spec
from orchestrator.fileio.cache import is_in_cache
from orchestrator.fileio.paths import PathLike, Sources
from orchestrator.notices import print_notice
from orchestrator.reporting.comparison import render_comparison
from orchestrator.reporting.diagnostics_store import compute_diagnostics, load_diagnostics, save_diagnostics
from orchestrator.reporting.sweep_report import render_report_files
from orchestrator.reporting.sweep_results import SweepResults
from orchestrator.tracking.rebuild import rebuild_outputs


def report(*folders: PathLike, out: PathLike | None = None, data: Sources = None) -> Path:
    """Write a sweep's HTML report and its tables, or a page that compares several sweeps.

    If a file that you wrote or edited is in the way in the sweep's own directory, and `out` is not given, that file is
    kept, and the output is written beside it as `NAME.new.EXT`.

    Args:
        *folders: The output directory or storage of each sweep.
        out: The path of the page, which must end in `.html`. The default is `report.html` in the sweep's directory,
            or in a new `NAME-report` directory for a storage URI. For several sweeps, it is `comparison.html`.
        data: The new paths of the sweep's datasets, if they have moved. They are read only if `evidence.json` is
            missing, outdated or damaged.

    Returns:
        The path of the page.

    Raises:
        InputError: An argument is invalid, a sweep has no scored trial, a checkpoint that is needed is damaged, or a
            file that you wrote or edited would be overwritten.
    """
    if not folders:
        raise InputError("report needs the directory of at least one sweep.")
    sweeps = [_load_sweep(location) for location in folders]
    page_path = Path(out).expanduser() if out else None
    if page_path and page_path.suffix.lower() != ".html":
        raise InputError(f"--out must be a file name that ends in .html, got {out}.")
    if len(sweeps) == 1:
        return _write_report(sweeps[0], page_path, data)
    return _write_comparison(sweeps, page_path or Path("comparison.html"))


def _load_sweep(location: PathLike) -> SweepResults:
    directory = open_experiment_directory(location)
    sweep = SweepResults(directory, directory.read_spec(), directory.read_state())
    if not sweep.ranked_trials:
        raise InputError(f"{location} has no scored trial yet.")
    return sweep


def _open_report_directory(page_path: Path) -> ReportDirectory:
    in_sweep = page_path.name == REPORT_FILE and ExperimentDirectory(page_path.parent).spec_path.is_file()
    return ReportDirectory(page_path.parent, page_path.name, in_sweep)


def _write_comparison(sweeps: Sequence[SweepResults], page_path: Path) -> Path:
    report_directory = _open_report_directory(page_path)
    report_directory.require_writable({page_path.name: None})
    written_names = report_directory.write_files({page_path.name: render_comparison(sweeps)})
    return page_path.with_name(written_names[page_path.name])


def _write_report(sweep: SweepResults, requested_path: Path | None, data: Sources) -> Path:
    is_cached = is_in_cache(sweep.directory.path)
    default_directory = Path(f"{sweep.spec.name}-report") if is_cached else sweep.directory.path
    page_path = requested_path or default_directory / REPORT_FILE
    report_directory = _open_report_directory(page_path)
    diagnostics = load_diagnostics(sweep)
    frames = None if diagnostics else _load_frames(sweep.spec, data)
    files = render_report_files(report_directory, sweep, diagnostics)
    if requested_path or is_cached:
        # Conflicts are reported before the models run, so the content of their tables is not known yet.
        pending_names = report_directory.get_table_names(*DIAGNOSTICS_TABLES) if frames else []
        report_directory.require_writable({**files, **dict.fromkeys(pending_names)})

    if diagnostics:
        save_diagnostics(sweep.directory, diagnostics)
    elif frames:
        files = render_report_files(report_directory, sweep, compute_diagnostics(sweep, frames))
    page_name = report_directory.write_report(files)
    if not is_cached:
        rebuild_outputs(sweep.directory, sweep.spec)
    return page_path.with_name(page_name)


def _load_frames(spec: Spec, data: Sources) -> FramesBySplit | None:
    """Return the frames of each split, or None if the datasets have moved and `data` is not given."""
    try:
        return reload_domains(spec, data).frames
    except InputError as error:
        if data:
            raise
        print_notice(f"the report leaves out the sections that run the models on frames. {error}")
        return None
