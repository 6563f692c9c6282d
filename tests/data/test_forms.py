"""Every supported file format and layout gives the frames of the reference dataset, or an error with the cause."""

import shutil
import unicodedata
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from orchestrator import InputError
from orchestrator.data.dataset import load_datasets
from orchestrator.data.discovery import pairing
from orchestrator.data.images import read_frame
from tests.helpers import draw_scene, read_mask, save_image, write_dataset

FRAME_COUNT = 10
SPLIT_BY_NAME = {f"f{index:02d}": "train" if index < 7 else "test" for index in range(FRAME_COUNT)}


def load_contents(source):
    splits = load_datasets(source)[0].splits
    return {split: [(image.tobytes(), mask.tobytes()) for image, mask in frames] for split, frames in splits.items()}


def write_layout(root, image_path, mask_path, transform_mask=lambda mask: mask):
    for index, (name, split) in enumerate(SPLIT_BY_NAME.items()):
        image, mask = draw_scene(index)
        save_image(root / image_path.format(name=name, split=split), image)
        save_image(root / mask_path.format(name=name, split=split), transform_mask(mask))
    return root


@pytest.fixture(scope="module")
def reference_root(tmp_path_factory):
    return write_layout(tmp_path_factory.mktemp("clean"), "{split}/images/{name}.png", "{split}/masks/{name}.png")


@pytest.mark.parametrize(
    ("image_path", "mask_path"),
    [
        ("Images/{split}/{name}.BMP", "Labels/{split}/{name}_mask.png"),
        ("dé jà/SET/{split}ing/IMG/{name}.tif", "dé jà/SET/{split}ing/GT/{name}.bmp"),
    ],
)
def test_unrelated_files_are_ignored_in_directories_and_archives(reference_root, tmp_path, image_path, mask_path):
    root = write_layout(tmp_path / "dataset", image_path, mask_path)
    for directory in [path for path in root.rglob("*") if path.is_dir()]:
        for file_name in (".DS_Store", "._f00.png", "Thumbs.db", "f00.xml"):
            (directory / file_name).write_bytes(b"\0")
    archive = shutil.make_archive(
        tmp_path / "dataset", "zip", tmp_path, "dataset" if "Images" in image_path else "dataset/dé jà"
    )
    assert load_contents(root) == load_contents(archive) == load_contents(reference_root)


def test_parent_of_several_datasets_lists_them(reference_root, tmp_path):
    shutil.copytree(reference_root, tmp_path / "first")
    write_dataset(tmp_path / "second")
    with pytest.raises(InputError, match="several datasets: first, second"):
        load_datasets(tmp_path)


def test_problems_name_archive_path(tmp_path):
    (write_dataset(tmp_path / "dataset") / "masks/f03.png").unlink()
    with pytest.raises(InputError, match=r"dataset\.zip/images/f03\.png has no mask"):
        load_datasets(shutil.make_archive(tmp_path / "dataset", "zip", tmp_path / "dataset"))


def test_archive_over_expansion_limit_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("images/a.bmp", b"")
        archive.infolist()[0].file_size = 2**31 - 1
    with pytest.raises(InputError, match="times its size"):
        load_datasets(tmp_path / "bomb.zip")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    separator=st.sampled_from([",", ", ", ";", "\t"]),
    ending=st.sampled_from(["\n", "\r\n", " \r\n\r\n"]),
    prefix=st.sampled_from(["", "\ufeff", "sep=;\n", "Camera 2, January\n,,\n"]),
    slash=st.sampled_from("/\\"),
    quote=st.sampled_from(["", '"']),
    header=st.sampled_from([("image", "mask", "split"), ("Image_Path", "Masks", "SPLIT")]),
    order=st.permutations(range(3)),
    names=st.permutations(list(SPLIT_BY_NAME)),
)
def test_table_is_read_in_any_csv_dialect(
    reference_root, separator, ending, prefix, slash, quote, header, order, names
):
    rows = [
        (
            *(slash.join([SPLIT_BY_NAME[name], kind, f"{name}.png"]) for kind in ("images", "masks")),
            SPLIT_BY_NAME[name].title(),
        )
        for name in names
    ]
    lines = (separator.join(f"{quote}{row[column]}{quote}" for column in order) + ending for row in [header, *rows])
    (reference_root / "pairs.csv").write_bytes((prefix + "".join(lines)).encode())
    assert load_contents(reference_root / "pairs.csv") == load_contents(reference_root)


def test_table_problems_are_reported_together(reference_root, tmp_path):
    pair = f"{reference_root}/train/images/f00.png,{reference_root}/train/masks/f00.png"
    (tmp_path / "pairs.csv").write_text(
        f"image,mask,split\n{pair},train\n{pair},test\n{pair},dev\n{pair},\nmissing.png,b.png,val"
    )
    with pytest.raises(InputError) as error_info:
        load_datasets(tmp_path / "pairs.csv")
    for expected in (
        "line 4: the split must be train, val or test, got dev",
        "missing.png is not a file",
        "gives no split",
        "in both the train and",
    ):
        assert expected in str(error_info.value)


def test_patterns_pair_files_by_wildcard_matches(reference_root, tmp_path):
    root = write_layout(tmp_path / "[raw]", "{split}/deep/er/{name}.png", "{split}/deep/er/{name}-truth.png")
    (root / "dataset.yaml").write_text(
        "".join(
            f"{split}: {{images: '{split}/**/*.png', masks: '{split}/**/*-truth.*'}}\n" for split in ("train", "test")
        )
    )
    assert load_contents(root / "dataset.yaml") == load_contents(reference_root)


@pytest.mark.parametrize(
    ("transform_mask", "option"),
    [
        (lambda mask: mask // 100 + np.eye(32, dtype=np.uint8) * (mask == 0), "mask_threshold: 1"),
        (lambda mask: 255 - mask, "mask_invert: true"),
    ],
)
def test_ambiguous_mask_error_names_resolving_option(reference_root, tmp_path, transform_mask, option):
    root = write_layout(tmp_path / "dataset", "{split}/images/{name}.png", "{split}/masks/{name}.png", transform_mask)
    with pytest.raises(InputError, match=option.partition(":")[0]):
        load_datasets(root)
    (tmp_path / "dataset.yaml").write_text(f"folder: dataset\n{option}")
    assert load_contents(tmp_path / "dataset.yaml") == load_contents(reference_root)


def test_frame_in_two_split_directories_is_rejected(reference_root, tmp_path):
    root = shutil.copytree(reference_root, tmp_path / "dataset", ignore=shutil.ignore_patterns("*.csv"))
    for kind in ("images", "masks"):
        shutil.copy(root / "train" / kind / "f02.png", root / "test" / kind)
    with pytest.raises(InputError, match="f02 is in both the test and the train split"):
        load_datasets(root)


def test_names_match_across_unicode_normalization_forms(tmp_path):
    for path in list(write_dataset(tmp_path, 6).glob("*/*.png")):
        path.rename(path.with_stem(unicodedata.normalize("NFD", f"é{path.stem}")))
    (tmp_path / "test.txt").write_text("éf05\n", encoding="utf-8")
    assert load_datasets(tmp_path)[0].splits["test"].get_column("name") == ["éf05"]


def test_high_bit_depth_frames_keep_all_levels(tmp_path):
    raw = np.arange(7000, 7400, dtype=np.uint16).reshape(16, 25)
    color = np.stack([raw] * 3, axis=2)
    save_image(tmp_path / "gray.png", raw)
    (tmp_path / "color.png").write_bytes(imagecodecs.png_encode(color))
    (tmp_path / "alpha.png").write_bytes(imagecodecs.png_encode(np.stack([raw, raw * 0 + 65535], axis=2)))
    tifffile.imwrite(tmp_path / "color.tif", color, compression="lzw")
    tifffile.imwrite(tmp_path / "big-endian.tif", raw, byteorder=">")
    tifffile.imwrite(tmp_path / "signed.tif", (raw.astype(int) - 7200).astype(np.int16))
    for dtype in (np.float32, np.float64):
        tifffile.imwrite(tmp_path / f"{dtype.__name__}.tif", raw.astype(dtype) / 16 - 150)
    for path in tmp_path.iterdir():
        frame = read_frame(path).astype(float)
        assert np.allclose((frame - frame.min()) / np.ptp(frame), (raw - 7000) / 399), path.name


def test_exif_orientation_is_applied(tmp_path):
    image = draw_scene(0, (20, 30))[0]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(tmp_path / "rotated.png", exif=exif)
    assert np.array_equal(read_frame(tmp_path / "rotated.png"), image)


def test_palette_transparent_and_jpeg_masks_are_decoded(tmp_path):
    mask = draw_scene(0)[1]
    palette = Image.fromarray(mask // 255)
    palette.putpalette([0, 0, 0, 128, 0, 0])
    palette.save(tmp_path / "palette.png")
    save_image(tmp_path / "transparent.png", mask[..., None] * np.uint8([0, 0, 0, 1]))
    save_image(tmp_path / "lossy.jpg", mask)
    for path in tmp_path.iterdir():
        assert np.array_equal(read_mask(path), mask > 0), path.name


def test_directory_over_frame_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(pairing, "MAX_FRAMES", 5)
    with pytest.raises(InputError, match="exceeds the limit of 5 frames"):
        load_datasets(write_dataset(tmp_path, 6))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    template=st.sampled_from(
        ["{}", " {} \t", "{}.png", "{}.PNG", '"{}.png"', "./images/{}.bmp", "C:\\set\\images\\{}.png"]
    ),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\r\n\r\n", "\n\ufeff"]),
    prefix=st.sampled_from(["", "\ufeff", "\n"]),
    has_final_newline=st.booleans(),
    names=st.permutations(list(SPLIT_BY_NAME)),
)
def test_split_list_is_read_in_any_text_format(
    reference_root, tmp_path, template, ending, prefix, has_final_newline, names
):
    write_layout(tmp_path, "images/{name}.png", "masks/{name}.png")
    for split in ("train", "test"):
        text = ending.join(template.format(name) for name in names if SPLIT_BY_NAME[name] == split)
        if has_final_newline:
            text += ending
        (tmp_path / f"{split}.txt").write_bytes((prefix + text).encode())
    assert load_contents(tmp_path) == load_contents(reference_root)


def test_empty_test_list_is_rejected(tmp_path):
    (write_dataset(tmp_path, 6) / "test.txt").touch()
    with pytest.raises(InputError, match=r"test\.txt lists no frame"):
        load_datasets(tmp_path)


def write_table(path, header, root):
    rows = [
        f"{root}/{split}/images/{name}.png,{root}/{split}/masks/{name}.png,{split},1"
        for name, split in SPLIT_BY_NAME.items()
    ]
    path.write_text("\n".join([header, *rows]))
    return path


@pytest.mark.parametrize("header", ["Img Filename,GT,subset,id", "image,mask,split,label"])
def test_table_column_synonyms_are_recognized(reference_root, tmp_path, header):
    assert load_contents(write_table(tmp_path / "pairs.csv", header, reference_root)) == load_contents(reference_root)


def test_split_column_with_unknown_name_is_rejected(reference_root, tmp_path):
    with pytest.raises(InputError, match="column 3 looks like the split"):
        load_datasets(write_table(tmp_path / "pairs.csv", "image,mask,fold,id", reference_root))


def test_archive_with_backslash_separators_is_read(reference_root, tmp_path):
    with zipfile.ZipFile(tmp_path / "dataset.zip", "w") as archive:
        for path in reference_root.rglob("*.png"):
            archive.write(path, "\\".join(path.relative_to(reference_root).parts))
    assert load_contents(tmp_path / "dataset.zip") == load_contents(reference_root)


def test_read_only_dataset_is_not_modified(reference_root, tmp_path):
    root = write_layout(tmp_path / "dataset", "{split}/images/{name}.bmp", "{split}/masks/{name}.png")
    paths = [root, *root.rglob("*")]
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    modification_times = [path.stat().st_mtime_ns for path in paths]
    assert load_contents(root) == load_contents(reference_root)
    assert [path.stat().st_mtime_ns for path in paths] == modification_times


def test_undecodable_file_hides_no_other_problem(tmp_path):
    root = write_layout(tmp_path, "{split}/images/{name}.png", "{split}/masks/{name}.png", np.zeros_like)
    (root / "train/images/f00.png").write_text("not an image")
    for kind in ("images", "masks"):
        shutil.copy(root / "train" / kind / "f02.png", root / "test" / kind)
    with pytest.raises(InputError, match=r"(?s)f00.png cannot be read.*f02 is in both.*train split has a target"):
        load_datasets(root)


def test_uppercase_extensions_are_recognized(reference_root, tmp_path):
    root = write_layout(tmp_path / "dataset", "images/{name}.PNG", "masks/{name}.TIF")
    rows = [f"dataset/images/{name}.PNG,dataset/masks/{name}.TIF,{split}" for name, split in SPLIT_BY_NAME.items()]
    (tmp_path / "PAIRS.CSV").write_text("\n".join(["image,mask,split", *rows]))
    (tmp_path / "DATASET.YAML").write_text("folder: dataset")
    for split in ("train", "test"):
        (root / f"{split.upper()}.TXT").write_text(
            "\n".join(name for name in SPLIT_BY_NAME if SPLIT_BY_NAME[name] == split)
        )
    assert (
        load_contents(root)
        == load_contents(tmp_path / "PAIRS.CSV")
        == load_contents(tmp_path / "DATASET.YAML")
        == load_contents(reference_root)
    )
