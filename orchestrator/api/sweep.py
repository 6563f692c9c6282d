"""`sweep`: search a space, and confirm the result."""

from collections.abc import Mapping, Sequence
from time import time as get_unix_time
from typing import Any

from orchestrator.analysis.summary import Summary
from orchestrator.api.options import SweepOptions
from orchestrator.api.plan import build_plan
from orchestrator.api.runner import run_plan
from orchestrator.execution.allocation import GpuFraction
from orchestrator.fileio.paths import PathLike, Sources


def sweep(
    space: PathLike,
    *,
    data: Sources = None,
    target: Sources = None,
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
) -> Summary:
    """Search a space and confirm the result. The same call resumes the sweep, and a larger budget extends it.

    Args:
        space: A preset such as `erf_schedule`, the path of a YAML file, or one model.
        data: The datasets to train on. The default is the built-in synthetic domains.
        target: Datasets that no model trains on. The verdict is on their test splits.
        rank_on: Whose validation frames rank the candidates: `sources`, `left-out` (the last of `data`) or `target`.
        out: The output directory. The default is `sweeps/SPACE-DATA`.
        budget: `quick`, `standard` or `paper`. The default is `quick` on synthetic data, and otherwise `standard`.
        trials: The number of candidates to try, in place of the budget's.
        time: A time limit, in seconds or as text such as `"20m"`.
        seed: The seed of the sampler, and of every trial's initial weights and batches.
        set: Config keys to fix, such as `{"train.steps": 600}`.
        lists: The directory of split lists, for a dataset that has several.
        sampler: `structured`, `tpe`, `gp`, `random` or `grid`.
        objectives: One or more of `iou`, `niou`, `f1`, `pd`, `fa`, `params`, `macs` and `latency`.
        limits: Maximum sizes, such as `{"params": "0.5M", "macs": 2e9}`. A larger candidate is skipped.
        warm_start: Earlier sweeps, whose best candidates are tried first.
        confirm: Whether to retrain the best candidates on new seeds and report a verdict.
        workers: The number of trials that run at once. The default is as many as fit.
        gpus_per_trial: 0.25 runs 4 trials per GPU, and 0 uses the CPU. The default, `"auto"`, measures the count.
        address: On a node of a running Ray cluster, `"auto"` or the head's `HOST:PORT`.
        storage: A shared directory or an `s3://` URI that holds the sweep. Then `out` is a working copy.
        tracking_uri: An MLflow server to log to, in place of a database in `out`.
        quiet: Whether to leave out the plan and the progress, which go to standard error.

    Returns:
        The ranked trials, the verdict, and the path of the model.

    Raises:
        InputError: An argument, a dataset or the space is invalid, or `out` holds a different sweep.
        RunError: No trial could be scored, or the storage failed.
    """
    options = SweepOptions.from_arguments(locals())
    start_time = get_unix_time()
    return run_plan(build_plan(options), start_time, quiet)
