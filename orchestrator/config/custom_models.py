"""Resolving a model name to its config class, and registering custom models.

Registering `FILE.py:FUNCTION` copies the file, the local modules that it imports and the data files that it reads into
the cache. The registered name is `FILE.py:FUNCTION@DIGEST`, and only the cached copy runs. An edit therefore cannot
change a running sweep, and a model file from another machine cannot run code that this user has not registered.
"""

import hashlib
import json
import re
import traceback
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from orchestrator.config.custom_files import collect_files
from orchestrator.config.custom_loader import CustomModelLoader
from orchestrator.errors import InputError, format_suggestion
from orchestrator.fileio.atomic import write_atomically
from orchestrator.fileio.cache import get_cache_directory
from orchestrator.models.base import ModelConfig
from orchestrator.models.registry import MODELS

CODE_DIRECTORY = "network"
_FUNCTION_REFERENCE_PATTERN = re.compile(r"(.+\.py):(\w+)")
# The file's path is relative and has no "..", so a registered name can only refer to a file in the cache.
_REGISTERED_NAME_PATTERN = re.compile(r"(?P<file>[^./\\:][^.\\:]*\.py):(?P<function>\w+)@(?P<digest>[0-9a-f]{16})")
# The number of directories, from the file's own upward, that are tried as the root of its code.
_MAX_PACKAGE_DEPTH = 3

ModelCode = Mapping[str, bytes]  # source and data files, by relative path


def register_model(reference: object, relative_to: Path = Path()) -> str:
    """Return the name to store for `reference`, which is a built-in name, a registered name or `FILE.py:FUNCTION`.

    The last form copies the model's code into the cache. A relative `FILE.py` is resolved against `relative_to`.
    """
    name = str(reference).strip()
    if match := _FUNCTION_REFERENCE_PATTERN.fullmatch(name):
        file = (relative_to / Path(match[1]).expanduser()).resolve()
        if not file.is_file():
            raise InputError(f"{match[1]} is not a file.")
        name = _copy_to_cache(file, match[2])
    get_config_class(name)
    return name


def get_config_class(name: str) -> type[ModelConfig]:
    """Return the config class of a built-in or registered model, and raise `InputError` for any other name."""
    if name in MODELS:
        return MODELS[name]
    match = _REGISTERED_NAME_PATTERN.fullmatch(name)
    if not match:
        hint = "Add the function, as in FILE.py:FUNCTION." if name.endswith(".py") else format_suggestion(name, MODELS)
        raise InputError(f"There is no model named {name}. {hint}")
    code_directory = _get_code_directory(name)
    if not (code_directory / match["file"]).is_file():
        raise InputError(
            f"The custom model {name} is not registered on this machine, so its code was not run. "
            f"If you trust the code, register it: run `orchestrator describe {CODE_DIRECTORY}/{match['file']}:"
            f"{match['function']}` in the output directory of its run."
        )
    return _load_config_class(name, code_directory)


def read_model_code(name: str) -> ModelCode:
    """Return the source and data files of a custom model, or an empty mapping for a built-in model."""
    if name in MODELS:
        return {}
    return {path: (_get_code_directory(name) / path).read_bytes() for path in _list_cached_files(name)}


def install_model_code(name: str, code: ModelCode, directory: Path | None = None) -> None:
    """Write `code` into `directory`, or into the cache if that is None."""
    if directory is None and code:
        with write_atomically(_get_manifest_path(name)) as temporary_path:
            temporary_path.write_text(json.dumps(sorted(code)), encoding="utf-8")
    # Source files are written last, because `get_config_class` treats the model as loadable once its file exists.
    for path in sorted(code, key=_is_source_file):
        destination = (directory or _get_code_directory(name)) / path
        if directory and destination.exists() and destination.stat().st_size:
            continue  # the user may have edited this copy, and only the copy in the cache runs
        with write_atomically(destination) as temporary_path:
            temporary_path.write_bytes(code[path])


def uninstall_model_code(name: str, directory: Path) -> None:
    """Delete the unedited copies of the model's files from `directory`."""
    for path, content in read_model_code(name).items():
        if (directory / path).is_file() and (directory / path).read_bytes() == content:
            (directory / path).unlink()


def _is_source_file(path: str) -> bool:
    return path.endswith(".py")


def _get_code_directory(name: str) -> Path:
    return get_cache_directory() / "networks" / name.rpartition("@")[2]


def _get_manifest_path(name: str) -> Path:
    """Return the path of the list that distinguishes the model's files from those that its code writes beside them."""
    return _get_code_directory(name).with_suffix(".json")


def _list_cached_files(name: str) -> list[str]:
    if _get_manifest_path(name).is_file():
        return json.loads(_get_manifest_path(name).read_bytes())
    directory = _get_code_directory(name)  # release 0.1.0 cached only source files, and no manifest
    return sorted(file.relative_to(directory).as_posix() for file in directory.rglob("*.py"))


def _compute_digest(code: ModelCode) -> str:
    """Return the digest of `code`. Stored model names contain it, so its value for source files must never change."""
    contents = {path: data if _is_source_file(path) else hashlib.sha256(data).digest() for path, data in code.items()}
    return hashlib.sha256(repr(sorted(contents.items())).encode()).hexdigest()[:16]


def _copy_to_cache(file: Path, function_name: str) -> str:
    """Copy the model's files into the cache, and return its registered name.

    The root of the copy is the nearest ancestor of `file` that contains everything that the model imports and reads.
    """
    errors: list[Exception] = []
    for root in file.parents[:_MAX_PACKAGE_DEPTH]:
        relative_path = file.relative_to(root).as_posix()
        try:
            code = collect_files(root, relative_path, function_name)
        except Exception as error:  # custom code may raise any exception
            errors.append(error)
            if not isinstance(error, ImportError | FileNotFoundError):
                raise _build_input_error(file, function_name, error) from error
        else:
            name = f"{relative_path}:{function_name}@{_compute_digest(code)}"
            install_model_code(name, code)
            return name
    cause = next((error for error in errors if isinstance(error, FileNotFoundError)), errors[0])
    raise _build_input_error(file, function_name, cause) from cause


def _build_input_error(file: Path, function_name: str, cause: Exception) -> InputError:
    line_numbers = [frame.lineno for frame in traceback.extract_tb(cause.__traceback__) if frame.filename == str(file)]
    location = f" at line {line_numbers[-1]}" if line_numbers else ""
    return InputError(f"{file}:{function_name} cannot be used{location}: {type(cause).__name__}: {cause}")


@cache
def _load_config_class(name: str, directory: Path) -> type[ModelConfig]:
    match = _REGISTERED_NAME_PATTERN.fullmatch(name)
    assert match
    # The working directory belongs to the whole process, so it changes only for a model that has data files.
    has_data_files = not all(map(_is_source_file, _list_cached_files(name)))
    return CustomModelLoader(directory, has_data_files).load_config_class(name, match["file"], match["function"])
