"""Selecting a device, and configuring a process to compute on it."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from orchestrator.errors import RunError

# The parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def select_device() -> torch.device:
    """Return the GPU if PyTorch sees one, and otherwise the CPU. Raise `RunError` if that GPU cannot run a kernel."""
    with warnings.catch_warnings(action="ignore"):  # the error below has the same cause
        if not torch.cuda.device_count():
            return torch.device("cpu")
        try:
            torch.ones(1, device="cuda").add_(1).item()
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[0].rstrip(".")
            raise RunError(
                f"PyTorch {torch.__version__} cannot use this machine's GPU: {cause}. Install a driver and a PyTorch "
                "build that support it, or set CUDA_VISIBLE_DEVICES to an empty string to use the CPU."
            ) from error
    return torch.device("cuda", torch.cuda.current_device())


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the kernel, and the next step has a page fault per 4 KB of it."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def configure_cpu_runtime(threads: int | None = None) -> Iterator[None]:
    """Set the thread count, and flush denormals: confident predictions give such gradients, which are very slow."""
    previous_threads = torch.get_num_threads()
    keep_freed_memory()
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads or previous_threads)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous_threads)


def is_out_of_memory(error: Exception) -> bool:
    # PyTorch's CPU allocator raises a plain RuntimeError, which only its text identifies.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
