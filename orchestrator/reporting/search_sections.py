"""The report's sections on the search, which need only the journal."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import optuna
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from scipy.stats import spearmanr

from orchestrator.analysis.units import UNITS, format_values, shorten_key
from orchestrator.experiment.objectives import DIRECTIONS
from orchestrator.experiment.ranking import RungRanking, rank_last_results
from orchestrator.experiment.replicates import get_verdict_metric
from orchestrator.experiment.state import Trial
from orchestrator.models.keys import MODEL_NAME_KEY, SCHEDULE_KEY
from orchestrator.reporting.page import ACCENT_COLOR, MUTED_COLOR, NARROW_PANEL_INCHES, S2CPNET_PAPER, Section
from orchestrator.reporting.sweep_results import SweepResults
from orchestrator.search_spaces.families import summarize_schedule

RUNG_DEFINITION = "A rung is a step count at which trials are validated, and after which only the best train further."
FAMILY_DEFINITION = (
    "A family is a shape of RFONet's effective receptive field (ERF) schedule, such as v for one that rises and falls "
    "like 1-2-1."
)

_MIN_IMPORTANCE_TRIALS = 8
_MIN_CORRELATION_PAIRS = 3
_HIGHLIGHTED_TRIAL_COUNT = 3
_MAX_SSR_PANELS = 3
_TAU_KEY, _LAMBDA_KEY = "model.ssr.tau", "model.ssr.lambda"
_COST_LABELS = {"params": "parameters", "macs": "MACs", "latency": "latency in seconds"}

Curve = Sequence[tuple[float, float]]


def build_search_sections(sweep: SweepResults) -> list[Section]:
    """Return the sections that apply to `sweep`, which must have a scored trial."""
    sections = [
        _build_progress_section(sweep),
        _build_pareto_section(sweep),
        _build_family_section(sweep),
        _build_importance_section(sweep),
        _build_ssr_section(sweep),
        _build_rung_correlation_section(sweep),
    ]
    return [section for section in sections if section]


def format_rank_correlation(first: Mapping[Any, float], second: Mapping[Any, float]) -> str:
    """Return Spearman's correlation over the keys that both have, with their count."""
    keys = [key for key in first if key in second]
    first_values, second_values = [first[key] for key in keys], [second[key] for key in keys]
    if len(keys) < _MIN_CORRELATION_PAIRS:
        return f"too few trials ({len(keys)})"
    if len(set(first_values)) == 1 or len(set(second_values)) == 1:
        return f"all tied ({len(keys)} trials)"
    return f"{spearmanr(first_values, second_values)[0]:.2f} ({len(keys)} trials)"


def _build_progress_section(sweep: SweepResults) -> Section:
    metric, _ = get_verdict_metric(sweep.spec)
    unit = UNITS[metric]
    score_curves: dict[int, Curve] = {}
    loss_curves: dict[int, Curve] = {}
    for trial in sweep.state.trials:
        if trial.results:
            losses = [point for result in trial.results for point in result.losses]
            loss_curves[trial.number] = losses or [(trial.steps, np.nan)]
            score_curves[trial.number] = [
                (result.steps, result.scores[metric] * unit.factor) for result in trial.results
            ]
    top_trials = sweep.ranked_trials[:_HIGHLIGHTED_TRIAL_COUNT]
    section = Section(
        "Progress and learning curves",
        f"Validation scores during the search. {RUNG_DEFINITION} Lower rungs use a sample of the validation frames, so "
        "each rung has its own best score. The learning curves of the top-ranked trials are in color.",
    )
    with section.add_plot(3, NARROW_PANEL_INCHES) as (time_axes, score_axes, loss_axes):
        _plot_best_scores(time_axes, sweep)
        _plot_curves(score_axes, score_curves, top_trials)
        _plot_curves(loss_axes, loss_curves, top_trials)
        score_axes.set(xlabel="steps", ylabel=unit.heading, title="Validation score")
        loss_axes.set(xlabel="steps", title="Training loss")
        score_axes.legend()
    return section


def _plot_best_scores(axes: Axes, sweep: SweepResults) -> None:
    """Plot each rung's scores against the elapsed time, with a line for the best so far."""
    metric, direction = get_verdict_metric(sweep.spec)
    unit = UNITS[metric]
    for ranking in sweep.rankings:
        points = [(result.elapsed / 60, result.scores[metric] * unit.factor) for result in ranking.results.values()]
        if not points:
            continue
        minutes, scores = np.transpose(sorted(points))
        best_scores = direction * np.maximum.accumulate(direction * scores)
        [line] = axes.step(minutes, best_scores, where="post", label=f"{ranking.rung} steps")
        axes.plot(minutes, scores, ".", color=line.get_color(), alpha=0.5)
    axes.set(xlabel="minutes", ylabel=unit.heading, title="Best score over time")
    if axes.lines:
        axes.legend()


def _plot_curves(axes: Axes, curves: Mapping[int, Curve], highlighted_trials: Sequence[Trial]) -> None:
    axes.add_collection(LineCollection(list(curves.values()), colors=MUTED_COLOR, linewidths=0.6))
    axes.plot(*np.transpose([curve[-1] for curve in curves.values()]), ".", color=MUTED_COLOR, markersize=3)
    for trial in highlighted_trials:
        axes.plot(*np.transpose(curves[trial.number]), ".-", markersize=3, label=trial.label)


def _build_pareto_section(sweep: SweepResults) -> Section | None:
    ranking = rank_last_results(sweep.state.trials, sweep.spec)[0]
    if not ranking.pareto_front:
        return None
    is_complete = sweep.ranked_trials[0].is_complete(sweep.spec.budget.max_steps)
    subject = "The fully trained trials" if is_complete else "The trials at the highest rung that was reached"
    section = Section(
        "Pareto front", f"{subject}. The numbered ones are on the front: no other trial is better in every objective."
    )
    y_objective, *x_objectives = ranking.objectives
    with section.add_plot(len(x_objectives)) as panels:
        for axes, x_objective in zip(panels, x_objectives, strict=True):
            for number in ranking.ranked_numbers:
                scores = ranking.results[number].scores
                point = _scale_objective(scores, x_objective), _scale_objective(scores, y_objective)
                is_on_front = number in ranking.pareto_front
                axes.plot(*point, "o", color=ACCENT_COLOR if is_on_front else MUTED_COLOR)
                if is_on_front:
                    axes.annotate(number, point, (4, 4), textcoords="offset points")
            axes.set(xlabel=_format_objective_label(x_objective), ylabel=_format_objective_label(y_objective))
    return section


def _scale_objective(scores: Mapping[str, float], objective: str) -> float:
    return scores[objective] * UNITS[objective].factor if objective in UNITS else scores[objective]


def _format_objective_label(objective: str) -> str:
    name = UNITS[objective].heading if objective in UNITS else _COST_LABELS[objective]
    return f"{name} ({'higher' if DIRECTIONS[objective] > 0 else 'lower'} is better)"


def _build_family_section(sweep: SweepResults) -> Section | None:
    families = list(sweep.family_percentiles)
    if len(families) < 2:
        return None
    section = Section(
        "Schedule families in the search",
        f"{FAMILY_DEFINITION} Each dot is a trial's percentile among all trials at the first rung, from one seed. "
        "Only the confirmation gives confidence intervals.",
    )
    with section.add_plot(panel_inches=(6, 1 + 0.22 * len(families))) as (axes,):
        for index, percentiles in enumerate(sweep.family_percentiles.values()):
            axes.plot(percentiles, [index] * len(percentiles), "o", color=ACCENT_COLOR, alpha=0.5)
        axes.set(yticks=range(len(families)), yticklabels=families, ylim=(len(families) - 0.5, -0.5), xlim=(0, 100))
        axes.set_xlabel("percentile (100 is the best)")
    return section


def _build_importance_section(sweep: SweepResults) -> Section | None:
    percentiles = sweep.rankings[0].percentiles
    if len(percentiles) < _MIN_IMPORTANCE_TRIALS or sweep.spec.search.rows:
        return None
    features_by_trial = [_get_trial_features(sweep.state.trials[number]) for number in percentiles]
    distributions = _infer_distributions(features_by_trial)
    if len(distributions) < 2:
        return None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize")
    for features, percentile in zip(features_by_trial, percentiles.values(), strict=True):
        params = {name: value for name, value in features.items() if name in distributions}
        trial_distributions = {name: distributions[name] for name in params}
        study.add_trial(optuna.create_trial(params=params, distributions=trial_distributions, value=percentile))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / 3)
        importances = optuna.importance.get_param_importances(study, evaluator=evaluator)
    section = Section(
        "Parameter importance",
        f"How strongly each parameter distinguishes the best third of the {len(percentiles)} trials at the first rung, "
        "by Optuna's PED-ANOVA, an analysis of variance that is based on the Pearson divergence.",
    )
    with section.add_plot(panel_inches=(6, 0.8 + 0.25 * len(importances))) as (axes,):
        axes.barh(list(importances)[::-1], list(importances.values())[::-1])
        axes.set_xlabel("fraction of the total importance")
    return section


def _get_trial_features(trial: Trial) -> dict[str, Any]:
    """Return the searched values, with a schedule replaced by its family, depth and length."""
    features = {shorten_key(key): value for key, value in trial.values.items() if key != SCHEDULE_KEY}
    if SCHEDULE_KEY in trial.values:
        for name, value in summarize_schedule(trial.values[SCHEDULE_KEY]).items():
            features[f"schedule {name}"] = value
    return features


def _infer_distributions(features_by_trial: Sequence[Mapping[str, Any]]) -> dict[str, BaseDistribution]:
    """Return a distribution for each feature that has more than one value."""
    values_by_name = defaultdict(list)
    for features in features_by_trial:
        for name, value in features.items():
            values_by_name[name].append(value)
    distributions: dict[str, BaseDistribution] = {}
    for name, values in values_by_name.items():
        if len(set(values)) == 1:
            continue
        if isinstance(values[0], float):
            low, high = min(values), max(values)
            distributions[name] = FloatDistribution(low, high, log=low > 0 and high > 8 * low)
        else:
            distributions[name] = CategoricalDistribution(sorted(set(values)))
    return distributions


def _build_ssr_section(sweep: SweepResults) -> Section | None:
    parameters = sweep.spec.search.parameters
    if _TAU_KEY not in parameters and _LAMBDA_KEY not in parameters:
        return None
    metric, _ = get_verdict_metric(sweep.spec)
    unit = UNITS[metric]
    points_by_rung = defaultdict(list)
    for ranking in sweep.rankings:
        for number in reversed(ranking.ranked_numbers):  # the best trial is drawn last, on top
            config = sweep.state.trials[number].config
            if config.get("model.ssr"):
                score = ranking.results[number].scores[metric] * unit.factor
                points_by_rung[ranking.rung].append((config[_TAU_KEY], config[_LAMBDA_KEY], score))
    rungs = list(points_by_rung)[:_MAX_SSR_PANELS]
    if not rungs:
        return None
    section = Section(
        "Selective style recomposition (SSR): τ and λ",
        "SSR changes the mean and variance of a fraction τ of the feature channels, and keeps the original features "
        f"with weight λ, so it does nothing at λ = 1. The cross marks τ = λ = 0.3, the values of {S2CPNET_PAPER}.",
    )
    with section.add_plot(len(rungs), NARROW_PANEL_INCHES) as panels:
        for axes, rung in zip(panels, rungs, strict=True):
            taus, lambdas, scores = np.transpose(points_by_rung[rung])
            axes.figure.colorbar(axes.scatter(taus, lambdas, c=scores, s=70), label=unit.heading)
            axes.plot(0.3, 0.3, "+", color="#c9353d", markersize=14)
            axes.set(xlabel="τ", ylabel="λ", title=f"{rung} steps", xlim=(0, 1.05), ylim=(-0.05, 1.05))
    return section


def _build_rung_correlation_section(sweep: SweepResults) -> Section | None:
    rankings = [ranking for ranking in sweep.rankings if ranking.results]
    if len(rankings) < 2:
        return None
    top_trial = sweep.ranked_trials[0]
    rows = [
        {
            "rung (steps)": str(ranking.rung),
            "trials": str(len(ranking.results)),
            f"rank of {top_trial.label}": _format_rank(ranking, top_trial.number),
            "correlation with next rung": format_rank_correlation(ranking.percentiles, next_ranking.percentiles),
            "correlation with last rung": format_rank_correlation(ranking.percentiles, rankings[-1].percentiles),
        }
        for ranking, next_ranking in pairwise(rankings)
    ]
    label = format_values(top_trial.values) or top_trial.config[MODEL_NAME_KEY]
    note = (
        "Spearman's rank correlation shows how well an early ranking predicted a later one. It covers only the trials "
        "that trained further, so it underestimates the correlation over all trials. "
        f"The search ended with {top_trial.label} ({label}) ranked first."
    )
    return Section("Rank correlation between rungs", note, rows)


def _format_rank(ranking: RungRanking, number: int) -> str:
    """Return the rank of trial `number`, from 1. Tied trials have the same rank."""
    if number not in ranking.results:
        return ""
    ranked_keys = [ranking.sort_keys[other] for other in ranking.ranked_numbers]
    return str(ranked_keys.index(ranking.sort_keys[number]) + 1)
