"""Listing image files, and matching them to mask files by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from orchestrator.data.frames import DATA_VERSION
from orchestrator.errors import InputError

MAX_FRAMES = 1_000_000
_VERSION_1_SUFFIXES = {".png", ".bmp", ".jpg", ".jpeg", ".tif", ".tiff"}
IMAGE_SUFFIXES = _VERSION_1_SUFFIXES | {
    ".pgm",
    ".ppm",
    ".pnm",
    ".pbm",
    ".pfm",
    ".webp",
    ".gif",
    ".jp2",
    ".tga",
    ".avif",
}
# Formats that contain frames but cannot be decoded. Skipping them would lose data.
UNSUPPORTED_SUFFIXES = {
    *(".npy", ".npz", ".raw", ".bin", ".dat", ".mat", ".h5", ".hdf5", ".fits", ".fit", ".exr", ".dcm", ".dng", ".heic"),
    *(".seq", ".csq", ".ats", ".ptw", ".img", ".jxl", ".mp4", ".avi", ".mov", ".mkv", ".wmv"),
}
_SIDECAR_SUFFIXES = {".xml", ".txt", ".json", ".csv", ".yaml", ".yml", ".md", ".db", ".ini", ".cache", ".lst"}
_MASK_ENDING = re.compile(r"[_\-.](pixels0|masks?|labels?|gt|seg)$", re.IGNORECASE)


class Pair(NamedTuple):
    name: str
    image: Path
    mask: Path


@dataclass
class FileScan:
    """Collects the problems and notices from reading files under the rules of `data_version`."""

    data_version: int = DATA_VERSION
    notices: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def is_image(self, path: Path) -> bool:
        return path.suffix.lower() in (_VERSION_1_SUFFIXES if self.data_version == 1 else IMAGE_SUFFIXES)

    def walk_files(self, directory: Path) -> Iterator[Path]:
        """Return the files in and below `directory`. Data version 1 does not read subdirectories."""
        return iter(list_directory(directory)) if self.data_version == 1 else walk_files(directory)

    def has_images(self, directory: Path) -> bool:
        return any(map(self.is_image, self.walk_files(directory)))

    def list_images(self, directory: Path) -> dict[str, Path]:
        """Return the images in and below `directory`, each under its relative path without the extension."""
        images: dict[str, Path] = {}
        other_files = []
        prefix_length = len(directory.parts)
        for path in self.walk_files(directory):
            if not self.is_image(path):
                other_files.append(path)
                continue
            name = normalize_name("/".join([*path.parts[prefix_length:-1], path.stem]))
            if images.setdefault(name, path) != path:
                self.problems.append(f"{images[name]} and {path.name} have the same name; keep one")
            validate_frame_count(len(images), directory)
        image_stems = {path.with_suffix("") for path in images.values()} if other_files else set()
        self.report_skipped_files([path for path in other_files if path.with_suffix("") not in image_stems])
        return images

    def report_skipped_files(self, paths: list[Path]) -> None:
        if self.data_version == 1:
            return
        unknown_files = []
        for path in paths:
            if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
                self.problems.append(
                    f"{path} is in a format that cannot be read; convert it to PNG or TIFF, or move it"
                )
            elif path.suffix.lower() not in _SIDECAR_SUFFIXES:
                unknown_files.append(path)
        if unknown_files:
            self.notices.append(
                f"{len(unknown_files)} files are not images and are not used, such as {unknown_files[0]}"
            )

    def pair_files(self, images: dict[str, Path], masks: dict[str, Path]) -> dict[str, Pair]:
        """Return the pairs by name. Images without a mask are omitted: only the caller knows if they are required.

        A mask has its image's relative path, or else its file name where no other image has that name.
        """
        by_file_name = index_unique_file_names(images)
        matched = {name: path for name, path in masks.items() if name in images}
        for mask_name, path in masks.items():
            if mask_name in images:
                continue
            name = _MASK_ENDING.sub("", mask_name)
            if name not in images:
                exact_match = by_file_name.get(PurePosixPath(mask_name).name)
                name = exact_match or by_file_name.get(PurePosixPath(name).name, name)
            if matched.setdefault(name, path) != path:
                self.problems.append(f"{matched[name]} and {path} are both masks of {name}; keep one")
        return {name: Pair(name, image, matched[name]) for name, image in images.items() if name in matched}


def index_unique_file_names(images: dict[str, Path]) -> dict[str, str]:
    """Map the last component of each name to the whole name, where no other name ends in it."""
    file_names = {name: name.rpartition("/")[2] for name in images}
    counts = Counter(file_names.values())
    return {file_name: name for name, file_name in file_names.items() if counts[file_name] == 1}


def list_directory(directory: Path) -> list[Path]:
    """Return the entries in order, without hidden files and the resource forks of macOS."""
    paths = list(islice(directory.iterdir(), 3 * MAX_FRAMES + 3))  # a frame may have a mask and an XML file beside it
    validate_frame_count(len(paths) // 3, directory)
    return sorted((path for path in paths if not path.name.startswith((".", "__MACOSX"))), key=str)


def list_subdirectories(directory: Path) -> list[Path]:
    return [path for path in list_directory(directory) if path.suffix.lower() not in IMAGE_SUFFIXES and path.is_dir()]


def walk_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files in and below `directory`. Symbolic links are followed, except those to an ancestor."""
    resolved = directory.resolve()
    if any(ancestor.is_relative_to(resolved) for ancestor in ancestors):
        return
    for path in list_directory(directory):
        if path.suffix.lower() not in IMAGE_SUFFIXES and path.is_dir():
            yield from walk_files(path, (*ancestors, resolved))
        else:
            yield path


def validate_frame_count(frame_count: int, source: object) -> None:
    if frame_count > MAX_FRAMES:
        raise InputError(f"{source} exceeds the limit of {MAX_FRAMES:,} frames.")


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC. macOS stores file names decomposed, while split lists are usually composed."""
    return unicodedata.normalize("NFC", name)
