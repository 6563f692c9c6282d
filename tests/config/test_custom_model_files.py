"""The data files that a custom model reads."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import orchestrator
from orchestrator import InputError
from orchestrator.api.submit import _write_space
from orchestrator.config import custom_files
from orchestrator.config.custom_models import install_model_code, read_model_code, register_model
from orchestrator.config.schema import resolve_config
from orchestrator.config.space_file import load_space
from orchestrator.tracking.mlflow_model import save_mlflow_model

TEMPLATE = """import os
from pathlib import Path
import torch
from safetensors.torch import load_file
HERE = Path(__file__).parent

def build(pretrained={pretrained}):
    network = torch.nn.Conv2d(1, 1, 1)
    if pretrained:
        network.load_state_dict({expression})
    with open(HERE / "build.log", "a") as log:
        log.write("built")
    return network

if __name__ == "__main__":
    print(open("notes.txt").read())
"""
WEIGHTS_PATH_BY_EXPRESSION = {
    "torch.load(HERE / 'weights' / 'w.pt')": "models/weights/w.pt",
    "torch.load('weights/w.pt')": "models/weights/w.pt",
    "torch.load(next(HERE.glob('*.pt')))": "models/w.pt",
    "torch.load(HERE.parent / 'w.pt')": "w.pt",
    "torch.load('weights/' + 'w.pt')": "weights/w.pt",
    "load_file(HERE / 'weights' / 'w.safetensors')": "models/weights/w.safetensors",
    "load_file('w.safetensors') if os.path.exists('w.safetensors') else network.state_dict()": "models/w.safetensors",
}


def write_weights(path, bias):
    path.parent.mkdir(parents=True, exist_ok=True)
    save = torch.save if path.suffix == ".pt" else save_file
    save({"weight": torch.ones(1, 1, 1, 1), "bias": torch.tensor([bias])}, path)


def write_project(directory, expression="torch.load('w.pt')", weights_path="models/w.pt", pretrained=True):
    write_weights(directory / weights_path, 7.0)
    (directory / "models").mkdir(exist_ok=True)
    (directory / "models/notes.txt").write_text("private")
    (directory / "models/net.py").write_text(TEMPLATE.format(expression=expression, pretrained=pretrained))
    return f"{directory}/models/net.py:build"


def get_initial_bias(name):
    return resolve_config({"model.name": name, "model.pretrained": True}).model.build_model().inner.bias.item()


@pytest.mark.parametrize(("expression", "weights_path"), WEIGHTS_PATH_BY_EXPRESSION.items())
def test_registration_copies_and_hashes_only_files_that_are_read(expression, weights_path, tmp_path):
    reference = write_project(tmp_path / "project", expression, weights_path)
    name = register_model(reference)
    write_weights(tmp_path / "project" / weights_path, 8.0)
    edited_name = register_model(reference)
    shutil.rmtree(tmp_path / "project")
    assert (get_initial_bias(name), get_initial_bias(edited_name)) == (7, 8)
    copied_names = sorted(Path(path).name for path in read_model_code(name))
    assert copied_names == ["net.py", Path(weights_path).name]

    install_model_code(name, read_model_code(name), tmp_path / "copy")
    assert register_model(name.partition("@")[0], tmp_path / "copy") == name


def test_file_read_only_with_inverted_bool_argument_is_copied(tmp_path):
    assert get_initial_bias(register_model(write_project(tmp_path, pretrained=False))) == 7


def test_file_opened_by_absolute_path_is_not_copied(tmp_path):
    name = register_model(write_project(tmp_path, f"torch.load({str(tmp_path / 'models/w.pt')!r})"))
    assert list(read_model_code(name)) == ["net.py"]


def test_total_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(custom_files, "MAX_TOTAL_BYTES", 1000)
    with pytest.raises(InputError, match=r"exceeds the limit of 1,000; the largest is w\.pt"):
        register_model(write_project(tmp_path))


def test_data_file_is_copied_to_run_job_and_mlflow_model(tiny_dataset, tmp_path, monkeypatch):
    import mlflow.pyfunc

    name = register_model(write_project(tmp_path / "project"))
    result = orchestrator.train(name, data=tiny_dataset, out=tmp_path / "run", set={"train.steps": 1}, quiet=True)
    assert sorted(path.name for path in (tmp_path / "run/network").iterdir()) == ["net.py", "w.pt"]
    _write_space(load_space(name), tmp_path / "job/space.yaml")
    save_mlflow_model(tmp_path / result["model"], tmp_path / "logged")
    shutil.rmtree(tmp_path / "project")

    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(tmp_path / "head"))
    assert load_space(tmp_path / "job/space.yaml").fixed_params["model.name"] == name
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(tmp_path / "server"))
    model = mlflow.pyfunc.load_model(str(tmp_path / "logged"))
    assert model.predict(np.zeros((1, 1, 32, 32), np.float32)).min() > 0.99
