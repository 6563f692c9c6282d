"""Choosing the workers and their slots."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import joblib
import psutil
import torch

from orchestrator.cluster.nodes import compute_capacity
from orchestrator.config.schema import Config
from orchestrator.engine.device_slots import MAX_SLOT_COUNT
from orchestrator.errors import InputError
from orchestrator.execution.preflight import run_preflight_checks
from orchestrator.execution.resources import MAX_WORKERS, ResourceConfig
from orchestrator.fileio.storage import Storage

WORKER_BYTES = 450 * 2**20  # with PyTorch and Ray loaded, and no network yet

GpuFraction = float | Literal["auto"] | None


def allocate_resources(
    max_slot_count: int | None,
    gpu_fraction: GpuFraction,
    address: str | None,
    storage: Storage,
    largest_config: Config,
    objectives: Sequence[str],
) -> ResourceConfig:
    """Resolve `--workers`, `--gpus-per-trial` and `--address` against the hardware."""
    fraction = None if gpu_fraction is None or gpu_fraction == "auto" else float(gpu_fraction)
    if fraction is not None and not 0 <= fraction <= 1:
        raise InputError(f"--gpus-per-trial cannot be {gpu_fraction}: expected a number from 0 to 1, or auto.")
    if address:
        resources = _allocate_on_cluster(fraction, address, storage)
    else:
        resources = _allocate_locally(max_slot_count, fraction)
    if max_slot_count:
        worker_count = min(resources.worker_count, max_slot_count)
        resources = replace(resources, worker_count=worker_count, max_slot_count=max_slot_count)
    if not resources.uses_gpus:
        return resources
    if fraction:
        return replace(resources, slots_per_worker=min(MAX_SLOT_COUNT, int(1 / fraction + 1e-6)))
    if "latency" in objectives:  # other trials on the GPU would distort it
        return resources
    return replace(resources, slots_per_worker=None, profiled_config=largest_config.to_flat())


def _allocate_locally(max_slot_count: int | None, gpu_fraction: float | None) -> ResourceConfig:
    gpu_count = torch.cuda.device_count()
    if gpu_fraction and not gpu_count:
        raise InputError("--gpus-per-trial asks for a GPU, but PyTorch sees none on this machine.")
    if gpu_count and gpu_fraction != 0:
        return ResourceConfig(gpu_count, uses_gpus=True)
    fitting_count = min(joblib.cpu_count(), max(1, psutil.virtual_memory().available // (2 * WORKER_BYTES)))
    return ResourceConfig(max_slot_count or fitting_count)


def _allocate_on_cluster(gpu_fraction: float | None, address: str, storage: Storage) -> ResourceConfig:
    cluster = run_preflight_checks(address, storage)
    has_gpus = any(group.gpus and group.count for group in (*cluster.live_nodes, *cluster.autoscaler_nodes))
    uses_gpus = has_gpus if gpu_fraction is None else gpu_fraction > 0
    capacity = compute_capacity(cluster.live_nodes, cluster.autoscaler_nodes, uses_gpus)
    if not capacity:
        demand = "one CPU and one GPU" if uses_gpus else "one CPU"
        raise InputError(f"A worker needs {demand}, which no node of the cluster has, and no autoscaler would add.")
    return ResourceConfig(
        min(capacity, MAX_WORKERS), uses_gpus, address=address, autoscaler_nodes=tuple(cluster.autoscaler_nodes)
    )
