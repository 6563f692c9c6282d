"""The number of workers that a cluster's nodes can run at once."""

import pytest

from orchestrator.cluster.nodes import NodeGroup, compute_capacity


@pytest.mark.parametrize(
    ("cpus", "gpus", "uses_gpus", "expected"), [(16, 2, False, 16), (16, 2, True, 2), (1, 4, True, 1)]
)
def test_worker_needs_cpu_and_gpu(cpus, gpus, uses_gpus, expected):
    assert NodeGroup(cpus, gpus).count_workers(uses_gpus) == expected


def test_capacity_includes_autoscaler_nodes():
    assert compute_capacity([NodeGroup(4, 0)], [NodeGroup(4, 0), NodeGroup(8, 1, count=3)], uses_gpus=True) == 3
