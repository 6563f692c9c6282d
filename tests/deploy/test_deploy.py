"""`export`, the MLflow model and `predict`, on trained models."""

import csv
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pytest
import torch

import orchestrator
from orchestrator.data.images import read_frame
from orchestrator.data.provenance import Provenance
from orchestrator.inference import predictor
from orchestrator.inference.model_file import load_model, save_model
from orchestrator.models.operators import OPERATORS
from orchestrator.models.registry import MODELS
from orchestrator.tracking.mlflow_model import save_mlflow_model
from tests.engine.tasks import create_trainer
from tests.helpers import TINY_CONFIG, draw_scene, get_small_model_config, read_mask, save_image, write_dataset


def build_smallest_config(name):
    config = get_small_model_config(name)
    if "model.stages" in config:
        config["model.stages"] = 1
    return config


CONFIGS = {name: build_smallest_config(name) for name in MODELS}
CONFIGS |= {name: CONFIGS["rfonet"] | {"model.operator": name, "model.schedule": "1"} for name in OPERATORS}
CONFIGS["resized"] = CONFIGS["resunet"] | {"train.crop": 0, "train.resize": 32}
DEFAULT_CONFIG_NAMES = ("s2cp-rfonet", "mshnet")  # the others run only with `-m exhaustive`
DIGAMMA_MODEL_SOURCE = """
import torch

class DigammaConv(torch.nn.Conv2d):
    def forward(self, frames):
        return super().forward(frames.digamma().sign())

def build():
    return DigammaConv(1, 1, 1)
"""


def train_model(overrides, sources, path, steps=60):
    trainer = create_trainer(sources, {"train.batch_size": 8, "train.crop": 16, "train.mining": 0} | overrides)
    for _ in range(steps):
        trainer.enqueue_step()
    save_model(path, trainer.build_ema_model(), steps, Provenance())
    return path


@pytest.fixture(scope="module")
def model(tiny_dataset, tmp_path_factory):
    return train_model(TINY_CONFIG, tiny_dataset, tmp_path_factory.mktemp("model") / "model.safetensors", 90)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [name if name in DEFAULT_CONFIG_NAMES else pytest.param(name, marks=pytest.mark.exhaustive) for name in CONFIGS],
)
def test_exports_and_mlflow_model_match_the_trained_model(name, tiny_dataset, other_dataset, tmp_path):
    model_path = train_model(CONFIGS[name], [tiny_dataset, other_dataset], tmp_path / "model.safetensors")
    paths = orchestrator.export(model_path)
    assert not any(str(Path(__file__).parents[2]).encode() in Path(path).read_bytes() for path in paths.values())
    session = onnxruntime.InferenceSession(paths["onnx"])
    program = torch.export.load(paths["pt2"]).module()
    save_mlflow_model(model_path, tmp_path / "mlflow")
    predict_functions = [
        lambda frames: session.run(None, {"frames": frames})[0],
        lambda frames: program(torch.from_numpy(frames)).detach().numpy(),
        mlflow.pyfunc.load_model(str(tmp_path / "mlflow"), suppress_warnings=True).predict,
    ]
    for frame_count, shape in ((1, (32, 32)), (3, (45, 70))):
        images = [draw_scene(900 + index, shape)[0].astype(np.float32) / 255 for index in range(frame_count)]
        logits = predictor.compute_logits(load_model(model_path), images)
        for predict_frames in predict_functions:
            probability = predict_frames(np.stack(images)[:, None])[:, 0]
            np.testing.assert_allclose(probability, torch.tensor(logits).sigmoid(), atol=0.02)
            is_confident = abs(logits) > 0.1
            assert np.array_equal(probability[is_confident] > 0.5, logits[is_confident] > 0)


def test_unsupported_onnx_operator_is_named(tiny_dataset, tmp_path):
    (tmp_path / "custom.py").write_text(DIGAMMA_MODEL_SOURCE)
    orchestrator.train(f"{tmp_path}/custom.py:build", data=tiny_dataset, out=tmp_path / "run", set={"train.steps": 1})
    with pytest.raises(orchestrator.RunError, match=r"with onnx: unsupported operator \S*digamma"):
        orchestrator.export(tmp_path / "run")
    assert [path.name for path in (tmp_path / "run/export").glob("model.*")] == ["model.pt2"]


def test_predict_writes_full_size_masks_and_detections(model, tmp_path):
    target_masks = {}
    for name, shape in {"=cmd": (32, 32), "wide é": (40, 77)}.items():
        image, target_masks[name] = draw_scene(len(name), shape)
        save_image(tmp_path / "images" / f"{name}.bmp", image)
    orchestrator.predict(model, tmp_path / "images", out=tmp_path / "out", overlays=True)
    rows = list(csv.DictReader((tmp_path / "out/detections.csv").read_text().splitlines()))
    assert [row["image"] for row in rows] == ["'=cmd.bmp", "wide é.bmp"]
    for row, (name, target_mask) in zip(rows, target_masks.items(), strict=True):
        assert (
            read_mask(tmp_path / "out" / f"{name}.png").shape
            == read_frame(tmp_path / f"out/overlays/{name}.png").shape
            == target_mask.shape
        )
        assert [float(row["row"]), float(row["column"])] == pytest.approx(
            np.argwhere(target_mask).mean(axis=0), abs=0.5
        )
        assert 7 <= int(row["area"]) <= 11
        assert 0.5 < float(row["confidence"]) <= 1


def test_predict_reports_an_unreadable_image_before_writing(model, tmp_path):
    images = write_dataset(tmp_path, 3) / "images"
    (images / "f02.png").write_bytes(b"not a picture")
    with pytest.raises(orchestrator.InputError, match=r"f02\.png cannot be read"):
        orchestrator.predict(model, images, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_tiled_inference_matches_untiled_inference(model, monkeypatch):
    detector = load_model(model)
    image = draw_scene(0, (300, 410))[0].astype(np.float32) / 255
    expected_logits = predictor.compute_logits(detector, [image])
    tile_sizes = []
    monkeypatch.setattr(predictor, "MAX_UNTILED_PIXELS", 100**2)
    monkeypatch.setattr(predictor, "TILE_SIZE", 64)
    detector.register_forward_hook(lambda module, frames, logits: tile_sizes.append(max(logits.shape)))
    np.testing.assert_allclose(predictor.compute_logits(detector, [image]), expected_logits, atol=1e-4)
    assert max(tile_sizes) == 64 + 2 * predictor.TILE_MARGIN
