"""Copying decoded frames to a node once. Its workers share the copy, and later sweeps find it in the cache."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock

from orchestrator.cluster.nodes import get_node_affinity_options
from orchestrator.data.cache import is_valid_cache_file
from orchestrator.data.frames import Frames
from orchestrator.fileio.atomic import write_atomically
from orchestrator.fileio.cache import get_cache_directory

_CHUNK_BYTES = 16 * 2**20


class DatasetFileServer:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = {path.name: path for path in paths}

    def read_chunk(self, name: str, offset: int) -> bytes:
        with self.paths[name].open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)


def start_file_server(paths: Sequence[Path]) -> Any:
    """Return the handle of a `DatasetFileServer` actor on the caller's node, which has the files."""
    options = get_node_affinity_options(ray.get_runtime_context().get_node_id())
    return ray.remote(DatasetFileServer).options(**options, max_restarts=-1, max_task_retries=3).remote(paths)


def fetch_frames(frames: Frames, file_server: Any) -> Frames:
    """Return `frames` with the path of this node's copy."""
    path = get_cache_directory() / frames.path.name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not is_valid_cache_file(path):
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                while chunk := ray.get(file_server.read_chunk.remote(path.name, file.tell())):
                    file.write(chunk)
    return replace(frames, path=path)
