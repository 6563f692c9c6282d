"""Candidate crop centers in a frame: its targets, and its distractors (clutter that resembles a target)."""

import numpy as np
from scipy import ndimage

MAX_DISTRACTORS = 8
EIGHT_CONNECTED = np.ones((3, 3))
_CELL_SIZE = 16


def find_components(mask: np.ndarray) -> np.ndarray:
    """Return the 8-connected components of `mask` in scan order, shape (N, 3): centroid row, centroid column, area."""
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return np.empty((0, 3))
    box = mask[rows[0] : rows[-1] + 1, columns.min() : columns.max() + 1]
    label_image, _ = ndimage.label(box, EIGHT_CONNECTED)
    labels = label_image[box] - 1
    areas = np.bincount(labels)
    return np.column_stack([np.bincount(labels, rows) / areas, np.bincount(labels, columns) / areas, areas])


def find_distractors(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the strongest local contrast peaks away from `mask`, shape (N, 3): row, column, contrast.

    There are at most `MAX_DISTRACTORS`, and at most one in each cell of a grid.
    """
    pixels = image.astype(np.float32)
    contrast = ndimage.uniform_filter(pixels, 3) - ndimage.uniform_filter(pixels, 11)
    contrast[ndimage.maximum_filter(mask, 9)] = 0
    contrast = np.pad(contrast, [(0, -size % _CELL_SIZE) for size in contrast.shape])
    cells_per_row = contrast.shape[1] // _CELL_SIZE
    cells = contrast.reshape(-1, _CELL_SIZE, cells_per_row, _CELL_SIZE).swapaxes(1, 2).reshape(-1, _CELL_SIZE**2)
    peaks = cells.max(axis=1)
    best_cells = np.argsort(-peaks, kind="stable")[:MAX_DISTRACTORS]
    cell_rows, cell_columns = np.divmod(best_cells, cells_per_row)
    row_offsets, column_offsets = np.divmod(cells[best_cells].argmax(axis=1), _CELL_SIZE)
    rows = cell_rows * _CELL_SIZE + row_offsets
    columns = cell_columns * _CELL_SIZE + column_offsets
    best_peaks = peaks[best_cells]
    return np.column_stack([rows, columns, best_peaks])[best_peaks > 0]
