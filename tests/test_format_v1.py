"""Compatibility with the sweeps and training runs that release 0.1.0 stored. See fixtures/write_format_v1.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import orchestrator
from orchestrator import InputError
from orchestrator.data.images import read_frame
from orchestrator.experiment.directory import ExperimentDirectory
from orchestrator.experiment.events import FailureEvent
from orchestrator.inference.model_file import load_model
from orchestrator.search.retention import CheckpointRetentionPolicy
from orchestrator.training.checkpoint import load_state
from tests.engine.tasks import create_trainer
from tests.helpers import read_mask, save_image

RECIPE_CONFIG = {"train.batch_size": 8, "train.crop": 16, "train.mixed_precision": False}
SMALL_CONFIG = {"model.channels": 4, "model.stages": 1, "model.blocks": 1} | RECIPE_CONFIG
SWEEP_OPTIONS = {
    "data": "frames8",
    "budget": "quick",
    "workers": 2,
    "set": SMALL_CONFIG | {"train.steps": 90},
    "quiet": True,
}
DATASET_BY_RUN = {
    "confirmed_sweep": "frames8",
    "interrupted_sweep": "frames8",
    "half_trained": "frames8",
    "model_16_bit": "frames16",
    "custom_network": "frames8",
    "trained_on_clips": "clips",
    "described_dataset": "described.yaml",
    "synthetic_dataset": "synthetic-sky",
}


@pytest.fixture
def expected(format_v1):
    """The results that release 0.1.0 reported, by run. This also registers the custom model."""
    orchestrator.describe("custom_network/network/network.py:build")
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("name", DATASET_BY_RUN)
def test_stored_model_keeps_test_scores(expected, name):
    scores = orchestrator.evaluate(name, data=DATASET_BY_RUN[name], quiet=True)
    for key in ("frames", "iou", "niou", "pd"):
        assert scores[key] == pytest.approx(expected[name]["test"][key], abs=0.002), key
    assert scores["notices"] == []


@pytest.mark.parametrize(
    "name", ["confirmed_sweep", "interrupted_sweep", "half_trained", "model_16_bit", "custom_network"]
)
def test_stored_model_predicts(expected, name):
    orchestrator.predict(name, f"{DATASET_BY_RUN[name]}/images", out="predicted", quiet=True)
    assert orchestrator.score("predicted", masks=f"{DATASET_BY_RUN[name]}/masks")["pd"] > 0.7


@pytest.mark.parametrize("name", ["confirmed_sweep", "interrupted_sweep"])
def test_stored_sweep_keeps_summary(expected, name):
    summary = orchestrator.status(name)
    stored = expected[name]["summary"]
    assert (summary.state, summary.trials) == (stored["state"], stored["trials"])
    assert (summary.verdict and summary.verdict.call) == (stored["verdict"] and stored["verdict"]["call"])


def load_flat_parameters(directory):
    return torch.cat([weight.flatten() for weight in load_model(Path(directory, "model.safetensors")).parameters()])


def test_resumed_run_continues_toward_weights_of_old_release(expected):
    """The crops of steps 61 to 70 differ from those that 0.1.0 drew, so the weights agree only approximately."""
    start, old_end = load_flat_parameters("half_trained"), load_flat_parameters("fully_trained")
    orchestrator.train("rfonet", data="frames8", out="half_trained", set=SMALL_CONFIG | {"train.steps": 70}, threads=1)
    assert (load_flat_parameters("half_trained") - old_end).norm() < 0.5 * (start - old_end).norm()


def test_flat_training_state_loads_as_named_tensors(expected):
    trainer = create_trainer("frames8", SMALL_CONFIG)
    load_state(Path("half_trained/checkpoints/state.safetensors"), trainer)
    state = trainer.state_dict()
    model = load_model(Path("half_trained/model.safetensors"))
    assert trainer.step_count == 60
    assert all(torch.equal(state[f"ema.{name}"], weight) for name, weight in model.named_parameters())
    assert {tensor.item() for name, tensor in state.items() if name.startswith("optimizer.step.")} == {60}
    assert all(tensor.min() >= 0 for name, tensor in state.items() if name.startswith("optimizer.exp_avg_sq."))


@pytest.mark.parametrize(
    "name", ["model_16_bit", "custom_network", "trained_on_clips", "described_dataset", "synthetic_dataset"]
)
def test_stored_training_run_extends_from_checkpoint(expected, name):
    stored = expected[name]["val"]
    model, config = "rfonet", SMALL_CONFIG
    if name == "custom_network":
        model, config = "network.py:build", RECIPE_CONFIG | {"train.lr": 0.1}
    options = {"data": DATASET_BY_RUN[name], "out": name, "threads": 1, "quiet": True}
    resumed = orchestrator.train(model, set=config | {"train.steps": stored["steps"]}, **options)
    assert resumed["iou"] == pytest.approx(stored["iou"], abs=0.002)
    extended = orchestrator.train(model, set=config | {"train.steps": stored["steps"] + 2}, **options)
    assert extended["steps"] == stored["steps"] + 2
    assert extended["seconds"] > stored["seconds"]
    assert orchestrator.evaluate(name, quiet=True)["frames"] == expected[name]["test"]["frames"]


def test_run_resumes_without_newer_config_key(expected):
    path = Path("half_trained/train.json")
    config = json.loads(path.read_text())
    config.pop("train.bce", None)
    path.write_text(json.dumps(config))
    result = orchestrator.train("rfonet", data="frames8", out="half_trained", set=SMALL_CONFIG | {"train.steps": 61})
    assert result["steps"] == 61


def test_stored_16_bit_model_tolerates_stuck_pixels(expected):
    for path in Path("frames16/images").iterdir():
        pixels = read_frame(path).copy()
        pixels[1, 1], pixels[38, 2] = 0, 16383
        save_image(Path("stuck", path.name), pixels)
    for name in ("frames16/images", "stuck"):
        orchestrator.predict("model_16_bit", name, out=f"{name}-masks", quiet=True)
    for path in Path("stuck-masks").glob("*.png"):
        clean_mask = read_mask(Path("frames16/images-masks", path.name))
        assert clean_mask.any()
        assert np.count_nonzero((read_mask(path) != clean_mask)[:32]) <= 1


def test_copied_model_file_is_scored_on_old_split_with_notice(expected):
    scores = orchestrator.evaluate(shutil.copy("trained_on_clips/model.safetensors", "."), data="clips", quiet=True)
    assert scores["iou"] == pytest.approx(expected["trained_on_clips"]["test"]["iou"], abs=0.002)
    assert "cannot be checked" in scores["notices"][-1]


def test_stored_model_excludes_training_frames_under_other_lists(expected):
    Path("all_test").mkdir()
    Path("all_test/test.txt").write_text("\n".join(f"{index:03}" for index in range(40)))
    scores = orchestrator.evaluate("half_trained", data="frames8", lists="../all_test", quiet=True)
    assert (scores["frames"], scores["iou"]) == (8, pytest.approx(expected["half_trained"]["test"]["iou"], abs=0.002))


@pytest.mark.parametrize("damage", [lambda tensor: tensor * np.nan, lambda tensor: tensor[:1]])
def test_damaged_stored_model_is_rejected(expected, damage):
    path = "half_trained/model.safetensors"
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    name = max(tensors, key=lambda name: tensors[name].numel())
    save_file(tensors | {name: damage(tensors[name])}, path, metadata)
    with pytest.raises(InputError, match="damaged"):
        load_model(Path(path))


def test_interrupted_sweep_resumes_paused_trials(expected):
    directory = ExperimentDirectory(Path("interrupted_sweep"))
    old_trials = directory.read_state().trials
    summary = orchestrator.sweep("erf_schedule", trials=9, confirm=False, out="interrupted_sweep", **SWEEP_OPTIONS)
    new_trials = directory.read_state().trials
    assert (summary.state, len(summary.trials), summary.best["steps"]) == ("trials", 9, 90)
    assert not any(trial.failure for trial in new_trials)
    pairs = [(old, new) for old, new in zip(old_trials, new_trials, strict=False) if old.results]
    assert all(new.results[: len(old.results)] == old.results for old, new in pairs)
    assert any(new.steps > old.steps for old, new in pairs)


def test_extended_sweep_reuses_replicates(expected):
    summary = orchestrator.sweep("erf_schedule", trials=5, out="confirmed_sweep", **SWEEP_OPTIONS)
    replicates = ExperimentDirectory(Path("confirmed_sweep")).read_state().replicates
    assert len(summary.trials) == 5
    assert summary.verdict.findings[0].scores["iou"].mean == pytest.approx(
        expected["confirmed_sweep"]["summary"]["verdict"]["findings"][0]["scores"]["iou"]["mean"]
    )
    assert len({(replicate.config["model.schedule"], replicate.seed) for replicate in replicates}) == len(replicates)


def test_resuming_keeps_edited_copy_of_custom_model(expected):
    Path("custom_network/network/network.py").write_text("# edited")
    config = RECIPE_CONFIG | {"train.lr": 0.1, "train.steps": 501}
    assert orchestrator.train("network.py:build", data="frames8", out="custom_network", set=config)["steps"] == 501
    assert Path("custom_network/network/network.py").read_text() == "# edited"


def test_deleting_checkpoints_keeps_user_files(expected):
    directory = ExperimentDirectory(Path("interrupted_sweep"))
    state = directory.read_state()
    checkpoint_directory = Path("interrupted_sweep/checkpoints/trial-0001")
    (checkpoint_directory / "notes.txt").write_text("a user's file")
    trial = state.trials[1]
    trial.failure = FailureEvent(kind="diverged", message="NaN")
    CheckpointRetentionPolicy(directory.storage, directory.read_spec(), state).on_task_end(trial)
    assert [path.name for path in checkpoint_directory.iterdir()] == ["notes.txt"]
