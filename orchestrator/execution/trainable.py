"""An `Engine` as a Tune trainable. One Tune trial is the life of one worker."""

import gc
import math
import time
import traceback
from dataclasses import dataclass, replace
from typing import Any

import ray
import torch
from ray import tune

from orchestrator.cluster.subprocesses import restore_home
from orchestrator.config.custom_models import ModelCode, install_model_code
from orchestrator.config.schema import resolve_config
from orchestrator.data.domains import FramesBySplit
from orchestrator.data.frames import Frames
from orchestrator.engine.engine import Engine
from orchestrator.engine.profiler import profile_step
from orchestrator.errors import RunError
from orchestrator.execution.dataset_transfer import fetch_frames
from orchestrator.execution.reports import POLL_SECONDS, TaskEnded, WorkerReport, WorkerStarted, WorkerUnusable
from orchestrator.execution.resources import ResourceConfig
from orchestrator.experiment.spec import SPEC_FILE
from orchestrator.fileio.storage import Storage, StorageError
from orchestrator.inference.device import configure_cpu_runtime, select_device
from orchestrator.tasks import Task, TrainResult


@dataclass(frozen=True)
class WorkerContext:
    """What a worker needs besides its tasks. `model_code` and `file_server` are for the nodes of a cluster."""

    frames: FramesBySplit
    storage: Storage
    resources: ResourceConfig
    model_code: dict[str, ModelCode]
    file_server: Any = None


def get_assigned_device() -> torch.device:
    """A worker that Ray assigned no GPU still sees all GPUs."""
    return select_device() if ray.get_gpu_ids() else torch.device("cpu")


class EngineTrainable(tune.Trainable):
    """An exception in `step`, such as `CorruptedProcessError`, makes Tune end this process."""

    def setup(self, config: dict[str, Any], *, context: WorkerContext) -> None:  # type: ignore[override]
        restore_home()
        gc.freeze()  # later collections skip everything that was imported
        self.context = context
        self.local_frames: FramesBySplit = {}
        self.engine: Engine | None = None

    def submit_tasks(self, tasks: list[Task]) -> None:
        assert self.engine
        self.engine.submit_tasks(tasks)

    def step(self) -> dict[str, Any]:
        with configure_cpu_runtime(threads=1):
            return {"report": self._run_engine(self.engine) if self.engine else self._start_engine()}

    def _run_engine(self, engine: Engine) -> WorkerReport:
        if not engine.task_count:
            time.sleep(POLL_SECONDS)
            return None
        ended = engine.run_until_outcome(POLL_SECONDS if engine.task_count < engine.slot_count else math.inf)
        if ended is None:
            return None
        task, outcome = ended
        if isinstance(outcome, TrainResult):
            outcome = replace(outcome, placement=self.placement | outcome.placement)
        return TaskEnded(task, outcome, engine.slot_count)

    def _start_engine(self) -> WorkerReport:
        runtime, storage = ray.get_runtime_context(), self.context.storage
        node_id = runtime.get_node_id()
        try:
            device = get_assigned_device()
            if storage.read_bytes(SPEC_FILE) is None:  # the node joined after the preflight checks
                raise StorageError(f"Node {node_id[:8]} does not share {storage.uri}")
            for name, code in self.context.model_code.items():
                install_model_code(name, code)
        except (RunError, OSError) as error:
            return WorkerUnusable(str(error), getattr(error, "errno", None))
        self.placement = {"node": node_id[:8], "gpus": list(map(str, ray.get_gpu_ids())), "device": device.type}
        self.engine = Engine(self._get_frames, storage, device, self._select_slot_count(device))
        return WorkerStarted(runtime.current_actor, node_id, self.engine.slot_count)

    def _select_slot_count(self, device: torch.device) -> int:
        resources = self.context.resources
        if resources.slots_per_worker or device.type == "cpu" or resources.profiled_config is None:
            return resources.slots_per_worker or 1
        try:
            config = resolve_config(resources.profiled_config)
            return profile_step(config, self._get_frames("train"), device).select_slot_count()
        except Exception:  # the trials that have this error report it
            traceback.print_exc()
            return 1

    def _get_frames(self, split: str) -> list[Frames]:
        if split not in self.local_frames:
            domains, file_server = self.context.frames[split], self.context.file_server
            if file_server is not None:
                domains = [fetch_frames(frames, file_server) for frames in domains]
            self.local_frames[split] = domains
        return self.local_frames[split]
