"""The commands sweep, confirm, status and ui."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import orchestrator
from orchestrator.cli.options import (
    START_TIME,
    AddressOption,
    DataOption,
    GpuFractionOption,
    JsonOption,
    ListsOption,
    MovedDataOption,
    SeedOption,
    SetOption,
    SweepArgument,
    TimeOption,
    WorkersOption,
    parse_assignments,
    parse_gpu_fraction,
    print_json,
)

if TYPE_CHECKING:
    from orchestrator.analysis.summary import Summary
    from orchestrator.api.options import SweepOptions
    from orchestrator.api.plan import Plan

# The options of `sweep` that `SweepOptions` lacks.
COMMAND_OPTIONS = ("protocol", "dry_run", "as_json")
DEFAULT_ROW_COUNT = 10


def run_sweep(
    context: typer.Context,
    space: Annotated[
        str,
        typer.Argument(metavar="SPACE", help="A preset that `orchestrator spaces` lists, a YAML file, or one model."),
    ],
    data: DataOption = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="A dataset to test on and never train on; repeat for several."),
    ] = None,
    rank_on: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Whose validation frames rank the trials: sources (every --data), left-out (the last --data, which is "
            "then not trained on) or target. Default: left-out with a --target and 3 or more --data, else sources.",
        ),
    ] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Run one sweep per --data. one-source trains on that dataset and tests on the others. leave-one-out "
            "tests on it and trains on the others.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The output directory. Default: sweeps/SPACE-DATA.")
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="quick, standard or paper. Default: quick on synthetic data, else standard."),
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="The number of candidates to try.")] = None,
    time: TimeOption = None,
    seed: SeedOption = 0,
    assignments: SetOption = None,
    lists: ListsOption = None,
    sampler: Annotated[str, typer.Option(metavar="NAME", help="structured, tpe, gp, random or grid.")] = "structured",
    objective: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="iou (default), niou (mean IoU per frame), f1, pd (probability of detection), fa (false alarm rate), "
            "params, macs or latency; repeat for a Pareto front.",
        ),
    ] = None,
    limit: Annotated[
        list[str] | None, typer.Option(metavar="NAME=MAX", help="Skip larger candidates: params=0.5M, macs=2G.")
    ] = None,
    warm_start: Annotated[
        list[str] | None,
        typer.Option(metavar="DIR", help="Try an earlier sweep's best candidates first; repeat for several."),
    ] = None,
    no_confirm: Annotated[
        bool, typer.Option("--no-confirm", help="Stop after the search: no new seeds, no test split and no verdict.")
    ] = False,
    workers: WorkersOption = None,
    gpus_per_trial: GpuFractionOption = None,
    address: AddressOption = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URI", help="Keep the sweep on a shared mount, or at s3://BUCKET/PREFIX.")
    ] = None,
    tracking_uri: Annotated[str | None, typer.Option(metavar="URL", help="An MLflow server to log to.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Time a few steps, and estimate the sweep's time, memory and disk.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Search for the best config, and test it on new seeds.

    The same command resumes the sweep, and a larger budget extends it.
    """
    execute_sweep(build_sweep_options(context.params), protocol, dry_run, as_json)


def build_sweep_options(params: Mapping[str, Any]) -> SweepOptions:
    """Convert the parsed parameters of `run_sweep`."""
    from orchestrator.api.options import SweepOptions

    converted_params = {
        "set": parse_assignments("--set", params["assignments"]),
        "objectives": [name.strip() for names in params["objective"] or ["iou"] for name in names.split(",")],
        "limits": parse_assignments("--limit", params["limit"]),
        "confirm": not params["no_confirm"],
        "gpus_per_trial": parse_gpu_fraction(params["gpus_per_trial"]),
    }
    return SweepOptions.from_arguments({**params, **converted_params})


def execute_sweep(options: SweepOptions, protocol: str | None, dry_run: bool, as_json: bool) -> None:
    from orchestrator.api.cross_domain import plan_protocol, run_protocol
    from orchestrator.api.plan import build_plan
    from orchestrator.api.runner import run_plan
    from orchestrator.display.leaderboard import print_target_table

    plans = [build_plan(options)] if protocol is None else plan_protocol(options, protocol)
    if dry_run:
        _print_estimate(plans, as_json)
        return
    try:
        if protocol is None:
            _print_summary(run_plan(plans[0], START_TIME), as_json)
        elif as_json:
            print_json(run_protocol(plans, protocol))
        else:
            print_target_table(run_protocol(plans, protocol).rows)
    except KeyboardInterrupt:
        path = plans[0].directory.path.parent if protocol else plans[0].directory.path
        print(f"\nStopped. The results so far are in {path}; the same command resumes.", file=sys.stderr)
        raise


def confirm_sweep(
    directory: SweepArgument,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="The total number of seeds for the verdict.")] = None,
    data: MovedDataOption = None,
    workers: WorkersOption = None,
    gpus_per_trial: GpuFractionOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Retrain a sweep's best candidates for a verdict.

    On a sweep that has a verdict, --seeds adds seeds to it.
    """
    gpu_fraction = parse_gpu_fraction(gpus_per_trial)
    summary = orchestrator.confirm(
        directory, seeds=seeds, data=data, workers=workers, gpus_per_trial=gpu_fraction, address=address
    )
    _print_summary(summary, as_json)


def show_status(
    directory: SweepArgument,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="The number of trials to show.")] = DEFAULT_ROW_COUNT,
    as_json: JsonOption = False,
) -> None:
    """Show a sweep's state and leaderboard."""
    _print_summary(orchestrator.status(directory), as_json, top)


def serve_mlflow_ui(
    directory: SweepArgument,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="The port to listen on. Default: 5000, or a free one.")
    ] = None,
) -> None:
    """Serve the MLflow UI for a sweep.

    It listens on this machine only. The printed link contains the access token.
    """
    from orchestrator.tracking.mlflow_ui import serve_ui

    serve_ui(directory, port, lambda url: print(f"MLflow is at {url}\nCtrl-C stops it.", flush=True))


def _print_estimate(plans: list[Plan], as_json: bool) -> None:
    from orchestrator.analysis.units import format_count
    from orchestrator.api.dry_run import estimate_plans
    from orchestrator.api.runner import show_plan
    from orchestrator.durations import format_duration

    for plan in plans:
        show_plan(plan, plan.directory.read_state())
    estimate = estimate_plans(plans)
    if as_json:
        print_json(estimate)
        return

    def format_range(bounds: tuple[int, int]) -> str:
        return " to ".join(dict.fromkeys(map(format_count, bounds)))

    sample_note = ", in a sample of the candidates" if estimate.sizes_sampled else ""
    print(f"Size     {format_range(estimate.params)} parameters, {format_range(estimate.macs)} MACs{sample_note}")
    print(f"Time     about {format_duration(estimate.seconds)} for {estimate.trials} trials, from the start")
    print(f"Memory   about {estimate.memory_bytes / 1e9:.1f} GB")
    print(f"Disk     about {estimate.disk_bytes / 1e6:,.0f} MB")


def _print_summary(summary: Summary, as_json: bool, row_count: int = DEFAULT_ROW_COUNT) -> None:
    from orchestrator.display.leaderboard import print_summary

    if as_json:
        print_json(summary)
    else:
        print_summary(summary, row_count)
