"""No training frame is scored as a test frame."""

import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image

import orchestrator
from orchestrator import InputError
from orchestrator.data.dataset import load_datasets
from orchestrator.data.overlap import validate_no_leakage
from tests.helpers import REAL_DATA, TINY_CONFIG, draw_smooth_scene, needs_real_data, save_image, to_uint8

ENCODINGS = {
    "same": (".png", to_uint8),
    "jpeg": (".jpg", to_uint8),
    "16_bit": (".tif", lambda frame: (7000 + 400 * frame).astype(np.uint16)),
    "resized": (".png", lambda frame: np.asarray(Image.fromarray(to_uint8(frame)).resize((128, 128)))),
}


def write_scenes(root, seeds, encoding="same", name="{:03}"):
    suffix, encode = ENCODINGS[encoding]
    for seed in seeds:
        frame, mask = draw_smooth_scene(seed)
        save_image(root / "images" / (name.format(seed) + suffix), encode(frame))
        save_image(root / "masks" / (name.format(seed) + ".png"), to_uint8(mask))
    return root


def write_list(path, seeds):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(f"{seed:03}" for seed in seeds))


def assert_clips_are_whole(root, clip_by_name):
    splits = load_datasets(root)[0].splits
    clips = [{clip_by_name[name] for name in frames.get_column("name")} for frames in splits.values()]
    assert len(clips) == 3
    assert sum(map(len, clips)) == len(set(clip_by_name.values()))


@pytest.mark.parametrize("template", ["{clip}/{index}", "seq{clip}_{index:03}", "{index}_clip{clip}", "{word}-{index}"])
def test_named_sequences_are_held_out_whole(tmp_path, template):
    clip_by_name = {}
    for clip, word in enumerate(["bridge", "coast", "field", "harbor", "ridge", "town"]):
        for index in range(5):  # unrelated content, so that only the name identifies the clip
            name = template.format(clip=clip, index=index, word=word)
            write_scenes(tmp_path, [10 * clip + index], name=name)
            clip_by_name[name] = clip
    assert_clips_are_whole(tmp_path, clip_by_name)


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("speed", [1, 5])
def test_panning_clips_are_held_out_whole(tmp_path, speed, is_shuffled):
    rng, clip_by_name = np.random.default_rng(0), {}
    for clip in range(8):
        frame, mask = draw_smooth_scene(clip, 192)
        mask[60:63, 80:83] = True
        for index in range(10):
            name = hashlib.sha256(bytes([clip, index])).hexdigest() if is_shuffled else str(10 * clip + index)
            window = np.s_[index : index + 128, speed * index : speed * index + 128]
            save_image(tmp_path / f"images/{name}.png", to_uint8(frame[window] + rng.normal(0, 0.01, (128, 128))))
            save_image(tmp_path / f"masks/{name}.png", to_uint8(mask[window]))
            clip_by_name[name] = clip
    assert_clips_are_whole(tmp_path, clip_by_name)


def test_unrelated_frames_are_held_out_singly(tmp_path):
    counts = orchestrator.check_data(write_scenes(tmp_path, range(100)))["splits"]
    assert counts == {"train": 68, "val": 12, "test": 20}


def test_test_frame_under_another_name_is_not_trained_on(tmp_path):
    write_scenes(tmp_path / "train", range(12))
    write_scenes(tmp_path / "test", range(10, 15), name="t{}")
    [dataset] = load_datasets(tmp_path)
    assert {split: len(frames) for split, frames in dataset.splits.items()} == {"train": 8, "val": 2, "test": 5}
    assert "2 train frames" in dataset.notices[0]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_copies_across_sources_and_targets_are_rejected(tmp_path, create_plan, encoding):
    first, second = tmp_path / "first", tmp_path / "second"
    write_scenes(first / "train", range(10))
    write_scenes(first / "test", range(10, 14))
    write_scenes(second / "train", range(13, 25), encoding, "v2_{}")
    with pytest.raises(InputError, match=r"013 of first \(test\) is v2_13 of second"):
        orchestrator.train("rfonet", data=[first, second], out=tmp_path / "run")
    with pytest.raises(InputError, match=r"013 of first \(test\) is v2_13 of second"):
        create_plan("rfonet", data=[first, second])
    target = write_scenes(tmp_path / "target", [3, *range(50, 60)], encoding, "v3_{}")
    with pytest.raises(InputError, match=r"v3_3 of target \(\w+\) is 003 of first"):
        create_plan("rfonet", data=first, target=target)


@needs_real_data
def test_public_datasets_share_no_frame():
    first, *others = load_datasets([REAL_DATA / name for name in ("NUDT-SIRST", "SIRST", "IRSTD-1K-256")])
    validate_no_leakage([first], others)
    validate_no_leakage(others[:1], others[1:])
    with pytest.raises(InputError, match="must be unseen"):
        validate_no_leakage([first], [first])


def train_model(data, lists=None):
    """Return a model file that is copied out of its run directory."""
    orchestrator.train(
        "rfonet", data=data, lists=lists, out=data.with_name("run"), set=TINY_CONFIG | {"train.steps": 30}
    )
    return shutil.copy(data.with_name("run") / "model.safetensors", data.with_name("copy.safetensors"))


def test_model_file_stores_lists_and_frame_signatures(tmp_path):
    data = write_scenes(tmp_path / "data", range(30))
    write_list(data / "some/train.txt", range(10, 25))
    write_list(data / "some/test.txt", range(5, 10))
    write_list(data / "all/train.txt", range(20))
    write_list(data / "all/test.txt", range(20, 30))
    model = train_model(data, "some")
    moved = data.rename(tmp_path / "moved")
    assert orchestrator.evaluate(model, data=moved)["frames"] == 5
    other = orchestrator.evaluate(model, data=moved, lists="all")
    assert other["frames"] == 5
    assert "5 of the 10 test frames" in other["notices"][-1]
    write_list(moved / "all/test.txt", range(20, 25))
    with pytest.raises(InputError, match="trained or validated on every test frame"):
        orchestrator.evaluate(model, data=moved, lists="all")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_renamed_and_converted_frames_keep_their_splits(tmp_path, encoding):
    data = write_scenes(tmp_path / "data", range(30))
    model = train_model(data)
    renamed = write_scenes(tmp_path / "renamed", range(30), encoding, "new{}")
    for split in ("val", "test"):
        expected = orchestrator.evaluate(model, data=data, split=split)
        actual = orchestrator.evaluate(model, data=renamed, split=split)
        assert actual["frames"] == expected["frames"]
        if encoding == "same":
            assert actual["iou"] == expected["iou"]


def test_frames_added_to_a_known_test_split_are_checked(tmp_path):
    first = write_scenes(tmp_path / "first/train", range(10)).parent
    second = write_scenes(tmp_path / "second", range(20, 40))
    write_scenes(first / "test", range(10, 14))
    orchestrator.train("rfonet", data=[first, second], out=tmp_path / "run", set=TINY_CONFIG | {"train.steps": 1})
    write_scenes(first / "test", range(20, 40))
    assert orchestrator.evaluate(tmp_path / "run", data=first)["frames"] == 4 + 4  # and the test frames of `second`


def test_copy_within_official_splits_is_reported(tmp_path):
    write_scenes(tmp_path / "train", range(12))
    write_scenes(tmp_path / "val", range(20, 24))
    write_scenes(tmp_path / "test", range(11, 15), "jpeg", "t{}")
    datasets = load_datasets(tmp_path)
    validate_no_leakage(datasets)
    assert "1 test frames nearly equal a training frame in the official split: t11" in datasets[0].notices[-1]
