"""Streams and graph replay. Everything else about the engine is tested on the CPU."""

import pytest
import torch

from orchestrator.config.schema import resolve_config
from orchestrator.data import device_frames
from orchestrator.data.dataset import load_datasets
from orchestrator.engine.profiler import profile_step
from orchestrator.inference.device import select_device
from orchestrator.inference.model_file import load_model
from orchestrator.inference.predictor import compute_logits
from orchestrator.tasks import EvaluateTask
from tests.engine.tasks import (
    BUILT_IN_CONFIGS,
    HOST_STATE_STATEMENTS,
    HOST_TRANSFER_STATEMENTS,
    build_task,
    create_engine,
    run_tasks,
    write_network,
)
from tests.helpers import TINY_CONFIG

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FLOAT32_CONFIG = TINY_CONFIG | {"train.mixed_precision": False}


@pytest.fixture
def engine(tiny_dataset, other_dataset, tmp_path):
    return create_engine([tiny_dataset, other_dataset], tmp_path, select_device(), slot_count=32)


def get_first_loss(result):
    return result.losses[0][1]


def test_replay_matches_eager_steps(engine):
    tasks = [build_task(path, 10, FLOAT32_CONFIG | {"train.gpu_path": path}) for path in ("eager", "graph")]
    eager, graph = run_tasks(engine, *tasks)
    assert get_first_loss(graph) == pytest.approx(get_first_loss(eager), rel=0.005)


@pytest.mark.parametrize("name", BUILT_IN_CONFIGS)
def test_built_in_model_is_replayed_and_learns(engine, name):
    [result] = run_tasks(engine, build_task("trial", 220, BUILT_IN_CONFIGS[name]))
    assert "eager_reason" not in result.placement
    assert result.scores["iou"] > 0.7


@pytest.mark.parametrize("statement", ["pass", *HOST_STATE_STATEMENTS, *HOST_TRANSFER_STATEMENTS])
def test_custom_network_is_replayed_only_without_host_access(engine, tmp_path, statement):
    [result] = run_tasks(engine, build_task("trial", 220, write_network(tmp_path, statement)))
    assert ("eager_reason" in result.placement) == (statement != "pass")
    assert result.scores["iou"] > 0.7


def test_failed_capture_falls_back_to_eager_steps(engine, tmp_path):
    values = write_network(tmp_path, "x.is_cuda and torch.cuda.current_stream().synchronize()")
    result, neighbor = run_tasks(engine, build_task("trial", 220, values), build_task("neighbor", 220))
    assert "cannot be captured" in result.placement["eager_reason"]
    assert min(result.scores["iou"], neighbor.scores["iou"]) > 0.7


def test_random_numbers_do_not_depend_on_neighbors(engine, tmp_path):
    values = write_network(tmp_path, "x = x + self.training * 30 * torch.randn((), device=x.device) * x.flip(2)")
    values |= {"train.mixed_precision": False, "model.output_kind": "probabilities"}
    [alone] = run_tasks(engine, build_task("alone", 10, values))
    results = run_tasks(engine, *(build_task(str(seed), 10, values, seed) for seed in range(16)))
    assert get_first_loss(results[0]) == pytest.approx(get_first_loss(alone), rel=1e-3)


def test_all_slots_learn_and_resume(engine):
    run_tasks(engine, *(build_task(str(seed), 60, seed=seed) for seed in range(40)))
    results = run_tasks(engine, *(build_task(str(seed), 220, seed=seed) for seed in range(40)))
    assert all(result.losses[0][0] > 60 and result.scores["iou"] > 0.7 for result in results)


def test_dataset_that_stays_on_host_gives_same_loss(engine, tiny_dataset, other_dataset, tmp_path, monkeypatch):
    [expected] = run_tasks(engine, build_task("device", 110, FLOAT32_CONFIG))
    monkeypatch.setattr(device_frames, "MAX_GPU_MEMORY_FRACTION", 0)
    host_engine = create_engine([tiny_dataset, other_dataset], tmp_path, select_device())
    [result] = run_tasks(host_engine, build_task("host", 110, FLOAT32_CONFIG))
    assert get_first_loss(result) == pytest.approx(get_first_loss(expected), rel=0.005)
    assert result.scores["iou"] > 0.7


def test_scoring_is_float32(engine, tiny_dataset, tmp_path):
    run_tasks(engine, build_task("trial", 60, TINY_CONFIG | {"model.channels": 32}))
    detector = load_model(tmp_path / "trial/model-60.safetensors")
    images = [load_datasets(tiny_dataset)[0].splits["val"].get_input(0)]
    expected = compute_logits(detector, images)
    assert compute_logits(detector.cuda(), images) == pytest.approx(expected, abs=2e-4)
    assert run_tasks(engine, EvaluateTask("trial", 60))[0].scores["iou"] > 0.5


def test_profile_allows_several_slots(tiny_dataset):
    frames = load_datasets(tiny_dataset)[0].splits["train"]
    assert profile_step(resolve_config(TINY_CONFIG), [frames], select_device()).select_slot_count() > 1
