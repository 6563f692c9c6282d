"""Writing outputs into a directory that also holds the user's files, without replacing or deleting any of those.

A manifest in the directory has the SHA-256 digest of each output, by relative name. A file with another digest belongs
to the user. A file with no manifest entry is an output only if its content shows that.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter, ValidationError

from orchestrator.errors import InputError, format_bullet_list
from orchestrator.fileio.storage import Storage, is_uri
from orchestrator.notices import print_notice

MANIFEST_FILE = ".orchestrator-outputs.json"
_MANIFEST_TYPE = TypeAdapter(dict[str, list[str]])


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def get_fallback_name(name: str, index: int = 1) -> str:
    """Return the name under which an output is written while the user's file has `name`."""
    path = PurePosixPath(name)
    return str(path.with_stem(f"{path.stem}.new{index if index > 1 else ''}"))


class OutputDirectory:
    """A local directory or a storage. Subclasses implement `is_recognized` and `is_damaged` for their file formats.

    With `in_sweep`, a damaged file under an output's name is replaced even if the manifest has no entry for it.
    """

    def __init__(self, location: Path | Storage, in_sweep: bool = False) -> None:
        self.storage = location if isinstance(location, Storage) else Storage(str(location.resolve()))
        self.in_sweep = in_sweep
        self.manifest = self._load_manifest()

    def is_recognized(self, name: str, content: bytes, new_content: bytes | None) -> bool:
        """Return whether `content`, which has no manifest entry, is an unedited output."""
        raise NotImplementedError

    def is_damaged(self, name: str, content: bytes, new_content: bytes | None) -> bool:
        """Return whether `content` is a corrupted output, as opposed to an edited one."""
        raise NotImplementedError

    def require_writable(self, files: Mapping[str, bytes | None]) -> None:
        """Raise `InputError` if a name in `files` is taken by the user. A value is the new content, if known."""
        conflicts = [self._format_path(name) for name, content in files.items() if not self._is_writable(name, content)]
        if conflicts:
            raise InputError(
                "The output would overwrite files that orchestrator did not write, or that were edited since:\n"
                f"{format_bullet_list(conflicts)}\nMove or delete them, or give another --out."
            )

    def write_files(self, files: Mapping[str, bytes], obsolete_names: Iterable[str] = ()) -> dict[str, str]:
        """Write `files` and delete the outputs among `obsolete_names`. Return the name that each file was given.

        An output whose name is taken by the user is written under a fallback name, and a note says so.
        """
        written_names = {}
        for name, content in files.items():
            if written_name := self._find_writable_name(name, content):
                written_names[name] = written_name
        contents = {written_name: files[name] for name, written_name in written_names.items()}
        unused_names = list(obsolete_names)
        unused_names += [get_fallback_name(name) for name in [*files, *unused_names]]
        deleted_names = [name for name in unused_names if name not in contents and self.has_output(name)]
        conflicts = [name for name in files if written_names.get(name) != name]

        # Until the files are written, both the old and the new digest are valid, so an interruption orphans neither.
        entries = {name: self.manifest.get(name, []) for name in conflicts}
        changed_names = []
        for name, content in contents.items():
            old_content = self.read_file(name)
            entries[name] = [compute_digest(version) for version in (old_content, content) if version is not None]
            if old_content != content:
                changed_names.append(name)
        for name in deleted_names:
            entries[name] = [compute_digest(self.read_file(name) or b"")]
        self._update_manifest(entries)
        for name in changed_names:
            self.storage.write_bytes(name, contents[name])
        for name in deleted_names:
            self.storage.delete_file(name)
        self._update_manifest({name: [compute_digest(content)] for name, content in contents.items()}, deleted_names)

        if conflicts:
            self._print_conflicts(conflicts, written_names)
        return written_names

    def read_file(self, name: str) -> bytes | None:
        if not is_uri(self.storage.uri) and not Path(self.storage.uri, name).is_file():
            return None
        return self.storage.read_bytes(name)

    def has_output(self, name: str) -> bool:
        """Return whether the file `name` exists and does not belong to the user."""
        return self.read_file(name) is not None and self._is_writable(name, None)

    def _is_writable(self, name: str, new_content: bytes | None) -> bool:
        content = self.read_file(name)
        if content is not None and content == new_content:
            return True
        if self._has_blocked_parent(name) or self._is_special_file(name):
            return False
        if content is None:
            return True
        digests = self.manifest.get(name)
        if digests and compute_digest(content) in digests:
            return True
        if (digests or self.in_sweep) and self.is_damaged(name, content, new_content):
            return True
        return digests is None and self.is_recognized(name, content, new_content)

    def _find_writable_name(self, name: str, content: bytes) -> str | None:
        if self._is_writable(name, content):
            return name
        if self._has_blocked_parent(name):
            return None
        fallback_names = (get_fallback_name(name, index) for index in count(1))
        return next(fallback_name for fallback_name in fallback_names if self._is_writable(fallback_name, content))

    def _has_blocked_parent(self, name: str) -> bool:
        """Return whether a parent of `name` exists and is not a directory."""
        if is_uri(self.storage.uri):
            return False
        for parent in Path(self.storage.uri, name).parents:
            if parent.is_symlink() or parent.exists():
                return not parent.is_dir()
        return False

    def _is_special_file(self, name: str) -> bool:
        """Return whether `name` is a symbolic link, a directory or anything else but a regular file."""
        if is_uri(self.storage.uri):
            return False
        path = Path(self.storage.uri, name)
        return path.is_symlink() or (path.exists() and not path.is_file())

    def _load_manifest(self) -> dict[str, list[str]]:
        try:
            return _MANIFEST_TYPE.validate_json(self.read_file(MANIFEST_FILE) or b"{}")
        except ValidationError:
            return {}

    def _update_manifest(self, entries: Mapping[str, list[str]], deleted_names: Iterable[str] = ()) -> None:
        stored_manifest = self._load_manifest()  # another command may have added entries
        self.manifest = {**stored_manifest, **entries}
        for name in deleted_names:
            self.manifest.pop(name, None)
        if self.manifest != stored_manifest:
            self.storage.write_bytes(MANIFEST_FILE, json.dumps(self.manifest, indent=1, sort_keys=True).encode())

    def _print_conflicts(self, conflicts: Iterable[str], written_names: Mapping[str, str]) -> None:
        lines = []
        for name in conflicts:
            if name in written_names:
                lines.append(f"{self._format_path(name)}: the current output is {written_names[name]}")
            else:
                lines.append(f"{self._format_path(name)}: not written, as its parent is not a directory")
        print_notice(
            "files that orchestrator did not write, or that were edited since, are kept. "
            f"Delete one to have it rebuilt.\n{format_bullet_list(lines)}"
        )

    def _format_path(self, name: str) -> str:
        return f"{self.storage.uri.partition('?')[0]}/{name}"
