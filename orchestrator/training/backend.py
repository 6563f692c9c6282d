"""How a trainer's functions are run. This backend calls them, and engine/cuda_backend.py replays them on a stream."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn


class Backend:
    """Each trainer has its own backend."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.eager_reason: str | None = None  # why a GPU does not replay this trainer's steps

    def wrap_function(self, function: Callable[[], None], unverified_network: nn.Module | None) -> Callable[[], None]:
        """Return an equivalent of `function`, which only updates tensors in place.

        `unverified_network` is the network that it runs, if that may depend on the host.
        """
        return function

    @contextmanager
    def use_seed(self, seed: int) -> Iterator[None]:
        """Make a network's random numbers depend on `seed` alone, and leave the caller's generator unchanged."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield

    def use_stream(self) -> AbstractContextManager[object]:
        """Return the context in which all of the trainer's work must be queued."""
        return nullcontext()

    def count_pending_calls(self) -> int:
        """Return the number of `use_stream` contexts whose work the device has not finished."""
        return 0

    def wait_for_stream(self) -> None:
        pass
