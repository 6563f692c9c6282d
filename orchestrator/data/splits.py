"""Completing a dataset's splits: removing duplicates across them, and holding out missing ones deterministically."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np

from orchestrator.data import cache
from orchestrator.data.discovery.pairing import Pair
from orchestrator.data.duplicates import find_duplicate_groups, get_thumbnails
from orchestrator.data.frames import Frames
from orchestrator.data.images import read_frame
from orchestrator.data.sequences import find_sequences, sort_naturally
from orchestrator.data.signatures import find_identical
from orchestrator.fileio.atomic import write_atomically

VAL_FRACTION = 0.15
TEST_FRACTION = 0.2


class Holdout(NamedTuple):
    remaining: Frames
    held_out: Frames
    splits_sequence: bool  # nearly all frames are one sequence, so both parts have frames of it


def remove_cross_split_duplicates(splits: dict[str, Frames], order: Sequence[str], dataset_name: str) -> list[str]:
    """Remove from `splits` each frame whose pixels are also in a split that is later in `order`. Return the notices.

    The later split keeps the frame, so that test scores stay comparable. A split that becomes empty is deleted.
    """
    notices = []
    for earlier, later in combinations([split for split in order if split in splits], 2):
        frames = splits[earlier]
        if duplicates := find_identical(frames.signatures, splits[later].signatures):
            splits[earlier] = frames.select_rows(index for index in range(len(frames)) if index not in duplicates)
            notices.append(
                f"{len(duplicates)} {earlier} frames of {dataset_name} have the same pixels as a {later} frame and are "
                f"not used, such as {frames.get_column('name')[min(duplicates)]}"
            )
    for split in list(splits):
        if not splits[split]:
            del splits[split]
    return notices


def hold_out_missing_splits(
    splits: dict[str, Frames], pairs_by_digest: dict[str, list[Pair]], has_official_splits: bool, dataset_name: str
) -> list[str]:
    """Move training frames into the splits that `splits` lacks. Return the notices.

    A dataset with official splits gets no test split this way. `pairs_by_digest` has the source files of each cache
    file's rows.
    """
    fractions = {"val": VAL_FRACTION} if has_official_splits else {"test": TEST_FRACTION, "val": VAL_FRACTION}
    notices = []
    labels_by_row: dict[int, int] = {}
    for split, fraction in fractions.items():
        if split in splits or len(splits.get("train", ())) < 2:
            continue
        frames = splits["train"]
        pairs = [pairs_by_digest[frames.content_digest][row] for row in frames.rows]
        if frames.data_version == 1:
            groups = find_duplicate_groups(_build_version_1_thumbnails(frames, pairs))
        else:
            if not labels_by_row:  # sequences are detected once, before any frame is held out
                labels_by_row = dict(zip(frames.rows, _cache_sequences(frames, pairs), strict=True))
            groups = np.array([labels_by_row[row] for row in frames.rows])
        holdout = split_holdout(frames, groups, fraction, split)
        splits["train"] = holdout.remaining
        splits[split] = holdout.held_out
        notices += _describe_holdout(holdout, groups, split, dataset_name)
    return notices


def split_holdout(frames: Frames, groups: np.ndarray, fraction: float, split: str) -> Holdout:
    """Hold out about `fraction` of the frames for `split`. Frames with the same label in `groups` stay together."""
    requested_count = max(1, round(fraction * len(frames)))
    names = frames.get_column("name")
    hashes = [hashlib.sha256(f"{split}/{name}".encode()).digest() for name in names]
    members: dict[int, list[int]] = {}
    for index in sorted(range(len(frames)), key=hashes.__getitem__):
        members.setdefault(groups[index], []).append(index)
    held_out: list[int] = []
    oversized = []
    for group in members.values():
        if len(held_out) + len(group) <= requested_count:
            held_out += group
        else:
            oversized.append(group)
    if 2 * len(held_out) < requested_count and len(oversized) > 1:  # a few long sequences
        shortest = min(oversized, key=len)
        held_out += shortest
    splits_sequence = 2 * len(held_out) < requested_count
    if splits_sequence:  # the last frames of a sequence are the least similar to the others
        order: Sequence[int] = range(len(frames)) if frames.data_version == 1 else sort_naturally(names)
        held_out = list(order[-requested_count:])
    remaining = set(range(len(frames))) - set(held_out)
    return Holdout(frames.select_rows(sorted(remaining)), frames.select_rows(sorted(held_out)), splits_sequence)


def _describe_holdout(holdout: Holdout, groups: np.ndarray, split: str, dataset_name: str) -> list[str]:
    notice = f"{dataset_name} has no {split} list: {len(holdout.held_out)} frames were held out"
    if holdout.splits_sequence:
        bias_notice = (
            f"nearly all frames of {dataset_name} are one sequence, so its {split} scores are optimistically biased"
        )
        return [bias_notice, notice]
    group_count = len(set(groups.tolist()))
    if 2 * group_count <= len(groups):
        notice += f", as whole sequences out of {group_count}"
    return [notice]


def _cache_sequences(frames: Frames, pairs: Sequence[Pair]) -> list[int]:
    """Return each frame's sequence label, from the cache if possible."""
    root = os.path.commonpath([pair.image.parent for pair in pairs])
    paths = [pair.image.relative_to(root) for pair in pairs]
    key = hashlib.sha256(os.fsencode("\n".join([frames.digest, *map(str, paths)]))).hexdigest()[:32]
    cache_path = cache.get_cache_path(key, ".sequences")
    with suppress(OSError, ValueError):
        return np.fromfile(cache_path, np.int32).reshape(len(frames)).tolist()
    labels = find_sequences(paths, get_thumbnails(frames)).astype(np.int32)
    with write_atomically(cache_path) as partial_path:
        labels.tofile(partial_path)
    return labels.tolist()


def _build_version_1_thumbnails(frames: Frames, pairs: Sequence[Pair]) -> np.ndarray:
    """Return the thumbnails that data version 1 compares, in which frames of over 8 bits are min-max normalized."""
    thumbnails = get_thumbnails(frames).copy()
    for index in np.flatnonzero(frames.get_column("is_deep")).tolist():
        pixels = read_frame(pairs[index].image).astype(np.float64)
        thumbnails[index] = cache.build_thumbnail((pixels - pixels.min()) / (np.ptp(pixels) or 1)).ravel()
    return thumbnails
