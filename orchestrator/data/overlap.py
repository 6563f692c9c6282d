"""Detecting leakage: frames that two datasets share, under any name and in any encoding."""

from collections.abc import Sequence
from itertools import permutations, product

from orchestrator.data.dataset import SPLITS, Dataset
from orchestrator.data.signatures import find_copies
from orchestrator.errors import InputError, format_bullet_list


def validate_no_leakage(trained: Sequence[Dataset], unseen: Sequence[Dataset] = ()) -> None:
    """Raise `InputError` if a frame that is scored would also be trained on, or used to choose the model.

    `trained` datasets may share frames within one split. `unseen` ones share none with any other dataset's.
    A run that started under version 1 of the rules gets a notice instead of the error, so that it can continue.
    """
    for dataset in trained:
        if not dataset.has_official_splits:
            continue
        if copies := _describe_copies(dataset, ["train"], dataset, ["test"]):
            dataset.notices.append(
                f"{len(copies)} test frames nearly equal a training frame in the official split: {copies[0]}"
            )
    leaks = []
    for first, second in permutations(trained, 2):
        for index, split in enumerate(SPLITS):
            leaks += _describe_copies(first, SPLITS[:index], second, [split])
    for index, dataset in enumerate(unseen):
        for other in trained:
            leaks += _describe_copies(other, SPLITS, dataset, SPLITS)
        for other in unseen[:index]:
            leaks += _describe_copies(other, ["val"], dataset, ["test"])
    if leaks and trained[0].data_version == 1:
        trained[0].notices.append(
            f"{len(leaks)} scored frames are also in another dataset, so scores are biased: {leaks[0]}"
        )
    elif leaks:
        raise InputError(
            "Frames that are scored must be unseen, but another dataset has the same frames:\n"
            f"{format_bullet_list(leaks)}\nRemove them from one of the two datasets."
        )


def _describe_copies(
    first: Dataset, first_splits: Sequence[str], second: Dataset, second_splits: Sequence[str]
) -> list[str]:
    """Return a line for each frame in `second_splits` of `second` that has a copy in `first_splits` of `first`."""
    descriptions = []
    for first_split, second_split in product(first_splits, second_splits):
        if first_split not in first.splits or second_split not in second.splits:
            continue
        first_frames, second_frames = first.splits[first_split], second.splits[second_split]
        if copies := find_copies(second_frames.signatures, first_frames.signatures):
            first_names, second_names = first_frames.get_column("name"), second_frames.get_column("name")
            descriptions += [
                f"{second_names[second_index]} of {second.name} ({second_split}) is "
                f"{first_names[first_index]} of {first.name} ({first_split})"
                for second_index, first_index in copies.items()
            ]
    return descriptions
