"""Finding near-duplicate frames from their thumbnails, in time that is linear in the frame count."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from orchestrator.data.cache import THUMBNAIL_SIZE
from orchestrator.data.frames import Frames

# The thumbnails of near-duplicates differ by less than this root mean square, in 8-bit gray levels.
MAX_RMS_DIFFERENCE = 2.0
MAX_COMPARED_FRAMES = 4096
_MAX_DISTANCE = MAX_RMS_DIFFERENCE * THUMBNAIL_SIZE  # the same bound as a Euclidean distance
_BLOCK_SIZE = 256


def get_thumbnails(frames: Frames) -> np.ndarray:
    """Return the flattened uint8 thumbnails, shape (N, THUMBNAIL_SIZE**2)."""
    return np.frombuffer(b"".join(frames.get_column("thumbnail")), np.uint8).reshape(len(frames), THUMBNAIL_SIZE**2)


def _project_on_principal_axis(thumbnails: np.ndarray) -> np.ndarray:
    """Return each thumbnail's coordinate, shape (N,), on a principal axis that power iteration finds in a sample."""
    sample = thumbnails[:: 1 + len(thumbnails) // 500].astype(float)
    sample -= sample.mean(axis=0)
    axis = np.linspace(1, 2, thumbnails.shape[1])
    for _ in range(8):
        axis += sample.T @ (sample @ axis)
        axis /= np.linalg.norm(axis)
    return np.concatenate(
        [thumbnails[start : start + _BLOCK_SIZE] @ axis for start in range(0, len(thumbnails), _BLOCK_SIZE)]
    )


def _iterate_distance_blocks(thumbnails: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of a window of frames, shape (W,), and their squared distances, shape (B, W).

    The rows of the distances are the window's first B <= `_BLOCK_SIZE` frames. A projection never increases a distance,
    so frames are sorted by their projections, and compared only with those that follow within `_MAX_DISTANCE`.
    """
    projections = _project_on_principal_axis(thumbnails)
    order = np.argsort(projections, kind="stable")
    projections = projections[order]
    for start in range(0, len(thumbnails), _BLOCK_SIZE):
        block_end = min(start + _BLOCK_SIZE, len(thumbnails))
        window_end = np.searchsorted(projections, projections[block_end - 1] + _MAX_DISTANCE + 1)
        window = order[start : min(window_end, block_end + MAX_COMPARED_FRAMES)]
        centered = np.subtract(thumbnails[window], 128, dtype=np.float32)  # so that every sum below is exact
        squared_norms = np.einsum("ij,ij->i", centered, centered)
        products = centered[:_BLOCK_SIZE] @ centered.T
        yield window, (squared_norms[:_BLOCK_SIZE, None] - products) + (squared_norms - products)


def find_duplicate_groups(thumbnails: np.ndarray) -> np.ndarray:
    """Return a label for each frame, shape (N,): its connected component in the graph of near-duplicates."""
    edge_blocks = []
    for window, distances in _iterate_distance_blocks(thumbnails):
        is_near = distances < _MAX_DISTANCE**2
        _, block_labels = connected_components(is_near[:, : len(is_near)], directed=False)
        # One frame represents each group of the block. Otherwise a static camera would give an edge for every pair.
        labels, first_indices = np.unique(block_labels, return_index=True)
        for label, first_index in zip(labels, first_indices, strict=True):
            neighbors = window[is_near[block_labels == label].any(axis=0)]
            edge_blocks.append(np.stack([np.full(len(neighbors), window[first_index]), neighbors]))
    edges = np.hstack(edge_blocks)
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(len(thumbnails), len(thumbnails)))
    return connected_components(graph, directed=False)[1]


def find_closest_duplicates(queries: np.ndarray, references: np.ndarray) -> dict[int, int]:
    """Map the index of each thumbnail in `queries` that has a near-duplicate in `references` to the closest one's."""
    query_count = len(queries)
    min_distances = np.full(query_count, _MAX_DISTANCE**2)
    closest_indices = np.full(query_count, -1)
    for window, distances in _iterate_distance_blocks(np.concatenate([queries, references])):
        block = window[: len(distances)]
        # A query can precede or follow its reference in the window, so the matrix is read in both directions.
        for rows, columns, matrix in ((block, window, distances), (window, block, distances.T)):
            is_query = rows < query_count
            is_reference = columns >= query_count
            cross_distances = matrix[is_query][:, is_reference]
            if not cross_distances.size:
                continue
            query_indices = rows[is_query]
            reference_indices = columns[is_reference] - query_count
            is_closer = cross_distances.min(axis=1) < min_distances[query_indices]
            min_distances[query_indices[is_closer]] = cross_distances[is_closer].min(axis=1)
            closest_indices[query_indices[is_closer]] = reference_indices[cross_distances[is_closer].argmin(axis=1)]
    return {query: reference for query, reference in enumerate(closest_indices.tolist()) if reference >= 0}
