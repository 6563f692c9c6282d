"""Writing a journal and reading it back."""

import json
import random

import pytest

from orchestrator import InputError
from orchestrator.experiment.events import (
    EVENT_ADAPTER,
    SELECTION,
    VERDICT,
    ConfirmationCandidate,
    ConfirmationStartEvent,
    EndEvent,
    EvaluationEvent,
    FailureEvent,
    ResultEvent,
    SearchEndEvent,
    StartEvent,
    TaskStartEvent,
    WinnerEvent,
    WorkerFailureEvent,
)
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.spec import Budget
from orchestrator.search.budget import MINIMAL_CONFIRMATION

BUDGET = Budget(
    name="quick",
    max_trials=None,
    max_seconds=60,
    finalization_seconds=12,
    rungs=[1, 3],
    val_fractions=[0.5, 1],
    has_confirmation=True,
    confirmation=MINIMAL_CONFIRMATION,
)


def draw_values(rng):
    return {"train.lr": rng.random(), "model.channels": rng.randint(1, 9), "model.ssr": True, "note": "τ\n\u2028"}


def draw_sweep_event(rng):
    candidate = ConfirmationCandidate(
        values=draw_values(rng),
        config=draw_values(rng),
        unused_keys=["note"],
        trial_number=rng.choice([None, 0]),
        roles=["reference", "finalist"],
    )
    events = [
        StartEvent(),
        EndEvent(reason="interrupted", confirmed=rng.random() < 0.5),
        SearchEndEvent(reason="time", budget=BUDGET),
        ConfirmationStartEvent(candidates=[candidate], selection_seed_count=2),
        WinnerEvent(winner_index=0, challenger_index=1, verdict_seed_count=rng.randrange(5)),
    ]
    return rng.choice(events)


def draw_trial_event(rng):
    steps = rng.randint(1, 9)
    scores = {"iou": rng.random(), "params": rng.getrandbits(60)}  # a float cannot hold this integer
    losses = [(step, rng.random()) for step in range(1, steps + 1)]
    events = [
        TaskStartEvent(rung=9),
        WorkerFailureEvent(is_blameless=rng.random() < 0.5),
        ResultEvent(
            rung=9, steps=steps, scores=scores, frame_count=4, seconds=1, losses=losses, placement={"gpus": []}
        ),
        FailureEvent(kind=rng.choice(["failed", "diverged"]), error_type="ValueError", message="two\nlines"),
        EvaluationEvent(digest="abc", scores=scores),
    ]
    return rng.choice(events)


def append_random_event(journal, rng):
    trials = journal.state.trials + journal.state.replicates
    if not trials or rng.random() < 0.2:
        stage = rng.choice([None, SELECTION, VERDICT])
        journal.add_trial(draw_values(rng), draw_values(rng), ["note"], rng.getrandbits(31), stage)
    elif rng.random() < 0.3:
        journal.append_event(draw_sweep_event(rng))
    else:
        journal.append_event(draw_trial_event(rng), rng.choice(trials))


@pytest.mark.parametrize("sweep", ["confirmed_sweep", "interrupted_sweep"])
def test_format_v1_events_keep_keys_and_values(format_v1, sweep):
    lines = (format_v1 / sweep / "record.jsonl").read_bytes().splitlines()
    assert len(lines) > 3
    for line in lines:
        expected = json.loads(line)
        dumped = EVENT_ADAPTER.validate_python(json.loads(line)).model_dump()
        if expected["event"] == "end":
            expected.setdefault("confirmed", False)  # release 0.1.0 left this out after an interruption
        # As text, so that 1 differs from 1.0.
        assert json.dumps(dumped, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize("seed", range(10))
def test_state_read_back_equals_state_written(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "record.jsonl"
    writer = Journal(path, clock=rng.random)
    reader = Journal(path)
    for _ in range(60):
        append_random_event(writer, rng)
        assert len(reader.read_new_events()) == 1
        assert reader.state == writer.state
    assert Journal(path).state == writer.state


def test_truncated_last_line_is_ignored_and_overwritten(tmp_path):
    path = tmp_path / "record.jsonl"
    Journal(path).append_event(StartEvent())
    path.write_bytes(path.read_bytes() + b'{"event": "en')
    journal = Journal(path)
    assert journal.state.end is None
    journal.append_event(EndEvent(reason="trials"))
    assert [json.loads(line)["event"] for line in path.read_bytes().splitlines()] == ["start", "end"]


@pytest.mark.parametrize(
    "line",
    [b"not JSON", b"\xff", b"[]", b'{"event": "run", "rung": 1}', b'{"event": "run", "trial": 7, "rung": 1}'],
)
def test_damaged_line_is_reported_with_byte_offset(tmp_path, line):
    path = tmp_path / "record.jsonl"
    Journal(path).append_event(StartEvent())
    content = path.read_bytes()
    path.write_bytes(content + line + b"\n")
    with pytest.raises(InputError, match=f"is damaged at byte {len(content)}"):
        Journal(path)
