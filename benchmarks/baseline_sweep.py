"""The baseline sweep: a function trainable on reused actors, OptunaSearch, ASHAScheduler and MLflowLoggerCallback."""

import json
import pickle
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from benchmarks import baseline_training
from benchmarks.common import CHECKOUT_ROOT
from orchestrator.cluster.nodes import start_private_ray
from orchestrator.cluster.subprocesses import start_child_process
from orchestrator.data.frames import Frames
from orchestrator.search_spaces.space import Space

_REQUEST_FILE = "request.pickle"
_RESULTS_FILE = "results.jsonl"
_MAX_LOG_CHARACTERS = 3000


@dataclass(frozen=True)
class BaselineSweepConfig:
    space: Space
    model_values: dict  # the fields of `RFONetConfig` that are not searched
    train_frames: Frames
    val_frames: Frames
    rungs: list[int]
    worker_count: int
    max_trials: int | None = None
    max_seconds: float | None = None


def run_baseline_sweep(config):
    """Return a dict for each validation, with the `seconds` since this call, the `trial`, its `steps` and its `iou`.

    Ray runs in a child process that is isolated like the product's driver.
    """
    program = f"import sys; sys.path.insert(0, {str(CHECKOUT_ROOT)!r}); from {__name__} import main; main()"
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, _REQUEST_FILE).write_bytes(pickle.dumps((config, time.time())))
        log_path = Path(directory, "log")
        with log_path.open("wb") as log, start_child_process(["-c", program, directory], log) as process:
            process.stdout.read()  # a full pipe would block the child
            if process.wait():
                raise RuntimeError(log_path.read_text()[-_MAX_LOG_CHARACTERS:])
        return [json.loads(line) for line in Path(directory, _RESULTS_FILE).read_text().splitlines()]


def train_trial(trial_config, sweep_config):
    from ray import tune

    torch.set_num_threads(1)
    point, rungs = trial_config["point"], sweep_config.rungs
    model_values = {key.removeprefix("model."): value for key, value in point.items() if key.startswith("model.")}
    trainer = baseline_training.BaselineTrainer(
        sweep_config.model_values | model_values,
        sweep_config.train_frames,
        seed=0,
        learning_rate=point.get("train.lr", baseline_training.LEARNING_RATE),
    )
    for step in range(1, rungs[-1] + 1):
        trainer.step(progress=(step - 1) / rungs[-1])
        if step in rungs:
            tune.report({"steps": step, **trainer.compute_metrics(sweep_config.val_frames)})


def suggest_point(space, trial):
    return {"point": space.suggest_values(trial)}


def build_baseline_searcher(space, seed, metric="iou"):
    """Return a searcher whose first point is the paper's config, as the product's is."""
    from ray.tune.search.optuna import OptunaSearch

    first_points = [space.to_optuna_params(space.base)]
    return OptunaSearch(
        partial(suggest_point, space), metric=metric, mode="max", seed=seed, points_to_evaluate=first_points
    )


def build_baseline_scheduler(rungs, metric="iou"):
    from ray.tune.schedulers import ASHAScheduler

    return ASHAScheduler("steps", metric, "max", max_t=rungs[-1], grace_period=rungs[0], reduction_factor=3)


def main():
    """Run the sweep in the child process of `run_baseline_sweep`."""
    directory = Path(sys.argv[1])
    config, start_time = pickle.loads((directory / _REQUEST_FILE).read_bytes())
    start_private_ray(config.worker_count, 0)
    import ray.cloudpickle
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    for module in (sys.modules[__name__], baseline_training):  # workers do not have the benchmarks on their path
        ray.cloudpickle.register_pickle_by_value(module)

    class ResultWriter(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            seconds = time.time() - start_time
            row = {"seconds": seconds, "trial": trial.trial_id, "steps": result["steps"], "iou": result["iou"]}
            with (directory / _RESULTS_FILE).open("a") as file:
                print(json.dumps(row), file=file)

    mlflow_logger = MLflowLoggerCallback(f"sqlite:///{directory}/mlflow.db", experiment_name="baseline")
    tuner = tune.Tuner(
        tune.with_parameters(train_trial, sweep_config=config),
        tune_config=tune.TuneConfig(
            search_alg=build_baseline_searcher(config.space, seed=0),
            scheduler=build_baseline_scheduler(config.rungs),
            num_samples=config.max_trials or -1,
            time_budget_s=config.max_seconds,
            max_concurrent_trials=config.worker_count,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=str(directory / "tune"), verbose=0, callbacks=[mlflow_logger, ResultWriter()]
        ),
    )
    tuner.fit()
