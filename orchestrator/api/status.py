"""`status`: the results of a sweep so far."""

from orchestrator.analysis.summary import Summary, build_summary
from orchestrator.experiment.remote import open_experiment_directory
from orchestrator.fileio.paths import PathLike


def status(path: PathLike) -> Summary:
    """Return the results so far of a sweep, which may still be running.

    Args:
        path: The sweep's output directory or storage.

    Returns:
        The ranked trials, and the verdict if there is one.

    Raises:
        InputError: `path` holds no sweep, or a damaged one.
    """
    directory = open_experiment_directory(path)
    return build_summary(directory, directory.read_spec(), directory.read_state())
