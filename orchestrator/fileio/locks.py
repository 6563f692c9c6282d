"""Exclusive access to an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.errors import InputError

LOCK_FILE = ".lock"
_LOCK_TIMEOUT_SECONDS = 0.5


class DirectoryLockedError(InputError):
    """Another run holds the lock on the directory."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold its lock while the block runs."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        acquired_lock = FileLock(directory / LOCK_FILE).acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise DirectoryLockedError(
            f"{directory} is in use by another run. Wait for it, or give another --out."
        ) from None
    except OSError as error:
        raise InputError(f"{directory} cannot be written: {error.strerror}.") from error
    with acquired_lock:
        yield


def is_directory_locked(directory: Path) -> bool:
    try:
        with FileLock(directory / LOCK_FILE, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def require_empty_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is missing or contains only hidden files."""
    if directory.is_file() or any(not path.name.startswith(".") for path in directory.glob("*")):
        raise InputError(f"{directory} already holds other files. Give --out a new or empty directory.")
