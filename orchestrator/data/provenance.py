"""What a model was trained and validated on, so that none of those frames is later scored as a test frame."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from orchestrator.data.dataset import SPLITS, TRAINING_SPLITS, Dataset, load_datasets
from orchestrator.data.discovery.split_lists import ListsNotFoundError
from orchestrator.data.frames import DATA_VERSION, Frames
from orchestrator.data.signatures import find_copies, find_identical
from orchestrator.errors import InputError
from orchestrator.fileio.paths import PathLike

_DIGEST_LENGTH = 8


class KnownDataset(NamedTuple):
    train_digest: str
    lists: str | None


@dataclass(frozen=True)
class Provenance:
    """A model's datasets, and the signatures of its `train` and `val` frames. A version 1 model has no signatures."""

    data_version: int = DATA_VERSION
    datasets: Sequence[KnownDataset] = ()
    signatures: dict[str, np.ndarray] = field(default_factory=dict)


def build_provenance(train: Sequence[Frames], val: Sequence[Frames]) -> Provenance:
    return Provenance(
        min(frames.data_version for frames in train),
        [KnownDataset(frames.digest[:_DIGEST_LENGTH], frames.lists) for frames in train],
        {
            split: np.concatenate([frames.signatures for frames in domains])
            for split, domains in zip(TRAINING_SPLITS, (train, val), strict=True)
        },
    )


def load_known_dataset(source: PathLike, lists: str | None, split: str, provenance: Provenance) -> Dataset | None:
    """Return `source` with the splits that it had in training, if it is one of the model's datasets."""
    stored_lists = list(dict.fromkeys(known.lists for known in provenance.datasets))
    candidates = stored_lists if lists is None else [lists]
    for candidate in candidates:
        try:
            [dataset] = load_datasets(source, candidate, [split], provenance.data_version)
        except InputError:
            continue
        digests = [known.train_digest[:_DIGEST_LENGTH] for known in provenance.datasets]
        if dataset.digest and dataset.digest[:_DIGEST_LENGTH] in digests:
            dataset.notices.clear()  # they were shown during training
            if dataset.has_official_splits:  # its test split is not in the digest, and may have changed
                _remove_seen_frames(dataset, split, provenance, find_identical)
            return dataset
    return None


def load_other_dataset(source: PathLike, lists: str | None, split: str, provenance: Provenance) -> Dataset:
    """Return `source` without any frame in `split` that the model has seen in an earlier split."""
    dataset = _load_with_known_lists(source, lists, split, provenance)
    if not dataset.has_official_splits:
        _restore_splits(dataset, provenance)
    _remove_seen_frames(dataset, split, provenance, find_copies)
    return dataset


def _remove_seen_frames(
    dataset: Dataset,
    split: str,
    provenance: Provenance,
    find_matches: Callable[[np.ndarray, np.ndarray], dict[int, int]],
) -> None:
    frames = dataset.splits.get(split)
    matches: dict[int, int] = {}
    for earlier_split in SPLITS[: SPLITS.index(split)]:
        if frames and earlier_split in provenance.signatures:
            matches |= find_matches(frames.signatures, provenance.signatures[earlier_split])
    if not frames or len(matches) == len(frames):
        raise InputError(f"The model was trained or validated on every {split} frame of {dataset.source}.")
    if matches:
        dataset.splits[split] = frames.select_rows(index for index in range(len(frames)) if index not in matches)
        dataset.notices.append(
            f"the model was trained or validated on {len(matches)} of the {len(frames)} {split} frames of "
            f"{dataset.name}, such as {frames.get_column('name')[min(matches)]}; they are not scored"
        )


def _load_with_known_lists(source: PathLike, lists: str | None, split: str, provenance: Provenance) -> Dataset:
    """Load `source` with `lists`. If that is None, use the first of the model's list directories that it has."""
    if lists is None:
        for known in provenance.datasets:
            if known.lists is not None:
                with suppress(ListsNotFoundError):
                    return load_datasets(source, known.lists, [split])[0]
    return load_datasets(source, lists, [split])[0]


def _restore_splits(dataset: Dataset, provenance: Provenance) -> None:
    """Split `dataset` as in training, if most of its frames are the model's train and val frames.

    Holdout splits depend on file names, so frames that were renamed or converted are matched by content.
    """
    rows = sorted(row for frames in dataset.splits.values() for row in frames.rows)
    frames = replace(dataset.splits["train"], rows=tuple(rows))
    splits = np.full(len(frames), "test", object)
    for split in reversed(provenance.signatures):
        splits[list(find_copies(frames.signatures, provenance.signatures[split]))] = split
    if 2 * np.count_nonzero(splits == "test") < len(frames):
        dataset.splits = {split: frames.select_rows(np.flatnonzero(splits == split)) for split in SPLITS}
        dataset.notices = [f"{dataset.name} contains the model's training frames, so it is split as it was in training"]
