"""Finding a dataset's pairs and official splits in its directory."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.data.discovery.pairing import FileScan, Pair, list_directory, list_subdirectories
from orchestrator.data.discovery.split_lists import ListsNotFoundError, SplitLists, index_by_split, split_words
from orchestrator.data.masks import MaskEncoding
from orchestrator.errors import InputError, format_suggestion

IMAGE_WORDS = {"image", "images", "img", "imgs", "frames", "jpegimages", "pngimages"}
MASK_WORDS = {"mask", "masks", "label", "labels", "gt", "gts", "groundtruth", "annotations", "segmentationclass"}
_MAX_DATASET_DEPTH = 3

# A directory of images, and the directory of their masks.
DirectoryPair = tuple[Path, Path]


@dataclass
class Layout(FileScan):
    """A dataset's files before decoding.

    `splits` has the official splits among train, val and test. If there are none, `train` has every pair.
    """

    splits: dict[str, list[Pair]] = field(default_factory=dict)
    is_official: bool = True
    mask_encoding: MaskEncoding = field(default_factory=MaskEncoding)


def find_layout(root: Path, lists: str | None, data_version: int) -> Layout:
    """Return the layout of the dataset in or below `root`. `lists` selects a directory of split lists."""
    if not root.is_dir():
        siblings = [path.name for path in list_subdirectories(root.parent)] if root.parent.is_dir() else []
        hint = f" {format_suggestion(root.name, siblings)}" if 0 < len(siblings) < 50 and not root.exists() else ""
        raise InputError(f"{root} is not a directory.{hint}")
    layout = Layout(data_version)
    root_pair, split_pairs = _find_directories(root, layout)
    if root_pair:
        images, pairs = _read_pairs(root_pair, layout)
        apply_split_lists(SplitLists(root, images, root_pair, layout), lists, pairs, layout)
    elif split_pairs:
        _read_split_directories(root, split_pairs, lists, layout)
    else:
        return find_layout(_find_nested_dataset(root, layout), lists, data_version)
    if data_version > 1:
        used_directories = _flatten_pairs([root_pair, *split_pairs.values()])
        _report_unused_frames(root, used_directories, layout)
    return layout


def _flatten_pairs(pairs: Iterable[DirectoryPair | None]) -> list[Path]:
    return [directory for pair in pairs if pair for directory in pair]


def _find_directories(root: Path, scan: FileScan) -> tuple[DirectoryPair | None, dict[str, DirectoryPair | None]]:
    """Return one pair of directories for all frames, or else one for each split. None marks an incomplete pair."""
    root_pair = _find_directory_pair(root, scan)
    if root_pair and (scan.data_version == 1 or not _find_split_subdirectories(root, scan)):
        return root_pair, {}
    directories = index_by_split(list_subdirectories(root), scan.data_version)
    split_pairs = {split: _find_directory_pair(directory, scan) for split, directory in directories.items()}
    if not any(split_pairs.values()):
        split_pairs = _find_split_subdirectories(root, scan)
    return None, split_pairs if any(split_pairs.values()) else {}


def _find_split_subdirectories(root: Path, scan: FileScan) -> dict[str, DirectoryPair | None]:
    """Return each split's directories in the layout images/train, masks/train."""

    def index_subdirectories(parents: list[Path]) -> dict[str, Path]:
        return index_by_split([path for parent in parents for path in list_subdirectories(parent)], scan.data_version)

    image_parents, mask_parents = _classify_directories(root)
    image_directories = index_subdirectories(image_parents)
    mask_directories = index_subdirectories(mask_parents)
    return {
        split: (directory, mask_directories[split]) if split in mask_directories else None
        for split, directory in image_directories.items()
    }


def _classify_directories(root: Path) -> tuple[list[Path], list[Path]]:
    """Return the subdirectories that are named for images, and those named for masks."""
    directories = list_subdirectories(root)
    masks = [path for path in directories if MASK_WORDS.intersection(split_words(path.name))]
    images = [path for path in directories if IMAGE_WORDS.intersection(split_words(path.name)) and path not in masks]
    return images, masks


def _find_directory_pair(root: Path, scan: FileScan) -> DirectoryPair | None:
    image_candidates, mask_candidates = _classify_directories(root)
    # Directories such as img_idx, or annotations with XML only, have a matching name and no images.
    images = [directory for directory in image_candidates if scan.has_images(directory)]
    masks = [directory for directory in mask_candidates if scan.has_images(directory)]
    if not images or not masks:
        return None
    for kind, directories in (("images", images), ("masks", masks)):
        if len(directories) > 1:
            raise InputError(f"{root}: {' and '.join(path.name for path in directories)} could each hold the {kind}.")
    return images[0], masks[0]


def _find_nested_dataset(root: Path, scan: FileScan) -> Path:
    datasets = _list_nested_datasets(root, scan, _MAX_DATASET_DEPTH)
    if len(datasets) == 1:
        return datasets[0]
    if datasets:
        names = ", ".join(str(path.relative_to(root)) for path in datasets)
        raise InputError(
            f"{root} holds several datasets: {names}. Pass one of them to --data, or repeat --data for each."
        )
    image_directories, _ = _classify_directories(root)
    for directory in image_directories:  # to report frames in unsupported formats, which may be the cause
        scan.list_images(directory)
    if scan.problems:
        raise InputError(f"{scan.problems[0]}.")
    raise InputError(
        f"{root} has no images/ and masks/ directories, and no train/ and test/ directories with them. "
        "For another layout, pass --data a CSV table of image, mask and split, or a YAML file of patterns."
    )


def _list_nested_datasets(root: Path, scan: FileScan, depth: int) -> list[Path]:
    datasets = []
    for directory in list_subdirectories(root):
        if any(_find_directories(directory, scan)):
            datasets.append(directory)
        elif depth > 1:
            datasets += _list_nested_datasets(directory, scan, depth - 1)
    return datasets


def _report_unused_frames(
    directory: Path, used_directories: list[Path], layout: Layout, depth: int = _MAX_DATASET_DEPTH
) -> None:
    """Report the frames beside the directories that are read, such as those of a split with an unknown name."""
    remedy = "Name each split's directory train, val or test, or describe the dataset in a YAML file"
    image_directories, mask_directories = _classify_directories(directory)
    for subdirectory in list_subdirectories(directory):
        if subdirectory in used_directories or not layout.has_images(subdirectory):
            continue
        holds_used_directory = any(path.is_relative_to(subdirectory) for path in used_directories)
        if holds_used_directory and subdirectory in image_directories:
            unused = [path for path in list_directory(subdirectory) if path not in used_directories]
            for path in unused:
                has_frames = layout.has_images(path) if path.is_dir() else layout.is_image(path)
                if has_frames:
                    layout.problems.append(f"{path} is in no split. {remedy}")
        elif holds_used_directory:
            if subdirectory not in mask_directories and depth:
                _report_unused_frames(subdirectory, used_directories, layout, depth - 1)
        elif all(_classify_directories(subdirectory)) or _list_nested_datasets(subdirectory, layout, 1):
            layout.problems.append(f"{subdirectory} holds images and masks that would not be used. {remedy}")
        else:
            layout.notices.append(f"the images in {subdirectory} are not used")


def _read_pairs(directories: DirectoryPair, layout: Layout) -> tuple[dict[str, Path], dict[str, Pair]]:
    """Return all images by name, and the pairs of those that have a mask."""
    image_directory, mask_directory = directories
    images = layout.list_images(image_directory)
    masks = layout.list_images(mask_directory)
    pairs = layout.pair_files(images, masks)
    report_unpaired_masks(set(masks.values()) - {pair.mask for pair in pairs.values()}, layout)
    return images, pairs


def report_unpaired_masks(masks: set[Path], layout: Layout) -> None:
    if masks:
        layout.notices.append(f"{len(masks)} masks have no image and are not used, such as {min(masks)}")


def _select_pairs(names: set[str], images: dict[str, Path], pairs: dict[str, Pair], layout: Layout) -> list[Pair]:
    layout.problems += [f"{images[name]} has no mask" for name in sorted(names & images.keys() - pairs.keys())]
    return [pairs[name] for name in sorted(names & pairs.keys())]


def _read_split_directories(
    root: Path, split_pairs: dict[str, DirectoryPair | None], lists: str | None, layout: Layout
) -> None:
    splits: dict[str, list[Pair]] = {}
    for split, directories in split_pairs.items():
        if layout.data_version == 1 and split == "trainval" and "train" in split_pairs:
            continue
        if directories:
            images, pairs = _read_pairs(directories, layout)
            splits[split] = _select_pairs(set(images), images, pairs, layout)
        else:
            layout.problems.append(f"the {split} split of {root} lacks its directory of images or of masks")
    if "trainval" in splits and "train" in splits:
        known_names = {pair.name for split in ("train", "val") for pair in splits.get(split, [])}
        remaining = [pair for pair in splits.pop("trainval") if pair.name not in known_names]
        if "val" in splits:
            layout.problems += [f"{pair.image} is in trainval, but in neither train nor val" for pair in remaining]
        elif remaining:
            splits["val"] = remaining
    layout.splits = {split.replace("trainval", "train"): pairs for split, pairs in splits.items()}
    if layout.data_version > 1:
        if lists is not None:
            raise ListsNotFoundError(
                f"--lists {lists} cannot be used: the directories of {root} already are its splits."
            )
        _report_conflicting_lists(root, _flatten_pairs(split_pairs.values()), layout)


def _report_conflicting_lists(root: Path, frame_directories: list[Path], layout: Layout) -> None:
    images = {pair.name: pair.image for pairs in layout.splits.values() for pair in pairs}
    split_lists = SplitLists(root, images, frame_directories, layout)
    for split, path in split_lists.select_files(None).items():
        allowed_splits = ("train", "val") if split == "trainval" else (split,)
        allowed_names = {pair.name for name in allowed_splits for pair in layout.splits.get(name, [])}
        if conflicts := (split_lists.read_names(path) & images.keys()) - allowed_names:
            layout.problems.append(
                f"{path} lists {min(conflicts)}, which is in another split's directory; remove the list"
            )


def apply_split_lists(split_lists: SplitLists, lists: str | None, pairs: dict[str, Pair], layout: Layout) -> None:
    """Set `layout.splits` from the split lists in the directory `lists`, or by default from those that are found."""
    images = split_lists.images
    files = split_lists.select_files(lists)
    names = {split: split_lists.read_names(path) for split, path in files.items()}
    for split, listed_names in names.items():
        if not listed_names and split != "val":
            layout.problems.append(f"{files[split]} lists no frame; fill it or remove it")
        missing = sorted(listed_names - images.keys())
        layout.problems += [f"{files[split]} lists {name}, which does not match exactly one image" for name in missing]
    if trainval := names.pop("trainval", None):
        names.setdefault("train", trainval - names.get("val", set()))
        if remaining := trainval - names["train"]:
            names.setdefault("val", remaining)
    unlisted = set(images).difference(*names.values())
    split_lists.report_unread_files(files.values(), unlisted)
    layout.is_official = bool(names)
    if "train" not in names:
        names["train"] = unlisted
    elif unlisted:
        layout.notices.append(f"{len(unlisted)} images are in no list and are not used, such as {min(unlisted)}")
    layout.splits = {split: _select_pairs(listed_names, images, pairs, layout) for split, listed_names in names.items()}
