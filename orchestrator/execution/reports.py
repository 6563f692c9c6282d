"""What a worker tells the searcher each time Tune polls it."""

from dataclasses import dataclass
from typing import Any

from orchestrator.tasks import Task, TaskOutcome

# An actor receives new tasks only between two polls, so a worker with a free slot answers at least this often.
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class WorkerStarted:
    actor: Any  # has the remote method `submit_tasks`
    node_id: str
    slot_count: int


@dataclass(frozen=True)
class TaskEnded:
    task: Task
    outcome: TaskOutcome
    slot_count: int  # it falls if memory runs out


@dataclass(frozen=True)
class WorkerUnusable:
    """The worker cannot start, and a new one would meet the same cause."""

    message: str
    errno: int | None = None


WorkerReport = WorkerStarted | TaskEnded | WorkerUnusable | None
