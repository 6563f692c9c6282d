"""One trainer's CUDA stream, random generator and graphs. This is the only code that needs a GPU to run.

A step on small crops is bound by kernel launches and uses a small part of a GPU. So each step is replayed as one graph,
and the steps of many trainers overlap on their streams.
"""

import gc
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from orchestrator.engine.host_access import find_host_access
from orchestrator.training.backend import Backend

# The first call loads kernels, and the second may be checked. Both do real work.
WARMUP_CALL_COUNT = 2


class CaptureError(RuntimeError):
    """A capture failed. Its backend must not be used again."""


class CudaBackend(Backend):
    """With an `eager_reason`, nothing is captured."""

    def __init__(self, stream: torch.cuda.Stream, eager_reason: str | None = None) -> None:
        super().__init__(stream.device)
        self.stream = stream
        self.eager_reason = eager_reason
        self._generator = torch.Generator(self.device)
        self._events: deque[torch.cuda.Event] = deque()

    def wrap_function(self, function: Callable[[], None], unverified_network: nn.Module | None) -> Callable[[], None]:
        call_count = 0
        graph: torch.cuda.CUDAGraph | None = None

        def call_or_replay() -> None:
            nonlocal call_count, graph
            call_count += 1
            if call_count > WARMUP_CALL_COUNT and graph is None and not self.eager_reason:
                graph = _capture_graph(function)
            if graph is not None:
                graph.replay()
            elif call_count == WARMUP_CALL_COUNT and unverified_network is not None and not self.eager_reason:
                self.eager_reason = find_host_access(function, unverified_network)
            else:
                function()

        return call_or_replay

    @contextmanager
    def use_seed(self, seed: int) -> Iterator[None]:
        """A graph reads the generator state that was current at its capture, so each trainer needs its own."""
        default_generator = torch.cuda.default_generators[self.device.index]
        default_state = default_generator.graphsafe_get_state()
        self._generator.manual_seed(seed)
        default_generator.graphsafe_set_state(self._generator)
        try:
            with super().use_seed(seed):
                yield
        finally:
            default_generator.graphsafe_set_state(default_state)

    @contextmanager
    def use_stream(self) -> Iterator[None]:
        with torch.cuda.stream(self.stream):
            yield
        self._events.append(self.stream.record_event())

    def count_pending_calls(self) -> int:
        while self._events and self._events[0].query():
            self._events.popleft()
        return len(self._events)

    def wait_for_stream(self) -> None:
        self.stream.synchronize()


def _capture_graph(function: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """Capture on the current stream. `torch.cuda.graph` would synchronize the device and empty the memory cache."""
    graph = torch.cuda.CUDAGraph()
    was_gc_enabled = gc.isenabled()
    gc.disable()  # freeing another graph would invalidate the capture
    try:
        graph.capture_begin()
        try:
            function()
        finally:
            graph.capture_end()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error.__context__ or error).strip().splitlines()[0]
        raise CaptureError(f"it cannot be captured ({cause})") from error
    finally:
        if was_gc_enabled:
            gc.enable()
    return graph
