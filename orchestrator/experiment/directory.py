"""The files in a sweep's output directory."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.spec import SPEC_FILE, Spec, parse_spec
from orchestrator.experiment.state import ExperimentState, Trial
from orchestrator.fileio.atomic import write_atomically
from orchestrator.fileio.names import get_model_file_name
from orchestrator.fileio.storage import Storage

JOURNAL_FILE = "record.jsonl"
REPORT_FILE = "report.html"
TABLES_DIRECTORY = "tables"
DIAGNOSTICS_FILE = "evidence.json"
# This marker tells a working copy from the storage itself, and from a download of the storage.
_WORKING_COPY_FILE = ".working-copy"


def get_checkpoint_directory(trial: Trial) -> str:
    return f"checkpoints/{'repeat' if trial.stage else 'trial'}-{trial.number:04d}"


def is_report_file(name: str) -> bool:
    """Return whether `name`, relative to a sweep directory, is a page or a table."""
    return name.endswith(".html") or name.startswith(f"{TABLES_DIRECTORY}/")


@dataclass(frozen=True)
class ExperimentDirectory:
    """With a `remote` storage, the checkpoints are there, and `path` is a working copy of the other files."""

    path: Path
    remote: Storage | None = None
    is_remote_writable: bool = True

    @property
    def storage(self) -> Storage:
        """The location of the checkpoints."""
        return self.remote or Storage(str(self.path.resolve()))

    @property
    def spec_path(self) -> Path:
        return self.path / SPEC_FILE

    @property
    def journal_path(self) -> Path:
        return self.path / JOURNAL_FILE

    @property
    def log_path(self) -> Path:
        return self.path / "ray.log"

    @property
    def database_path(self) -> Path:
        return self.path / "mlflow.db"

    @property
    def is_working_copy(self) -> bool:
        return (self.path / _WORKING_COPY_FILE).exists()

    def get_model_path(self, trial: Trial) -> Path:
        return self.path / get_checkpoint_directory(trial) / get_model_file_name(trial.steps)

    def fetch_file(self, path: Path) -> Path:
        """Download an immutable file into the working copy, unless it is there, and return `path`."""
        if self.remote and not path.exists():
            self.remote.download_file(path.relative_to(self.path).as_posix(), path)
        return path

    def read_state(self) -> ExperimentState:
        return Journal(self.journal_path).state

    def read_spec(self) -> Spec:
        if not self.spec_path.is_file():
            raise InputError(f"{self.path} is not a sweep's directory: it has no {SPEC_FILE}.")
        return parse_spec(self.spec_path.read_bytes(), self.path)

    def write_spec(self, spec: Spec) -> None:
        if self.remote:
            with write_atomically(self.path / _WORKING_COPY_FILE) as temporary_path:
                temporary_path.touch()
        with write_atomically(self.spec_path) as temporary_path:
            temporary_path.write_text(spec.model_dump_json(indent=2), encoding="utf-8")
