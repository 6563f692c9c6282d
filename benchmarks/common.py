"""Running measurements in new processes, resuming an interrupted benchmark, and printing results."""

import hashlib
import json
import platform
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path

import joblib

from orchestrator.fileio.atomic import write_atomically

CHECKOUT_ROOT = Path(__file__).parents[1]
CLI_COMMAND = [sys.executable, "-m", "orchestrator"]
RESUME_DIRECTORY = Path("runs/benchmarks").absolute()
_SOURCE_PACKAGES = ("benchmarks", "cluster", "models", "orchestrator", "search_spaces")


def run_in_new_processes(function, argument_lists, worker_count=None, resume_path=None):
    """Return the result of `function` for each argument list, each computed in a process of its own.

    With a `resume_path` from `use_resume_file`, each result is stored there, and a stored result is not computed again.
    """
    keys = [f"{function.__name__}{arguments}" for arguments in argument_lists]
    results = {}
    if resume_path and resume_path.exists():
        results = json.loads(resume_path.read_text())
        print(f"Resuming an interrupted run with the {len(results)} results in {resume_path}", flush=True)
    with ProcessPoolExecutor(worker_count or joblib.cpu_count(), get_context("spawn"), max_tasks_per_child=1) as pool:
        keys_by_future = {
            pool.submit(function, *arguments): key
            for key, arguments in zip(keys, argument_lists, strict=True)
            if key not in results
        }
        for future in as_completed(keys_by_future):
            results[keys_by_future[future]] = future.result()
            if resume_path:
                with write_atomically(resume_path) as temporary_path:
                    temporary_path.write_text(json.dumps(results, indent=1))
    return [results[key] for key in keys]


@contextmanager
def use_resume_file(benchmark_name):
    """Yield the path for the partial results of one run, and delete the file if the block completes.

    A ratio is valid only if both sides ran on the same hardware and code, so the file's name has a digest of both.
    """
    path = RESUME_DIRECTORY / f"{benchmark_name}-{compute_run_digest()}.json"
    yield path
    path.unlink(missing_ok=True)


def compute_run_digest():
    """Return a digest of the command's arguments, the machine, the installed packages and the source files."""
    machine = [platform.node(), platform.platform(), _read_cpu_model(), joblib.cpu_count()]
    packages = sorted(f"{package.name}=={package.version}" for package in metadata.distributions())
    digest = hashlib.sha256(json.dumps([sys.argv[1:], machine, sys.version, packages]).encode())
    for package in _SOURCE_PACKAGES:
        for path in sorted((CHECKOUT_ROOT / package).rglob("*")):
            if path.suffix in (".py", ".yaml"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _read_cpu_model():
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line for line in lines if line.startswith("model name")), platform.processor())


def format_target_status(is_met):
    return "met" if is_met else "missed"


def print_speedup(label, speedup, target):
    print(f"{label}: {speedup:.2f}x (target {target}x: {format_target_status(speedup >= target)})", flush=True)
