"""Measure the time and memory of `data check` on 10,000 and 100,000 frames, first with an empty cache. Linux only.

Half of the frames show one static scene, which is the worst case for finding near-duplicates.
"""

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.common import CLI_COMMAND, format_target_status

FRAME_COUNTS = (10_000, 100_000)
MAX_GROWTH = 1.5  # of the time per frame, from the first count to the last


def write_frames(root, indices, size):
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for index in indices:
        rng = np.random.default_rng(index)
        scene_seed = index if index % 2 else 0
        scene = np.random.default_rng(scene_seed).integers(20, 120, (4, 4), np.uint8)
        row, column = rng.integers(size - 2, size=2)
        mask = np.zeros((size, size), np.uint8)
        mask[row : row + 2, column : column + 2] = 255
        image = scene.repeat(size // 4, 0).repeat(size // 4, 1) + rng.integers(0, 6, mask.shape, np.uint8) + mask // 4
        for name, pixels in (("images", image), ("masks", mask)):
            Image.fromarray(pixels).save(root / name / f"{index:06d}.png", compress_level=0)


def measure_data_check(root):
    """Return the seconds of `data check`, and its peak resident bytes without mapped files."""
    command = [*CLI_COMMAND, "data", "check", root]
    environment = os.environ | {"ORCHESTRATOR_CACHE": str(root / ".cache")}
    start_time, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = process.memory_info()
                peak_bytes = max(peak_bytes, memory.rss - memory.shared)
            time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start_time, peak_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=64, help="the height and width of a frame")
    options = parser.parse_args()
    seconds_per_frame = []
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for existing_count, frame_count in pairwise([0, *FRAME_COUNTS]):
            write_frames(root, range(existing_count, frame_count), options.side)
            seconds, peak_bytes = measure_data_check(root)
            cached_seconds, _ = measure_data_check(root)
            print(
                f"{frame_count:,} frames: {seconds:.1f} s and {peak_bytes / 1e6:.0f} MB; "
                f"{cached_seconds:.1f} s from the cache",
                flush=True,
            )
            seconds_per_frame.append(seconds / frame_count)
    growth = seconds_per_frame[-1] / seconds_per_frame[0]
    status = format_target_status(growth <= MAX_GROWTH)
    print(f"the time per frame grows {growth:.2f}x (at most {MAX_GROWTH}x: {status})")


if __name__ == "__main__":
    main()
