"""Interleaving many tasks on one device, in one thread."""

import errno
import math
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from orchestrator.config.schema import resolve_config
from orchestrator.data.device_frames import DeviceFrameCache
from orchestrator.data.frames import Frames
from orchestrator.engine.cuda_backend import CaptureError
from orchestrator.engine.device_slots import MAX_SLOT_COUNT, DeviceSlots
from orchestrator.engine.task_runner import Signal, TaskContext, iter_evaluate_task, iter_train_task
from orchestrator.errors import RunError
from orchestrator.fileio.storage import Storage, StorageError
from orchestrator.inference.device import is_out_of_memory
from orchestrator.inference.predictor import DivergenceError
from orchestrator.models.keys import MODEL_NAME_KEY
from orchestrator.notices import print_notice
from orchestrator.tasks import (
    StorageFailure,
    Task,
    TaskFailure,
    TaskOutcome,
    TrainResult,
    TrainTask,
    format_eager_notice,
)
from orchestrator.training.backend import Backend
from orchestrator.training.trainer import Trainer

# Queued steps keep a GPU busy while the host sets up or validates another task.
MAX_PENDING_CALLS = 4
_POLL_SECONDS = 0.0002
_STORAGE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class CorruptedProcessError(RunError):
    """This process can no longer train, as after a sticky CUDA error. No task is known to be the cause."""


@dataclass
class _Slot:
    index: int
    task: Task
    backend: Backend
    generator: Generator[object, None, Any]
    is_waiting: bool = False

    def can_advance(self) -> bool:
        return self.backend.count_pending_calls() <= (0 if self.is_waiting else MAX_PENDING_CALLS - 1)


class Engine:
    """Runs up to `slot_count` tasks at once, on one copy of the data. A task's result does not depend on the others.

    `get_frames` returns the frames of a split. `on_step` is called with a task's step count after each of its steps.
    """

    def __init__(
        self,
        get_frames: Callable[[str], Sequence[Frames]],
        storage: Storage,
        device: torch.device,
        slot_count: int = 1,
        on_step: Callable[[int], None] = lambda step_count: None,
    ) -> None:
        self.context = TaskContext(get_frames, DeviceFrameCache(device), storage, on_step)
        self.device_slots = DeviceSlots(device)
        self.slot_count = slot_count  # it falls if memory runs out
        self._queued_tasks: deque[Task] = deque()
        self._slots: deque[_Slot] = deque()
        self._eager_reasons: dict[str, str] = {}  # by model name
        self._last_stepped_task: Task | None = None

    @property
    def task_count(self) -> int:
        return len(self._slots) + len(self._queued_tasks)

    def submit_tasks(self, tasks: Iterable[Task]) -> None:
        self._queued_tasks.extend(tasks)

    def run_until_outcome(self, timeout_seconds: float = math.inf) -> tuple[Task, TaskOutcome] | None:
        """Advance the tasks in turn, and return the first that ends. Return None at the timeout, or if there is none.

        Raises:
            CorruptedProcessError: The process must be replaced.
        """
        deadline = time.monotonic() + timeout_seconds
        while self.task_count and time.monotonic() < deadline:
            while self._queued_tasks and len(self._slots) < self.slot_count:
                self._start_task(self._queued_tasks.popleft())
            slot = self._select_slot()
            if slot is None:
                time.sleep(_POLL_SECONDS)
            elif outcome := self._advance_slot(slot):
                return slot.task, outcome
        return None

    def _start_task(self, task: Task) -> None:
        index = min(set(range(MAX_SLOT_COUNT)) - {slot.index for slot in self._slots})
        generator: Generator[object, None, Any]
        if isinstance(task, TrainTask):
            backend = self.device_slots.create_backend(index, self._eager_reasons.get(task.config[MODEL_NAME_KEY]))
            generator = iter_train_task(task, self.context, backend)
        else:
            backend = self.device_slots.create_backend(index)
            generator = iter_evaluate_task(task, self.context, backend)
        self._slots.append(_Slot(index, task, backend, generator))

    def _select_slot(self) -> _Slot | None:
        """Return the next slot, round-robin, whose stream has room."""
        for _ in range(len(self._slots)):
            self._slots.rotate(-1)
            if self._slots[-1].can_advance():
                return self._slots[-1]
        return None

    def _advance_slot(self, slot: _Slot) -> TaskOutcome | None:
        try:
            with slot.backend.use_stream():
                signal = next(slot.generator)
        except StopIteration as stop:
            self._slots.remove(slot)
            if isinstance(stop.value, TrainResult) and slot.backend.eager_reason:
                return replace(stop.value, placement={"eager_reason": slot.backend.eager_reason})
            return stop.value
        except Exception as error:
            self._slots.remove(slot)
            outcome = self._handle_error(slot, error)
        else:
            slot.is_waiting = signal is Signal.WAIT_FOR_DEVICE
            if signal is Signal.STEP_QUEUED:
                self._last_stepped_task = slot.task
                self._record_eager_reason(slot.task, slot.backend.eager_reason)
            return None
        self.device_slots.release_memory()  # here, because the exception refers to the task's tensors
        return outcome

    def _handle_error(self, slot: _Slot, error: Exception) -> TaskFailure | StorageFailure | None:
        """Return the task's outcome, or queue it again and return None. It then resumes from its checkpoint."""
        error_type = type(error).__name__
        if isinstance(error, DivergenceError):
            return TaskFailure("diverged", error_type, str(error))
        if isinstance(error, OSError) and (isinstance(error, StorageError) or error.errno in _STORAGE_ERRNOS):
            return StorageFailure(str(error), error.errno)
        if is_out_of_memory(error):
            if not self._slots:
                return TaskFailure("failed", MemoryError.__name__, f"out of memory ({error_type}: {error})")
            self.slot_count = len(self._slots)
            self._queued_tasks.appendleft(slot.task)
            return None
        self._verify_process(slot, error)
        if isinstance(error, CaptureError):
            self._record_eager_reason(slot.task, str(error))
            self._queued_tasks.appendleft(slot.task)
            return None
        traceback.print_exception(error)
        return TaskFailure("failed", error_type, f"{error_type}: {error}")

    def _verify_process(self, slot: _Slot, error: Exception) -> None:
        """Tell a task's own error from a corrupted process, by repeating a step that has worked here before."""
        task = self._last_stepped_task
        try:
            slot.backend.wait_for_stream()
            if isinstance(task, TrainTask):
                backend = self.device_slots.create_backend(slot.index)
                with backend.use_stream():
                    train = self.context.load_split("train")
                    Trainer(resolve_config(task.config), train, task.seed, backend).enqueue_step()
                backend.wait_for_stream()
        except Exception as second_error:
            if not is_out_of_memory(second_error):
                raise CorruptedProcessError(f"Training failed: {type(error).__name__}: {error}") from error

    def _record_eager_reason(self, task: Task, reason: str | None) -> None:
        if reason and isinstance(task, TrainTask) and task.config[MODEL_NAME_KEY] not in self._eager_reasons:
            self._eager_reasons[task.config[MODEL_NAME_KEY]] = reason
            print_notice(format_eager_notice(reason))
