"""The throughput of plain Ray Tune with one process per trial, each on a fraction of the GPU.

The trials run the product's trainer, so they have its recipe and its CUDA graphs. They never validate or save, and
their start-up is not timed, all of which favors the baseline.
"""

import tempfile
import time
from pathlib import Path

from benchmarks.common import CHECKOUT_ROOT
from orchestrator.cluster.nodes import start_private_ray
from orchestrator.cluster.subprocesses import receive_response, send_request, serve_request, start_child_process

WARMUP_STEP_COUNT = 60  # includes the first mining pass
WINDOW_SECONDS = 4


def measure_baseline_throughput(train_frames, process_count):
    """Return the steps per second of `process_count` concurrent trials of the default config, in total."""
    variables = {"PYTHONPATH": str(CHECKOUT_ROOT)}
    with tempfile.TemporaryFile() as log, start_child_process(["-m", __name__], log, variables=variables) as process:
        send_request(process, (train_frames, process_count))
        return receive_response(process)


def run_trials(request):
    import torch
    from ray import tune

    train_frames, process_count = request
    gpu_count = int(torch.cuda.is_available())
    start_private_ray(process_count, gpu_count)
    barrier_directory = Path("barrier").absolute()
    barrier_directory.mkdir()
    trainable = tune.with_parameters(
        train_trial, train_frames=train_frames, barrier_directory=barrier_directory, process_count=process_count
    )
    tuner = tune.Tuner(
        tune.with_resources(trainable, {"cpu": 1, "gpu": gpu_count / process_count}),
        param_space={"seed": tune.grid_search(list(range(process_count)))},
        run_config=tune.RunConfig(
            storage_path=str(Path("tune").absolute()), failure_config=tune.FailureConfig(fail_fast=True)
        ),
    )
    return sum(result.metrics["steps_per_second"] for result in tuner.fit())


def train_trial(config, train_frames, barrier_directory, process_count):
    from benchmarks.step import create_trainer
    from orchestrator.config.schema import resolve_config
    from orchestrator.inference.device import configure_cpu_runtime, select_device

    with configure_cpu_runtime(threads=1):
        trainer = create_trainer(resolve_config({}), train_frames, config["seed"], select_device())

        def train_until(is_done):
            while not is_done():
                for _ in range(10):
                    trainer.enqueue_step()
                trainer.backend.wait_for_stream()

        train_until(lambda: trainer.step_count >= WARMUP_STEP_COUNT)
        (barrier_directory / str(config["seed"])).touch()
        train_until(lambda: len(list(barrier_directory.iterdir())) == process_count)
        first_step, start_time = trainer.step_count, time.perf_counter()
        train_until(lambda: time.perf_counter() - start_time >= WINDOW_SECONDS)
        return {"steps_per_second": (trainer.step_count - first_step) / (time.perf_counter() - start_time)}


if __name__ == "__main__":
    serve_request(run_trials)
