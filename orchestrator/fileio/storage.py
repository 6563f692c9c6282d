"""A directory that every node can access, given as a path or an S3 URI. Writes are atomic."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from pyarrow import fs

from orchestrator.errors import InputError
from orchestrator.fileio.atomic import write_atomically


class StorageError(OSError):
    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno


def is_uri(location: object) -> bool:
    return "://" in str(location)


def validate_no_credentials(option: str, uri: str, variables: str) -> None:
    """Raise `InputError` if `uri` contains a password, as URIs are stored in the spec, the logs and job descriptions.

    The message does not repeat `uri`. It recommends the environment `variables` instead.
    """
    after_scheme = uri.partition("://")[2]
    has_user_info = "@" in after_scheme.partition("?")[0]
    if has_user_info and ":" in after_scheme.partition("@")[0]:
        raise InputError(f"{option} holds a password, which would be stored and shown. Set {variables} instead.")


def normalize_location(location: object) -> str:
    """Return the canonical form of `location`: an absolute path, or an S3 URI without a trailing slash."""
    if not is_uri(location):
        return str(Path(str(location)).expanduser().resolve())
    validate_no_credentials("The storage URI", str(location), "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    parts = urlsplit(str(location))
    if parts.scheme != "s3" or not parts.netloc:
        raise InputError(
            f"The storage cannot be {location}: expected a shared directory's path, or s3://BUCKET/PREFIX."
        )
    return parts._replace(path=parts.path.rstrip("/")).geturl()


def join_location(location: object, subdirectory: str) -> str:
    """Return the location of `subdirectory`, keeping any query string at the end."""
    parent, separator, query = normalize_location(location).partition("?")
    return f"{parent}/{subdirectory}{separator}{query}"


@cache
def _open_file_system(uri: str) -> tuple[fs.FileSystem, str]:
    return fs.FileSystem.from_uri(uri) if is_uri(uri) else (fs.LocalFileSystem(), uri)


@dataclass(frozen=True)
class Storage:
    """File access by names that are relative to `uri`. Failures raise `StorageError`."""

    uri: str

    def read_bytes(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None if it does not exist."""
        with self._access_path(name, "read") as (file_system, path), suppress(FileNotFoundError):
            return file_system.open_input_stream(path, compression=None).read()
        return None

    def write_bytes(self, name: str, content: bytes) -> None:
        with self._access_path(name, "written") as (file_system, path):
            if is_uri(self.uri):
                with file_system.open_output_stream(path, compression=None) as stream:
                    stream.write(content)
            else:
                with write_atomically(Path(path)) as temporary_path:
                    temporary_path.write_bytes(content)

    def download_file(self, name: str, path: Path) -> None:
        """Copy the file `name` to `path`, if it exists."""
        if (content := self.read_bytes(name)) is not None:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)

    def list_files(self, directory: str) -> list[str]:
        """Return the sorted names of all files under `directory`, relative to it, except hidden ones."""
        with self._access_path(directory, "read") as (file_system, path):
            entries = file_system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        names = (entry.path.removeprefix(f"{path}/") for entry in entries if entry.is_file)
        return sorted(name for name in names if not any(part.startswith(".") for part in name.split("/")))

    def delete_file(self, name: str) -> None:
        with self._access_path(name, "changed") as (file_system, path), suppress(FileNotFoundError):
            file_system.delete_file(path)

    def delete_directory(self, name: str) -> None:
        if not is_uri(self.uri):
            shutil.rmtree(Path(self.uri, name), ignore_errors=True)
            return
        with self._access_path(name, "changed") as (file_system, path), suppress(FileNotFoundError):
            file_system.delete_dir(path)

    @contextmanager
    def stage_directory(self, directory: str, names: Sequence[str]) -> Iterator[tuple[Path, Callable[[Path], None]]]:
        """Yield a local directory with the files `names` of `directory`, and a function that uploads a file from it."""
        if not is_uri(self.uri):
            yield Path(self.uri, directory), lambda path: None
            return
        with tempfile.TemporaryDirectory(prefix="orch-") as local_directory:
            for name in names:
                self.download_file(f"{directory}/{name}", Path(local_directory, name))
            yield Path(local_directory), lambda path: self.write_bytes(f"{directory}/{path.name}", path.read_bytes())

    @contextmanager
    def _access_path(self, name: str, operation: str) -> Iterator[tuple[fs.FileSystem, str]]:
        """Yield the file system and the path of `name`. Errors become a `StorageError` that names `operation`."""
        try:
            file_system, root = _open_file_system(self.uri)
            yield file_system, f"{root}/{name}".rstrip("/")
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StorageError(f"{self.uri} cannot be {operation}: {cause}", getattr(error, "errno", None)) from error
