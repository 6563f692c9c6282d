"""Measure each model's training step on one thread: its time, and the peak memory that training adds to the process."""

import argparse
import resource
from statistics import median

import psutil

from benchmarks.common import format_target_status, run_in_new_processes
from benchmarks.step import CPU, create_trainer, measure_step_seconds
from orchestrator.config.schema import resolve_config
from orchestrator.data.dataset import load_datasets
from orchestrator.inference.device import configure_cpu_runtime
from orchestrator.models.operators import OPERATORS
from orchestrator.models.registry import MODELS

MAX_MODULE_OVERHEAD = 0.5
ROUND_COUNTS = {"fast": 42, "paper": 4}  # by recipe, in `measure_module_overhead`
VARIANTS = {name: {"model.name": name} for name in MODELS}
VARIANTS |= {f"rfonet, {operator}": {"model.operator": operator} for operator in OPERATORS}


def load_two_domains():
    return [dataset.splits["train"] for dataset in load_datasets(None)[:2]]


def measure_variant(overrides):
    """Return the seconds of a step, and the peak bytes that training adds."""
    domains = load_two_domains()
    initial_bytes = psutil.Process().memory_info().rss
    with configure_cpu_runtime(threads=1):
        trainer = create_trainer(resolve_config(overrides), domains, 0)
        seconds = measure_step_seconds(trainer.enqueue_step, CPU, warmup_count=3, repeat_count=21)
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak_bytes - initial_bytes


def measure_module_overhead(recipe):
    """Return the fraction that S²CPNet's three modules add to the time of MSHNet's step.

    The two models alternate, so that a drift in the machine's speed affects both equally.
    """
    domains = load_two_domains()
    overheads = []
    with configure_cpu_runtime(threads=1):
        plain_trainer = create_trainer(resolve_config({"model.name": "mshnet", "train.recipe": recipe}), domains, 0)
        s2cp_trainer = create_trainer(resolve_config({"model.name": "s2cp-mshnet", "train.recipe": recipe}), domains, 0)
        for _ in range(ROUND_COUNTS[recipe]):
            plain_seconds = measure_step_seconds(plain_trainer.enqueue_step, CPU, warmup_count=0, repeat_count=1)
            s2cp_seconds = measure_step_seconds(s2cp_trainer.enqueue_step, CPU, warmup_count=0, repeat_count=1)
            overheads.append(s2cp_seconds / plain_seconds - 1)
    return median(overheads[1:])  # the first round is a warmup


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=list(VARIANTS))
    names = parser.parse_args().variants
    results = run_in_new_processes(measure_variant, [(VARIANTS[name],) for name in names], worker_count=1)
    for name, (seconds, byte_count) in zip(names, results, strict=True):
        print(f"{name:<22}{1000 * seconds:>7.0f} ms{byte_count / 1e6:>7.0f} MB")
    for recipe in ROUND_COUNTS:
        [overhead] = run_in_new_processes(measure_module_overhead, [(recipe,)])
        status = format_target_status(overhead <= MAX_MODULE_OVERHEAD)
        print(
            f"S²CPNet's modules add {overhead:.0%} to MSHNet's step with the {recipe} recipe "
            f"(at most {MAX_MODULE_OVERHEAD:.0%}: {status})"
        )


if __name__ == "__main__":
    main()
