"""Where trials run, and how many at once."""

import math
from dataclasses import dataclass
from typing import Any

from orchestrator.cluster.nodes import NodeGroup

MAX_WORKERS = 512  # the limit of `--workers`


@dataclass(frozen=True)
class ResourceConfig:
    """A worker is a process with one CPU core and, if `uses_gpus`, one whole GPU. Each of its slots runs one task.

    On a cluster, `worker_count` is the count at the start, and changes as nodes join and leave.
    """

    worker_count: int
    uses_gpus: bool = False
    slots_per_worker: int | None = 1  # None if each worker measures its own on `profiled_config`
    profiled_config: dict[str, Any] | None = None
    max_slot_count: int = MAX_WORKERS  # over all workers
    address: str | None = None
    autoscaler_nodes: tuple[NodeGroup, ...] = ()

    @property
    def gpus_per_worker(self) -> int:
        return int(self.uses_gpus)

    @property
    def max_slots_per_worker(self) -> int:
        """The limit that `--workers` implies."""
        return math.ceil(self.max_slot_count / self.worker_count)

    @property
    def slot_count(self) -> int:
        """The number of tasks at once, which is a lower bound until `slots_per_worker` is known."""
        return min(self.max_slot_count, self.worker_count * (self.slots_per_worker or 1))
