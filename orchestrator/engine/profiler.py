"""Measuring the time and memory of a config's training step, alone and beside others."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

import torch

from orchestrator.config.complexity import MAX_FORWARD_COST
from orchestrator.config.schema import Config
from orchestrator.data.device_frames import load_device_frames
from orchestrator.data.frames import Frames
from orchestrator.engine.cuda_backend import WARMUP_CALL_COUNT, CaptureError
from orchestrator.engine.device_slots import MAX_SLOT_COUNT, DeviceSlots
from orchestrator.inference.device import configure_cpu_runtime
from orchestrator.training.trainer import Trainer

_PROFILE_SECONDS = {"cpu": 0.6, "cuda": 0.15}
_STEPS_PER_SAMPLE = {"cpu": 1, "cuda": 4}
# The time of a round of steps is close to linear in the slot count, so two counts determine it.
_CONCURRENT_SLOT_COUNT = 6
_USABLE_MEMORY_FRACTION = 0.8
_MIN_THROUGHPUT_FRACTION = 0.95
# For mining and validating on whole frames, with their graph and cached blocks.
_GPU_EVALUATION_BYTES = 2**30


@dataclass(frozen=True)
class StepProfile:
    seconds: float  # with one slot
    seconds_per_extra_slot: float
    working_bytes: int
    state_bytes: int
    model_bytes: int
    max_slot_count: int  # that fit in memory

    def estimate_step_seconds(self, slot_count: int) -> float:
        """Return the time between two steps of one task, when `slot_count` tasks run."""
        return self.seconds + (slot_count - 1) * self.seconds_per_extra_slot

    def select_slot_count(self) -> int:
        """Return the smallest count, from repeated halving, with nearly the throughput of the most that fit."""
        count = self.max_slot_count
        min_throughput = _MIN_THROUGHPUT_FRACTION * count / self.estimate_step_seconds(count)
        while count > 1 and (count // 2) / self.estimate_step_seconds(count // 2) >= min_throughput:
            count //= 2
        return count


def profile_step(config: Config, domains: Sequence[Frames], device: torch.device) -> StepProfile:
    """Measure steps on one thread, as a trial runs them."""
    slots = DeviceSlots(device)
    try:
        with configure_cpu_runtime(threads=1):
            try:
                return _profile_step(config, domains, slots, eager_reason=None)
            except CaptureError as error:
                return _profile_step(config, domains, slots, str(error))
    finally:
        if device.type == "cuda":
            slots.release_memory()


def _profile_step(
    config: Config, domains: Sequence[Frames], slots: DeviceSlots, eager_reason: str | None
) -> StepProfile:
    device_domains = load_device_frames(domains, slots.device)
    is_gpu = slots.device.type == "cuda"
    free_bytes = torch.cuda.mem_get_info(slots.device)[0] if is_gpu else 0
    activation_bytes: dict[int, int] = {}  # by address

    def record_activation(tensor: torch.Tensor) -> torch.Tensor:
        activation_bytes[tensor.data_ptr()] = tensor.nbytes
        return tensor

    def create_trainer(index: int) -> Trainer:
        backend = slots.create_backend(index, eager_reason)
        with backend.use_stream():
            return Trainer(config, device_domains, index, backend)

    trainers = [create_trainer(0)]
    with torch.autograd.graph.saved_tensors_hooks(record_activation, lambda tensor: tensor):
        _run_steps(trainers, 1)
    state_bytes = sum(tensor.nbytes for tensor in trainers[0].state_dict().values())
    # The factors cover the gradients, the copy that is scored, and the buffers of a save.
    working_bytes = 2 * sum(activation_bytes.values()) + 4 * state_bytes
    seconds = seconds_per_extra_slot = _time_steps(trainers)

    max_slot_count = 1
    if is_gpu:
        fitting_count = int(_USABLE_MEMORY_FRACTION * free_bytes / (working_bytes + _GPU_EVALUATION_BYTES))
        max_slot_count = max(1, min(MAX_SLOT_COUNT, fitting_count))
    if max_slot_count > 1:
        trainers += [create_trainer(index) for index in range(1, min(_CONCURRENT_SLOT_COUNT, max_slot_count))]
        seconds_per_extra_slot = max(0.0, _time_steps(trainers) - seconds) / (len(trainers) - 1)
    mining_factor = 1 + MAX_FORWARD_COST * config.train.mining if config.train.crop else 1  # the median omits it
    return StepProfile(
        seconds=mining_factor * seconds,
        seconds_per_extra_slot=mining_factor * seconds_per_extra_slot,
        working_bytes=working_bytes,
        state_bytes=state_bytes,
        model_bytes=sum(tensor.nbytes for tensor in trainers[0].weights),
        max_slot_count=max_slot_count,
    )


def _time_steps(trainers: Sequence[Trainer]) -> float:
    """Return the seconds for one step of each trainer. With the mean, one stall would shorten every trial."""
    device_type = trainers[0].backend.device.type
    if device_type == "cuda":
        _run_steps(trainers, WARMUP_CALL_COUNT + 1)
    samples: list[float] = []
    while sum(samples) < _PROFILE_SECONDS[device_type]:
        start_time = time.perf_counter()
        _run_steps(trainers, _STEPS_PER_SAMPLE[device_type])
        samples.append(time.perf_counter() - start_time)
    return median_low(samples) / _STEPS_PER_SAMPLE[device_type]


def _run_steps(trainers: Sequence[Trainer], step_count: int) -> None:
    for _ in range(step_count):
        for trainer in trainers:
            with trainer.backend.use_stream():
                trainer.enqueue_step()
    for trainer in trainers:
        trainer.backend.wait_for_stream()
