"""Registering custom models, and using them in the commands."""

import shutil
from pathlib import Path

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.config.custom_models import register_model
from orchestrator.config.schema import resolve_config
from tests.helpers import run_cli, run_cli_json

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
BLOCKS_SOURCE = (
    "from torch import nn\ndef conv(width): return nn.Sequential(nn.Conv2d(1, width, 1), nn.Conv2d(width, 1, 1))"
)


def write_model_files(directory, files):
    """Write `files`, and return the reference to the function `build` in the first of them."""
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return f"{directory / next(iter(files))}:build"


@pytest.mark.parametrize("module_name", ["blocks", ".blocks", "models.blocks"])
def test_editing_imported_module_registers_new_model(tmp_path, module_name):
    model_source = f"from {module_name} import conv\ndef build(width=2): return conv(width)"
    name = write_model_files(tmp_path, {"models/my net.py": model_source, "models/blocks.py": BLOCKS_SOURCE})
    original_name = register_model(name)
    assert orchestrator.describe(name, set={"model.width": "5"})["params"] == 16
    (tmp_path / "models/blocks.py").write_text(BLOCKS_SOURCE.replace("width, 1, 1", "width, 1, 1, bias=False"))
    assert register_model(name) != original_name
    assert [orchestrator.describe(version)["params"] for version in (original_name, name)] == [7, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def make(): pass", "no attribute 'build'"),
        ("import absent", "line 2: ModuleNotFoundError: No module named 'absent'"),
        ("def build(width): pass", "width needs a default"),
        ("def build(): return nn.Conv2d(1, 5, 1)", r"returned \(2, 5, 64, 64\)"),
        ("def build(): return nn.Conv2d(4, 1, 1)", "to have 4 channels"),
        ("def build(): return nn.Conv2d(1, 1, 3)", r"returned \(2, 1, 62, 62\)"),
        ("def build(): return nn.Sigmoid()", "depends on a trainable parameter"),
        ("def build(): return 3", "must return a torch.nn.Module, not int"),
        ("def build(): open('absent.pt')", "line 2: FileNotFoundError: .*absent.pt"),
    ],
)
def test_invalid_model_is_rejected_with_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        register_model(write_model_files(tmp_path, {"net.py": f"from torch import nn\n{text}"}))


def test_train_rejects_invalid_argument_value(tmp_path):
    name = write_model_files(tmp_path, {"net.py": f"{BLOCKS_SOURCE}\ndef build(width=2): return conv(width)"})
    with pytest.raises(InputError, match="width=-1 cannot be used: RuntimeError"):
        orchestrator.train(name, set={"model.width": -1}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_sweep_plan_skips_invalid_argument_values(create_plan, tmp_path):
    write_model_files(tmp_path, {"net.py": f"{BLOCKS_SOURCE}\ndef build(width=2): return conv(width)"})
    plan = create_plan("set: {model.name: net.py:build}\nsearch: {model.width: [-2, -1, 3]}")
    assert {config.to_flat()["model.width"] for config in plan.example_configs} == {3}


def test_stored_config_does_not_run_unregistered_code(tmp_path):
    name = write_model_files(tmp_path, {"net.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    for stored_name in (name, f"{name}@{'0' * 16}", f"../../{name}@{'0' * 16}"):
        with pytest.raises(InputError):
            resolve_config({"model.name": stored_name})
    assert not (tmp_path / "ran").exists()


def test_swept_example_loads_on_another_machine_after_registration(tiny_dataset, tmp_path, monkeypatch):
    options = ["--data", tiny_dataset, "--out", "out", "--trials", 3, "--no-confirm"]
    options += ["--set", "train.steps=60", "--set", "train.crop=16"]
    shutil.copytree(EXAMPLES_DIRECTORY, tmp_path / "project")
    summary = run_cli_json("sweep", "project/dilated.yaml", *options, cwd=tmp_path)
    assert summary["best"]["val_iou"] > 0.7
    assert len({row["params"] for row in summary["trials"]}) > 1

    shutil.rmtree(tmp_path / "project")
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(tmp_path / "another machine"))
    assert "network/dilated.py:build" in run_cli("evaluate", tmp_path / "out").stderr
    orchestrator.describe(f"{tmp_path}/out/network/dilated.py:build")
    assert orchestrator.evaluate(tmp_path / "out")["iou"] > 0.7
