"""`train`: train one model, without Ray."""

import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import time as get_unix_time
from typing import Any

import torch

from orchestrator.config.complexity import measure_complexity
from orchestrator.config.custom_models import CODE_DIRECTORY, install_model_code, read_model_code
from orchestrator.config.model_argument import load_model_values, resolve_single_config
from orchestrator.config.recipe import MAX_SEED, MAX_STEPS
from orchestrator.config.schema import Config, FlatConfig, get_config_keys, resolve_config
from orchestrator.config.search_space import SpaceDefinition
from orchestrator.data.dataset import Dataset, load_datasets, share_normalization
from orchestrator.data.frames import DATA_VERSION
from orchestrator.data.overlap import validate_no_leakage
from orchestrator.display.bars import print_dataset_notices, show_counter
from orchestrator.durations import parse_duration
from orchestrator.engine.engine import Engine
from orchestrator.errors import RunError, validate_range
from orchestrator.experiment.resume import validate_resume
from orchestrator.fileio.locks import lock_directory, require_empty_directory
from orchestrator.fileio.migrations import select_output_keys
from orchestrator.fileio.names import MODEL_FILE, RUN_FILE, get_model_path
from orchestrator.fileio.paths import PathLike, Sources
from orchestrator.fileio.storage import Storage
from orchestrator.fileio.tensor_file import DamagedFileError
from orchestrator.inference.device import configure_cpu_runtime, select_device
from orchestrator.inference.model_file import read_model_steps
from orchestrator.inference.thread_balancer import balance_threads
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.tasks import StorageFailure, TaskFailure, TrainResult, TrainTask
from orchestrator.training.run_file import DataSource, TrainingRun, read_run_file, write_run_file

MAX_THREADS = 1024
_CHECKPOINT_DIRECTORY = "checkpoints"
_EXIT_SECONDS = 1.0


def train(
    model: PathLike,
    *,
    out: PathLike,
    data: Sources = None,
    time: str | float | None = None,
    seed: int = 0,
    set: Mapping[str, Any] | None = None,
    lists: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
    start_time: float | None = None,
) -> dict[str, Any]:
    """Train one model, and score it on the validation split. The same call resumes from the last checkpoint.

    Args:
        model: A built-in model, `FILE.py:FUNCTION`, or a YAML file of config keys, such as a sweep writes per trial.
        out: The output directory.
        data: The datasets to train on. The default is the built-in synthetic domains.
        time: A time limit, in seconds or as text such as `"20m"`. Unless `train.steps` is set, all of it is used.
        seed: The seed of the initial weights and the batches.
        set: Config keys to override, such as `{"train.steps": 600}`.
        lists: The directory of split lists, for a dataset that has several.
        threads: CPU threads. The default is the cores that other processes leave idle. A sweep's trials use 1.
        quiet: Whether to leave out the notices and the progress, which go to standard error.
        start_time: The Unix time from which `time` counts. The default is now.

    Returns:
        The path of the `model`, its `steps` and `seconds`, and its validation metrics.

    Raises:
        InputError: An argument or a dataset is invalid, or `out` holds something else.
        RunError: Training diverged or ran out of memory.
    """
    start_time = start_time or get_unix_time()
    directory = Path(out).expanduser()
    stored_run = read_run_file(directory / RUN_FILE) if (directory / RUN_FILE).exists() else None
    values = load_model_values(model, set)
    if (
        stored_run
        and stored_run.data_version == 1
        and stored_run.config_values[MODEL_NAME_KEY] == values[MODEL_NAME_KEY]
    ):
        values = select_output_keys(stored_run.config_values) | values
    measure_complexity(resolve_single_config(values).model)  # rejects a network that cannot be built
    max_seconds = math.inf if time is None else parse_duration(time)
    validate_range("--seed", seed, 0, MAX_SEED)
    validate_range("--threads", threads, 1, MAX_THREADS)

    data_version = stored_run.data_version if stored_run else DATA_VERSION
    datasets = load_datasets(data, lists, data_version=data_version)
    validate_no_leakage(datasets)
    share_normalization(datasets)
    config, notices = _apply_data_defaults(values, datasets, is_timed=time is not None)
    run = TrainingRun(
        data_version=data_version,
        seed=seed,
        data=[dataset.digest for dataset in datasets],
        sources=[DataSource(source=dataset.source, lists=dataset.lists) for dataset in datasets],
        **config.to_flat(),
    )
    if stored_run:
        _validate_same_run(directory, stored_run, run)
    else:
        require_empty_directory(directory)

    device = select_device()
    with lock_directory(directory), configure_cpu_runtime(threads):
        write_run_file(directory / RUN_FILE, run)
        install_model_code(config.model.name, read_model_code(config.model.name), directory / CODE_DIRECTORY)
        if not quiet:
            print_dataset_notices(datasets, notices)
        training_seconds = max_seconds - (get_unix_time() - start_time) - _EXIT_SECONDS
        task = TrainTask(
            _CHECKPOINT_DIRECTORY, config.to_flat(), seed, config.train.steps, max_seconds=training_seconds
        )
        _stage_stored_model(directory)
        with show_counter("Training", None if time else config.train.steps, quiet, max_seconds) as on_step:
            result = _run_task(task, datasets, directory, device, on_step if threads else balance_threads(on_step))
        shutil.move(get_model_path(directory / _CHECKPOINT_DIRECTORY, result.steps), directory / MODEL_FILE)
        for path in (directory / _CHECKPOINT_DIRECTORY).glob("model-*.safetensors"):
            path.unlink()
    return {"model": str(directory / MODEL_FILE), "steps": result.steps, "seconds": result.seconds, **result.scores}


def _stage_stored_model(directory: Path) -> None:
    """Copy the run's model to where a task finds it, so that a run with no steps left keeps it."""
    with suppress(DamagedFileError, FileNotFoundError):
        steps = read_model_steps(directory / MODEL_FILE)
        shutil.copy(directory / MODEL_FILE, get_model_path(directory / _CHECKPOINT_DIRECTORY, steps))


def _apply_data_defaults(values: FlatConfig, datasets: Sequence[Dataset], is_timed: bool) -> tuple[Config, list[str]]:
    """Return the config with the keys that follow from the datasets, as in a sweep, and notices about them."""
    space = SpaceDefinition(get_config_keys(values[MODEL_NAME_KEY]))
    space.fix_params(values)
    notices = space.restrict_to_one_domain() if len(datasets) == 1 else []
    config = resolve_single_config(space.fixed_params)
    if "train.steps" in values:
        return config, notices
    if is_timed:
        space.fix_params({"train.steps": MAX_STEPS})
    elif config.train.recipe == "paper":
        frame_count = sum(len(dataset.splits["train"]) for dataset in datasets)
        space.fix_params({"train.steps": config.compute_paper_steps(frame_count)})
    return resolve_config(space.fixed_params), notices


def _validate_same_run(directory: Path, stored_run: TrainingRun, requested_run: TrainingRun) -> None:
    stored_values, requested_values = _get_resume_values(stored_run), _get_resume_values(requested_run)
    if requested_values["train.decay"] == "average":  # then a run can be extended
        stored_values["train.steps"] = max(stored_values["train.steps"], requested_values["train.steps"])
    validate_resume(stored_values, requested_values, directory, "run", "--out")


def _get_resume_values(run: TrainingRun) -> dict[str, Any]:
    """Keys that were added since the run started count as having their defaults."""
    values = resolve_config(run.config_values).to_flat()
    del values["train.gpu_path"]
    return values | {"seed": run.seed, "data": run.data}


def _run_task(
    task: TrainTask,
    datasets: Sequence[Dataset],
    directory: Path,
    device: torch.device,
    on_step: Callable[[int], None],
) -> TrainResult:
    engine = Engine(
        lambda split: [dataset.splits[split] for dataset in datasets], Storage(str(directory)), device, 1, on_step
    )
    engine.submit_tasks([task])
    _, outcome = engine.run_until_outcome() or (task, None)
    match outcome:
        case TaskFailure(kind="diverged"):
            raise RunError(f"Training diverged: {outcome.message}. Try a lower train.lr.")
        case TaskFailure(error_type=MemoryError.__name__):
            raise RunError("Training ran out of memory. Lower train.batch_size, train.crop or the model's size.")
        case TaskFailure() | StorageFailure():
            raise RunError(f"Training failed: {outcome.message}")
    assert isinstance(outcome, TrainResult)
    return outcome
