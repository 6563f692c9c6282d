"""Test whether training on crops harms the models that compute statistics over their whole input.

Each model trains on one core for the same time, with its `fast` recipe and with that recipe on whole frames. Both are
scored on whole validation frames.
"""

import argparse
import time

from benchmarks.common import run_in_new_processes, use_resume_file
from benchmarks.step import CPU, create_trainer
from orchestrator.config.schema import resolve_config
from orchestrator.data.dataset import load_datasets
from orchestrator.data.device_frames import load_device_frames
from orchestrator.evaluation.evaluator import PeakIoUAccumulator, iter_evaluation, sample_frames
from orchestrator.generators import run_generator
from orchestrator.inference.device import configure_cpu_runtime
from orchestrator.models.registry import MODELS

WHOLE_FRAME_OVERRIDES = {"train.crop": 0, "train.batch_size": 2, "train.alarm_weight": 1}
VAL_FRACTION = 0.5


def train_and_evaluate(overrides, data, seconds, seed):
    """Return the `iou`, `peak_iou` and `steps` after `seconds` of CPU time."""
    datasets = load_datasets(data)
    train_frames = [dataset.splits["train"] for dataset in datasets]
    val_frames = [sample_frames(dataset.splits["val"], VAL_FRACTION) for dataset in datasets]
    with configure_cpu_runtime(threads=1):
        trainer = create_trainer(resolve_config(overrides), train_frames, seed)
        start_time = time.process_time()
        while time.process_time() - start_time < seconds:
            trainer.enqueue_step()
        peak_iou = PeakIoUAccumulator(CPU)
        scores = run_generator(
            iter_evaluation(trainer.build_ema_model(), load_device_frames(val_frames, CPU), peak_iou)
        )
    return {"iou": scores["iou"], "peak_iou": peak_iou.compute_peak_iou(), "steps": trainer.step_count}


def format_result(result):
    return f"{100 * result['iou']:.1f} (peak {100 * result['peak_iou']:.1f}, {result['steps']} steps)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="two or more datasets, which model.ssr requires")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    argument_lists = [
        ({"model.name": name} | overrides, options.data, options.seconds, options.seed)
        for name in MODELS
        for overrides in ({}, WHOLE_FRAME_OVERRIDES)
    ]
    with use_resume_file("crops") as resume_path:
        results = run_in_new_processes(train_and_evaluate, argument_lists, resume_path=resume_path)
    for name, crop_result, frame_result in zip(MODELS, results[::2], results[1::2], strict=True):
        print(f"{name:<17}crops {format_result(crop_result):<34}whole frames {format_result(frame_result)}")


if __name__ == "__main__":
    main()
