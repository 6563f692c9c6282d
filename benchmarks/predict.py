"""Compare `predict`, from files to files, with the same model in eager NCHW at batch size 1 on frames in memory."""

import argparse
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.common import print_speedup, run_in_new_processes
from orchestrator import predict
from orchestrator.api.model_lookup import find_model
from orchestrator.data.discovery.pairing import FileScan
from orchestrator.data.images import read_frame
from orchestrator.data.normalization import Normalization
from orchestrator.inference.model_file import load_model
from orchestrator.inference.tensors import to_tensor

TARGET_SPEEDUP = 2


def measure_product_rate(model, image_directory):
    """Return the frames per second of `predict`."""
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        frame_count = predict(model, image_directory, out=output_directory, quiet=True)["frames"]
        return frame_count / (time.perf_counter() - start_time)


def measure_baseline_rate(model, image_directory):
    """Return the frames per second of the forward pass alone."""
    detector = load_model(find_model(model)).to(memory_format=torch.contiguous_format)
    frames = [
        to_tensor(Normalization.UNIT_OR_STRETCH.normalize_frame(read_frame(path)))[None]
        for path in FileScan().list_images(Path(image_directory)).values()
    ]
    with torch.inference_mode():
        detector.network(detector.prepare_frames(frames[0]))  # warmup
        start_time = time.perf_counter()
        for frame in frames:
            detector.network(detector.prepare_frames(frame))
    return len(frames) / (time.perf_counter() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the directory of a sweep or a training run, or a model file")
    parser.add_argument("images", help="a directory of images")
    options = parser.parse_args()
    [baseline_rate] = run_in_new_processes(measure_baseline_rate, [(options.model, options.images)])
    [product_rate] = run_in_new_processes(measure_product_rate, [(options.model, options.images)])
    print(f"frames per second, on all cores: baseline {baseline_rate:.1f}, predict {product_rate:.1f}")
    print_speedup("predict", product_rate / baseline_rate, TARGET_SPEEDUP)


if __name__ == "__main__":
    main()
