"""Extracting a zipped dataset into the cache."""

import hashlib
import shutil
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from orchestrator.data.cache import get_cache_path
from orchestrator.data.discovery.pairing import validate_frame_count
from orchestrator.errors import InputError
from orchestrator.fileio.cache import get_cache_directory

# The maximum ratio of extracted size to archive size. Even datasets with empty bitmap masks compress far less.
MAX_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 2**28


def extract_archive(path: Path) -> Path:
    """Return the cache directory with the contents of the zip file at `path`, after extracting it if necessary."""
    with path.open("rb") as file:
        directory = get_cache_path(hashlib.file_digest(file, "sha256").hexdigest()[:32], ".unzipped")
    if directory.exists():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            members = archive.infolist()
            for member in members:  # some Windows tools write backslashes as separators
                member.filename = member.filename.replace("\\", "/")
            _validate_archive_size(path, members, shutil.disk_usage(temporary_directory).free)
            partial_directory = Path(temporary_directory, "content")
            partial_directory.mkdir()
            archive.extractall(partial_directory, members)
            with suppress(OSError):  # another process has extracted the same archive in the meantime
                partial_directory.rename(directory)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{path} cannot be extracted: {error}.") from error
    return directory


def _validate_archive_size(path: Path, members: list[zipfile.ZipInfo], free_bytes: int) -> None:
    validate_frame_count(len(members) // 3, path)  # a frame may have a mask and an XML file
    extracted_bytes = sum(member.file_size for member in members)
    if extracted_bytes > max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} would extract to {extracted_bytes:,} bytes, over {MAX_EXPANSION} times its size. "
            "If that is expected, extract it yourself and pass the directory."
        )
    if extracted_bytes > free_bytes:
        raise InputError(
            f"{path} needs {extracted_bytes / 1e9:.1f} GB in {get_cache_directory()}, which has "
            f"{free_bytes / 1e9:.1f} GB free. Free some space, or set ORCHESTRATOR_CACHE to another directory."
        )
