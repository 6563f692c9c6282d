"""Time one training step of the paper's RFONet on whole 256x256 frames, with the same batch, loss and optimizer."""

import argparse
import time
from statistics import median

import torch

from benchmarks.baseline_training import LOSS_WEIGHTS, BaselineTrainer
from benchmarks.common import print_speedup, run_in_new_processes
from orchestrator.config.schema import resolve_config
from orchestrator.data.dataset import load_datasets
from orchestrator.data.device_frames import load_device_frames
from orchestrator.engine.device_slots import DeviceSlots
from orchestrator.inference.device import configure_cpu_runtime, select_device
from orchestrator.training.trainer import Trainer

CPU = torch.device("cpu")
WARMUP_COUNT = 4
REPEAT_COUNT = 7
TARGET_SPEEDUPS = {"cpu": 2, "cuda": 4}


def create_trainer(config, domains, seed, device=CPU):
    """Return a trainer to use without an engine. On a GPU, its stream becomes the current one."""
    backend = DeviceSlots(device).create_backend(0)
    if device.type == "cuda":
        torch.cuda.set_stream(backend.stream)
    return Trainer(config, load_device_frames(domains, device), seed, backend)


def measure_step_seconds(run_step, device, warmup_count, repeat_count):
    """Return the median seconds of `repeat_count` calls of `run_step`, after `warmup_count` others."""
    durations = []
    for _ in range(warmup_count + repeat_count):
        start_time = time.perf_counter()
        run_step()
        torch.get_device_module(device).synchronize()
        durations.append(time.perf_counter() - start_time)
    return median(durations[warmup_count:])


def build_baseline_config(batch_size):
    """Return the config with which `Trainer` does the arithmetic of `BaselineTrainer`, in float32."""
    values = {"recipe": "paper", "batch_size": batch_size, "bce": LOSS_WEIGHTS.bce, "sparsity": LOSS_WEIGHTS.sparsity}
    return resolve_config({f"train.{key}": value for key, value in values.items()})


def measure_baseline_step(data, batch_size):
    torch.set_num_threads(1)
    device = select_device()
    trainer = BaselineTrainer({}, load_datasets(data)[0].splits["train"], 0, batch_size, device=device)
    return measure_step_seconds(trainer.step, device, WARMUP_COUNT, REPEAT_COUNT)


def measure_product_step(data, batch_size):
    frames = load_datasets(data)[0].splits["train"]
    device = select_device()
    with configure_cpu_runtime(threads=1):
        trainer = create_trainer(build_baseline_config(batch_size), [frames], 0, device)
        return measure_step_seconds(trainer.enqueue_step, device, WARMUP_COUNT, REPEAT_COUNT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset of 256x256 frames")
    parser.add_argument("--batch-size", type=int, default=8)
    options = parser.parse_args()
    [baseline_seconds] = run_in_new_processes(measure_baseline_step, [(options.data, options.batch_size)])
    [product_seconds] = run_in_new_processes(measure_product_step, [(options.data, options.batch_size)])
    print(f"batch {options.batch_size}, one thread:")
    print(f"  baseline {baseline_seconds:.3f} s, orchestrator {product_seconds:.3f} s")
    device_type = select_device().type
    print_speedup(f"one training step, {device_type}", baseline_seconds / product_seconds, TARGET_SPEEDUPS[device_type])


if __name__ == "__main__":
    main()
