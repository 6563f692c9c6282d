"""Finding the model file that a path or URI refers to."""

from pathlib import Path

from orchestrator.analysis.summary import build_summary
from orchestrator.errors import InputError
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.remote import open_experiment_directory
from orchestrator.fileio.names import MODEL_FILE
from orchestrator.fileio.paths import PathLike
from orchestrator.fileio.storage import is_uri


def find_model(location: PathLike) -> Path:
    """Return the path of a model file, of a training run's model, or of a sweep's model."""
    path = Path(location).expanduser()
    if is_uri(location) or ExperimentDirectory(path).spec_path.exists():
        directory = open_experiment_directory(location)
        checkpoint_path = build_summary(directory, directory.read_spec(), directory.read_state()).model
        if not checkpoint_path:
            raise InputError(f"{location} has no scored trial yet.")
        if directory.fetch_file(checkpoint_path).exists():
            return checkpoint_path
        path = directory.path
    model_path = path / MODEL_FILE if path.is_dir() else path
    if not model_path.is_file():
        raise InputError(
            f"{path} is not a trained model. Give the directory of a sweep or a training run, or a model file."
        )
    return model_path
