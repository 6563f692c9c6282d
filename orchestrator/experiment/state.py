"""The state of a sweep, which is the result of applying its journal's events in order."""

from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.experiment.events import (
    VERDICT,
    ConfirmationCandidate,
    ConfirmationStartEvent,
    EndEvent,
    EvaluationEvent,
    Event,
    FailureEvent,
    NewTrialEvent,
    ResultEvent,
    SearchEndEvent,
    Stage,
    StartEvent,
    TaskStartEvent,
    TrialEvent,
    WinnerEvent,
    WorkerFailureEvent,
)
from orchestrator.experiment.spec import Budget
from orchestrator.tasks import FailureKind

TrialStatus = Literal["complete", "pruned"] | FailureKind


@dataclass
class Trial:
    """A trial of the search, or, with a `stage`, a replicate of the confirmation. The two are numbered separately."""

    number: int
    values: dict[str, Any]  # of the searched keys
    config: dict[str, Any]
    unused_keys: list[str]  # keys of `config` that have no effect in it
    seed: int
    stage: Stage | None
    created_time: float  # Unix time
    updated_time: float
    results: list[ResultEvent] = field(default_factory=list)
    test_result: EvaluationEvent | None = None
    failure: FailureEvent | None = None
    pending_rung: int | None = None  # the rung of a task that was started and has no outcome, also in an earlier run
    running_rung: int | None = None
    task_start_elapsed: float = 0.0
    worker_failure_count: int = 0  # consecutive, and not blameless

    @property
    def steps(self) -> int:
        return self.results[-1].steps if self.results else 0

    @property
    def seconds(self) -> float:
        return self.results[-1].seconds if self.results else 0.0

    @property
    def label(self) -> str:
        return f"{self.stage} seed {self.seed}" if self.stage else f"trial {self.number}"

    @property
    def has_outcome(self) -> bool:
        return bool(self.results or self.failure)

    @property
    def has_verdict_model(self) -> bool:
        """Whether this is a replicate whose model may be tested or become the sweep's model."""
        return self.stage == VERDICT and bool(self.results) and not self.failure

    def get_max_steps(self, sweep_max_steps: int) -> int:
        """Return the steps of this trial when fully trained. Replicates and searched step counts have their own."""
        if self.stage:
            return self.config["train.steps"]
        return self.values.get("train.steps", sweep_max_steps)

    def get_full_config(self, sweep_max_steps: int) -> dict[str, Any]:
        """Return `config` with the current `train.steps`, which a larger budget may have raised."""
        return self.config | {"train.steps": self.get_max_steps(sweep_max_steps)}

    def is_complete(self, sweep_max_steps: int) -> bool:
        return not self.failure and self.steps >= self.get_max_steps(sweep_max_steps)

    def get_status(self, sweep_max_steps: int) -> TrialStatus:
        """Return the status that outputs show. A pruned trial can still be promoted under a larger budget."""
        if self.failure:
            return self.failure.kind
        return "complete" if self.is_complete(sweep_max_steps) else "pruned"


@dataclass
class ExperimentState:
    """`search_end`, `confirmation` and `winner` are reset when the search gets a new result."""

    elapsed: float = 0.0  # at the last event
    trials: list[Trial] = field(default_factory=list)
    replicates: list[Trial] = field(default_factory=list)
    search_end: SearchEndEvent | None = None
    confirmation: ConfirmationStartEvent | None = None
    winner: WinnerEvent | None = None
    end: EndEvent | None = None

    @property
    def has_result(self) -> bool:
        return any(trial.results for trial in self.trials)

    @property
    def candidates(self) -> list[ConfirmationCandidate]:
        return self.confirmation.candidates if self.confirmation else []

    def has_finished_search(self, budget: Budget) -> bool:
        return self.search_end is not None and not budget.is_larger_than(self.search_end.budget)

    def get_trial(self, event: TrialEvent) -> Trial:
        if event.replicate_number is not None:
            return self.replicates[event.replicate_number]
        if event.trial_number is None:
            raise LookupError(f"the {event.event} event names no trial")
        return self.trials[event.trial_number]

    def apply_event(self, event: Event) -> None:
        self.elapsed = event.elapsed
        match event:
            case StartEvent():
                self.end = None
                self._clear_running_tasks()
                if not self.has_result:
                    self._clear_failures()
            case EndEvent():
                self.end = event
                self._clear_running_tasks()
            case SearchEndEvent():
                self.search_end = event
            case ConfirmationStartEvent():
                self.confirmation = event
            case WinnerEvent():
                self.winner = event
            case NewTrialEvent():
                self._add_trial(event)
            case TaskStartEvent():
                trial = self.get_trial(event)
                trial.running_rung = trial.pending_rung = event.rung
                trial.task_start_elapsed = event.elapsed
            case WorkerFailureEvent():
                trial = self.get_trial(event)
                trial.running_rung = None
                if not event.is_blameless:
                    trial.worker_failure_count += 1
            case ResultEvent():
                self._add_result(self._finish_task(event), event)
            case FailureEvent():
                self._finish_task(event).failure = event
            case EvaluationEvent():
                self._finish_task(event).test_result = event

    def _add_trial(self, event: NewTrialEvent) -> None:
        trials = self.replicates if event.stage else self.trials
        trial = Trial(
            number=len(trials),
            values=event.values,
            config=event.config,
            unused_keys=event.unused_keys,
            seed=event.seed,
            stage=event.stage,
            created_time=event.time,
            updated_time=event.time,
        )
        trials.append(trial)

    def _finish_task(self, event: TrialEvent) -> Trial:
        trial = self.get_trial(event)
        trial.running_rung = trial.pending_rung = None
        trial.worker_failure_count = 0
        trial.updated_time = event.time
        return trial

    def _add_result(self, trial: Trial, event: ResultEvent) -> None:
        if event.steps <= trial.steps:  # the task only restored a lost model
            return
        # A trial whose checkpoint was deleted starts again from step 0, and reports its early losses again.
        new_losses = [(step, loss) for step, loss in event.losses if step > trial.steps]
        trial.results.append(event.model_copy(update={"losses": new_losses}))
        if not trial.stage:
            self.search_end = self.confirmation = self.winner = None

    def _clear_running_tasks(self) -> None:
        for trial in self.trials + self.replicates:
            trial.running_rung = None

    def _clear_failures(self) -> None:
        """If no trial has a result, the cause was outside the candidates, and may have been fixed since."""
        for trial in self.trials + self.replicates:
            if trial.failure and trial.failure.kind == "failed":
                trial.failure = None
                trial.worker_failure_count = 0
