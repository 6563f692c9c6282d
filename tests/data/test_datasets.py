import shutil

import numpy as np
import pytest
from PIL import Image

from orchestrator import InputError, check_data
from orchestrator.data.dataset import load_datasets
from orchestrator.data.images import read_frame
from tests.helpers import REAL_DATA, draw_scene, needs_real_data, read_mask, save_image, write_dataset


def load_frame_names(root, **options):
    return {split: frames.get_column("name") for split, frames in load_datasets(root, **options)[0].splits.items()}


def write_list(path, indices, template="f{:02d}\n", prefix=""):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes((prefix + "".join(map(template.format, indices))).encode())


def test_holdout_is_independent_of_directory_names(tmp_path):
    splits = load_frame_names(write_dataset(tmp_path / "one", 40))
    assert {split: len(names) for split, names in splits.items()} == {"train": 27, "val": 5, "test": 8}
    assert len({name for names in splits.values() for name in names}) == 40
    assert load_frame_names(write_dataset(tmp_path / "é two", 40, images="IRSTD_Img", masks="IRSTD_Label")) == splits


def test_near_duplicates_stay_in_one_split(tmp_path):
    write_dataset(tmp_path, 20)
    for path in list(tmp_path.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem}b"))
    for names in load_frame_names(tmp_path).values():
        assert names[1::2] == [f"{name}b" for name in names[::2]]


@pytest.mark.parametrize(
    ("template", "prefix"), [("f{:02d}\r\n", "\ufeff"), (" f{:02d}.png \n\n", ""), ("images\\f{:02d}.png\n", "")]
)
def test_official_split_lists_are_used_in_any_text_format(tmp_path, template, prefix):
    write_dataset(tmp_path, 12)
    write_list(tmp_path / "img_idx/train_SET.txt", range(9), template, prefix)
    write_list(tmp_path / "img_idx/test_SET.txt", range(9, 12), template, prefix)
    splits = load_frame_names(tmp_path)
    assert splits["test"] == ["f09", "f10", "f11"]
    assert sorted(splits["train"] + splits["val"]) == [f"f{index:02d}" for index in range(9)]


def test_lists_option_overrides_lists_that_cover_every_image(tmp_path):
    write_dataset(tmp_path, 12)
    for directory, count in (("idx_9", 9), ("idx_12", 12)):
        parts = {"train": range(5), "val": range(5, 7), "test": range(7, count), "trainval": range(7)}
        for name, indices in (parts | {"trainvaltest": range(count)}).items():
            write_list(tmp_path / directory / f"{name}.txt", indices)
    assert check_data(tmp_path)["splits"] == {"train": 5, "val": 2, "test": 5}
    assert check_data(tmp_path, lists="idx_9")["splits"]["test"] == 2


def test_split_directories_may_repeat_names(tmp_path):
    write_dataset(tmp_path / "trainval", 10)
    write_dataset(tmp_path / "test", 3, first_seed=50)
    assert check_data(tmp_path)["splits"] == {"train": 8, "val": 2, "test": 3}


def test_all_problems_are_reported_together(tmp_path):
    write_dataset(tmp_path, 12)
    write_list(tmp_path / "train.txt", [*range(10), 77])
    write_list(tmp_path / "test.txt", range(9, 12))
    (tmp_path / "masks/f01.png").unlink()
    (tmp_path / "images/f02.png").write_text("not an image")
    save_image(tmp_path / "masks/f03.png", np.zeros((32, 50), np.uint8))
    with pytest.raises(InputError) as error_info:
        load_datasets(tmp_path)
    for expected in ("f01.png has no mask", "f02.png cannot be read", "aspect ratios", "lists f77", "f09 is in both"):
        assert expected in str(error_info.value)


def test_masks_without_targets_are_rejected(tmp_path):
    for path in (write_dataset(tmp_path, 10) / "masks").iterdir():
        save_image(path, np.zeros((32, 32), np.uint8))
    with pytest.raises(InputError, match="no mask in the train split has a target"):
        load_datasets(tmp_path)


def test_unchanged_dataset_is_not_decoded_again(tmp_path):
    cache_path = load_datasets(write_dataset(tmp_path, 10))[0].splits["train"].path
    modification_time = cache_path.stat().st_mtime_ns
    assert load_datasets(tmp_path)[0].splits["train"].path.stat().st_mtime_ns == modification_time


def test_changed_file_changes_cache_path(tmp_path):
    cache_path = load_datasets(write_dataset(tmp_path, 10))[0].splits["train"].path
    save_image(tmp_path / "images/f00.png", draw_scene(99)[0])
    assert load_datasets(tmp_path)[0].splits["train"].path != cache_path


def test_frames_are_full_size_views_of_cache(tmp_path):
    scenes = {f"f{index}": draw_scene(index, (20 + index, 41 - index)) for index in range(10)}
    for name, (image, mask) in scenes.items():
        save_image(tmp_path / f"images/{name}.bmp", image)
        save_image(tmp_path / f"masks/{name}_pixels0.png", mask)
    (tmp_path / "masks/f0.xml").touch()
    frames = load_datasets(tmp_path)[0].splits["train"]
    for name, (image, mask) in zip(frames.get_column("name"), frames, strict=True):
        assert np.array_equal(image, scenes[name][0].astype(int) * 257)
        assert np.array_equal(mask, scenes[name][1] > 0)
        assert np.shares_memory(image, frames.file.content)


def test_color_and_palette_images_are_read_as_luminance(tmp_path):
    image = draw_scene(0)[0]
    inverted = Image.fromarray(255 - image)
    inverted.putpalette([255 - index for index in range(256) for _ in range(3)])
    for variant in (inverted, Image.fromarray(image).convert("RGB"), Image.fromarray(image).convert("RGBA")):
        variant.save(tmp_path / "frame.png")
        assert np.array_equal(read_frame(tmp_path / "frame.png"), image)


def test_mask_encodings_decode_to_same_targets(tmp_path):
    expected = draw_scene(0)[1] > 0
    red = expected[..., None] * np.uint8([200, 0, 0])
    for variant in (
        expected,
        expected.astype(np.uint8),
        np.where(expected, 130, 120).astype(np.uint8),
        red,
        expected * np.uint16(65535),
    ):
        save_image(tmp_path / "mask.png", variant)
        assert np.array_equal(read_mask(tmp_path / "mask.png"), expected)


def test_synthetic_domains_differ_in_target_size_and_clutter():
    sky = check_data("synthetic-sky")["fingerprint"]
    sea = check_data("synthetic-sea")["fingerprint"]
    land = check_data("synthetic-land")["fingerprint"]
    assert sky["target_area"][1] < sea["target_area"][1] < land["target_area"][1]
    assert sea["clutter_energy"][0] > 3 * sky["clutter_energy"][0]
    assert sum(sky["clutter_energy"]) == pytest.approx(1, abs=1e-3)


@needs_real_data
@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("NUDT-SIRST", (564, 99, 664)),
        ("SIRST", (256, 85, 86)),
        ("IRSTD-1K-256", (680, 120, 201)),
        ("SIRST-Aug-sample", (35, 6, 10)),
    ],
)
def test_public_datasets_have_expected_splits(name, counts):
    report = check_data(REAL_DATA / name)
    assert (tuple(report["splits"].values()), report["problems"]) == (counts, [])
    if name == "NUDT-SIRST":
        assert {"001097", "001007"} in [set(pair.values()) for pair in report["near_duplicates"]]


@needs_real_data
def test_oversized_sirst_mask_is_rescaled():
    dataset = load_datasets(REAL_DATA / "SIRST")[0]
    [frames] = [frames for frames in dataset.splits.values() if "Misc_111" in frames.get_column("name")]
    targets = frames.select_rows([frames.get_column("name").index("Misc_111")]).get_points("targets")
    np.testing.assert_allclose(targets[:, 1:3], [[116, 147]], atol=1.5)
    assert any("Misc_111" in notice for notice in dataset.notices)
