"""`predict`: masks and a table of detections for new frames."""

from pathlib import Path
from typing import Any

from orchestrator.api.model_lookup import find_model
from orchestrator.deploy.prediction import find_images, validate_images, write_predictions
from orchestrator.display.bars import show_counter
from orchestrator.fileio.locks import lock_directory, require_empty_directory
from orchestrator.fileio.paths import PathLike
from orchestrator.inference.device import select_device
from orchestrator.inference.model_file import load_model


def predict(
    model: PathLike, images: PathLike, *, out: PathLike, overlays: bool = False, quiet: bool = False
) -> dict[str, Any]:
    """Write a mask for each image, and `detections.csv` with a row for each detected target.

    Args:
        model: A sweep's directory or storage, a training run's directory, or a model file.
        images: An image, or a directory that is searched recursively.
        out: A new or empty output directory.
        overlays: Whether to also write each frame with boxes around its detections.
        quiet: Whether to leave out the progress, which goes to standard error.

    Returns:
        The number of `frames` and of `detections`, the path of `out`, and any `notices`.

    Raises:
        InputError: The model or an image cannot be read, or `out` holds other files.
        RunError: The model's output is not a number.
    """
    output_directory = Path(out).expanduser()
    paths, notices = find_images(Path(images).expanduser())
    require_empty_directory(output_directory)
    detector = load_model(find_model(model)).to(select_device())
    max_pixel_count = validate_images(list(paths.values()))
    with lock_directory(output_directory), show_counter("Predicting", len(paths), quiet) as on_frames:
        detection_count = write_predictions(detector, paths, output_directory, overlays, max_pixel_count, on_frames)
    return {"frames": len(paths), "detections": detection_count, "out": str(output_directory), "notices": notices}
