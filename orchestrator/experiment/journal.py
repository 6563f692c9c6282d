"""A sweep's journal: one JSON event per line, only ever appended. Every other output is derived from it."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.experiment.events import (
    EVENT_ADAPTER,
    EvaluationEvent,
    Event,
    NewTrialEvent,
    ResultEvent,
    Stage,
)
from orchestrator.experiment.state import ExperimentState, Trial


class Journal:
    """One process appends, and any number may read. Without a `path`, the events are only applied to `state`.

    `clock` returns the sweep's elapsed seconds over all of its runs. The default is the time of the last event.
    """

    def __init__(self, path: Path | None = None, clock: Callable[[], float] | None = None) -> None:
        self.path = path
        self.state = ExperimentState()
        self.clock = clock or (lambda: self.state.elapsed)
        self._byte_count = 0
        self.read_new_events()

    def read_new_events(self) -> list[Event]:
        """Apply and return the events that were written since the last call."""
        if self.path is None or not self.path.exists():
            return []
        with self.path.open("rb") as file:
            file.seek(self._byte_count)
            return self.apply_lines(file.read(), self.path)

    def apply_lines(self, content: bytes, source: object) -> list[Event]:
        """Apply and return the events in `content`. A last line without a newline is truncated, and is ignored."""
        events = []
        for line in content.split(b"\n")[:-1]:
            try:
                event = EVENT_ADAPTER.validate_python(json.loads(line))
                self.state.apply_event(event)
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(f"{source} is damaged at byte {self._byte_count}.") from error
            events.append(event)
            self._byte_count += len(line) + 1
        return events

    def append_event(self, event: Event, trial: Trial | None = None) -> None:
        """Write and apply `event`, with the current time and the number of the `trial` that it is about."""
        fields: dict[str, float] = {"elapsed": round(self.clock(), 3), "time": round(time.time(), 3)}
        if trial:
            fields["replicate_number" if trial.stage else "trial_number"] = trial.number
        event = event.model_copy(update=fields)
        if self.path is not None:
            line = json.dumps(event.model_dump()).encode() + b"\n"
            with self.path.open("ab") as file:
                file.truncate(self._byte_count)
                file.write(line)
                file.flush()
                if isinstance(event, ResultEvent | EvaluationEvent):
                    os.fsync(file.fileno())
            self._byte_count += len(line)
        self.state.apply_event(event)

    def add_trial(
        self,
        values: dict[str, Any],
        config: dict[str, Any],
        unused_keys: list[str],
        seed: int,
        stage: Stage | None = None,
    ) -> Trial:
        self.append_event(NewTrialEvent(values=values, config=config, unused_keys=unused_keys, seed=seed, stage=stage))
        return self.state.replicates[-1] if stage else self.state.trials[-1]
