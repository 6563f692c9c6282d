"""`cross_domain`: the two protocols of the S²CPNet paper, with one sweep for each choice of source domains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import time as get_unix_time
from typing import Any

from orchestrator.analysis.summary import Summary
from orchestrator.analysis.target_table import TargetTableDirectory
from orchestrator.analysis.units import format_values
from orchestrator.api.evaluate import evaluate
from orchestrator.api.options import SweepOptions, get_space_label
from orchestrator.api.plan import Plan, build_plan
from orchestrator.api.runner import run_plan
from orchestrator.data.dataset import list_sources
from orchestrator.errors import InputError, validate_choice
from orchestrator.evaluation.metrics import METRICS
from orchestrator.execution.allocation import GpuFraction
from orchestrator.fileio.paths import PathLike, Sources
from orchestrator.fileio.storage import join_location
from orchestrator.models.keys import CLASSICAL_MODEL_NAMES, MODEL_NAME_KEY

PROTOCOLS = ("one-source", "leave-one-out")


@dataclass(frozen=True)
class Comparison:
    """The result of `cross_domain`.

    Attributes:
        folder: The directory that holds the sweeps and `targets.parquet`.
        protocol: `one-source` or `leave-one-out`.
        rows: The test scores of each sweep's model on each of its targets, and those of the classical methods.
    """

    folder: Path
    protocol: str
    rows: list[dict[str, Any]]


def cross_domain(
    space: PathLike,
    protocol: str,
    *,
    data: Sources = None,
    rank_on: str | None = None,
    out: PathLike | None = None,
    budget: str | None = None,
    trials: int | None = None,
    time: str | float | None = None,
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    lists: str | None = None,
    sampler: str = "structured",
    objectives: str | Sequence[str] = ("iou",),
    limits: Mapping[str, str | float] | None = None,
    warm_start: Sources = None,
    confirm: bool = True,
    workers: int | None = None,
    gpus_per_trial: GpuFraction = None,
    address: str | None = None,
    storage: PathLike | None = None,
    tracking_uri: str | None = None,
    quiet: bool = False,
) -> Comparison:
    """Run one sweep for each dataset in `data`, and score each sweep's model on the datasets that it has not seen.

    The parameters that are not listed here are those of `sweep`.

    Args:
        protocol: `one-source` trains on each dataset in turn, and `leave-one-out` on all but each in turn.
        data: Two or more datasets. The default is the built-in synthetic domains.
        out: The directory for the sweeps. The default is `sweeps/SPACE-PROTOCOL`.
        time: A time limit, which the sweeps share equally.

    Returns:
        The table of scores.

    Raises:
        InputError: An argument, a dataset or the space is invalid. Every sweep is checked before the first starts.
        RunError: A sweep could score no trial, or the storage failed.
    """
    options = SweepOptions.from_arguments(locals())
    return run_protocol(plan_protocol(options, protocol), protocol, quiet)


def plan_protocol(options: SweepOptions, protocol: str) -> list[Plan]:
    validate_choice("--protocol", protocol, PROTOCOLS)
    datasets = list_sources(options.data)
    if options.target or len(datasets) < 2:
        raise InputError("--protocol takes two or more --data and no --target: each dataset is a target in turn.")
    names = [Path(dataset).expanduser().resolve().name for dataset in datasets]
    if len(set(names)) < len(names):
        raise InputError("--protocol names its sweeps after the datasets' directories, so these need different names.")
    root = Path(options.out or Path("sweeps", f"{get_space_label(options.space)}-{protocol}")).expanduser()
    TargetTableDirectory(root).require_writable_table()
    total_seconds = options.parse_time()
    plans = []
    for index, name in enumerate(names):
        other_datasets = datasets[:index] + datasets[index + 1 :]
        if protocol == "one-source":
            sweep_name, sources, targets = f"from-{name}", [datasets[index]], other_datasets
        else:
            sweep_name, sources, targets = f"to-{name}", other_datasets, [datasets[index]]
        sweep_options = replace(
            options,
            data=sources,
            target=targets,
            out=root / sweep_name,
            time=total_seconds / len(datasets) if total_seconds else None,
            storage=join_location(options.storage, sweep_name) if options.storage else None,
        )
        plans.append(build_plan(sweep_options))
    return plans


def run_protocol(plans: list[Plan], protocol: str, quiet: bool = False) -> Comparison:
    rows = []
    lists_by_target = {}
    for plan in plans:
        summary = run_plan(plan, get_unix_time(), quiet)
        labels = {
            "sources": ", ".join(dataset.name for dataset in plan.domains.trained),
            "model": format_values(_get_model_values(summary)) or plan.spec.base_values[MODEL_NAME_KEY],
            "ranked_on": summary.ranked_on,
        }
        for target in plan.domains.targets:
            rows.append(labels | _evaluate_on_target(plan.directory.path, target.source, target.lists, quiet))
            lists_by_target[target.source] = target.lists
    for source, lists in lists_by_target.items():
        for name in CLASSICAL_MODEL_NAMES:
            labels = {"sources": "", "model": name, "ranked_on": ""}
            rows.append(labels | _evaluate_on_target(name, source, lists, quiet))
    rows.sort(key=lambda row: row["target"])
    root = plans[0].directory.path.parent
    TargetTableDirectory(root).write_table(rows)
    return Comparison(root, protocol, rows)


def _get_model_values(summary: Summary) -> dict[str, Any]:
    """Return the searched values of the sweep's model, which is the best trial's if the winner has no model."""
    if summary.verdict and summary.verdict.winner.best_repeat is None:
        return replace(summary, verdict=None).chosen
    return summary.chosen


def _evaluate_on_target(model: PathLike, source: str, lists: str | None, quiet: bool) -> dict[str, Any]:
    scores = evaluate(model, data=source, lists=lists, quiet=quiet)
    return {"target": scores["data"][0], **{name: scores[name] for name in METRICS}}
