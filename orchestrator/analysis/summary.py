"""A sweep's results, as `sweep`, `confirm` and `status` return them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.analysis.verdict import Verdict, compute_verdict
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.lease import is_running
from orchestrator.experiment.objectives import COST_OBJECTIVES
from orchestrator.experiment.ranking import rank_last_results
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import ExperimentState, Trial


@dataclass(frozen=True)
class Summary:
    """The results of a sweep. The attributes are also the keys of `--json`.

    Attributes:
        folder: The output directory.
        name: The sweep's name.
        state: `running`, `interrupted` or `failed`, or what ended the search: `trials`, `time` or `exhausted`.
        seconds: The wall time over all runs of the sweep.
        searched: The searched config keys.
        objectives: The objectives.
        synthetic: Whether all training data is synthetic.
        ranked_on: The frames that ranked the trials, in words.
        targets: The names of the unseen datasets.
        trials: A dict for each trial, best first, with the columns of `trials.parquet`.
        best: The first of `trials`, or None if no trial has a score.
        pareto_front: With several objectives, the numbers of the trials that no other dominates.
        verdict: The result of the confirmation, or None until that has finished.
        model: The model file of the winner, or of `best` if there is no verdict.
        storage: The URI of `--storage`.
    """

    folder: Path
    name: str
    state: str
    seconds: float
    searched: list[str]
    objectives: list[str]
    synthetic: bool
    ranked_on: str
    targets: list[str]
    trials: list[dict[str, Any]]
    best: dict[str, Any] | None
    pareto_front: list[int]
    verdict: Verdict | None
    model: Path | None
    storage: str | None

    @property
    def chosen(self) -> dict[str, Any]:
        """The searched values of the winner, or of `best` if there is no verdict."""
        if self.verdict:
            return self.verdict.winner.values
        return {key: self.best[key] for key in self.searched} if self.best else {}


def build_summary(directory: ExperimentDirectory, spec: Spec, state: ExperimentState) -> Summary:
    rankings = rank_last_results(state.trials, spec)
    ranked_trials = [state.trials[number] for ranking in rankings for number in ranking.ranked_numbers]
    failed_trials = [trial for trial in state.trials if trial.failure]
    rows = [build_trial_row(trial, spec) for trial in ranked_trials + failed_trials]
    verdict = compute_verdict(spec, state)
    model_trial = ranked_trials[0] if ranked_trials else None
    if verdict and verdict.winner.best_repeat is not None:
        model_trial = state.replicates[verdict.winner.best_repeat]
    return Summary(
        folder=directory.path,
        name=spec.name,
        state=_get_sweep_status(directory, state),
        seconds=state.elapsed,
        searched=list(spec.search.parameters),
        objectives=spec.search.objectives,
        synthetic=all(dataset.synthetic for dataset in spec.search.sources),
        ranked_on=spec.search.ranked_on,
        targets=[dataset.name for dataset in spec.search.targets],
        trials=rows,
        best=rows[0] if ranked_trials else None,
        pareto_front=rankings[0].pareto_front if rankings else [],
        verdict=verdict,
        model=directory.get_model_path(model_trial) if model_trial else None,
        storage=directory.remote.uri if directory.remote else None,
    )


def build_trial_row(trial: Trial, spec: Spec) -> dict[str, Any]:
    row: dict[str, Any] = {
        "trial": trial.number,
        "state": trial.get_status(spec.budget.max_steps),
        "steps": trial.steps,
        "seconds": trial.seconds,
    }
    if trial.results and not trial.failure:
        row |= get_score_columns(trial.results[-1].scores)
        row["val_frames"] = trial.results[-1].frame_count
    for key in spec.search.parameters:
        row[key] = None if key in trial.unused_keys else trial.config.get(key)
    return row | {"rank_on": spec.search.rank_on, "error": trial.failure.message if trial.failure else None}


def get_score_columns(scores: Mapping[str, float]) -> dict[str, float]:
    return {name if name in COST_OBJECTIVES else f"val_{name}": value for name, value in scores.items()}


def _get_sweep_status(directory: ExperimentDirectory, state: ExperimentState) -> str:
    if state.end:
        return state.end.reason
    return "running" if is_running(directory) else "interrupted"
