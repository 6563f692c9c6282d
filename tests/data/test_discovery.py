"""Every frame and split list is read, or named in an error."""

import json
import shutil

import numpy as np
import pytest

from orchestrator import InputError, check_data
from orchestrator.data.dataset import load_datasets
from tests.helpers import draw_scene, save_image, write_dataset

TEST_NAMES = [f"f{index:02d}" for index in range(10, 20)]


def write_lists(root, pattern, entry="f{:02d}"):
    for split, indices in (("train", range(10)), ("test", range(10, 20))):
        path = root / pattern.format(split)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(entry.format, indices)))


def list_test_names(source, lists=None):
    return load_datasets(source, lists)[0].splits["test"].get_column("name")


def count_frames(source):
    return sum(map(len, load_datasets(source)[0].splits.values()))


@pytest.mark.parametrize(
    ("image_path", "mask_path"),
    [("night/f00.png", "night/f00.png"), ("a/b/x.png", "x_mask.png"), ("x.pgm", "x.pgm"), ("x.webp", "x.gif")],
)
def test_frames_in_subdirectories_and_other_formats_are_read(tmp_path, image_path, mask_path):
    image, mask = draw_scene(99)
    save_image(write_dataset(tmp_path) / "images" / image_path, image)
    save_image(tmp_path / "masks" / mask_path, mask)
    (tmp_path / "images/loop").symlink_to(tmp_path)
    assert count_frames(tmp_path) == 21


def test_zip_keeps_every_format_and_list(tmp_path):
    root = write_dataset(tmp_path / "data")
    save_image(root / "images/f19.pgm", draw_scene(19)[0])
    (root / "images/f19.png").unlink()
    write_lists(root, "{}.lst")
    assert list_test_names(shutil.make_archive(root, "zip", root)) == TEST_NAMES


def test_unsupported_frame_format_is_reported(tmp_path):
    np.save(write_dataset(tmp_path) / "images/extra.npy", draw_scene(99)[0])
    with pytest.raises(InputError, match=r"extra\.npy is in a format that cannot be read"):
        load_datasets(tmp_path)


@pytest.mark.parametrize(
    "pattern", ["ImageSets/Segmentation/{}.txt", "{}list.txt", "{}.lst", "meta/v1/lists/{}_set.list", "images/{}.txt"]
)
def test_split_lists_are_found(tmp_path, pattern):
    write_lists(write_dataset(tmp_path), pattern)
    assert list_test_names(tmp_path) == TEST_NAMES


def test_lists_name_frames_in_subdirectories(tmp_path):
    for index in range(3):
        write_dataset(tmp_path, 4, images=f"images/s{index}", masks=f"masks/s{index}", first_seed=10 * index)
    (tmp_path / "test.txt").write_text("/s1/f00\nimages\\s1\\f01.png")
    assert list_test_names(tmp_path) == ["s1/f00", "s1/f01"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("splits.json", json.dumps({"train": [f"f{index:02d}" for index in range(10)], "test": TEST_NAMES})),
        ("test.csv", "name\n" + "\n".join(f"{name}.png" for name in TEST_NAMES)),
        ("lists/holdout.txt", "\n".join(TEST_NAMES)),
        ("eval.txt", "\n".join(TEST_NAMES)),
    ],
)
def test_split_file_in_unsupported_format_is_reported(tmp_path, name, text):
    path = write_dataset(tmp_path) / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    with pytest.raises(InputError, match=f"{name} looks like a split"):
        load_datasets(tmp_path)


def test_readme_and_annotations_are_not_splits(tmp_path):
    (write_dataset(tmp_path) / "README.txt").write_text("We train on most frames and test on others, such as f03.")
    (tmp_path / "masks/f01.txt").write_text("0 0.5 0.5 0.1 0.1")
    assert count_frames(tmp_path) == 20


@pytest.mark.parametrize("template", ["{split}/{kind}", "{kind}/{split}"])
def test_split_directory_with_unknown_name_is_reported(tmp_path, template):
    for index, split in enumerate(("train", "testset", "holdout")):
        images = template.format(split=split, kind="images")
        masks = template.format(split=split, kind="masks")
        write_dataset(tmp_path, 8, images=images, masks=masks, first_seed=10 * index)
    report = check_data(tmp_path)
    assert report["splits"]["test"] == 8
    assert ["holdout" in problem for problem in report["problems"]] == [True]


def test_split_directory_beside_unsplit_directories_is_reported(tmp_path):
    write_dataset(write_dataset(tmp_path) / "test", 3, first_seed=50)
    with pytest.raises(InputError, match="test holds images and masks that would not be used"):
        load_datasets(tmp_path)


def test_remainder_of_trainval_is_validation_split(tmp_path):
    write_dataset(tmp_path / "train", 8)
    write_dataset(tmp_path / "trainval", 12)
    assert check_data(tmp_path)["splits"] == {"train": 8, "val": 4, "test": 0}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "images: data/images/*.png\nmasks: data/masks/*.png"),
        ("data.yaml", "folder: data"),
        (
            "data.csv",
            "image,mask\n"
            + "".join(f"data/images/f{index:02d}.png,data/masks/f{index:02d}.png\n" for index in range(20)),
        ),
    ],
)
def test_lists_option_applies_to_descriptions_and_tables(tmp_path, tiny_dataset, name, text):
    write_dataset(tmp_path / "data")
    write_lists(tmp_path, "splits/{}.txt")
    (tmp_path / name).write_text(text)
    assert list_test_names(tmp_path / name, "splits") == TEST_NAMES
    assert [dataset.lists for dataset in load_datasets([tiny_dataset, tmp_path / name], "splits")] == [None, "splits"]
    with pytest.raises(InputError, match="--lists missing"):
        load_datasets(tmp_path / name, "missing")


def test_split_lists_cannot_override_split_directories(tmp_path):
    write_dataset(tmp_path / "train")
    write_lists(tmp_path, "splits/{}.txt")
    with pytest.raises(InputError, match="--lists splits cannot be used"):
        load_datasets(tmp_path, "splits")
    with pytest.raises(InputError, match=r"test\.txt lists f10, which is in another split's directory"):
        load_datasets(tmp_path)


def test_truncated_cache_files_are_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(tmp_path / "cache"))
    expected = check_data(write_dataset(tmp_path / "data"))
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:30])
    assert check_data(tmp_path / "data") == expected
