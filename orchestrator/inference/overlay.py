"""A frame with boxes around its blobs."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

# As in the S²CPNet paper's figures.
DETECTED_COLOR, MISSED_COLOR, FALSE_ALARM_COLOR = "#ff3b30", "#3d9bff", "#ffd60a"
_CLEARANCE = 4


def draw_boxes(image: np.ndarray, blobs_by_colour: Mapping[str, np.ndarray]) -> Image.Image:
    picture = Image.fromarray(np.rint(255 * image.clip(0, 1)).astype(np.uint8)).convert("RGB")
    pen = ImageDraw.Draw(picture)
    for colour, blobs in blobs_by_colour.items():
        for row, column, area in blobs:
            reach = np.sqrt(area) * 0.7 + _CLEARANCE
            pen.rectangle([column - reach, row - reach, column + reach, row + reach], outline=colour)
    return picture
