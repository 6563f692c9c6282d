"""Limiting PyTorch to the cores that other processes leave idle.

Each parallel operator waits for all of its threads. If one of them shares its core, a network runs several times
slower than on a single thread.
"""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil
import torch

_INTERVAL_SECONDS = 0.3


class _Sample(NamedTuple):
    wall_seconds: float
    available_seconds: float  # idle on the cores that this process may use, or used by this process


def balance_threads(on_progress: Callable[[int], None]) -> Callable[[int], None]:
    """Return a progress callback that also adjusts the thread count, a few times a second.

    On an otherwise idle machine, PyTorch keeps the count that it has now.
    """
    max_thread_count = torch.get_num_threads()
    previous = _take_sample()

    def on_balanced_progress(count: int) -> None:
        nonlocal previous
        on_progress(count)
        if time.monotonic() - previous.wall_seconds < _INTERVAL_SECONDS:
            return
        sample = _take_sample()
        available_seconds = sample.available_seconds - previous.available_seconds
        core_count = round(available_seconds / (sample.wall_seconds - previous.wall_seconds))
        torch.set_num_threads(max(1, min(max_thread_count, core_count)))
        previous = sample

    return on_balanced_progress


def _take_sample() -> _Sample:
    core_times = psutil.cpu_times(percpu=True)
    idle_seconds = sum(core_times[core].idle + core_times[core].iowait for core in os.sched_getaffinity(0))
    return _Sample(time.monotonic(), idle_seconds + time.process_time())
