"""The `Dataset` class, and loading one from a path or from the name of a built-in domain."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.data import cache
from orchestrator.data.decoding import decode_layout
from orchestrator.data.discovery.archives import extract_archive
from orchestrator.data.discovery.descriptions import DESCRIPTION_SUFFIXES, read_description
from orchestrator.data.discovery.directories import Layout, find_layout
from orchestrator.data.discovery.pairing import Pair
from orchestrator.data.discovery.split_lists import ListsNotFoundError
from orchestrator.data.discovery.tables import TABLE_SUFFIXES, read_table
from orchestrator.data.frames import DATA_VERSION, Frames, select_normalization
from orchestrator.data.masks import (
    MaskEncoding,
)
from orchestrator.data.normalization import Normalization
from orchestrator.data.splits import hold_out_missing_splits, remove_cross_split_duplicates
from orchestrator.data.synthetic import SPLIT_SIZES, SYNTHETIC_DOMAINS, load_synthetic_frames
from orchestrator.errors import MAX_LISTED_PROBLEMS, InputError, format_bullet_list
from orchestrator.fileio.paths import PathLike, Sources

SPLITS = ("train", "val", "test")
TRAINING_SPLITS = ("train", "val")
ALL_SYNTHETIC_DOMAINS = "synthetic"


@dataclass
class Dataset:
    """The decoded splits of one source. A dataset with `problems` cannot be used; `notices` are warnings."""

    name: str
    source: str  # an absolute path, or the name of a built-in domain
    lists: str | None = None  # the directory of split lists that --lists selected
    data_version: int = DATA_VERSION
    splits: dict[str, Frames] = field(default_factory=dict)
    has_official_splits: bool = True
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    mask_encoding: MaskEncoding = field(default_factory=MaskEncoding)
    pairs: dict[str, list[Pair]] = field(default_factory=dict)  # each cache file's source files, by content digest

    @property
    def synthetic(self) -> bool:
        return self.source in SYNTHETIC_DOMAINS

    @property
    def has_test(self) -> bool:
        return "test" in self.splits

    @property
    def digest(self) -> str:
        """Return an identifier of the train and val frames, which are all that a search may read."""
        return "".join(self.splits[split].digest[:8] for split in TRAINING_SPLITS if split in self.splits)

    def apply_normalization(self, normalization: Normalization) -> None:
        """Switch every split to the inputs of a model with this `normalization`."""
        for split, frames in self.splits.items():
            if normalization is Normalization.UNIT_OR_STRETCH or frames.is_deep:  # already normalized this way
                continue
            if self.synthetic:
                self.splits[split] = load_synthetic_frames(self.source, split, normalization)
            else:
                digest = frames.content_digest
                path = cache.cache_pairs(digest, self.pairs[digest], self.mask_encoding, normalization)
                self.splits[split] = replace(frames, path=path)


def share_normalization(trained: Sequence[Dataset], unseen: Sequence[Dataset] = ()) -> None:
    """Apply to all datasets the normalization of a model that is trained on `trained`."""
    normalization = select_normalization([dataset.splits["train"] for dataset in trained])
    for dataset in (*trained, *unseen):
        dataset.apply_normalization(normalization)


def list_sources(sources: Sources) -> list[PathLike]:
    """Return `sources` as a list, with "synthetic" (the default) expanded to the names of the built-in domains."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    expanded: list[PathLike] = []
    for source in sources or [ALL_SYNTHETIC_DOMAINS]:
        if source == ALL_SYNTHETIC_DOMAINS and not Path(source).exists():
            expanded.extend(SYNTHETIC_DOMAINS)
        else:
            expanded.append(source)
    return expanded


def get_dataset_name(source: PathLike) -> str:
    path = Path(source).expanduser().resolve()
    return path.stem if path.is_file() else path.name


def load_datasets(
    sources: Sources,
    lists: str | None = None,
    required_splits: Sequence[str] = TRAINING_SPLITS,
    data_version: int = DATA_VERSION,
) -> list[Dataset]:
    """Load each source, or the built-in domains if there is none. Raise `InputError` on any problem."""
    return load_requested_datasets([(source, required_splits) for source in list_sources(sources)], lists, data_version)


def load_requested_datasets(
    requests: Sequence[tuple[PathLike, Sequence[str]]], lists: str | None, data_version: int
) -> list[Dataset]:
    """Load a dataset for each request: a source, and the splits that it must have. Raise `InputError` on a problem."""

    def inspect_request(request: tuple[PathLike, Sequence[str]], request_lists: str | None) -> Dataset:
        source, required_splits = request
        return inspect_dataset(source, request_lists, required_splits, data_version)

    datasets = load_with_lists_fallback(requests, lists, inspect_request)
    for dataset in datasets:
        if dataset.problems:
            hint = "; `orchestrator data check` lists them all" if len(dataset.problems) > MAX_LISTED_PROBLEMS else ""
            raise InputError(f"{dataset.source} cannot be used:\n{format_bullet_list(dataset.problems)}{hint}")
    distinct_splits = set()
    for dataset, (_, required_splits) in zip(datasets, requests, strict=True):
        split = required_splits[0]
        distinct_splits.add((split, dataset.splits[split]))
    if len(distinct_splits) < len(datasets):
        raise InputError("--data names the same frames twice.")
    return datasets


def load_with_lists_fallback[Source](
    sources: Sequence[Source], lists: str | None, load_source: Callable[[Source, str | None], Dataset]
) -> list[Dataset]:
    """Return `load_source(source, lists)` for each source, or `load_source(source, None)` if it lacks those lists.

    Raises:
        ListsNotFoundError: No source has the directory `lists`. The error is that of the first source.
    """
    datasets = []
    errors = []
    for source in sources:
        try:
            datasets.append(load_source(source, lists))
        except ListsNotFoundError as error:
            errors.append(error)
            if len(errors) == len(sources):
                raise errors[0] from None
            datasets.append(load_source(source, None))
    return datasets


def inspect_dataset(
    source: PathLike,
    lists: str | None = None,
    required_splits: Sequence[str] = TRAINING_SPLITS,
    data_version: int = DATA_VERSION,
) -> Dataset:
    """Load a dataset, and collect every problem instead of stopping at the first."""
    if source in SYNTHETIC_DOMAINS and not Path(source).exists():
        if lists is not None and data_version > 1:
            raise ListsNotFoundError(f"--lists {lists} cannot be used: {source} is built in, and has fixed splits.")
        splits = {split: load_synthetic_frames(str(source), split) for split in SPLIT_SIZES}
        return Dataset(str(source), str(source), None, data_version, splits)
    root = Path(source).expanduser().resolve()
    directory = extract_archive(root) if root.suffix.lower() == ".zip" and root.is_file() else root
    dataset = Dataset(get_dataset_name(root), str(root), lists, data_version)
    try:
        _load_splits(dataset, _read_layout(directory, lists, data_version), required_splits)
    except InputError as error:
        # Messages name an archive's files by the archive's path, not by their extracted copies in the cache.
        raise type(error)(str(error).replace(str(directory), str(root))) from None
    dataset.problems = [problem.replace(str(directory), str(root)) for problem in dataset.problems]
    dataset.notices = [notice.replace(str(directory), str(root)) for notice in dataset.notices]
    return dataset


def _read_layout(path: Path, lists: str | None, data_version: int) -> Layout:
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, lists, data_version)
    if path.is_file() and path.suffix.lower() in DESCRIPTION_SUFFIXES:
        return read_description(path, lists, data_version)
    return find_layout(path, lists, data_version)


def _load_splits(dataset: Dataset, layout: Layout, required_splits: Sequence[str]) -> None:
    """Fill `dataset` from `layout`: decode the files, complete the splits, and check the required ones."""
    decoded = decode_layout(layout, dataset.name, dataset.lists)
    dataset.splits = decoded.splits
    dataset.pairs = decoded.pairs
    dataset.mask_encoding = decoded.mask_encoding
    dataset.has_official_splits = layout.is_official
    dataset.notices = layout.notices
    dataset.problems = layout.problems
    if dataset.data_version > 1:
        dataset.notices += remove_cross_split_duplicates(dataset.splits, SPLITS, dataset.name)
    dataset.notices += hold_out_missing_splits(dataset.splits, dataset.pairs, dataset.has_official_splits, dataset.name)
    if decoded.has_valid_masks:  # with invalid masks, a split without targets is only a consequence
        dataset.problems += _find_split_problems(dataset, required_splits)


def _find_split_problems(dataset: Dataset, required_splits: Sequence[str]) -> list[str]:
    problems = []
    for split in required_splits:
        if split not in dataset.splits:
            if not dataset.problems:  # another problem may be the cause
                problems.append(f"there are no frames for the {split} split")
        elif split != "test" and not len(dataset.splits[split].get_points("targets")):
            problems.append(f"no mask in the {split} split has a target")
    return problems
