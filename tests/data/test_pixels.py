"""Decoding and normalizing frames."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from orchestrator.data.dataset import load_datasets
from orchestrator.data.images import read_frame
from orchestrator.data.normalization import Normalization
from tests.helpers import draw_smooth_scene, save_image, to_uint8

stretch_frame = Normalization.STRETCH.normalize_frame
RAMP = np.arange(6 * 8).reshape(6, 8)


def draw_raw_frame(seed, contrast=0.3):
    return (7000 + 400 * draw_smooth_scene(seed, contrast=contrast)[0]).astype(np.uint16)


def add_defect(pixels, kind):
    """Return the damaged frame, and the mask of the pixels that were changed."""
    rng, damaged = np.random.default_rng(0), pixels.astype(np.float32)
    match kind:
        case "dead":
            damaged[1, 1] = 0
        case "hot":
            damaged[30, 2] = 16383
        case "scattered":
            damaged[rng.integers(64, size=12), rng.integers(64, size=12)] = rng.choice([0, 3000, 12000, 65535], 12)
        case "cluster":
            damaged[40:43, 1:4] = 16383
        case "column":
            damaged[:, 3] = 65535
        case "telemetry":
            damaged[-2:] = rng.integers(65536, size=(2, 64))
        case "no_data":
            damaged[:, :4] = -9999
    return damaged, damaged != pixels


@pytest.mark.parametrize("kind", ["dead", "hot", "scattered", "cluster", "column", "telemetry", "no_data"])
def test_defects_do_not_change_range_of_other_pixels(kind):
    for seed in range(8):
        pixels = draw_raw_frame(seed)
        damaged, is_defect = add_defect(pixels, kind)
        expected = stretch_frame(pixels)[~is_defect]
        actual = stretch_frame(damaged)[~is_defect]
        tolerance = 0.12 if is_defect.mean() > 0.01 else 0.02
        assert np.ptp(actual) == pytest.approx(np.ptp(expected), rel=tolerance)


def test_stuck_pixels_on_sharp_edges_do_not_change_stretch():
    rng = np.random.default_rng(0)
    pixels = (7000 + 2000 * (np.indices((256, 256)).sum(axis=0) // 16 % 2) + rng.normal(0, 9, (256, 256))).astype(
        np.uint16
    )
    draws = rng.random(pixels.shape)
    damaged = np.select([draws < 0.005, draws > 0.995], [0, 16383], pixels.astype(int)).astype(np.uint16)
    is_intact = damaged == pixels
    np.testing.assert_allclose(stretch_frame(damaged)[is_intact], stretch_frame(pixels)[is_intact], atol=0.01)


def test_no_data_may_fill_most_of_a_frame():
    pixels = draw_raw_frame(0)
    padded = np.pad(pixels, 32)
    result = stretch_frame(padded)
    np.testing.assert_allclose(result[32:-32, 32:-32], stretch_frame(pixels), atol=0.03)
    assert (result.min(), result.max()) == (0, 1)


@given(st.integers(0, 999), st.floats(0.1, 100))
def test_targets_are_never_clipped(seed, contrast):
    pixels = draw_raw_frame(seed, contrast)
    result = stretch_frame(pixels)
    assert np.all(np.diff(result.ravel()[np.unique(pixels, return_index=True)[1]]) > 0)


@given(st.integers(0, 999), st.floats(0.1, 100))
def test_stretch_equals_min_max_on_clean_frames(seed, contrast):
    pixels = draw_raw_frame(seed, contrast)
    expected = (pixels - pixels.min()) / np.ptp(pixels)
    np.testing.assert_allclose(stretch_frame(pixels), expected, atol=1e-5)


@pytest.mark.parametrize("pixels", [np.full((9, 9), 7.0), np.eye(1), np.pad(np.ones((2, 2)), 20), RAMP * 1e36])
def test_degenerate_frames_give_finite_inputs(pixels):
    result = stretch_frame(pixels.astype(np.float32))
    assert np.isfinite(result).all()
    assert (np.ptp(result) > 0.2) == (np.ptp(pixels) > 0)


def test_cached_inputs_equal_prediction_inputs(tmp_path):
    for seed in range(6):
        save_image(tmp_path / f"images/{seed}.tif", add_defect(draw_raw_frame(seed, 2), "hot")[0])
        save_image(tmp_path / f"masks/{seed}.png", to_uint8(draw_smooth_scene(seed)[1]))
    frames = load_datasets(tmp_path)[0].splits["train"]
    for index, name in enumerate(frames.get_column("name")):
        expected = stretch_frame(read_frame(tmp_path / f"images/{name}.tif"))
        assert expected.max() > 2
        np.testing.assert_allclose(frames.get_input(index), expected, atol=1e-4)


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "f2", "f4", "f8"])
def test_tiff_sample_formats_keep_the_order_of_brightness(tmp_path, dtype, photometric):
    is_float = dtype[0] == "f"
    low, high = (-100, 100) if is_float else (0.9 * np.iinfo(dtype).min, 0.9 * np.iinfo(dtype).max)
    tifffile.imwrite(tmp_path / "frame.tif", (low + (high - low) * RAMP / 47).astype(dtype), photometric=photometric)
    steps = np.diff(read_frame(tmp_path / "frame.tif").astype(float).ravel())
    assert np.all(steps > 0 if photometric == "minisblack" else steps < 0)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f8"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_is_applied(tmp_path, dtype, orientation):
    tifffile.imwrite(tmp_path / "frame.tif", RAMP.astype(dtype), extratags=[(274, "H", 1, orientation)])
    reference = Image.fromarray(RAMP.astype(np.uint8))
    reference.getexif()[274] = orientation
    assert np.array_equal(read_frame(tmp_path / "frame.tif"), ImageOps.exif_transpose(reference))


@pytest.mark.parametrize(
    ("mode", "compression"), [("P", None), ("RGB", "tiff_lzw"), ("CMYK", None), ("LA", None), ("1", "group4")]
)
def test_tiff_color_modes_are_read_as_luminance(tmp_path, mode, compression):
    image = Image.fromarray((5 * RAMP).astype(np.uint8)).convert("RGB").convert(mode)
    image.save(tmp_path / "frame.tif", compression=compression)
    assert np.array_equal(read_frame(tmp_path / "frame.tif"), image.convert("L"))


def test_tiff_preview_page_is_skipped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "frame.tif") as writer:
        writer.write(RAMP.astype(np.uint16))
        writer.write(RAMP[::2, ::2].astype(np.uint16), subfiletype=1)
    assert np.array_equal(read_frame(tmp_path / "frame.tif"), RAMP)
