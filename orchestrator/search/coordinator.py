"""The one loop of a sweep's decisions. Ray Tune, the tests and the benchmarks all drive this class.

while tasks := coordinator.get_next_tasks(1):
    coordinator.record_outcome(tasks[0], run_task(tasks[0]))
"""

import math
import sys
from collections.abc import Callable

from orchestrator.data.domains import FramesBySplit, count_frames
from orchestrator.experiment.directory import get_checkpoint_directory
from orchestrator.experiment.events import (
    EndEvent,
    EndReason,
    EvaluationEvent,
    FailureEvent,
    ResultEvent,
    SearchEndEvent,
    TaskStartEvent,
    WorkerFailureEvent,
)
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.spec import Spec
from orchestrator.experiment.state import Trial
from orchestrator.fileio.storage import Storage, StorageError
from orchestrator.search.confirmation import Confirmation
from orchestrator.search.cost_model import count_confirmation_tasks
from orchestrator.search.exploration import Exploration
from orchestrator.search.retention import CheckpointRetentionPolicy
from orchestrator.tasks import (
    EvaluateResult,
    EvaluateTask,
    Phases,
    StorageFailure,
    Task,
    TaskFailure,
    TaskOutcome,
    TrainResult,
    TrainTask,
)

# A trial is the cause if its worker fails this many times in a row while it runs alone, on nodes that stay alive.
MAX_WORKER_FAILURES = 3
_RESERVE_REFRESH_SECONDS = 2.0


class Coordinator:
    """Hands out tasks, and writes their outcomes to `journal`. It has no state that the journal cannot restore.

    `start_time` is the Unix time at which `journal.clock()` would have been 0. `slot_count` may change at any time.
    `save_journal` copies the journal to a remote storage. It is called before a checkpoint there is deleted.
    """

    def __init__(
        self,
        spec: Spec,
        journal: Journal,
        storage: Storage,
        frames: FramesBySplit,
        phases: Phases,
        slot_count: int = 1,
        start_time: float = 0.0,
        save_journal: Callable[[], None] = lambda: None,
    ) -> None:
        self.spec = spec
        self.journal = journal
        self.state = journal.state
        self.phases = phases
        self.slot_count = slot_count
        self.start_time = start_time
        self.save_journal = save_journal
        frame_counts = count_frames(frames)
        self._test_digest = "".join(domain.digest for domain in frames["test"])
        self._exploration = Exploration(spec, journal, frame_counts)
        self._confirmation = Confirmation(spec, journal, frame_counts, self._test_digest, phases.seed_count)
        self._retention = CheckpointRetentionPolicy(storage, spec, self.state)
        self._is_searching = phases.search and not self.state.has_finished_search(spec.budget)
        self._running_trials: dict[str, Trial] = {}  # by checkpoint directory
        self._reserved_seconds = 0.0
        self._reserve_refresh_elapsed = -math.inf
        self.is_finished = False

    @property
    def max_useful_slot_count(self) -> int:
        """The most tasks that the budget could have at once, without further seeds."""
        budget, count = self.spec.budget, 1
        if self.phases.search:
            count = budget.max_trials or sys.maxsize
        if self.phases.confirm:
            seed_count = self.phases.seed_count or budget.confirmation.verdict_seed_count
            confirmation = budget.confirmation.model_copy(update={"verdict_seed_count": seed_count})
            task_counts = count_confirmation_tasks(self.spec.search, confirmation)
            count = max(count, task_counts.selection, task_counts.verdict)
        return count

    def get_next_tasks(self, max_count: int) -> list[Task]:
        """Start and return up to `max_count` tasks. If none can start and none is running, finish the sweep."""
        tasks: list[Task] = []
        while not self.is_finished and len(tasks) < max_count and (task := self._start_next_task()):
            tasks.append(task)
        if max_count > 0 and not self._running_trials and not self.is_finished:
            self._finish_sweep()
        return tasks

    def get_trial(self, task: Task) -> Trial:
        """Return the trial of a running task."""
        return self._running_trials[task.checkpoint_directory]

    def record_outcome(self, task: Task, outcome: TaskOutcome) -> None:
        """Raises `StorageError` for a `StorageFailure`, which is no fault of the trial."""
        trial = self._running_trials.pop(task.checkpoint_directory)
        event: ResultEvent | EvaluationEvent | FailureEvent
        match outcome:
            case TrainResult():
                event = ResultEvent(rung=trial.running_rung, **vars(outcome))
            case EvaluateResult():
                event = EvaluationEvent(digest=self._test_digest, scores=outcome.scores)
            case TaskFailure():
                event = FailureEvent(**vars(outcome))
            case StorageFailure():
                raise StorageError(outcome.message, outcome.errno)
        self.journal.append_event(event, trial)
        self.save_journal()
        self._retention.on_task_end(trial)

    def record_worker_failure(self, task: Task, is_blameless: bool) -> None:
        """Record that the worker's process ended during `task`, which is then handed out again."""
        trial = self._running_trials.pop(task.checkpoint_directory)
        self.journal.append_event(WorkerFailureEvent(is_blameless=is_blameless), trial)
        if trial.worker_failure_count >= MAX_WORKER_FAILURES:
            message = f"its worker crashed {MAX_WORKER_FAILURES} times, most likely out of memory"
            self.journal.append_event(FailureEvent(kind="failed", error_type="WorkerCrash", message=message), trial)
        self.save_journal()
        self._retention.on_task_end(trial)

    def has_remaining_work(self) -> bool:
        """Return whether a run is needed, without starting a task. Use another `Coordinator` for that run."""
        if not self.state.end or self.state.end.reason in ("interrupted", "failed") or self._is_searching:
            return True
        if self._retention.pop_trial_to_restore():
            return True
        return self.phases.confirm and not self._confirmation.is_complete()

    def _start_next_task(self) -> Task | None:
        if self._is_searching:
            search_end_elapsed = self._get_search_end_elapsed()
            remaining_seconds = search_end_elapsed - self.journal.clock()
            if selection := self._exploration.select_next_trial(self.slot_count, remaining_seconds):
                return self._start_training(*selection, deadline=self.start_time + search_end_elapsed)
            if any(trial.stage is None for trial in self._running_trials.values()):
                return self._start_early_replicate()
            self._finish_search()
        if trial := self._retention.pop_trial_to_restore():
            return self._start_training(trial, trial.results[-1].rung, is_restoring=True)
        if not self.phases.confirm:
            return None
        remaining_seconds = self._get_end_elapsed() - self.journal.clock()
        trial = self._confirmation.select_next_trial(self.slot_count, remaining_seconds)
        if trial is None:
            return None
        if not trial.results:
            return self._start_training(trial, trial.config["train.steps"])
        self._record_start(trial, trial.config["train.steps"])
        return EvaluateTask(get_checkpoint_directory(trial), trial.steps)

    def _start_early_replicate(self) -> Task | None:
        """Use a slot that the search leaves idle for a replicate that the confirmation will need."""
        if not self.phases.confirm:
            return None
        replicate_count = sum(trial.stage is not None for trial in self._running_trials.values())
        if replicate_count >= self.slot_count - self._exploration.count_reserved_slots():
            return None
        remaining_seconds = self._get_end_elapsed() - self.journal.clock()
        trial = self._confirmation.select_early_trial(self.slot_count, remaining_seconds)
        return self._start_training(trial, trial.config["train.steps"]) if trial else None

    def _start_training(
        self, trial: Trial, rung: int, deadline: float = math.inf, is_restoring: bool = False
    ) -> TrainTask:
        """With `is_restoring`, the task only recreates the model of the trial's last result."""
        budget = self.spec.budget
        max_steps = trial.get_max_steps(budget.max_steps)
        is_lower_rung = rung < max_steps and trial.stage is None
        self._record_start(trial, rung)
        return TrainTask(
            checkpoint_directory=get_checkpoint_directory(trial),
            config=trial.get_full_config(budget.max_steps),
            seed=trial.seed,
            target_step=trial.steps if is_restoring or trial.steps >= rung else min(rung, max_steps),
            val_fraction=budget.val_fractions[budget.rungs.index(rung)] if is_lower_rung else 1.0,
            deadline=deadline,
        )

    def _record_start(self, trial: Trial, rung: int) -> None:
        self.journal.append_event(TaskStartEvent(rung=rung), trial)
        self._running_trials[get_checkpoint_directory(trial)] = trial

    def _get_end_elapsed(self) -> float:
        """Return the elapsed time by which the last task must have ended."""
        budget = self.spec.budget
        if budget.max_seconds is None or not self.phases.search:
            return math.inf
        return budget.max_seconds - budget.finalization_seconds

    def _get_search_end_elapsed(self) -> float:
        max_seconds, elapsed = self.spec.budget.max_seconds, self.journal.clock()
        if max_seconds and self.phases.confirm and elapsed - self._reserve_refresh_elapsed >= _RESERVE_REFRESH_SECONDS:
            self._reserved_seconds = self._confirmation.estimate_reserved_seconds(max_seconds, self.slot_count)
            self._reserve_refresh_elapsed = elapsed
        return self._get_end_elapsed() - self._reserved_seconds

    def _finish_search(self) -> None:
        self._is_searching = False
        if self.state.has_result:
            reason = self._exploration.get_end_reason()
            self.journal.append_event(SearchEndEvent(reason=reason, budget=self.spec.budget))

    def _finish_sweep(self) -> None:
        self._retention.evict_checkpoints()
        reason: EndReason = "failed"
        if self.state.has_result:
            reason = self.state.search_end.reason if self.state.search_end else "interrupted"
        self.journal.append_event(EndEvent(reason=reason, confirmed=self.phases.confirm))
        self.save_journal()
        self.is_finished = True
