"""Checking a running cluster before any work: which nodes it has, and whether they can run a trial."""

import tempfile
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from orchestrator.cluster import nodes
from orchestrator.cluster.subprocesses import (
    ChildError,
    receive_response,
    send_request,
    serve_request,
    start_child_process,
)
from orchestrator.errors import InputError, format_bullet_list
from orchestrator.fileio.storage import Storage, StorageError

_CONNECTION_TIMEOUT_ENVIRONMENT = {
    "RAY_py_gcs_connect_timeout_s": "5",
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_gcs_server_request_timeout_seconds": "5",
}


@dataclass(frozen=True)
class ClusterResources:
    live_nodes: list[nodes.NodeGroup]
    autoscaler_nodes: list[nodes.NodeGroup]


def run_preflight_checks(address: str, storage: Storage) -> ClusterResources:
    """Raise `InputError` if a node lacks a dependency or cannot read `storage`."""
    probe_name = f".probe-{uuid.uuid4().hex}"
    try:
        storage.write_bytes(probe_name, b"shared")
        return _run_on_cluster(address, partial(_inspect_nodes, storage.uri, probe_name))
    finally:
        with suppress(StorageError):
            storage.delete_file(probe_name)


def run_on_worker[Result](address: str, gpu_count: int, calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Return the result of each of `calls`, which run in turn with the resources of one worker."""
    return _run_on_cluster(address, partial(_run_as_ray_task, gpu_count, calls))


def _run_on_cluster(address: str, function: Callable[[], Any]) -> Any:
    """Call `function` in a child process that has joined the cluster."""
    if "://" in address:
        raise InputError(
            "--address takes auto or the head's HOST:PORT, on one of the cluster's nodes. "
            "From another machine, use `orchestrator submit --address URL -- sweep ...`."
        )
    with (
        tempfile.TemporaryFile() as log,
        start_child_process(
            ["-m", __name__], log, is_isolated=False, variables=_CONNECTION_TIMEOUT_ENVIRONMENT
        ) as child,
    ):
        send_request(child, (address, function))
        try:
            return receive_response(child)
        except ChildError as error:
            raise InputError(f"The cluster at {address} cannot be used: {error}") from None


def _inspect_nodes(storage_uri: str, probe_name: str) -> ClusterResources:
    import ray
    from ray.exceptions import NodeDiedError, TaskUnschedulableError, WorkerCrashedError

    def find_problem() -> str | None:
        # This function is nested so that it is pickled by value, and can name a missing package.
        try:
            from importlib.util import find_spec

            packages = ("torch", "scipy", "pydantic", "safetensors", "PIL")
            if missing_packages := [name for name in packages if not find_spec(name)]:
                return f"lacks {', '.join(missing_packages)}: install orchestrator there, or submit with --install"
            from orchestrator.fileio.storage import Storage

            if Storage(storage_uri).read_bytes(probe_name) is None:
                return f"does not share {storage_uri}: give --storage a directory that every node mounts, or an S3 URI"
        except (ImportError, OSError) as error:
            return f"fails: {error}"
        return None

    def run_on_nodes(function: Callable[[], str | None], node_ids: Iterable[str]) -> dict[str, str | None]:
        references = {
            node_id: ray.remote(function).options(**nodes.get_node_affinity_options(node_id)).remote()
            for node_id in node_ids
        }
        results = {}
        for node_id, reference in references.items():
            with suppress(TaskUnschedulableError, NodeDiedError, WorkerCrashedError):  # the node has just left
                results[node_id] = ray.get(reference)
        return results

    live_nodes = nodes.get_live_nodes()
    # Nodes on one machine unpack the package into the same directory, so all must do so before any reads it.
    node_ids = list(run_on_nodes(lambda: None, live_nodes))
    hostnames = {node["NodeID"]: node["NodeManagerHostname"] for node in ray.nodes()}
    problems = run_on_nodes(find_problem, [node_id for node_id in node_ids if live_nodes[node_id].cpus])
    if lines := [f"node {node[:8]} ({hostnames[node]}) {problem}" for node, problem in problems.items() if problem]:
        raise InputError(f"\n{format_bullet_list(lines)}")
    return ClusterResources([live_nodes[node_id] for node_id in node_ids], nodes.get_autoscaler_nodes())


def _run_as_ray_task(gpu_count: int, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    import ray

    task = ray.remote(lambda: [call() for call in calls])
    return ray.get(task.options(num_cpus=1, num_gpus=gpu_count).remote())


def _handle_request(request: tuple[str, Callable[[], Any]]) -> Any:
    address, function = request
    nodes.join_cluster(address, {})
    return function()


if __name__ == "__main__":
    serve_request(_handle_request)
