"""The events of a sweep's journal. Each is one line of `record.jsonl`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, TypeAdapter

from orchestrator.experiment.spec import Budget, StoredModel
from orchestrator.fileio.migrations import migrate_config
from orchestrator.tasks import FailureKind

Stage = Literal["selection", "verdict"]
SELECTION: Stage = "selection"
VERDICT: Stage = "verdict"
EndReason = Literal["trials", "time", "exhausted", "interrupted", "failed"]
Role = Literal["reference", "finalist", "row", "sorted", "family"]
StoredConfig = Annotated[dict[str, Any], AfterValidator(migrate_config)]
Scores = dict[str, int | float]  # `params` and `macs` stay integers


def _is_none(value: object) -> bool:
    return value is None


class BaseEvent(StoredModel):
    """`Journal.append_event` sets both times."""

    event: str
    elapsed: float = 0.0  # seconds over all runs of the sweep
    time: float = 0.0  # Unix time


class StartEvent(BaseEvent):
    """A run of the sweep has started. No task of an earlier run is still running."""

    event: Literal["start"] = "start"


class EndEvent(BaseEvent):
    event: Literal["end"] = "end"
    reason: EndReason
    confirmed: bool = False


class SearchEndEvent(BaseEvent):
    """The search has used up `budget`."""

    event: Literal["searched"] = "searched"
    reason: EndReason
    budget: Budget


class ConfirmationCandidate(StoredModel):
    """A config that the confirmation retrains.

    The roles are `reference`, the config that the others are compared with; `finalist`, which may win; `row` of a
    space of rows; `sorted`, the reference's control; and `family`, the best trial of another family.
    """

    values: dict[str, Any]
    config: StoredConfig
    unused_keys: list[str] = Field(alias="unused")
    trial_number: int | None = Field(alias="trial")  # in the search
    roles: list[Role] = Field(default_factory=list)

    def has_role(self, *roles: Role) -> bool:
        return any(role in self.roles for role in roles)


class ConfirmationStartEvent(BaseEvent):
    event: Literal["entrants"] = "entrants"
    candidates: list[ConfirmationCandidate] = Field(alias="entrants")  # the reference is the first
    selection_seed_count: int = Field(alias="seeds")


class WinnerEvent(BaseEvent):
    """The outcome of the selection stage. The indices refer to `ConfirmationStartEvent.candidates`."""

    event: Literal["choice"] = "choice"
    winner_index: int = Field(alias="winner")
    challenger_index: int = Field(alias="challenger")  # the best finalist other than the reference
    verdict_seed_count: int = Field(alias="seeds")


class NewTrialEvent(BaseEvent):
    event: Literal["trial"] = "trial"
    values: dict[str, Any]
    config: StoredConfig
    unused_keys: list[str] = Field(alias="unused")
    seed: int
    stage: Stage | None


class TrialEvent(BaseEvent):
    """An event about one trial of the search, or one replicate of the confirmation."""

    trial_number: int | None = Field(None, alias="trial", exclude_if=_is_none)
    replicate_number: int | None = Field(None, alias="repeat", exclude_if=_is_none)


class TaskStartEvent(TrialEvent):
    event: Literal["run"] = "run"
    rung: int


class WorkerFailureEvent(TrialEvent):
    """The worker's process ended during the task. It is blameless if the node was lost, or if other tasks ran there."""

    event: Literal["death"] = "death"
    is_blameless: bool = Field(alias="blameless")


class ResultEvent(TrialEvent):
    """One validation. `steps` is below `rung` if the sweep's time ran out, or if the trial is shorter."""

    event: Literal["result"] = "result"
    rung: int
    steps: int
    scores: Scores
    frame_count: int = Field(alias="frames")
    seconds: float  # over all of the trial's tasks
    losses: list[tuple[int, float]]  # by step, since the previous result
    placement: dict[str, Any] = Field(default_factory=dict, alias="place")

    @property
    def validation_seconds(self) -> float:
        return self.frame_count * self.scores["latency"]


class FailureEvent(TrialEvent):
    event: Literal["failure"] = "failure"
    kind: FailureKind = Field(alias="state")
    message: str = Field(alias="error")
    error_type: str = ""


class EvaluationEvent(TrialEvent):
    """A replicate's scores on the test split with this `digest`."""

    event: Literal["test"] = "test"
    digest: str
    scores: Scores


Event = (
    StartEvent
    | EndEvent
    | SearchEndEvent
    | ConfirmationStartEvent
    | WinnerEvent
    | NewTrialEvent
    | TaskStartEvent
    | WorkerFailureEvent
    | ResultEvent
    | FailureEvent
    | EvaluationEvent
)
EVENT_ADAPTER: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
