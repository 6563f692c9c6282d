"""Several slots on the CPU."""

import os
import time

import pytest
import torch

from orchestrator.data.dataset import load_datasets
from orchestrator.engine.engine import CorruptedProcessError
from orchestrator.engine.profiler import StepProfile
from orchestrator.errors import RunError
from orchestrator.evaluation.evaluator import evaluate_detector
from orchestrator.fileio.names import STATE_FILE, get_model_path
from orchestrator.inference.device import has_bfloat16, select_device
from orchestrator.inference.model_file import load_model
from orchestrator.tasks import EvaluateTask, TrainResult
from tests.engine.tasks import build_task, create_engine, load_weights, run_tasks, write_network
from tests.helpers import CPU, TINY_CONFIG

PAPER_CONFIG = TINY_CONFIG | {"train.recipe": "paper", "train.crop": 0, "train.resize": 24, "train.steps": 60}
RANDOM_CONFIG = TINY_CONFIG | {"model.mixing": "dsu"}


@pytest.fixture
def engine(tiny_dataset, tmp_path):
    return create_engine(tiny_dataset, tmp_path, slot_count=3)


def test_saved_model_reproduces_learned_score(engine, tiny_dataset, tmp_path):
    [result] = run_tasks(engine, build_task("trial", 80))
    assert result.scores["iou"] > 0.8
    detector, splits = load_model(get_model_path(tmp_path / "trial", 80)), load_datasets(tiny_dataset)[0].splits
    assert evaluate_detector(detector, [splits["val"]])["iou"] == result.scores["iou"]
    [test_result] = run_tasks(engine, EvaluateTask("trial", 80))
    assert evaluate_detector(detector, [splits["test"]])["iou"] == test_result.scores["iou"]


@pytest.mark.parametrize("values", [RANDOM_CONFIG, PAPER_CONFIG])
def test_weights_depend_on_seed_but_not_on_pauses_or_neighbors(engine, tmp_path, values):
    alone, paused = build_task("alone", 60, values), build_task("paused", 60, values)
    other_seed = build_task("other", 60, values, seed=1)
    run_tasks(engine, alone)
    run_tasks(engine, build_task("paused", 53, values), build_task("neighbor", 30, RANDOM_CONFIG, seed=2))
    run_tasks(engine, paused, other_seed)
    assert torch.equal(load_weights(tmp_path, paused), load_weights(tmp_path, alone))
    assert not torch.equal(load_weights(tmp_path, other_seed), load_weights(tmp_path, alone))


def test_slots_advance_in_turn_and_queued_task_takes_free_slot(tiny_dataset, tmp_path):
    steps = []
    engine = create_engine(tiny_dataset, tmp_path, slot_count=2, on_step=steps.append)
    engine.submit_tasks([build_task("long", 40), build_task("short", 3), build_task("queued", 3)])
    assert [task.checkpoint_directory for task, _ in iter(engine.run_until_outcome, None)] == [
        "short",
        "queued",
        "long",
    ]
    assert steps[:6] == [1, 1, 2, 2, 3, 3]


def test_timeout_leaves_task_running(engine):
    engine.submit_tasks([build_task("trial", 20)])
    assert engine.run_until_outcome(timeout_seconds=1e-3) is None
    assert engine.run_until_outcome()[1].steps == 20


def test_tasks_share_memory_mapped_frames(engine):
    [train] = engine.context.load_split("train")
    assert engine.context.load_split("train")[0] is train
    _, labels = train.get_frame(0)
    assert labels.data_ptr() == train.frames.get_labels(0).ctypes.data


@pytest.mark.parametrize("norm", ["batch", "group"])
def test_mixed_precision_affects_training_but_not_inference(engine, tmp_path, norm):
    mixed, full = [
        build_task(str(is_mixed), 55, TINY_CONFIG | {"model.norm": norm, "train.mixed_precision": is_mixed})
        for is_mixed in (True, False)
    ]
    run_tasks(engine, mixed, full)
    assert torch.equal(load_weights(tmp_path, mixed), load_weights(tmp_path, full)) != has_bfloat16(CPU)
    detector, frames = load_model(get_model_path(tmp_path / "True", 55)), torch.rand(1, 1, 32, 32)
    torch.testing.assert_close(detector(frames), detector.double()(frames.double()), atol=1e-3, rtol=0)


def test_truncated_checkpoint_gives_same_weights(engine, tmp_path):
    run_tasks(engine, build_task("truncated", 5))
    state_path = tmp_path / "truncated" / STATE_FILE
    state_path.write_bytes(state_path.read_bytes()[:500])
    truncated, uninterrupted = build_task("truncated", 8), build_task("uninterrupted", 8)
    run_tasks(engine, truncated, uninterrupted)
    assert torch.equal(load_weights(tmp_path, truncated), load_weights(tmp_path, uninterrupted))


def test_level_that_pools_batch_to_one_value_still_learns(engine):
    [result] = run_tasks(engine, build_task("trial", 80, TINY_CONFIG | {"model.schedule": "5-4-1-5-4-1"}))
    assert result.scores["iou"] > 0.8


def test_expired_deadline_saves_model_after_one_step(engine, tmp_path):
    assert run_tasks(engine, build_task("trial", 10**6, deadline=time.time()))[0].steps == 1
    assert get_model_path(tmp_path / "trial", 1).exists()


def test_divergence_and_error_fail_only_their_tasks(engine, tmp_path):
    failing = write_network(tmp_path, "assert not self.training or len(x) != 7, 'broken'")
    failing |= {"train.batch_size": 7, "train.mosaic": False}  # no probe of the network has this batch size
    diverged, failed, result = run_tasks(
        engine,
        build_task("diverged", 30, TINY_CONFIG | {"train.lr": 1e30}),
        build_task("failed", 30, failing),
        build_task("trial", 30),
    )
    assert (diverged.kind, failed.kind, failed.message) == ("diverged", "failed", "AssertionError: broken")
    assert result.steps == 30


def test_error_that_outlasts_its_task_blames_no_task(engine, tmp_path, monkeypatch):
    values = write_network(tmp_path, "assert 'IS_CORRUPTED' not in os.environ")
    run_tasks(engine, build_task("earlier", 2, values))
    monkeypatch.setenv("IS_CORRUPTED", "1")
    with pytest.raises(CorruptedProcessError):
        run_tasks(engine, build_task("first", 2, values), build_task("second", 2, values))


def write_network_with_memory_limit(directory, max_count):
    """Its forward pass runs out of memory while more than `max_count` of the engine's tasks hold a slot."""
    statement = f"if int(os.environ.get('SLOT_COUNT', 0)) > {max_count}: raise torch.OutOfMemoryError('full')"
    return write_network(directory, statement)


@pytest.mark.parametrize(("max_count", "slot_count"), [(2, 2), (0, 1)])
def test_out_of_memory_lowers_slot_count_before_failing_task(engine, tmp_path, monkeypatch, max_count, slot_count):
    values = write_network_with_memory_limit(tmp_path, max_count)
    run_tasks(engine, build_task("earlier", 1, values))
    engine.submit_tasks([build_task(str(index), 3, values) for index in range(3)])
    outcomes = []
    while engine.task_count:
        monkeypatch.setitem(os.environ, "SLOT_COUNT", str(engine.slot_count))
        if ended := engine.run_until_outcome(timeout_seconds=1e-4):
            outcomes.append(ended[1])
    assert engine.slot_count == slot_count
    assert [isinstance(outcome, TrainResult) for outcome in outcomes] == [max_count > 0] * 3
    assert max_count or all(outcome.message.startswith("out of memory") for outcome in outcomes)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch that cannot use a GPU")
def test_unusable_gpu_is_error_with_cause(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(RunError, match=r"cannot use this machine's GPU: \w+.*CUDA_VISIBLE_DEVICES"):
        select_device()


@pytest.mark.parametrize(
    ("seconds_per_extra_slot", "max_slot_count", "expected"), [(0.1, 32, 32), (0.1, 5, 5), (0.85, 32, 4), (1.0, 32, 1)]
)
def test_slot_count_follows_memory_and_throughput(seconds_per_extra_slot, max_slot_count, expected):
    assert StepProfile(1.0, seconds_per_extra_slot, 0, 0, 0, max_slot_count).select_slot_count() == expected
