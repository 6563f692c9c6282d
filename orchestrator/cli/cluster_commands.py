"""The commands submit and jobs."""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import JsonOption, print_json, print_result
from orchestrator.cli.sweep_commands import COMMAND_OPTIONS, build_sweep_options, execute_sweep
from orchestrator.cluster.jobs import JobClient
from orchestrator.cluster.packaging import restart_from_copy
from orchestrator.errors import InputError
from orchestrator.fileio.cache import get_cache_directory

DashboardOption = Annotated[
    str,
    typer.Option(
        "--address", metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="Ray's dashboard, such as http://head:8265."
    ),
]
JobArgument = Annotated[str, typer.Argument(metavar="ID", help="A job ID, as `submit` and `jobs list` print it.")]


def submit_job(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- sweep ...", help="The sweep, as you would run it here.")],
    address: DashboardOption,
    wait: Annotated[bool, typer.Option("--wait", help="Stream the log, and exit with the sweep's status.")] = False,
    install: Annotated[bool, typer.Option("--install", help="Install the dependencies on each node.")] = False,
    package: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another package to install; repeat for several.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Send a sweep to a Ray cluster.

    The same command resumes it.
    """
    from orchestrator.api.submit import submit_sweep

    if command[0] != "sweep":
        raise InputError(f"submit sends a sweep, as in `submit --address URL -- sweep erf_schedule`, not {command[0]}.")
    sweep_command = context.find_root().command.commands["sweep"]  # type: ignore[attr-defined]
    params = sweep_command.make_context("orchestrator sweep", command[1:]).params
    command_options = {name: params[name] for name in COMMAND_OPTIONS}
    job_id = submit_sweep(build_sweep_options(params), address, install, package or [], command_options)
    if wait:
        print(job_id, file=sys.stderr, flush=True)
        _follow_job(address, job_id)
    else:
        print_result({"job": job_id}, job_id, as_json)


def run_job(path: Path) -> None:
    """Run the sweep that `submit` described in `path`."""
    restart_from_copy(get_cache_directory() / "jobs")
    from orchestrator.api.options import SweepOptions

    job = json.loads(path.read_bytes())
    options = SweepOptions(**job["options"])
    execute_sweep(options, job.get("protocol"), job.get("dry_run", False), job.get("as_json", False))


def list_jobs(address: DashboardOption, as_json: JsonOption = False) -> None:
    """List the submitted sweeps."""
    from orchestrator.display.console import print_table

    jobs = JobClient(address).list_jobs()
    if as_json:
        print_json({"jobs": jobs})
    elif jobs:
        print_table([job | {"started": f"{datetime.fromtimestamp(job['started']):%Y-%m-%d %H:%M}"} for job in jobs])
    else:
        print("No sweep has been submitted.")


def print_job_log(
    job_id: JobArgument,
    address: DashboardOption,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing until the job ends.")] = False,
) -> None:
    """Print a job's log."""
    if follow:
        _follow_job(address, job_id)
    else:
        print(JobClient(address).get_job_log(job_id), end="")


def stop_job(job_id: JobArgument, address: DashboardOption) -> None:
    """Stop a job.

    Submitting the same sweep again resumes it.
    """
    was_running = JobClient(address).stop_job(job_id)
    print(f"{job_id} has stopped." if was_running else f"{job_id} was not running.")


def _follow_job(address: str, job_id: str) -> None:
    try:
        exit_status = JobClient(address).follow_job(job_id, lambda text: print(text, end="", flush=True))
    except KeyboardInterrupt:
        print(f"\nThe job continues. `orchestrator jobs stop {job_id} --address {address}` stops it.", file=sys.stderr)
        raise
    raise typer.Exit(exit_status)
