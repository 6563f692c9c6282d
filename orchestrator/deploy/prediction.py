"""Running a detector on image files, and writing its masks and detections."""

import csv
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.special import expit

from orchestrator.data.components import EIGHT_CONNECTED, find_components
from orchestrator.data.discovery.pairing import FileScan
from orchestrator.data.images import read_frame
from orchestrator.errors import InputError, RunError, format_bullet_list
from orchestrator.fileio.names import DETECTIONS_FILE, OVERLAYS_DIRECTORY
from orchestrator.fileio.parallel import map_in_threads
from orchestrator.fileio.table_formats import escape_csv
from orchestrator.inference.detector import Detector
from orchestrator.inference.device import configure_cpu_runtime
from orchestrator.inference.overlay import DETECTED_COLOR, draw_boxes
from orchestrator.inference.predictor import MAX_UNTILED_PIXELS, DivergenceError, compute_logits


def find_images(path: Path) -> tuple[dict[Path, Path], list[str]]:
    """Return the images in or at `path` by their relative paths, and notices about skipped files."""
    if path.is_file():
        return {Path(path.name): path}, []
    scan = FileScan()
    images = {file.relative_to(path): file for file in scan.list_images(path).values()} if path.is_dir() else {}
    # The masks of an earlier call, whose output directory was inside `path`, are not frames.
    directories = {directory for name in images for directory in name.parents[:-1]}
    output_directories = {directory for directory in directories if (path / directory / DETECTIONS_FILE).exists()}
    images = {name: file for name, file in images.items() if output_directories.isdisjoint(name.parents)}
    for directory in sorted(output_directories):
        scan.notices.append(f"{path / directory} holds earlier predictions and is skipped")
    if scan.problems:
        raise InputError(f"These images cannot be used:\n{format_bullet_list(scan.problems)}")
    if not images:
        raise InputError(f"{path} is not an image or a directory of images.")
    return images, scan.notices


def validate_images(paths: Sequence[Path]) -> int:
    """Decode every image, and return the largest pixel count. Raise `InputError` with all that cannot be read."""
    results = list(map_in_threads(lambda path: read_frame(path).size, paths, 2))
    if problems := [str(result) for result in results if isinstance(result, InputError)]:
        raise InputError(f"These images cannot be used:\n{format_bullet_list(problems)}")
    return max(result for result in results if isinstance(result, int))


def write_predictions(
    detector: Detector,
    images: Mapping[Path, Path],
    output_directory: Path,
    write_overlays: bool,
    max_pixel_count: int,
    on_frames: Callable[[int], None],
) -> int:
    """Return the number of detections."""
    worker_count, thread_count = 1, None
    if next(detector.parameters()).device.type == "cpu":
        # Parallel frames use the cores better than threads within one frame do, as long as they fit in memory.
        core_count = joblib.cpu_count()
        worker_count = max(1, min(core_count, len(images), MAX_UNTILED_PIXELS // max_pixel_count))
        thread_count = core_count // worker_count
    predict_image = partial(_predict_image, detector, output_directory, write_overlays)
    detection_count = 0
    with (
        configure_cpu_runtime(thread_count),
        (output_directory / DETECTIONS_FILE).open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["image", "row", "column", "area", "confidence"])
        for frame_count, rows in enumerate(map_in_threads(predict_image, images.items(), worker_count), 1):
            if isinstance(rows, InputError):  # the file has changed since it was validated
                raise rows
            writer.writerows(rows)
            detection_count += len(rows)
            on_frames(frame_count)
    return detection_count


def _predict_image(
    detector: Detector, output_directory: Path, write_overlay: bool, paths: tuple[Path, Path]
) -> list[list[Any]]:
    """Write the mask of one image, and return its rows of the detections table."""
    relative_path, path = paths
    image = detector.normalization.normalize_frame(read_frame(path))
    try:
        [logits] = compute_logits(detector, [image])
    except DivergenceError as error:
        raise RunError(f"{path} cannot be predicted: {error}.") from error
    mask = logits > 0
    components = find_components(mask)
    _save_png(Image.fromarray(mask.view(np.uint8) * 255), output_directory / relative_path)
    if write_overlay:
        overlay = draw_boxes(image, {DETECTED_COLOR: components})
        _save_png(overlay, output_directory / OVERLAYS_DIRECTORY / relative_path)
    labels, component_count = ndimage.label(mask, EIGHT_CONNECTED)
    peak_logits = np.full(component_count, -np.inf)
    np.maximum.at(peak_logits, labels[mask] - 1, logits[mask])
    return [
        [escape_csv(relative_path.as_posix()), f"{row:.2f}", f"{column:.2f}", int(area), f"{confidence:.4f}"]
        for (row, column, area), confidence in zip(components, expit(peak_logits), strict=True)
    ]


def _save_png(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path.with_suffix(".png"))
