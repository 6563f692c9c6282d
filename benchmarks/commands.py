"""Measure the wall time of each command that has no budget, on a small and a large input."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import CLI_COMMAND
from orchestrator.cluster.jobs import JobClient
from orchestrator.data.discovery.directories import find_layout
from orchestrator.data.frames import DATA_VERSION

SIZES = ("small", "large")
JOB_SECONDS = 30  # for the submitted sweep to write a log
TINY_MODEL_OPTIONS = ["--set", "model.channels=4", "--set", "model.stages=1", "--set", "model.blocks=1"]


def measure_command(arguments, work_directory, is_server=False):
    """Return the seconds until the command exits or, with `is_server`, until it prints its first line."""
    command = [*CLI_COMMAND, *map(str, arguments)]
    environment = os.environ | {"ORCHESTRATOR_CACHE": str(work_directory / "cache")}
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        output = process.stdout.readline() if is_server else process.communicate()[0]
        seconds = time.perf_counter() - start_time
        process.terminate()
    assert output, f"{command} printed nothing"
    return seconds


def iter_local_commands(size, data, sweep, work_directory):
    """Yield the name and the arguments of each command. The sweep in the directory `sweep` must have a verdict."""
    first_split = next(iter(find_layout(data, None, DATA_VERSION).splits.values()))
    image_path, mask_path = first_split[0].image, first_split[0].mask
    run_directory, prediction_directory = work_directory / "run", work_directory / "masks"
    is_small = size == "small"
    model = ["rfonet", *TINY_MODEL_OPTIONS] if is_small else ["s2cp-sctransnet"]
    images = image_path if is_small else image_path.parent
    yield "data check", ["data", "check", data]
    yield "describe", ["describe", *model]
    yield "spaces", ["spaces", "backbone"] if is_small else ["spaces"]
    yield "sweep --dry-run", ["sweep", _get_space_name(size), "--data", data, "--dry-run"]
    yield "train, one step", ["train", *model, "--data", data, "--set", "train.steps=1", "--out", run_directory]
    yield "status", ["status", sweep]
    yield "confirm, done", ["confirm", sweep]
    yield "report", ["report", sweep, "--out", work_directory / "report.html"]
    yield "ui", ["ui", sweep]
    yield "evaluate", ["evaluate", sweep, "--data", data]
    yield "predict", ["predict", sweep, images, "--out", prediction_directory]
    yield "score", ["score", prediction_directory, "--masks", mask_path.parent]
    yield "export", ["export", run_directory if is_small else sweep, "--out", work_directory / "export"]


def iter_job_commands(size, data, address, work_directory):
    """Yield the name and the arguments of each job command. The first submits a sweep, which the last stops."""
    address_option = ["--address", address]
    sweep_arguments = ["sweep", _get_space_name(size), "--data", data.absolute(), "--storage", work_directory / "job"]
    yield "submit", ["submit", *address_option, "--", *sweep_arguments]
    job_id = JobClient(address).list_jobs()[-1]["id"]
    yield "jobs list", ["jobs", "list", *address_option]
    time.sleep(JOB_SECONDS)
    yield "jobs logs", ["jobs", "logs", job_id, *address_option]
    yield "jobs stop", ["jobs", "stop", job_id, *address_option]


def _get_space_name(size):
    return "backbone" if size == "small" else "joint"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for size in SIZES:
        parser.add_argument(f"--{size}", nargs=2, type=Path, metavar=("DATA", "SWEEP"), required=True)
    parser.add_argument("--only", nargs="+", help="the names of the commands to time, as they are printed")
    parser.add_argument("--address", help="time `submit` and `jobs` instead, with this Ray dashboard on this machine")
    options = parser.parse_args()
    for size in SIZES:
        data, sweep = getattr(options, size)
        with tempfile.TemporaryDirectory() as directory:
            work_directory = Path(directory)
            if options.address:
                commands = iter_job_commands(size, data, options.address, work_directory)
            else:
                commands = iter_local_commands(size, data, sweep, work_directory)
            for name, arguments in commands:
                if not options.only or name in options.only:
                    seconds = measure_command(arguments, work_directory, is_server=name == "ui")
                    print(f"{size} {name}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
