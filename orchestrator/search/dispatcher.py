"""Distributing a `Coordinator`'s tasks over workers, and finding the task that crashes them."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from orchestrator.search.coordinator import Coordinator
from orchestrator.tasks import Task, TaskOutcome


@dataclass
class _Worker:
    slot_count: int
    tasks: dict[str, Task] = field(default_factory=dict)  # by checkpoint directory


class Dispatcher:
    """A crash ends all of a worker's tasks, and counts against a task only if that ran alone.

    So from the second crash on, each halves the number of tasks per worker, until all crashed tasks have an outcome.
    """

    def __init__(self, coordinator: Coordinator, max_slot_count: int) -> None:
        self.coordinator = coordinator
        self.max_slot_count = max_slot_count
        self.expected_worker_count = 1  # including the workers that have not started yet
        self._workers: dict[Hashable, _Worker] = {}
        self._crashed_tasks: set[str] = set()
        self._crash_count = 0

    @property
    def worker_count(self) -> int:
        return len(self._workers)

    def add_worker(self, worker_id: Hashable, slot_count: int) -> None:
        self._workers[worker_id] = _Worker(slot_count)

    def remove_worker(self, worker_id: Hashable, is_node_lost: bool) -> None:
        """Record that the worker's process has ended. Its tasks are handed out again."""
        tasks = self._workers.pop(worker_id).tasks
        if tasks and not is_node_lost:
            self._crash_count += 1
            self._crashed_tasks.update(tasks)
        for key, task in tasks.items():
            trial = self.coordinator.get_trial(task)
            self.coordinator.record_worker_failure(task, is_blameless=is_node_lost or len(tasks) > 1)
            if trial.failure:
                self._clear_crash(key)

    def record_outcome(self, worker_id: Hashable, task: Task, outcome: TaskOutcome, slot_count: int) -> None:
        worker = self._workers[worker_id]
        worker.slot_count = slot_count
        del worker.tasks[task.checkpoint_directory]
        self._clear_crash(task.checkpoint_directory)
        self.coordinator.record_outcome(task, outcome)

    def assign_tasks(self) -> dict[Hashable, list[Task]]:
        """Start as many tasks as there are free slots, each on the worker that has the fewest."""
        assignments: dict[Hashable, list[Task]] = {}
        if not self._workers:
            return assignments
        mean_slot_count = sum(worker.slot_count for worker in self._workers.values()) / len(self._workers)
        expected_slot_count = int(mean_slot_count * max(self.expected_worker_count, len(self._workers)))
        self.coordinator.slot_count = min(self.max_slot_count, expected_slot_count)

        task_count = sum(len(worker.tasks) for worker in self._workers.values())
        free_count = sum(self._count_free_slots(worker) for worker in self._workers.values())
        for task in self.coordinator.get_next_tasks(min(free_count, self.max_slot_count - task_count)):
            free_ids = [worker_id for worker_id, worker in self._workers.items() if self._count_free_slots(worker)]
            worker_id = min(free_ids, key=lambda free_id: len(self._workers[free_id].tasks))
            self._workers[worker_id].tasks[task.checkpoint_directory] = task
            assignments.setdefault(worker_id, []).append(task)
        return assignments

    def _count_free_slots(self, worker: _Worker) -> int:
        slot_count = max(1, worker.slot_count >> max(0, self._crash_count - 1))
        return max(0, slot_count - len(worker.tasks))

    def _clear_crash(self, key: str) -> None:
        self._crashed_tasks.discard(key)
        if not self._crashed_tasks:
            self._crash_count = 0
