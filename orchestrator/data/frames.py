"""Zero-copy access to the frames in a cache file."""

import hashlib
import mmap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from orchestrator.data.masks import IGNORED, TARGET
from orchestrator.data.normalization import Normalization
from orchestrator.data.signatures import SIGNATURE_DTYPE

FULL_SCALE = 65535
# The version of the rules that find, decode and split a dataset. A stored run keeps the version it started with.
DATA_VERSION = 2
WHOLE_FRAME = (slice(None), slice(None))


class ArrowFrames:
    """One memory-mapped cache file. `content` is the whole file, so that a batch of crops is a single gather."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            # Read-only: Linux refuses a writable map that is larger than its memory.
            self.content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        buffer = pa.py_buffer(self.content)
        self.table = pa.ipc.open_file(buffer).read_all()
        self.heights = self.table["height"].to_numpy().astype(np.int64)
        self.widths = self.table["width"].to_numpy().astype(np.int64)
        self.image_starts = self._compute_byte_offsets("image", buffer.address)
        self.mask_starts = self._compute_byte_offsets("mask", buffer.address)
        self.offsets = self.table["offset"].to_numpy()
        self.scales = self.table["scale"].to_numpy()
        self.ignored_counts = self.table["ignored_count"].to_numpy()

    def _compute_byte_offsets(self, column: str, file_address: int) -> np.ndarray:
        """Return the index in `content` at which each row's value of a binary `column` starts."""
        starts = [np.empty(0, np.int64)]
        for chunk in self.table[column].chunks:
            _, offsets, values = chunk.buffers()
            starts.append(np.frombuffer(offsets, np.int64, len(chunk)) + (values.address - file_address))
        return np.concatenate(starts)


open_cache_file = lru_cache(maxsize=32)(ArrowFrames)


@dataclass(frozen=True)
class Frames:
    """A selection of the rows of a cache file. It holds no pixels, so it is cheap to send to every trial."""

    path: Path
    rows: tuple[int, ...]
    # How the dataset was split, which a model stores: the directory of split lists, and the version of the rules.
    lists: str | None = field(default=None, compare=False)
    data_version: int = field(default=DATA_VERSION, compare=False)

    @classmethod
    def from_path(cls, path: Path) -> Frames:
        return cls(path, tuple(range(len(open_cache_file(path).table))))

    @property
    def file(self) -> ArrowFrames:
        return open_cache_file(self.path)

    @property
    def content_digest(self) -> str:
        """Return the digest of the source files of the whole cache file, which is independent of their decoding."""
        return self.path.name.partition(".")[0]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.content_digest}{self.rows}".encode()).hexdigest()[:16]

    @cached_property
    def pixel_count(self) -> int:
        return int((self.file.heights * self.file.widths)[list(self.rows)].sum())

    @cached_property
    def is_deep(self) -> bool:
        """Return whether every frame has more than 8 bits per sample."""
        return all(self.get_column("is_deep"))

    @cached_property
    def has_ignored_pixels(self) -> bool:
        return bool(self.file.ignored_counts[list(self.rows)].any())

    @cached_property
    def signatures(self) -> np.ndarray:
        return np.frombuffer(b"".join(self.get_column("signature")), SIGNATURE_DTYPE)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self.get_image(index), self.get_mask(index)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (self[index] for index in range(len(self)))

    def get_image(self, index: int) -> np.ndarray:
        """Return the uint16 image, shape (H, W), for display and statistics. Models take `get_input`."""
        return np.ndarray(self.get_shape(index), np.uint16, self.file.content, self.file.image_starts[self.rows[index]])

    def get_mask(self, index: int) -> np.ndarray:
        """Return the Boolean target mask, shape (H, W)."""
        labels = self.get_labels(index)
        if self.file.ignored_counts[self.rows[index]]:
            return labels == TARGET
        return labels.view(np.bool_)  # only 0 and 1 occur, so no copy is needed

    def get_shape(self, index: int) -> tuple[int, int]:
        row = self.rows[index]
        return int(self.file.heights[row]), int(self.file.widths[row])

    def get_input(self, index: int, window: tuple[slice, ...] = WHOLE_FRAME) -> np.ndarray:
        """Return the normalized float32 frame, or a `window` of it."""
        row = self.rows[index]
        levels = self.get_image(index)[window].astype(np.float32) / FULL_SCALE
        return self.file.offsets[row] + self.file.scales[row] * levels

    def get_labels(self, index: int) -> np.ndarray:
        """Return the uint8 mask of `BACKGROUND`, `TARGET` and `IGNORED`, shape (H, W)."""
        return np.ndarray(self.get_shape(index), np.uint8, self.file.content, self.file.mask_starts[self.rows[index]])

    def get_ignored(self, index: int) -> np.ndarray | None:
        """Return the Boolean mask of the pixels that count in neither loss nor metrics, if there are any."""
        return self.get_labels(index) == IGNORED if self.file.ignored_counts[self.rows[index]] else None

    def select_rows(self, indices: Iterable[int]) -> Frames:
        return replace(self, rows=tuple(self.rows[index] for index in indices))

    def get_column(self, name: str) -> list:
        return self.file.table[name].take(pa.array(self.rows, pa.int64())).to_pylist()

    def get_points(self, column: str) -> np.ndarray:
        """Return all `targets` or `distractors`, shape (N, 4): frame index, row, column, and area or contrast."""
        points_by_frame = [np.reshape(points, (-1, 3)) for points in self.get_column(column)]
        frame_indices = np.repeat(np.arange(len(self)), [len(points) for points in points_by_frame])
        return np.column_stack([frame_indices, np.concatenate([np.empty((0, 3)), *points_by_frame])])


def select_normalization(domains: Sequence[Frames]) -> Normalization:
    """Return the normalization of a model that is trained on `domains`."""
    return Normalization.STRETCH if all(frames.is_deep for frames in domains) else Normalization.UNIT_OR_STRETCH
