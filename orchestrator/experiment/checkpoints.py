"""Fetching and validating a trial's model file. Unlike the rest of this package, this loads PyTorch."""

from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.fileio.tensor_file import is_valid_tensor_file


def fetch_checkpoint(directory: ExperimentDirectory, path: Path) -> Path | None:
    """Return the model checkpoint `path`, or None if there is none. Raise `InputError` if it is damaged."""
    if not directory.fetch_file(path).exists():
        return None
    if is_valid_tensor_file(path.read_bytes()):
        return path
    name = path.relative_to(directory.path).as_posix()
    if directory.remote:
        directory.remote.download_file(name, path)
        if is_valid_tensor_file(path.read_bytes()):
            return path
    raise InputError(
        f"The checkpoint {name} in {directory.storage.uri} is damaged. "
        "Restore it from a backup, or delete it. Running the sweep's command again retrains the winner."
    )
