"""Start points from earlier sweeps."""

from collections.abc import Sequence
from typing import Any

from orchestrator.data.fingerprint import Fingerprint
from orchestrator.errors import InputError
from orchestrator.experiment.ranking import rank_trials
from orchestrator.experiment.remote import open_experiment_directory
from orchestrator.fileio.paths import PathLike

POINTS_PER_SWEEP = 3
MAX_POINT_COUNT = 6


def load_warm_start_points(locations: Sequence[PathLike], fingerprint: Fingerprint) -> list[dict[str, Any]]:
    """Return the best points of each sweep, starting with the sweep whose data is most similar to `fingerprint`."""
    directories = [open_experiment_directory(location) for location in locations]
    directories.sort(key=lambda directory: fingerprint.compute_distance(directory.read_spec().fingerprint))
    points = []
    for directory in directories:
        ranked_trials = rank_trials(directory.read_state().trials, directory.read_spec())
        if not ranked_trials:
            raise InputError(f"--warm-start {directory.path} has no scored trial.")
        points += [trial.values for trial in ranked_trials[:POINTS_PER_SWEEP]]
    return points[:MAX_POINT_COUNT]
