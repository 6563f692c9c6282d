"""Copying this package's source, so that a cluster or an MLflow model can run it without an installation."""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

# A checkout has these beside `orchestrator`, and an installation has them inside it.
_SUBPACKAGES = ("models", "search_spaces", "cluster")


def copy_package(directory: Path) -> Path:
    """Copy the package to `directory/orchestrator` in the layout that a wheel installs, and return `directory`."""
    source_root = Path(__file__).parents[1]
    is_installed = (source_root / "__main__.py").exists()
    main_package = source_root if is_installed else source_root / "orchestrator"
    destination = directory / "orchestrator"
    ignore = shutil.ignore_patterns("__pycache__", "templates")
    shutil.copytree(main_package, destination, ignore=ignore)
    for name in _SUBPACKAGES:
        shutil.copytree(source_root / name, destination / name, ignore=ignore, dirs_exist_ok=True)
    return directory


def restart_from_copy(parent_directory: Path) -> None:
    """Execute this process again in a copy of its working directory under `parent_directory`, unless it is in one.

    Ray deletes a job's working directory and unpacks it again when another node on the same machine first needs it.
    """
    working_directory = Path.cwd()
    if working_directory.parent == parent_directory.resolve():
        return
    copy_directory = parent_directory / working_directory.name  # Ray's name for it is a hash of its content
    parent_directory.mkdir(parents=True, exist_ok=True)
    # The rename fails if an earlier job has made the same copy, which is then used.
    with tempfile.TemporaryDirectory(dir=parent_directory) as temporary_directory, suppress(OSError):
        shutil.copytree(working_directory, Path(temporary_directory, "copy")).rename(copy_directory)
    os.chdir(copy_directory)
    search_path = str(copy_directory)
    if inherited_path := os.environ.get("PYTHONPATH"):
        search_path += os.pathsep + inherited_path
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONPATH": search_path})
