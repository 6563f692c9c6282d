"""The backends that one device offers to its concurrent tasks."""

import gc
import os

import torch

from orchestrator.engine.cuda_backend import CudaBackend
from orchestrator.training.backend import Backend

MAX_SLOT_COUNT = 32  # PyTorch's pool has this many streams
_MIN_FREE_MEMORY_FRACTION = 0.3

# CUDA reads this at its start. With the default of 8 hardware queues, further streams wait for each other.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", str(MAX_SLOT_COUNT))


class DeviceSlots:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._streams = [torch.cuda.Stream(device) for _ in range(MAX_SLOT_COUNT)] if device.type == "cuda" else []

    def create_backend(self, slot_index: int, eager_reason: str | None = None) -> Backend:
        if not self._streams:
            return Backend(self.device)
        free_bytes, total_bytes = torch.cuda.mem_get_info(self.device)
        if free_bytes < _MIN_FREE_MEMORY_FRACTION * total_bytes:
            self.release_memory()
        return CudaBackend(self._streams[slot_index], eager_reason)

    def release_memory(self) -> None:
        """Free the memory of finished tasks. That of their graphs is not reused, and a capture cannot free it."""
        gc.collect()
        if self._streams:
            torch.cuda.empty_cache()
