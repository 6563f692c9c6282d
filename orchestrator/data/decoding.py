"""Decoding the image and mask files of a layout into cached frames."""

from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from orchestrator.data import cache
from orchestrator.data.discovery.directories import Layout
from orchestrator.data.discovery.pairing import Pair
from orchestrator.data.frames import Frames
from orchestrator.data.masks import (
    MaskEncoding,
    MaskOptions,
    find_polarity_problem,
    infer_mask_encoding,
    merge_mask_statistics,
)
from orchestrator.data.normalization import Normalization
from orchestrator.errors import InputError

_MASK_OPTIONS = MaskOptions(
    subject="the masks",
    threshold="mask_threshold in a YAML description of the dataset",
    invert="mask_invert in a YAML description of the dataset",
    ignore="mask_ignore",
)


class DecodedLayout(NamedTuple):
    splits: dict[str, Frames]
    pairs: dict[str, list[Pair]]  # the source files of each cache file's rows, by its content digest
    mask_encoding: MaskEncoding
    has_valid_masks: bool  # False if the encoding is ambiguous or the masks appear inverted


def decode_layout(layout: Layout, dataset_name: str, lists: str | None) -> DecodedLayout:
    """Decode every readable pair of `layout`, and append to its `problems` and `notices`.

    `lists` is the directory of split lists that the user chose, which the frames record.
    """
    digests = {split: cache.compute_pairs_digest(pairs, layout.mask_encoding) for split, pairs in layout.splits.items()}
    encoding, has_valid_masks = _resolve_mask_encoding(layout, digests, dataset_name)
    splits: dict[str, Frames] = {}
    pairs_by_digest: dict[str, list[Pair]] = {}
    for split, pairs in layout.splits.items():
        decoded = _decode_readable_pairs(layout, pairs, digests[split], encoding)
        if decoded is None:
            continue
        path, readable_pairs = decoded
        frames = Frames(path, tuple(range(len(readable_pairs))), lists, layout.data_version)
        splits[split] = frames
        pairs_by_digest[frames.content_digest] = readable_pairs
        if has_valid_masks:
            layout.notices += [notice for notice in frames.get_column("notice") if notice]
    layout.problems += _find_frames_in_two_splits(splits, layout)
    if problem := find_polarity_problem(_compute_target_fraction(splits), layout.mask_encoding, _MASK_OPTIONS):
        layout.problems.append(problem)
        has_valid_masks = False
    return DecodedLayout(splits, pairs_by_digest, encoding, has_valid_masks)


def _resolve_mask_encoding(layout: Layout, digests: dict[str, str], dataset_name: str) -> tuple[MaskEncoding, bool]:
    """Return the encoding that the masks of all splits share, and False if they are too ambiguous to use."""
    parts = [cache.cache_mask_statistics(digests[split], pairs) for split, pairs in layout.splits.items()]
    try:
        encoding = infer_mask_encoding(merge_mask_statistics(parts), layout.mask_encoding, _MASK_OPTIONS)
    except InputError as error:
        # The user's encoding has no threshold here, so each file gets its own. Only version 1 accepts that.
        if layout.data_version == 1:
            return layout.mask_encoding, True
        layout.problems.append(str(error))
        return layout.mask_encoding, False
    if encoding.ignore != layout.mask_encoding.ignore:
        layout.notices.append(
            f"in the masks of {dataset_name}, 1 is read as target and {encoding.ignore:g} as the ignore label, "
            "which counts in neither loss nor metrics"
        )
    return encoding, True


def _decode_readable_pairs(
    layout: Layout, pairs: list[Pair], digest: str, encoding: MaskEncoding
) -> tuple[Path, list[Pair]] | None:
    """Return the cache file of the pairs that can be decoded, and those pairs; or None if there are none."""
    if not pairs:
        return None
    try:
        return cache.cache_pairs(digest, pairs, encoding, Normalization.UNIT_OR_STRETCH), pairs
    except cache.DecodeError as error:  # decode the other pairs, so that their problems are reported too
        layout.problems += error.problems.values()
        readable_pairs = [pair for index, pair in enumerate(pairs) if index not in error.problems]
        readable_digest = cache.compute_pairs_digest(readable_pairs, layout.mask_encoding)
        return _decode_readable_pairs(layout, readable_pairs, readable_digest, encoding)


def _find_frames_in_two_splits(splits: dict[str, Frames], layout: Layout) -> list[str]:
    """Return a problem for each frame that two splits share: the same file, or the same name and thumbnail."""
    named_thumbnails = {
        split: set(zip(frames.get_column("name"), frames.get_column("thumbnail"), strict=True))
        for split, frames in splits.items()
    }
    names_by_path = {split: {pair.image: pair.name for pair in layout.splits[split]} for split in splits}
    problems = []
    for first, second in combinations(splits, 2):
        names = {name for name, _ in named_thumbnails[first] & named_thumbnails[second]}
        shared_paths = names_by_path[first].keys() & names_by_path[second].keys()
        names |= {names_by_path[first][path] for path in shared_paths}
        problems += [f"{name} is in both the {first} and the {second} split" for name in sorted(names)]
    return problems


def _compute_target_fraction(splits: dict[str, Frames]) -> float:
    target_pixel_count = sum(frames.get_points("targets")[:, 3].sum() for frames in splits.values())
    pixel_count = sum(frames.pixel_count for frames in splits.values())
    return target_pixel_count / max(1, pixel_count)
