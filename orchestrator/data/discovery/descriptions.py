"""Reading a YAML description of a dataset: where its images and masks are, and how its masks are encoded."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.data.discovery.directories import Layout, find_layout, report_unpaired_masks
from orchestrator.data.discovery.pairing import IMAGE_SUFFIXES, MAX_FRAMES, validate_frame_count
from orchestrator.data.discovery.tables import (
    NO_SPLIT,
    add_named_pairs,
    apply_requested_lists,
    read_table,
    resolve_relative_path,
)
from orchestrator.data.masks import MaskEncoding
from orchestrator.errors import InputError, format_suggestion
from orchestrator.fileio.yaml_loader import read_yaml

DESCRIPTION_SUFFIXES = (".yaml", ".yml")
_WILDCARDS = {"**/": "((?:[^/]+/)*)", "*": "([^/]*)", "?": "([^/])"}


class _Patterns(BaseModel):
    model_config = ConfigDict(extra="forbid")
    images: str
    masks: str


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    folder: str | None = None
    table: str | None = None
    images: str | None = None
    masks: str | None = None
    train: _Patterns | None = None
    val: _Patterns | None = None
    test: _Patterns | None = None
    mask_threshold: float | None = None
    mask_invert: bool | None = None
    mask_ignore: float | None = None

    def get_split_patterns(self) -> dict[str, _Patterns]:
        patterns_by_split = {"train": self.train, "val": self.val, "test": self.test}
        return {split: patterns for split, patterns in patterns_by_split.items() if patterns}


def read_description(path: Path, lists: str | None, data_version: int) -> Layout:
    description = _parse_description(path)
    has_location = bool(description.folder or description.table)
    # `lists` is relative to the description if it exists there, and otherwise to the directory or the table.
    if lists is not None and has_location and (path.parent / lists).is_dir() and data_version > 1:
        lists = str(path.parent / lists)
    if description.folder:
        layout = find_layout(resolve_relative_path(path, description.folder), lists, data_version)
    elif description.table:
        layout = read_table(resolve_relative_path(path, description.table), lists, data_version)
    else:
        layout = Layout(data_version)
        patterns_by_split = description.get_split_patterns()
        if not patterns_by_split:
            patterns_by_split = {NO_SPLIT: _Patterns(images=str(description.images), masks=str(description.masks))}
        files = {split: _pair_by_patterns(path, patterns, layout) for split, patterns in patterns_by_split.items()}
        add_named_pairs(files, layout)
        apply_requested_lists(path, lists, layout)
    layout.mask_encoding = MaskEncoding(description.mask_threshold, description.mask_invert, description.mask_ignore)
    return layout


def _parse_description(path: Path) -> _Description:
    try:
        content = read_yaml(path)
        if isinstance(content, dict):
            _validate_keys(content)
        description = _Description.model_validate(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"])) or "top level"
        raise InputError(f"{path}: {key_path}: {first_error['msg']}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    alternatives = [
        description.folder,
        description.table,
        description.images or description.masks,
        description.get_split_patterns(),
    ]
    if sum(map(bool, alternatives)) != 1 or bool(description.images) != bool(description.masks):
        raise InputError(
            f"{path} must have exactly one of: folder; table; images and masks; or images and masks under each split."
        )
    return description


def _validate_keys(keys: Iterable[str]) -> None:
    for key in keys:
        if key not in _Description.model_fields:
            suggestion = format_suggestion(key, _Description.model_fields)
            raise InputError(f"{key} is not a key of a dataset description. {suggestion}")


def _pair_by_patterns(description_path: Path, patterns: _Patterns, layout: Layout) -> list[tuple[Path, Path]]:
    """Return each image with its mask, which is the one whose wildcards match the same text."""
    images = _expand_pattern(description_path, patterns.images, layout)
    masks = _expand_pattern(description_path, patterns.masks, layout)
    mask_paths = set(masks.values())  # `*.png` also matches `*_mask.png`
    images = {key: image for key, image in images.items() if image not in mask_paths}
    if not images:
        raise InputError(f"{description_path}: no image matches {patterns.images}.")
    layout.problems += [
        f"{image} has no mask that matches {patterns.masks}" for key, image in images.items() if key not in masks
    ]
    report_unpaired_masks({mask for key, mask in masks.items() if key not in images}, layout)
    return [(image, masks[key]) for key, image in images.items() if key in masks]


def _expand_pattern(description_path: Path, pattern: str, layout: Layout) -> dict[tuple[str, ...], Path]:
    """Return the image files that match `pattern`, keyed by the text that its wildcards match."""
    glob_pattern, regex = _compile_pattern(description_path.parent, pattern)
    names = sorted(islice(glob.iglob(glob_pattern, recursive=True), 2 * MAX_FRAMES + 1))  # noqa: PTH207
    validate_frame_count(len(names) // 2, pattern)
    matches = {name: regex.fullmatch(name) for name in names if layout.is_image(Path(name))}
    image_stems = {Path(name).with_suffix("") for name in matches}
    other_paths = [path for path in map(Path, names) if path.with_suffix("") not in image_stems]
    layout.report_skipped_files([path for path in other_paths if path.is_file()])
    files: dict[tuple[str, ...], Path] = {}
    for name, match in matches.items():
        if match:
            # A wildcard that matches the extension does not identify the frame.
            key = tuple(text for text in match.groups() if f".{text.lower().lstrip('.')}" not in IMAGE_SUFFIXES)
            if files.setdefault(key, Path(name)) != Path(name):
                layout.problems.append(f"{files[key]} and {name} have the same name; keep one")
    return files


def _compile_pattern(base_directory: Path, pattern: str) -> tuple[str, re.Pattern[str]]:
    """Return `pattern` as an absolute glob pattern, and as a regular expression with a group for each wildcard."""
    normalized = os.path.normpath(Path(pattern.replace("\\", "/")).expanduser())
    parts = re.split(r"(\*\*/|\*|\?)", normalized)  # literal text at even indices, wildcards at odd indices
    if not Path(pattern).expanduser().is_absolute():
        parts[0] = f"{base_directory}/{parts[0]}"
    glob_pattern = "".join(part if index % 2 else glob.escape(part) for index, part in enumerate(parts))
    regex = "".join(_WILDCARDS[part] if index % 2 else re.escape(part) for index, part in enumerate(parts))
    return glob_pattern, re.compile(regex, re.DOTALL)
