"""Finding the source and data files that a custom model needs, by running it."""

import ast
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

import torch

from orchestrator.config.custom_loader import CustomModelLoader
from orchestrator.fileio.cache import get_cache_directory
from orchestrator.models.custom.config import CustomModelConfig
from orchestrator.models.custom.probe import isolate_probe

# The total size is limited because the files are sent in Ray messages and uploaded with each job.
MAX_TOTAL_BYTES = 256 * 2**20

# Whether the first `open` of each path was for reading.
_opened_paths: ContextVar[dict[Path, bool] | None] = ContextVar("opened_paths", default=None)


@dataclass(frozen=True)
class _Trace:
    """The files that one run of a model used. The paths are relative to its root directory."""

    imported_files: set[Path]
    opened_files: set[Path]
    state_digests: list[str | None]  # of each variant's initial weights; None if it cannot be built


def collect_files(root: Path, file: str, function_name: str) -> dict[str, bytes]:
    """Return, by path relative to `root`, the files with which a copy of the model runs as the original does.

    Raises:
        Exception: any exception that the model's code raises, in `root` or in the copy.
    """
    original_trace = _trace_model(root, file, function_name, build_variants=False)
    required_files = original_trace.imported_files
    opened_data_files = {path for path in original_trace.opened_files if path.suffix != ".py"}
    # Native libraries open files without an audit event, and other arguments may read other files.
    optional_files = (
        (original_trace.opened_files | _find_referenced_files(root, required_files))
        - required_files
        - opened_data_files
    )
    _validate_total_size(root, required_files | opened_data_files)
    if opened_data_files or optional_files:
        required_files = required_files | _select_data_files(
            root, file, function_name, required_files, opened_data_files, optional_files
        )
        _validate_total_size(root, required_files)
    return {path.as_posix(): (root / path).read_bytes() for path in required_files}


def _select_data_files(
    root: Path,
    file: str,
    function_name: str,
    source_files: set[Path],
    opened_files: set[Path],
    optional_files: set[Path],
) -> set[Path]:
    """Return the files that a copy opens, and those of `optional_files` without which it builds a different model."""

    def trace_copy(paths: set[Path]) -> _Trace:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name).resolve() / "network"
            for path in source_files | paths:
                (directory / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(root / path, directory / path)
            return _trace_model(directory, file, function_name, build_variants=True)

    oversized_files = {path for path in optional_files if (root / path).stat().st_size > MAX_TOTAL_BYTES}
    available_files = opened_files | (optional_files - oversized_files)
    try:
        full_trace = trace_copy(available_files)
    except Exception:  # custom code may raise any exception
        _validate_total_size(root, oversized_files)
        raise
    selected_files = {path for path in full_trace.opened_files & available_files if path.suffix != ".py"}
    undecided_files = sorted((optional_files - oversized_files) - selected_files)
    is_deterministic = bool(undecided_files) and trace_copy(available_files).state_digests == full_trace.state_digests
    for path in undecided_files:
        try:
            reduced_trace = trace_copy(available_files - {path})
        except Exception:
            selected_files.add(path)
            continue
        fails_more_often = reduced_trace.state_digests.count(None) > full_trace.state_digests.count(None)
        if fails_more_often or (is_deterministic and reduced_trace.state_digests != full_trace.state_digests):
            selected_files.add(path)
    return selected_files


def _trace_model(root: Path, file: str, function_name: str, build_variants: bool) -> _Trace:
    """Run the model with its default arguments, and return the files that it imports and reads.

    With `build_variants`, also build it once with each bool argument inverted.
    """
    loader = CustomModelLoader(root, change_directory=True)
    state_digests: list[str | None] = []
    with _record_opened_paths() as opened_paths:
        with isolate_probe():
            config = loader.load_config_class(file, file, function_name).model_validate({})
        config.measure_network()
        imported_files = {path.relative_to(root) for path in loader.imported_files}
        if build_variants:
            state_digests.append(_compute_state_digest(config))
            for field, value in config:
                if isinstance(value, bool):
                    state_digests.append(_compute_state_digest(config.model_copy(update={field: not value})))
    read_paths = [path for path, is_read in opened_paths.items() if is_read]
    return _Trace(imported_files, _filter_user_files(root, read_paths), state_digests)


def _compute_state_digest(config: CustomModelConfig) -> str | None:
    """Return the SHA-256 digest of the model's seeded initial state, or None if the model cannot be built."""
    try:
        with isolate_probe():
            state = config.call_function().state_dict()
    except Exception:  # custom code may raise any exception
        return None
    digest = hashlib.sha256()
    for tensor in state.values():
        if isinstance(tensor, torch.Tensor) and not torch.nn.parameter.is_lazy(tensor):
            digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


@cache
def _install_audit_hook() -> None:
    """Install the hook that records `open` calls. Python cannot remove an audit hook, so all recordings share one."""

    def record_open(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            return
        opened_paths = _opened_paths.get()
        if opened_paths is None:
            return
        path, _, flags = arguments
        if not isinstance(path, int):
            is_read = not flags & (os.O_WRONLY | os.O_CREAT)
            opened_paths.setdefault(Path(os.fsdecode(path)).absolute(), is_read)

    sys.addaudithook(record_open)


@contextmanager
def _record_opened_paths() -> Iterator[dict[Path, bool]]:
    """Yield a dict that maps each path opened in the context to whether it was first opened for reading."""
    _install_audit_hook()
    opened_paths: dict[Path, bool] = {}
    token = _opened_paths.set(opened_paths)
    try:
        yield opened_paths
    finally:
        _opened_paths.reset(token)


def _filter_user_files(root: Path, paths: Iterable[Path]) -> set[Path]:
    """Return the regular files of `paths` under `root`, relative to it, except those of Python and of this project."""
    environments = [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1], get_cache_directory()]
    excluded_directories = [directory for directory in environments if not root.is_relative_to(directory)]
    files = set()
    for path in paths:
        with suppress(OSError, ValueError):  # a string literal need not be a valid path
            if path.parent.name == "__pycache__":
                path = Path(source_from_cache(path))
            path = Path(os.path.normpath(path))  # not `resolve`: a symbolic link is copied under its own name
            if path.is_relative_to(root) and path.is_file() and not any(map(path.is_relative_to, excluded_directories)):
                files.add(path.relative_to(root))
    return files


def _find_referenced_files(root: Path, source_files: set[Path]) -> set[Path]:
    """Return the files that a string literal in `source_files` names, alone or in a directory that another names."""
    paths = []
    for source in source_files:
        if source.suffix != ".py":
            continue
        nodes = ast.walk(ast.parse((root / source).read_bytes()))
        literals = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
        for base in {root, (root / source).parent}:
            # `os.path.isdir` returns False for a literal that is too long to be a path.
            directories = [base / literal for literal in literals if os.path.isdir(base / literal)]  # noqa: PTH112
            paths += [directory / literal for directory in (base, *directories) for literal in literals]
    return _filter_user_files(root, paths)


def _validate_total_size(root: Path, paths: set[Path]) -> None:
    sizes = {path: (root / path).stat().st_size for path in paths}
    total_bytes = sum(sizes.values())
    if total_bytes > MAX_TOTAL_BYTES:
        largest_path = max(sizes, key=lambda path: sizes[path])
        raise ValueError(
            f"the model's files total {total_bytes:,} bytes, which exceeds the limit of {MAX_TOTAL_BYTES:,}; "
            f"the largest is {largest_path}. Move it to another directory that every machine can read, and open it by "
            "its absolute path"
        )
