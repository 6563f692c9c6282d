"""Frame signatures: a few bytes that identify a frame under another name, file format, bit depth or size."""

import hashlib

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

GRID_SIZE = 8
SIGNATURE_DTYPE = np.dtype([("hash", "<u8"), ("grid", "i1", GRID_SIZE**2), ("centroid", "<f2", 2)])
# The distance between two signatures combines their unit-length grids and their weighted target positions. JPEG copies
# of the public datasets' frames lie within 0.1, and frames of two different datasets at least 0.24 apart.
MAX_COPY_DISTANCE = 0.15
_CENTROID_WEIGHT = 8.0
# Without a target to distinguish them, two smooth backgrounds must agree more closely.
_EMPTY_FRAME_WEIGHT = 4.0
_NO_TARGET = -1.0
_BLANK_HASH = 0
_APPROXIMATE_SEARCH_EPSILON = 1000.0


def compute_signature(pixels: np.ndarray, image: np.ndarray, targets: np.ndarray) -> bytes:
    """Return one record of `SIGNATURE_DTYPE`, as bytes.

    `pixels` (H, W) are the file's values, `image` (H, W) is the normalized frame, and `targets` (N, 3) is the result of
    `find_components`.
    """
    signature = np.zeros((), SIGNATURE_DTYPE)
    if pixels.min() < pixels.max():
        content_hash = hashlib.sha256(np.ascontiguousarray(pixels).data).digest()
        signature["hash"] = int.from_bytes(content_hash[:8]) | 1
    grid = np.asarray(Image.fromarray(image).resize((GRID_SIZE, GRID_SIZE), Image.Resampling.BILINEAR)).ravel()
    grid = grid - grid.mean()
    signature["grid"] = np.rint(127 * grid / (np.abs(grid).max() or 1))
    signature["centroid"] = (targets[:, :2].mean(axis=0) + 0.5) / image.shape if len(targets) else _NO_TARGET
    return signature.tobytes()


def find_identical(signatures: np.ndarray, references: np.ndarray) -> dict[int, int]:
    """Map each index in `signatures` to one in `references` with the same pixels. Blank frames match nothing."""
    reference_indices = {
        value: index for index, value in enumerate(references["hash"].tolist()) if value != _BLANK_HASH
    }
    hashes = enumerate(signatures["hash"].tolist())
    return {index: reference_indices[value] for index, value in hashes if value in reference_indices}


def find_copies(signatures: np.ndarray, references: np.ndarray) -> dict[int, int]:
    """Return the matches of `find_identical`, and of re-encoded or resized frames with the same target positions."""
    matches = find_identical(signatures, references)
    if len(signatures) and len(references):
        reference_features, reference_indices = np.unique(_compute_features(references), axis=0, return_index=True)
        tree = KDTree(reference_features)
        features = _compute_features(signatures)
        # Among many frames of a static scene an exact search takes quadratic time, and any close match suffices.
        distances, nearest = tree.query(
            features, eps=_APPROXIMATE_SEARCH_EPSILON, distance_upper_bound=MAX_COPY_DISTANCE
        )
        unmatched = np.flatnonzero(distances >= MAX_COPY_DISTANCE)
        distances[unmatched], nearest[unmatched] = tree.query(
            features[unmatched], distance_upper_bound=MAX_COPY_DISTANCE
        )
        for index in np.flatnonzero((distances < MAX_COPY_DISTANCE) & signatures["grid"].any(axis=1)).tolist():
            matches.setdefault(index, int(reference_indices[nearest[index]]))
    return dict(sorted(matches.items()))


def _compute_features(signatures: np.ndarray) -> np.ndarray:
    grids, centroids = signatures["grid"].astype(float), signatures["centroid"].astype(float)
    grids /= np.linalg.norm(grids, axis=1, keepdims=True).clip(min=1)
    grids[centroids[:, 0] == _NO_TARGET] *= _EMPTY_FRAME_WEIGHT
    # The offset keeps the tree from splitting at a denormal number, which loops forever where those are flushed.
    return np.hstack([grids, _CENTROID_WEIGHT * centroids]) + 10
