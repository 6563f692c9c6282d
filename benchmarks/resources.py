"""Compare a real sweep with its `--dry-run`, and measure how much of the data each worker copies.

It takes the arguments of `orchestrator sweep`, in which `--out` must be a new directory. Linux only.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import CLI_COMMAND

SAMPLE_INTERVAL_SECONDS = 10
_WORKER_NAME_PREFIX = "ray::"


class MemoryMonitor:
    def __init__(self, root_process):
        self.root_process = root_process
        self.peak_bytes = 0  # proportional set size, summed over all processes
        self.data_bytes_by_worker = {}  # (resident, copied) bytes of the mapped frame cache, by process ID

    def sample_memory(self):
        with suppress(psutil.Error):
            processes = [self.root_process, *self.root_process.children(recursive=True)]
            self.peak_bytes = max(self.peak_bytes, sum(process.memory_full_info().pss for process in processes))
            for process in processes:
                if process.name().startswith(_WORKER_NAME_PREFIX):
                    self._sample_worker(process)

    def _sample_worker(self, process):
        mappings = [mapping for mapping in process.memory_maps() if mapping.path.endswith(".arrow")]
        if mappings:  # Ray's other processes, and idle workers, map no frames
            resident_bytes = sum(mapping.rss for mapping in mappings)
            copied_bytes = sum(mapping.anonymous for mapping in mappings)
            self.data_bytes_by_worker[process.pid] = resident_bytes, copied_bytes


def run_monitored_command(command):
    """Return the command's standard output and its `MemoryMonitor`."""
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        monitor = MemoryMonitor(process)
        while True:
            try:
                output, _ = process.communicate(timeout=SAMPLE_INTERVAL_SECONDS)
            except psutil.TimeoutExpired, subprocess.TimeoutExpired:
                monitor.sample_memory()
            else:
                return output, monitor


def main():
    command = [*CLI_COMMAND, "sweep", *sys.argv[1:], "--json"]
    estimates = json.loads(subprocess.run([*command, "--dry-run"], stdout=subprocess.PIPE, check=True).stdout)
    start_time = time.perf_counter()
    output, monitor = run_monitored_command(command)
    seconds, summary = time.perf_counter() - start_time, json.loads(output)
    disk_bytes = sum(path.stat().st_size for path in Path(summary["folder"]).rglob("*") if path.is_file())
    print(f"best validation IoU {summary['best']['val_iou']:.3f}")
    measurements = {"seconds": seconds, "memory_bytes": monitor.peak_bytes, "disk_bytes": disk_bytes}
    for key, value in measurements.items():
        print(f"{key}: {value:,.0f}, estimated {estimates[key]:,.0f} ({estimates[key] / value - 1:+.0%})")
    for resident_bytes, copied_bytes in monitor.data_bytes_by_worker.values():
        print(f"a worker maps {resident_bytes / 1e6:.0f} MB of shared data, and has copied {copied_bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
