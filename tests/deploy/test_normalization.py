"""`predict`, `evaluate`, the exports and the MLflow model normalize frames by one rule."""

import mlflow
import numpy as np
import onnxruntime
import pytest
import torch

import orchestrator
from orchestrator import InputError
from orchestrator.tracking.mlflow_model import save_mlflow_model
from tests.helpers import TINY_CONFIG, draw_smooth_scene, read_mask, save_image, to_uint8


def to_raw(frame):
    return (7000 + 400 * frame).astype(np.uint16)


def to_raw_with_stuck_pixels(frame):
    pixels = to_raw(frame)
    pixels[1, 1], pixels[-1] = 0, np.arange(64) * 1000
    return pixels


def to_low_contrast_uint8(frame):
    return (100 + 50 * frame).astype(np.uint8)


def write_dataset(root, seeds, encode):
    for seed in seeds:
        frame, mask = draw_smooth_scene(seed)
        save_image(root / f"images/{seed}.png", encode(frame))
        save_image(root / f"masks/{seed}.png", to_uint8(mask))
    return root


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    paths = {}
    for name, encode in {"stretch": to_raw, "unit_or_stretch": to_uint8}.items():
        directory = tmp_path_factory.mktemp(name)
        data = write_dataset(directory / "data", range(40), encode)
        paths[name] = orchestrator.train(
            "rfonet", data=data, out=directory / "run", set=TINY_CONFIG | {"train.steps": 150}
        )["model"]
    return paths


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stretch", "unit_or_stretch", "version_1"])
def test_every_format_matches_the_masks_of_predict(name, models, format_v1, tmp_path):
    model = models.get(name, format_v1 / "model_16_bit/model.safetensors")
    paths = orchestrator.export(model, out=tmp_path / "export")
    session = onnxruntime.InferenceSession(paths["onnx"])
    extra_files = {"normalization": ""}
    program = torch.export.load(paths["pt2"], extra_files=extra_files)
    save_mlflow_model(format_v1 / model, tmp_path / "mlflow")
    mlflow_model = mlflow.pyfunc.load_model(str(tmp_path / "mlflow"), suppress_warnings=True)
    assert (
        session.get_modelmeta().custom_metadata_map
        == extra_files
        == mlflow_model.metadata.metadata
        == {"normalization": name.replace("version_1", "stretch")}
    )
    module = program.module()
    for encode in (to_raw, to_raw_with_stuck_pixels, to_low_contrast_uint8):
        data = write_dataset(tmp_path / encode.__name__, range(100, 104), encode)
        orchestrator.predict(model, data / "images", out=data / "predicted")
        expected = np.stack([read_mask(data / f"predicted/{seed}.png") for seed in range(100, 104)])[:, None]
        pixels = np.stack([encode(draw_smooth_scene(seed)[0]) for seed in range(100, 104)])[:, None]
        frames = pixels.astype(np.float32) / (255 if pixels.dtype == np.uint8 else 1)
        assert expected.any() or (name, encode) == ("unit_or_stretch", to_low_contrast_uint8)
        assert np.array_equal(session.run(None, {"frames": frames})[0] > 0.5, expected)
        assert np.array_equal(module(torch.from_numpy(frames)) > 0.5, expected)
        assert np.array_equal(mlflow_model.predict(frames) > 0.5, expected)


@pytest.mark.parametrize("encode", [to_raw, to_raw_with_stuck_pixels, to_low_contrast_uint8])
def test_16_bit_model_detects_targets_in_any_encoding(models, tmp_path, encode):
    data = write_dataset(tmp_path / "data/test", range(100, 120), encode)
    orchestrator.predict(models["stretch"], data / "images", out=tmp_path / "predicted", overlays=True)
    scores = orchestrator.score(tmp_path / "predicted", masks=data / "masks")
    assert scores["pd"] == 1
    assert orchestrator.evaluate(models["stretch"], data=data.parent)["iou"] == pytest.approx(scores["iou"], abs=0.005)


def test_predict_mirrors_subdirectories(models, tmp_path):
    for name in ("a.pgm", "night/a.png"):
        save_image(tmp_path / "frames" / name, to_uint8(draw_smooth_scene(1)[0]))
    assert orchestrator.predict(models["stretch"], tmp_path / "frames", out=tmp_path / "out")["frames"] == 2
    assert read_mask(tmp_path / "out/night/a.png").any()
    assert "night/a.png" in (tmp_path / "out/detections.csv").read_text()
    (tmp_path / "out").rename(tmp_path / "frames/earlier")
    assert orchestrator.predict(models["stretch"], tmp_path / "frames", out=tmp_path / "out")["frames"] == 2


@pytest.mark.parametrize("position", [20, 0.5, -3])
def test_model_with_one_changed_bit_is_rejected(models, tmp_path, position):
    content = bytearray((tmp_path / models["stretch"]).read_bytes())
    index = int(position * len(content)) if isinstance(position, float) else position
    content[index] ^= 1
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        orchestrator.evaluate(tmp_path / "model.safetensors", data="synthetic")
