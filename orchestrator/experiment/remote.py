"""Synchronizing a working copy with the `--storage` that holds its sweep.

The storage has the same layout as a sweep directory. A bucket cannot append, so a running sweep uploads its journal in
parts, each named by its byte offset, and joins them when it stops.
"""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.experiment.directory import JOURNAL_FILE, ExperimentDirectory, is_report_file
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.spec import SPEC_FILE, Spec, parse_spec
from orchestrator.experiment.state import ExperimentState
from orchestrator.fileio.atomic import write_atomically
from orchestrator.fileio.cache import get_cache_directory
from orchestrator.fileio.locks import is_directory_locked
from orchestrator.fileio.paths import PathLike
from orchestrator.fileio.storage import Storage, is_uri, normalize_location

PARTS_DIRECTORY = "record-parts"
_DOWNLOAD_THREAD_COUNT = 8


def compute_short_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def read_remote_spec(remote: Storage) -> Spec | None:
    content = remote.read_bytes(SPEC_FILE)
    return None if content is None else parse_spec(content, remote.uri)


def read_remote_journal(remote: Storage) -> bytes:
    names = remote.list_files(PARTS_DIRECTORY)
    content = bytearray(remote.read_bytes(JOURNAL_FILE) or b"")
    with ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT) as pool:
        parts = pool.map(remote.read_bytes, [f"{PARTS_DIRECTORY}/{name}" for name in names])
        for name, part in zip(names, parts, strict=True):
            offset = int(name)
            if part and offset <= len(content) < offset + len(part):
                content[offset:] = part
    return bytes(content)


def read_remote_state(remote: Storage) -> ExperimentState:
    journal = Journal()
    journal.apply_lines(read_remote_journal(remote), f"The {JOURNAL_FILE} in {remote.uri}")
    return journal.state


def pull_journal(directory: ExperimentDirectory) -> None:
    """Download the journal, unless the local one extends it: its run may have been killed before an upload."""
    if not directory.remote:
        return
    remote_content = read_remote_journal(directory.remote)
    if directory.journal_path.exists() and directory.journal_path.read_bytes().startswith(remote_content):
        return
    with write_atomically(directory.journal_path) as temporary_path:
        temporary_path.write_bytes(remote_content)


def publish_files(directory: ExperimentDirectory, *paths: Path) -> None:
    """Copy `paths` to the storage, except the report's: `write_sweep_report` writes those and keeps edited ones."""
    if not directory.remote or not directory.is_remote_writable:
        return
    for path in paths:
        name = path.relative_to(directory.path).as_posix()
        if path.is_file() and not is_report_file(name):
            directory.remote.write_bytes(name, path.read_bytes())
    if directory.journal_path in paths:
        directory.remote.delete_directory(PARTS_DIRECTORY)


class JournalUploader:
    """For the process that appends to a journal. The storage must have all of the journal's current content."""

    def __init__(self, directory: ExperimentDirectory) -> None:
        self.directory = directory
        self.uploaded_byte_count = directory.journal_path.stat().st_size

    def upload_new_events(self) -> None:
        if not self.directory.remote:
            return
        with self.directory.journal_path.open("rb") as file:
            file.seek(self.uploaded_byte_count)
            part = file.read()
        if not part:
            return
        self.directory.remote.write_bytes(f"{PARTS_DIRECTORY}/{self.uploaded_byte_count:012d}", part)
        self.uploaded_byte_count += len(part)


def open_experiment_directory(location: PathLike) -> ExperimentDirectory:
    """Return the sweep directory at `location`. For a storage, return an up-to-date working copy in the cache."""
    if not is_uri(location):
        local = ExperimentDirectory(Path(location).expanduser())
        uri = local.read_spec().storage
        if not uri:
            return local
        if local.is_working_copy:
            return ExperimentDirectory(local.path, Storage(uri))
    remote = Storage(normalize_location(location))
    spec = read_remote_spec(remote)
    if not spec:
        raise InputError(f"{remote.uri} is not a sweep's storage: it has no {SPEC_FILE}.")
    directory = ExperimentDirectory(get_cache_directory() / "sweeps" / compute_short_digest(remote.uri), remote)
    if not is_directory_locked(directory.path):
        if directory.spec_path.exists() and directory.read_spec().id != spec.id:
            shutil.rmtree(directory.path)
        directory.write_spec(spec.model_copy(update={"storage": remote.uri}))
        pull_journal(directory)
    return directory
