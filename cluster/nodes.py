"""Starting or joining a Ray cluster, and listing its nodes' resources. Call Ray only from a child process."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .packaging import copy_package
from .subprocesses import restore_home

_OBJECT_STORE_BYTES = 200 * 2**20
# Ray reports a node type without a limit as `max_count` −1. Modulo this number, that is a very large count.
_NODE_COUNT_MODULUS = 2**20


@dataclass(frozen=True)
class NodeGroup:
    """`count` nodes with the same resources, which are running or which the autoscaler may start."""

    cpus: float
    gpus: float
    count: int = 1

    def count_workers(self, uses_gpus: bool) -> int:
        """Return how many workers fit at once. Each takes one CPU and, if `uses_gpus`, one GPU."""
        return self.count * int(min(self.cpus, self.gpus) if uses_gpus else self.cpus)


def start_private_ray(cpu_count: int, gpu_count: int) -> None:
    """Start a one-node cluster on loopback. The caller must be an isolated child of `start_child_process`."""
    import ray

    ray.init(
        address="local",
        num_cpus=cpu_count,
        num_gpus=gpu_count,
        include_dashboard=False,
        object_store_memory=_OBJECT_STORE_BYTES,
        _node_ip_address="127.0.0.1",
    )
    restore_home()


def join_cluster(address: str, variables: Mapping[str, str]) -> None:
    """Connect to a running cluster. Its workers get this copy of the package, and the environment `variables`."""
    import ray

    runtime_env: dict[str, Any] = {"env_vars": dict(variables)}
    is_ray_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if not is_ray_job:  # a job's working directory has the package already
        runtime_env["working_dir"] = str(copy_package(Path("code").absolute()))
    ray.init(address=address, runtime_env=runtime_env)


def get_live_nodes() -> dict[str, NodeGroup]:
    """Return the resources of each running node, by node ID."""
    import ray

    return {node["NodeID"]: _build_node_group(node["Resources"]) for node in ray.nodes() if node["Alive"]}


def get_autoscaler_nodes() -> list[NodeGroup]:
    """Return each node type of the autoscaler at its maximum count. Without an autoscaler, the list is empty."""
    from ray._private.state import state  # as of Ray 2.61, no public call returns the node types

    config = state.get_cluster_config()
    if not config:
        return []
    return [
        _build_node_group(group.resources, group.max_count % _NODE_COUNT_MODULUS) for group in config.node_group_configs
    ]


def _build_node_group(resources: Mapping[str, float], count: int = 1) -> NodeGroup:
    return NodeGroup(resources.get("CPU", 0), resources.get("GPU", 0), count)


def compute_capacity(live_nodes: Sequence[NodeGroup], autoscaler_nodes: Sequence[NodeGroup], uses_gpus: bool) -> int:
    """Return how many workers can run at once, now or after the autoscaler has added all that it may."""
    live_count = sum(group.count_workers(uses_gpus) for group in live_nodes)
    autoscaler_count = sum(group.count_workers(uses_gpus) for group in autoscaler_nodes)
    return max(live_count, autoscaler_count)


def get_node_affinity_options(node_id: str) -> dict[str, Any]:
    """Return the options for a Ray task or actor that must run on this node, even if all of its CPUs are in use."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}
