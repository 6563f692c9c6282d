"""Scoring any method's saved predictions."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.data import masks as mask_files
from orchestrator.data.discovery.pairing import FileScan
from orchestrator.data.masks import IGNORED, TARGET, MaskEncoding, MaskOptions
from orchestrator.errors import InputError, format_bullet_list
from orchestrator.evaluation.metrics import MetricAccumulator
from orchestrator.fileio.names import DETECTIONS_FILE, OVERLAYS_DIRECTORY
from orchestrator.fileio.parallel import map_in_threads

_TRUTH_OPTIONS = MaskOptions("the true masks", "--mask-threshold", "--mask-invert", "--mask-ignore")
_PREDICTION_OPTIONS = MaskOptions("the predictions", "--prediction-threshold", "--prediction-invert")


def score_directories(
    prediction_directory: Path,
    truth_directory: Path,
    requested_prediction_encoding: MaskEncoding,
    requested_truth_encoding: MaskEncoding,
) -> dict[str, Any]:
    """Return the metrics, `frames` and `notices`. Unset fields of the two encodings are inferred from the files."""
    scan = FileScan()
    pairs = _pair_predictions(prediction_directory, truth_directory, scan)
    prediction_encoding = _infer_encoding(pairs.keys(), requested_prediction_encoding, _PREDICTION_OPTIONS, scan)
    truth_encoding = _infer_encoding(pairs.values(), requested_truth_encoding, _TRUTH_OPTIONS, scan)
    _raise_problems(scan)
    if truth_encoding.ignore != requested_truth_encoding.ignore:
        scan.notices.append(f"in the true masks, 1 is read as target and {truth_encoding.ignore:g} as the ignore label")

    accumulator = MetricAccumulator()
    predicted_pixel_count = 0
    target_pixel_count = 0
    for prediction_path, truth_path in pairs.items():
        try:
            prediction = mask_files.read_labels(prediction_path, prediction_encoding)[0] == TARGET
            labels = mask_files.read_labels(truth_path, truth_encoding)[0]
            labels, notice = mask_files.resize_labels(labels, prediction.shape, truth_path)
        except InputError as error:
            scan.problems.append(str(error))
            continue
        accumulator.update_counts(prediction, labels == TARGET, labels == IGNORED)
        if notice:
            scan.notices.append(notice)
        predicted_pixel_count += int(np.count_nonzero(prediction & (labels != IGNORED)))
        target_pixel_count += int(np.count_nonzero(labels == TARGET))
    for pixel_count, encoding, options in (
        (predicted_pixel_count, prediction_encoding, _PREDICTION_OPTIONS),
        (target_pixel_count, truth_encoding, _TRUTH_OPTIONS),
    ):
        foreground_fraction = pixel_count / max(1, accumulator.pixels)
        if problem := mask_files.find_polarity_problem(foreground_fraction, encoding, options):
            scan.problems.append(problem)
    _raise_problems(scan)
    return {**accumulator.compute_metrics(), "frames": accumulator.frames, "notices": scan.notices}


def _pair_predictions(prediction_directory: Path, truth_directory: Path, scan: FileScan) -> dict[Path, Path]:
    """Return the path of the true mask for each prediction's path."""
    for directory in (prediction_directory, truth_directory):
        if not directory.is_dir() or not scan.has_images(directory):
            raise InputError(f"{directory} is not a directory of mask images.")
    predictions = scan.list_images(prediction_directory)
    truths = scan.list_images(truth_directory)
    if (prediction_directory / DETECTIONS_FILE).exists():  # written by `predict`
        predictions = {
            name: path for name, path in predictions.items() if not name.startswith(f"{OVERLAYS_DIRECTORY}/")
        }
    # The names in either directory may have a suffix such as _mask.
    pairs = {pair.mask: pair.image for pair in scan.pair_files(truths, predictions).values()}
    pairs |= {pair.image: pair.mask for pair in scan.pair_files(predictions, truths).values()}
    scan.problems += [f"{path} has no mask in {truth_directory}" for path in predictions.values() if path not in pairs]
    if unscored_count := len(truths) - len(pairs):
        scan.notices.append(f"{unscored_count} of the {len(truths)} true masks have no prediction and are not scored")
    return pairs


def _infer_encoding(
    paths: Iterable[Path], requested_encoding: MaskEncoding, options: MaskOptions, scan: FileScan
) -> MaskEncoding:
    """Return `requested_encoding` with its unset fields inferred. Unreadable files are reported later, by scoring."""
    parts = map_in_threads(mask_files.compute_mask_statistics, paths, thread_count=2)
    statistics = mask_files.merge_mask_statistics(part for part in parts if not isinstance(part, InputError))
    try:
        return mask_files.infer_mask_encoding(statistics, requested_encoding, options)
    except InputError as error:
        scan.problems.append(str(error))
        return requested_encoding


def _raise_problems(scan: FileScan) -> None:
    if scan.problems:
        raise InputError(f"These masks cannot be scored:\n{format_bullet_list(scan.problems)}")
