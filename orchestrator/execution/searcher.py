"""A `Dispatcher` as a Tune searcher.

Each Tune trial is one worker, which Tune places and polls. The searcher sends it a task whenever it has a free slot, so
a long task never keeps the other slots idle. Tune has no state that a crash could lose.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.tune.search import Searcher

from orchestrator.cluster import nodes
from orchestrator.cluster.subprocesses import ChildError
from orchestrator.execution.reports import TaskEnded, WorkerStarted, WorkerUnusable
from orchestrator.execution.resources import ResourceConfig
from orchestrator.search.coordinator import Coordinator
from orchestrator.search.dispatcher import Dispatcher

_CAPACITY_REFRESH_SECONDS = 2.0
# The first GPU to start could take all tasks, so they wait this long for the other GPUs of the live nodes.
_STARTUP_GRACE_SECONDS = 20.0
_MAX_START_FAILURES = 3  # consecutive, per worker


class CoordinatorSearcher(Searcher):
    def __init__(self, coordinator: Coordinator, resources: ResourceConfig) -> None:
        super().__init__()
        self.coordinator = coordinator
        self.dispatcher = Dispatcher(coordinator, resources.max_slot_count)
        self.resources = resources
        self.error: Exception | None = None
        self._workers: dict[str, WorkerStarted | None] = {}  # by Tune's trial ID; None until it has started
        self._capacity = self._live_capacity = resources.worker_count
        self._capacity_refresh_time = -math.inf
        self._grace_end_time: float | None = None
        self._start_failure_count = 0
        self._has_changed = False  # since tasks were last assigned

    def suggest(self, trial_id: str) -> Any:
        with self._record_error():
            if self.coordinator.is_finished:
                return Searcher.FINISHED
            self._refresh_capacity()
            if len(self._workers) >= self._get_target_worker_count():
                return None
            self._workers[trial_id] = None
            return {"worker": trial_id}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        with self._record_error():
            match report := result["report"]:
                case WorkerStarted():
                    self._add_worker(trial_id, report)
                case TaskEnded():
                    self.dispatcher.record_outcome(trial_id, report.task, report.outcome, report.slot_count)
                case WorkerUnusable():
                    raise ChildError(report.message, report.errno)
            self._has_changed |= report is not None
            self._submit_tasks()

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """A worker never ends by itself, so its process has crashed or its node is gone."""
        with self._record_error():
            if worker := self._workers.pop(trial_id):
                self.dispatcher.remove_worker(trial_id, is_node_lost=worker.node_id not in nodes.get_live_nodes())
                self._has_changed = True
                return
            self._start_failure_count += 1
            if self._start_failure_count >= _MAX_START_FAILURES * self._capacity:
                raise ChildError(f"{self._start_failure_count} workers in a row crashed as they started")

    def _add_worker(self, trial_id: str, worker: WorkerStarted) -> None:
        self._workers[trial_id] = worker
        self.dispatcher.add_worker(trial_id, worker.slot_count)
        self._start_failure_count = 0
        if self._grace_end_time is None:
            self._grace_end_time = time.monotonic() + (_STARTUP_GRACE_SECONDS if worker.slot_count > 1 else 0)
        if self.dispatcher.worker_count >= min(self._live_capacity, self._get_target_worker_count()):
            self._grace_end_time = -math.inf

    def _submit_tasks(self) -> None:
        if not self._has_changed or self._grace_end_time is None or time.monotonic() < self._grace_end_time:
            return
        self._has_changed = False
        self.dispatcher.expected_worker_count = self._get_target_worker_count()
        for trial_id, tasks in self.dispatcher.assign_tasks().items():
            worker = self._workers[str(trial_id)]
            assert worker
            worker.actor.submit_tasks.remote(tasks)

    def _get_target_worker_count(self) -> int:
        return max(1, min(self._capacity, self.resources.max_slot_count, self.coordinator.max_useful_slot_count))

    def _refresh_capacity(self) -> None:
        resources = self.resources
        if not resources.address or time.monotonic() - self._capacity_refresh_time < _CAPACITY_REFRESH_SECONDS:
            return
        self._capacity_refresh_time = time.monotonic()
        live_nodes = list(nodes.get_live_nodes().values())
        self._live_capacity = nodes.compute_capacity(live_nodes, [], resources.uses_gpus)
        self._capacity = max(1, nodes.compute_capacity(live_nodes, resources.autoscaler_nodes, resources.uses_gpus))

    @contextmanager
    def _record_error(self) -> Iterator[None]:
        """Tune swallows some of a searcher's exceptions, so the first is kept and raised by every later call."""
        if self.error:
            raise self.error
        try:
            yield
        except Exception as error:
            self.error = error
            raise

    # Tune saves its searcher periodically. The journal holds all of this one's state.
    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass

    def restore(self, checkpoint_path: str) -> None:
        pass
