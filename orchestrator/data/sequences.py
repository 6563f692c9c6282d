"""Grouping frames into video sequences, by their directories, their names and their content."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy import fft, ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from orchestrator.data.cache import THUMBNAIL_SIZE
from orchestrator.data.duplicates import find_duplicate_groups

# Fewer directories or name prefixes cannot fill three splits. They are more often categories, such as day and night.
MIN_SEQUENCE_COUNT = 3
# Prefixes without a digit, such as Misc_ and XDU, often name the few sources of a merged dataset.
MIN_WORD_PREFIX_COUNT = 4
_SEQUENCE_FIELD = re.compile(r"(?<![a-z])(?:seq|sequence|clip|video|vid|scene|take|run)[_\- ]?\d+", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")

MAX_SHIFT = 10  # in thumbnail pixels
NEIGHBOR_COUNT = 3
# Unrelated frames of the public datasets rarely have a texture correlation over 0.4. Smooth unrelated frames reach
# 0.66, so up to the higher bound the intensities must agree too.
MIN_TEXTURE_CORRELATION, SUFFICIENT_TEXTURE_CORRELATION, MIN_INTENSITY_CORRELATION = 0.45, 0.7, 0.97
_BORDER = 2
_FFT_SHAPE = (40, 40)
_SHIFTS = np.r_[: MAX_SHIFT + 1, -MAX_SHIFT:0]
_BLOCK_SIZE = 1024


def find_sequences(paths: Sequence[Path], thumbnails: np.ndarray) -> np.ndarray:
    """Return a label for each frame, shared by the frames of one sequence and by near-duplicates."""
    labels = find_duplicate_groups(thumbnails)
    labels = _merge_labels(labels, _link_equal_keys(_get_directory_keys(paths)))
    labels = _merge_labels(labels, _link_equal_keys(_get_name_keys(paths)))
    images = thumbnails.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    order = sort_naturally([str(path) for path in paths])
    for distance in (1, 2):
        successor_pairs = _build_links(zip(order, order[distance:], strict=False))
        labels = _merge_shifted_pairs(labels, images, successor_pairs)
    return _merge_shifted_pairs(labels, images, _find_similar_pairs(images))


def sort_naturally(names: Sequence[str]) -> list[int]:
    """Return the indices of `names` in an order in which frame 9 precedes frame 10."""
    keys = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in names]
    return sorted(range(len(names)), key=keys.__getitem__)


def _get_directory_keys(paths: Sequence[Path]) -> Sequence[Hashable]:
    directories = [path.parent for path in paths]
    return directories if len(set(directories)) >= MIN_SEQUENCE_COUNT else []


def _get_name_keys(paths: Sequence[Path]) -> Sequence[Hashable]:
    """Return each frame's sequence key: a name field such as `seq03`, or else the name without its frame number.

    The result is empty if the names do not indicate sequences.
    """
    fields = [_SEQUENCE_FIELD.search(path.stem) for path in paths]
    if len({field[0] for field in fields if field}) > 1:
        return [field[0].lower() if field else path for field, path in zip(fields, paths, strict=True)]
    prefixes = [_LAST_NUMBER.sub("", path.stem) for path in paths]
    repeated = [prefix for prefix, count in Counter(prefixes).items() if count > 1]
    numbered_count = sum(bool(re.search(r"\d", prefix)) for prefix in repeated)
    return prefixes if numbered_count >= MIN_SEQUENCE_COUNT or len(repeated) >= MIN_WORD_PREFIX_COUNT else []


def _link_equal_keys(keys: Sequence[Hashable]) -> np.ndarray:
    """Return index pairs, shape (N, 2), that link each frame to the first frame with the same key."""
    first_indices: dict[Hashable, int] = {}
    return _build_links((index, first_indices.setdefault(key, index)) for index, key in enumerate(keys))


def _build_links(index_pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    return np.array(list(index_pairs), np.intp).reshape(-1, 2)


def _merge_shifted_pairs(labels: np.ndarray, images: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return `labels` with the groups merged that a pair of shifted frames among `candidates` (P, 2) connects."""
    first_labels, second_labels = np.take(labels, candidates).T
    unlinked = np.compress(first_labels != second_labels, candidates, axis=0)
    return _merge_labels(labels, _select_shifted_pairs(images, unlinked))


def _merge_labels(labels: np.ndarray, links: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(len(links), bool), tuple(labels[links].T)), shape=(len(labels), len(labels)))
    return connected_components(graph, directed=False)[1][labels]


def _find_similar_pairs(images: np.ndarray) -> np.ndarray:
    """Return index pairs, shape (P, 2), of nearest neighbors by shift-invariant statistics.

    These are the candidates for frames whose names are not in temporal order.
    """
    blocks = [images[start : start + _BLOCK_SIZE] for start in range(0, len(images), _BLOCK_SIZE)]
    features, indices = np.unique(np.vstack([_compute_features(block) for block in blocks]), axis=0, return_index=True)
    ranks = list(range(1, min(len(features), NEIGHBOR_COUNT + 1) + 1))
    neighbors = KDTree(features).query(features, ranks, eps=1.0)[1]
    pairs = np.c_[np.repeat(indices, len(ranks)), indices[neighbors.ravel()]]
    return np.unique(np.sort(pairs, axis=1), axis=0)


def _compute_features(images: np.ndarray) -> np.ndarray:
    """Return the intensity quantiles and gradient magnitudes of `images` (N, H, W), shape (N, 12)."""
    values = images.astype(np.float32)
    quantiles = np.quantile(values.reshape(len(values), -1), np.linspace(0.05, 0.95, 8), axis=1)
    gradients = [
        np.sqrt(np.mean((view[:, step:] - view[:, :-step]) ** 2, axis=(1, 2)))
        for view in (values, values.swapaxes(1, 2))
        for step in (1, 4)
    ]
    # The offset keeps the k-d tree from splitting at a denormal number.
    return np.vstack([quantiles, 3 * np.array(gradients)]).T + 1


def _select_shifted_pairs(images: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the pairs in which one frame shows the other's content, moved by up to a third of its size."""
    selected = [np.empty((0, 2), np.intp)]
    for start in range(0, len(candidates), _BLOCK_SIZE):
        pairs = candidates[start : start + _BLOCK_SIZE]
        first_indices, second_indices = pairs.T
        first = images[first_indices].astype(np.float32)
        second = images[second_indices].astype(np.float32)
        correlations = _correlate_images(_extract_texture(first), _extract_texture(second))
        peaks = correlations.max(axis=(1, 2))
        is_shifted = peaks > SUFFICIENT_TEXTURE_CORRELATION
        for index in np.flatnonzero(~is_shifted & (peaks > MIN_TEXTURE_CORRELATION)):
            row, column = divmod(int(correlations[index].argmax()), len(_SHIFTS))
            correlation = _correlate_overlap(first[index], second[index], int(_SHIFTS[row]), int(_SHIFTS[column]))
            is_shifted[index] = correlation > MIN_INTENSITY_CORRELATION
        selected.append(pairs[is_shifted])
    return np.vstack(selected)


def _extract_texture(images: np.ndarray) -> np.ndarray:
    """Return the fine detail of `images` (N, H, W), without a border of `_BORDER` pixels.

    The amplitude is limited and straight lines are removed, so that no target or horizon dominates.
    """
    detail = ndimage.laplace(ndimage.gaussian_filter(images, 0.8, axes=(1, 2)), axes=(1, 2))
    detail = detail[:, _BORDER:-_BORDER, _BORDER:-_BORDER]
    texture = np.tanh(detail / (2 * np.median(np.abs(detail), axis=(1, 2), keepdims=True) + 0.05))
    texture -= texture.mean(axis=1, keepdims=True)
    return texture - texture.mean(axis=2, keepdims=True)


def _correlate_images(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the normalized cross-correlation over the overlap, for each row shift and column shift in `_SHIFTS`."""

    def compute_correlation(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        products = fft.rfft2(left, _FFT_SHAPE) * fft.rfft2(right, _FFT_SHAPE).conj()
        return fft.irfft2(products, _FFT_SHAPE)[:, _SHIFTS][:, :, _SHIFTS]

    ones = np.ones_like(first[:1])
    energies = compute_correlation(first**2, ones) * compute_correlation(ones, second**2)
    # The floor rejects frames that are flat except for one spot, which would align with any other such frame.
    return compute_correlation(first, second) / np.sqrt(energies.clip(min=50.0**2))


def _correlate_overlap(first: np.ndarray, second: np.ndarray, row_shift: int, column_shift: int) -> float:
    left = _crop_overlap(first, row_shift, column_shift)
    right = _crop_overlap(second, -row_shift, -column_shift)
    left, right = left - left.mean(), right - right.mean()
    return float((left * right).sum() / (np.linalg.norm(left) * np.linalg.norm(right) + 1e-6))


def _crop_overlap(image: np.ndarray, row_shift: int, column_shift: int) -> np.ndarray:
    top, bottom = max(row_shift, 0), THUMBNAIL_SIZE + min(row_shift, 0)
    left, right = max(column_shift, 0), THUMBNAIL_SIZE + min(column_shift, 0)
    return image[top:bottom, left:right]
