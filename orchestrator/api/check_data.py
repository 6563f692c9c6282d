"""`check_data`: what a sweep would find in a dataset."""

from itertools import combinations
from typing import Any

from orchestrator.data.dataset import SPLITS, inspect_dataset
from orchestrator.data.duplicates import find_closest_duplicates, get_thumbnails
from orchestrator.data.fingerprint import compute_fingerprint
from orchestrator.fileio.paths import PathLike


def check_data(path: PathLike, *, lists: str | None = None) -> dict[str, Any]:
    """Read a dataset as a sweep would, and collect every problem instead of stopping at the first.

    Args:
        path: The dataset's directory, archive, table or YAML description.
        lists: The directory of split lists, for a dataset that has several.

    Returns:
        The dataset's `name`, the frame count of its `splits`, its count of `targets`, its `fingerprint`, the
        `near_duplicates` between splits, `notices`, and `problems`. It can be used if `problems` is empty.

    Raises:
        InputError: No dataset is found at `path`.
    """
    dataset = inspect_dataset(path, lists)
    splits = {split: dataset.splits[split] for split in SPLITS if split in dataset.splits}
    near_duplicates = []
    for first, second in combinations(splits, 2):
        first_names, second_names = splits[first].get_column("name"), splits[second].get_column("name")
        matches = find_closest_duplicates(get_thumbnails(splits[second]), get_thumbnails(splits[first]))
        for second_index, first_index in matches.items():
            near_duplicates.append({second: second_names[second_index], first: first_names[first_index]})
    return {
        "name": dataset.name,
        "splits": {split: len(splits.get(split, ())) for split in SPLITS},
        "targets": sum(len(frames.get_points("targets")) for frames in splits.values()),
        "fingerprint": None if dataset.problems else compute_fingerprint([splits["train"]]).model_dump(),
        "near_duplicates": near_duplicates,
        "notices": dataset.notices,
        "problems": dataset.problems,
    }
