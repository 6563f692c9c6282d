"""Finding a sweep's output directory and storage, and the earlier run that they may hold."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.api.options import SweepOptions
from orchestrator.errors import InputError
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.remote import compute_short_digest, read_remote_spec, read_remote_state
from orchestrator.experiment.resume import validate_resume
from orchestrator.experiment.spec import SearchConfig, Spec
from orchestrator.fileio.locks import require_empty_directory
from orchestrator.fileio.storage import Storage, normalize_location


@dataclass(frozen=True)
class _StoredSweep:
    spec: Spec
    has_trials: bool

    def is_replaceable(self, search: SearchConfig) -> bool:
        """A sweep without trials has nothing to lose, so a corrected command may replace it."""
        return not self.has_trials and self.spec.search.get_resume_values() != search.get_resume_values()


class SweepLocation:
    """Reads what `--out` and `--storage` hold, and writes nothing."""

    def __init__(self, options: SweepOptions, sweep_name: str) -> None:
        requested_uri = options.parse_storage()
        default_name = f"{sweep_name}-{compute_short_digest(requested_uri)}" if requested_uri else sweep_name
        path = Path(options.out or Path("sweeps", default_name)).expanduser()
        local = ExperimentDirectory(path)
        self._local: _StoredSweep | None = None
        if local.spec_path.exists():
            self._local = _StoredSweep(local.read_spec(), bool(local.read_state().trials))
        else:
            require_empty_directory(path)
        stored_uri = self._local.spec.storage if self._local else None
        if requested_uri == normalize_location(path) or (stored_uri and not local.is_working_copy):
            raise InputError(
                f"{path} cannot be both a sweep's storage and its --out. A shared --out needs no --storage."
            )

        uri = requested_uri or stored_uri
        remote = Storage(uri) if uri else None
        self.directory = ExperimentDirectory(path, remote)
        self._remote: _StoredSweep | None = None
        if remote and (spec := read_remote_spec(remote)):
            self._remote = _StoredSweep(spec, bool(read_remote_state(remote).trials))
        elif remote and remote.list_files(""):
            raise InputError(f"{uri} already holds other files. Give --storage a new or empty directory.")

    def get_started_spec(self) -> Spec | None:
        """Return the spec of the sweep that would be resumed, if that has a trial."""
        for stored in (self._local, self._remote):
            if stored and stored.has_trials:
                return stored.spec
        return None

    def get_resumed_spec(self, search: SearchConfig) -> Spec | None:
        """Return the spec to continue, or None for a new sweep. Raise `InputError` if another sweep is there."""
        path = self.directory.path
        uri = self.directory.remote.uri if self.directory.remote else None
        local, remote = self._local, self._remote
        if local and (local.is_replaceable(search) or (not local.has_trials and local.spec.storage != uri)):
            local = None
        if remote and remote.is_replaceable(search):
            remote = None
        if uri and local and local.has_trials and (remote is None or remote.spec.id != local.spec.id):
            raise InputError(f"{path} holds a sweep that {uri} does not. Copy it there, or give another --out.")
        stored = remote or local
        if stored is None:
            return None
        option = "--storage" if remote else "--out"
        validate_resume(
            stored.spec.search.get_resume_values(), search.get_resume_values(), uri or path, "sweep", option
        )
        return stored.spec
