"""`evaluate`: score a trained model or a classical method on one split."""

from pathlib import Path
from typing import Any

from orchestrator.api.model_lookup import find_model
from orchestrator.api.model_origin import ModelOrigin, find_origin, load_unseen_datasets
from orchestrator.data.dataset import SPLITS, list_sources, load_datasets
from orchestrator.display.bars import show_counter
from orchestrator.errors import InputError, RunError, validate_choice
from orchestrator.fileio.paths import PathLike, Sources
from orchestrator.models.keys import CLASSICAL_MODEL_NAMES


def evaluate(
    model: PathLike, *, data: Sources = None, split: str = "test", lists: str | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Score a model on one split of one or more datasets. A frame that it trained on never counts as a test frame.

    Args:
        model: A sweep's directory or storage, a training run's directory, a model file, `tophat` or `mpcm`.
        data: The datasets. The default is the sweep's targets, or else the datasets that the model trained on.
        split: `train`, `val` or `test`.
        lists: The directory of split lists, for a dataset that has several.
        quiet: Whether to leave out the progress, which goes to standard error.

    Returns:
        `iou`, `niou`, `f1`, `pd`, `fa` and `latency` over all `frames`, with the `split`, the names of the `data`, the
        path of the `model`, the frames that it was `ranked_on`, and any `notices`.

    Raises:
        InputError: An argument, the model file or a dataset is invalid.
        RunError: The model's output is not a number.
    """
    validate_choice("--split", split, SPLITS)
    path = Path(model).expanduser()
    is_classical = str(model) in CLASSICAL_MODEL_NAMES and not path.exists()
    model_path = path if is_classical else find_model(model)
    origin = ModelOrigin() if is_classical else find_origin(model_path)
    if not data and not origin.default_sources:
        raise InputError("Give the dataset to score the model on with --data. The built-in one is named synthetic.")
    sources = list_sources(data or origin.default_sources)

    # These imports load PyTorch, which the errors above need not wait for.
    from orchestrator.evaluation.evaluator import evaluate_detector
    from orchestrator.inference.device import configure_cpu_runtime, select_device
    from orchestrator.inference.model_file import load_model, load_provenance
    from orchestrator.inference.predictor import DivergenceError
    from orchestrator.inference.thread_balancer import balance_threads
    from orchestrator.models.zoo.classical import CLASSICAL_MODELS

    if is_classical:
        detector: Any = CLASSICAL_MODELS[str(model)]()
        datasets = load_datasets(sources, lists, [split])
    else:
        detector = load_model(model_path).to(select_device())
        datasets = load_unseen_datasets(sources, lists, split, load_provenance(model_path), origin)
        for dataset in datasets:
            dataset.splits = {split: dataset.splits[split]}
            dataset.apply_normalization(detector.normalization)
    domains = [dataset.splits[split] for dataset in datasets]
    frame_count = sum(map(len, domains))
    try:
        with configure_cpu_runtime(), show_counter("Scoring", frame_count, quiet) as on_frames:
            scores = evaluate_detector(detector, domains, balance_threads(on_frames))
    except DivergenceError as error:
        raise RunError(f"{model_path} cannot be scored: {error}.") from error
    return {
        **scores,
        "frames": frame_count,
        "split": split,
        "data": [dataset.name for dataset in datasets],
        "model": str(model_path),
        "ranked_on": origin.ranked_on,
        "notices": [notice for dataset in datasets for notice in dataset.notices],
    }
