"""Decoded frames as Arrow files, named by their content and shared between processes by memory mapping."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from orchestrator.data import masks
from orchestrator.data.components import find_components, find_distractors
from orchestrator.data.discovery.pairing import Pair
from orchestrator.data.frames import FULL_SCALE, open_cache_file
from orchestrator.data.images import read_frame
from orchestrator.data.masks import MaskEncoding, MaskStatistics
from orchestrator.data.normalization import Normalization
from orchestrator.data.signatures import compute_signature
from orchestrator.errors import InputError
from orchestrator.fileio.atomic import write_atomically
from orchestrator.fileio.cache import get_cache_directory
from orchestrator.fileio.parallel import map_in_threads

# Part of each file's name: increment it when decoding or the columns change.
CACHE_VERSION = 6
THUMBNAIL_SIZE = 32
_PIXELS_PER_BATCH = 2**22
_THREAD_COUNT = min(8, os.cpu_count() or 1)
_POINTS_TYPE = pa.list_(pa.float32())
# A model's input is `offset + scale * image / FULL_SCALE`. `mask` holds the labels of masks.py.
SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "height": pa.int32(),
        "width": pa.int32(),
        "image": pa.large_binary(),
        "offset": pa.float32(),
        "scale": pa.float32(),
        "mask": pa.large_binary(),
        "ignored_count": pa.int64(),
        "targets": _POINTS_TYPE,
        "distractors": _POINTS_TYPE,
        "thumbnail": pa.binary(),
        "signature": pa.binary(),
        "notice": pa.string(),
        "is_deep": pa.bool_(),
    }
)
Row = dict[str, Any]


class DecodeError(InputError):
    """Some items cannot be decoded. `problems` maps the index of each to its error message."""

    def __init__(self, problems: dict[int, str]) -> None:
        super().__init__("\n".join(problems.values()))
        self.problems = problems


def build_row(name: str, image: np.ndarray, labels: np.ndarray, pixels: np.ndarray | None = None) -> Row:
    """Return one frame's row of `SCHEMA`.

    `image` is the float32 model input, `labels` is the mask, and `pixels` are the image file's values if there is a
    file. All have shape (H, W).
    """
    offset = min(0.0, float(image.min()))
    scale = max(1.0, float(image.max())) - offset
    codes = np.rint((image - offset) * (FULL_SCALE / scale)).astype(np.uint16)
    targets = find_components(labels == masks.TARGET)
    return {
        "name": name,
        "height": image.shape[0],
        "width": image.shape[1],
        "image": codes.tobytes(),
        "offset": offset,
        "scale": scale,
        "mask": labels.astype(np.uint8).tobytes(),
        "ignored_count": int(np.count_nonzero(labels == masks.IGNORED)),
        "targets": targets.ravel(),
        "distractors": find_distractors(codes, labels != masks.BACKGROUND).ravel(),
        "thumbnail": build_thumbnail(image).tobytes(),
        "signature": compute_signature(codes if pixels is None else pixels, image, targets),
        "is_deep": pixels is not None and pixels.dtype != np.uint8,
    }


def build_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return a uint8 thumbnail, shape (THUMBNAIL_SIZE, THUMBNAIL_SIZE), of a normalized frame."""
    levels = np.rint(image.clip(0, 1) * FULL_SCALE).astype(np.uint16) >> 8
    thumbnail = Image.fromarray(levels.astype(np.uint8)).resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BOX)
    return np.asarray(thumbnail)


def get_cache_path(key: str, suffix: str) -> Path:
    return get_cache_directory() / f"{key}.v{CACHE_VERSION}{suffix}"


def cache_rows[Item](key: str, items: Sequence[Item], decode: Callable[[Item], Row]) -> Path:
    """Return the Arrow file with this `key`, after writing it if it is missing or corrupt.

    Raises:
        DecodeError: `decode` raised `InputError` for some of the `items`.
    """
    path = get_cache_path(key, ".arrow")
    if not is_valid_cache_file(path):
        with write_atomically(path) as partial_path, pa.ipc.new_file(str(partial_path), SCHEMA) as writer:
            for rows in _decode_batches(items, decode):
                writer.write_batch(pa.RecordBatch.from_pylist(rows, schema=SCHEMA))
        open_cache_file.cache_clear()
    return path


def is_valid_cache_file(path: Path) -> bool:
    try:
        with pa.memory_map(str(path)) as source:
            pa.ipc.open_file(source).read_all().validate()
    except OSError, pa.ArrowException:
        return False
    return True


def _decode_batches[Item](items: Sequence[Item], decode: Callable[[Item], Row]) -> Iterator[list[Row]]:
    problems: dict[int, str] = {}
    rows: list[Row] = []
    pixel_count = 0
    for index, row in enumerate(map_in_threads(decode, items, _THREAD_COUNT)):
        if isinstance(row, InputError):
            problems[index] = str(row)
            continue
        rows.append(row)
        pixel_count += len(row["mask"])
        if pixel_count >= _PIXELS_PER_BATCH:
            yield rows
            rows, pixel_count = [], 0
    if problems:
        raise DecodeError(problems)
    if rows:
        yield rows


def compute_pairs_digest(pairs: Sequence[Pair], user_encoding: MaskEncoding) -> str:
    """Hash the names, the files' bytes and the user's mask options. Stored runs identify their data by this value."""
    options = ""
    if user_encoding.threshold is not None or user_encoding.invert is not None:
        # This text is part of stored digests, so it must not follow the name of the class.
        options = f"MaskRule(threshold={user_encoding.threshold!r}, invert={user_encoding.invert!r})"
    if user_encoding.ignore is not None:
        options += f"ignore={user_encoding.ignore!r}"
    digest = hashlib.sha256(options.encode())
    for pair in pairs:
        digest.update(os.fsencode(pair.name))
        for path in (pair.image, pair.mask):
            if os.access(path, os.R_OK):  # decoding reports unreadable files
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def cache_mask_statistics(digest: str, pairs: Sequence[Pair]) -> MaskStatistics:
    """Return the merged statistics of the masks, from the cache if possible. Decoding reports unreadable masks."""
    path = get_cache_path(digest, ".masks.json")
    with suppress(OSError, ValueError):
        return MaskStatistics.model_validate_json(path.read_bytes())
    parts = map_in_threads(masks.compute_mask_statistics, [pair.mask for pair in pairs], _THREAD_COUNT)
    statistics = masks.merge_mask_statistics(part for part in parts if not isinstance(part, InputError))
    with write_atomically(path) as partial_path:
        partial_path.write_text(statistics.model_dump_json())
    return statistics


def cache_pairs(digest: str, pairs: Sequence[Pair], encoding: MaskEncoding, normalization: Normalization) -> Path:
    """Return the Arrow file of `pairs`, whose `compute_pairs_digest` is `digest`. Raise `DecodeError` on bad files."""
    settings = f"{encoding.threshold} {encoding.invert} {encoding.ignore} {normalization}"
    key = f"{digest}.{hashlib.sha256(settings.encode()).hexdigest()[:8]}"
    return cache_rows(key, pairs, partial(_decode_pair, encoding=encoding, normalization=normalization))


def _decode_pair(pair: Pair, encoding: MaskEncoding, normalization: Normalization) -> Row:
    pixels = read_frame(pair.image)
    labels, is_faint = masks.read_labels(pair.mask, encoding)
    labels, notice = masks.resize_labels(labels, pixels.shape, pair.mask)
    if is_faint:
        notice = f"{pair.mask.name} has no value above the mask threshold, so it counts as empty"
    return build_row(pair.name, normalization.normalize_frame(pixels), labels, pixels) | {"notice": notice}
