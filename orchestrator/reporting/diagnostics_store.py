"""Selecting the models and frames for the diagnostics, and storing the result, so that later reports need no data."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from orchestrator.analysis.units import format_distinct_labels
from orchestrator.data.domains import FramesBySplit
from orchestrator.data.frames import Frames
from orchestrator.errors import InputError
from orchestrator.evaluation.evaluator import sample_frames
from orchestrator.experiment.checkpoints import fetch_checkpoint
from orchestrator.experiment.directory import DIAGNOSTICS_FILE, ExperimentDirectory
from orchestrator.experiment.state import Trial
from orchestrator.fileio.storage import Storage
from orchestrator.inference.device import configure_cpu_runtime
from orchestrator.inference.model_file import load_model
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.notices import print_notice
from orchestrator.reporting.diagnostics_schema import (
    NOISE_LEVELS,
    SCORED_MODEL_COUNT,
    Diagnostics,
    DomainSpectra,
    parse_diagnostics,
    serialize_diagnostics,
)
from orchestrator.reporting.model_diagnostics import measure_models
from orchestrator.reporting.spectra import compute_domain_spectra
from orchestrator.reporting.sweep_results import SweepResults

FORMAT_VERSION = 1
MAX_MODEL_COUNT = 4
DEFAULT_DIAGNOSTICS_SECONDS = 20.0
MIN_FRAME_COUNT, MAX_FRAME_COUNT = 6, 200
_SCORING_SECONDS_PER_PASS = 0.01  # for one frame, in addition to the models' latency


def load_diagnostics(sweep: SweepResults) -> Diagnostics | None:
    """Return the first undamaged diagnostics of the current models: local, in the storage, or in MLflow's artifacts."""
    identity = _build_identity(sweep)
    artifact_paths = sorted(sweep.directory.path.resolve().glob(f"artifacts/*/artifacts/{DIAGNOSTICS_FILE}"))
    artifact_storages = [Storage(str(path.parent)) for path in artifact_paths]
    for storage in _list_storages(sweep.directory) + artifact_storages:
        diagnostics = parse_diagnostics(storage.read_bytes(DIAGNOSTICS_FILE))
        if diagnostics and diagnostics.identity == identity:
            return diagnostics
    return None


def save_diagnostics(directory: ExperimentDirectory, diagnostics: Diagnostics) -> None:
    """Write `diagnostics` to the sweep's directory and storage, where their copy is missing, outdated or damaged."""
    content = serialize_diagnostics(diagnostics)
    for storage in _list_storages(directory):
        with suppress(OSError):  # a read-only sweep still gets its report
            stored_diagnostics = parse_diagnostics(storage.read_bytes(DIAGNOSTICS_FILE))
            if stored_diagnostics is None or serialize_diagnostics(stored_diagnostics) != content:
                storage.write_bytes(DIAGNOSTICS_FILE, content)


def compute_diagnostics(
    sweep: SweepResults,
    frames: FramesBySplit,
    max_seconds: float = DEFAULT_DIAGNOSTICS_SECONDS,
    skip_damaged: bool = False,
) -> Diagnostics:
    """Compute, save and return the diagnostics, on as many frames as fit in `max_seconds`.

    The frames are from the split of the verdict, or from the validation split if there is no verdict.
    A damaged checkpoint raises `InputError`, unless `skip_damaged` is set.
    """
    trials = _select_trials(sweep)
    verdict = sweep.summary.verdict
    split: Literal["val", "test"] = "test" if verdict and verdict.winner.split == "test" else "val"
    fraction = _estimate_frame_count(trials, max_seconds) / sum(map(len, frames[split]))
    sampled_domains = [sample_frames(domain, fraction) for domain in frames[split]]
    model_paths = _fetch_models(sweep.directory, trials, skip_damaged)
    with configure_cpu_runtime(threads=1):  # as when the latency was measured
        models = measure_models(model_paths, sampled_domains)
    spectra = {}
    for name, domain in _get_named_domains(sweep, frames).items():
        amplitude, congruency = compute_domain_spectra(domain)
        spectra[name] = DomainSpectra(amplitude=amplitude.tolist(), congruency=congruency.tolist())
    diagnostics = Diagnostics(
        identity=_build_identity(sweep),
        split=split,
        frame_count=sum(map(len, sampled_domains)),
        models=models,
        domains=spectra,
    )
    # Saved diagnostics without the winner would still be used after its checkpoint has been restored.
    winner_label = next(iter(trials), None)
    if winner_label in model_paths:
        save_diagnostics(sweep.directory, diagnostics)
    return diagnostics


def _select_trials(sweep: SweepResults) -> dict[str, Trial]:
    """Return the trials or replicates whose models are measured, by label, with the winner first."""
    trials: dict[str, Trial] = {}
    if verdict := sweep.summary.verdict:
        for finding in [verdict.winner, *verdict.findings]:
            if finding.best_repeat is not None:
                trials[finding.label] = sweep.state.replicates[finding.best_repeat]
    else:
        top_trials = sweep.ranked_trials[:SCORED_MODEL_COUNT]
        labels = format_distinct_labels([trial.values for trial in top_trials])
        for label, trial in zip(labels, top_trials, strict=True):
            trials.setdefault(label or trial.config[MODEL_NAME_KEY], trial)
    return dict(list(trials.items())[:MAX_MODEL_COUNT])


def _build_identity(sweep: SweepResults) -> list[Any]:
    """Return the value that stored diagnostics must have to be current: each model's path and test result."""
    identity: list[Any] = [FORMAT_VERSION]
    for trial in _select_trials(sweep).values():
        model_name = sweep.directory.get_model_path(trial).relative_to(sweep.directory.path).as_posix()
        result = trial.test_result
        test_result = {"scores": result.scores, "digest": result.digest} if result else None
        identity.append([model_name, test_result])
    return identity


def _estimate_frame_count(trials: Mapping[str, Trial], max_seconds: float) -> float:
    scored_trials = list(trials.values())[:SCORED_MODEL_COUNT]
    latency = sum(trial.results[-1].scores["latency"] for trial in scored_trials)
    pass_count = 1 + len(NOISE_LEVELS)
    frame_count = max_seconds / pass_count / (latency + _SCORING_SECONDS_PER_PASS)
    return min(MAX_FRAME_COUNT, max(MIN_FRAME_COUNT, frame_count))


def _fetch_models(directory: ExperimentDirectory, trials: Mapping[str, Trial], skip_damaged: bool) -> dict[str, Path]:
    """Return the model file of each of `trials` that has one, by label."""
    paths = {}
    for label, trial in trials.items():
        try:
            if path := fetch_checkpoint(directory, directory.get_model_path(trial)):
                load_model(path)
                paths[label] = path
        except InputError as error:
            if not skip_damaged:
                raise
            print_notice(f"the report leaves {label} out of the sections that run the models on frames. {error}")
    return paths


def _get_named_domains(sweep: SweepResults, frames: FramesBySplit) -> dict[str, Frames]:
    """Return the training frames of each source, and, once there is a verdict, the test frames of each target."""
    search = sweep.spec.search
    domains = {dataset.name: domain for dataset, domain in zip(search.sources, frames["train"], strict=False)}
    if sweep.summary.verdict:
        for dataset, domain in zip(search.targets, frames["test"], strict=False):
            domains[f"{dataset.name} (target)"] = domain
    return domains


def _list_storages(directory: ExperimentDirectory) -> list[Storage]:
    local_storage = ExperimentDirectory(directory.path).storage
    return [local_storage, directory.remote] if directory.remote else [local_storage]
