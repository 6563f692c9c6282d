"""Reading a CSV or TSV table with the columns image, mask and, optionally, split."""

import csv
import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from orchestrator.data.discovery.directories import IMAGE_WORDS, MASK_WORDS, Layout, apply_split_lists
from orchestrator.data.discovery.pairing import Pair, normalize_name, validate_frame_count
from orchestrator.data.discovery.split_lists import SPLIT_WORDS, ListsNotFoundError, SplitLists, read_text
from orchestrator.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv")
NO_SPLIT = ""  # the key of the files whose split is not specified
_COLUMNS = {"image": IMAGE_WORDS, "mask": MASK_WORDS, "split": {"split", "splits", "subset", "partition"}}
_MAX_TITLE_ROWS = 20

_FilesBySplit = dict[str, list[tuple[Path, Path]]]  # the image and mask paths of each split


def resolve_relative_path(file: Path, path_text: str) -> Path:
    """Return the path that `path_text`, as written in `file`, refers to."""
    return Path(os.path.normpath(file.parent / Path(path_text.strip().replace("\\", "/")).expanduser()))


def read_table(path: Path, lists: str | None, data_version: int) -> Layout:
    text = read_text(path)
    row_count = sum(1 for _ in re.finditer(r"\w.*", text)) - 1
    validate_frame_count(row_count, path)  # before the rows are parsed into memory
    header, rows = _read_rows(path, text)
    if "split" not in header:
        _reject_unnamed_split_column(path, len(header), rows.values())
    layout = Layout(data_version)
    files_by_split: _FilesBySplit = defaultdict(list)
    for line_number, row in rows.items():
        cells = dict(zip(header, row, strict=False))
        image = resolve_relative_path(path, cells.get("image", ""))
        mask = resolve_relative_path(path, cells.get("mask", ""))
        if problem := _find_row_problem(cells, image, mask):
            layout.problems.append(f"{path}, line {line_number}: {problem}")
            continue
        split = SPLIT_WORDS.get(cells.get("split", "").lower(), NO_SPLIT)
        files_by_split[split.replace("trainval", "train")].append((image, mask))
    if NO_SPLIT in files_by_split and len(files_by_split) > 1:
        layout.problems += [f"{path} gives no split for {image}" for image, _ in files_by_split.pop(NO_SPLIT)]
    add_named_pairs(files_by_split, layout)
    apply_requested_lists(path, lists, layout)
    return layout


def _reject_unnamed_split_column(path: Path, column_count: int, rows: Collection[list[str]]) -> None:
    """Raise `InputError` if a column has only split names. Ignoring it would silently replace the user's splits."""
    for index in range(column_count):
        if rows and all(index < len(row) and row[index].lower() in SPLIT_WORDS for row in rows):
            raise InputError(f"{path}: column {index + 1} looks like the split. If it is, name it split.")


def _find_row_problem(cells: dict[str, str], image: Path, mask: Path) -> str | None:
    if not cells.get("image") or not cells.get("mask"):
        return "both an image and a mask are required"
    for path in (image, mask):
        if not path.is_file():
            return f"{path} is not a file"
    split = cells.get("split")
    if split and split.lower() not in SPLIT_WORDS:
        return f"the split must be train, val or test, got {split}"
    return None


def _read_rows(path: Path, text: str) -> tuple[list[str], dict[int, list[str]]]:
    """Return the classified header, which may follow a title, and the rows after it by line number."""
    try:
        for delimiter in ",;\t":
            rows = _iterate_rows(text, delimiter)
            for _, cells in islice(rows, _MAX_TITLE_ROWS):
                header = _classify_columns(cells)
                if header.count("image") == 1 and header.count("mask") == 1 and header.count("split") <= 1:
                    return header, dict(rows)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table: {error}.") from None
    raise InputError(f"{path} needs a header row with the columns image, mask and, optionally, split.")


def _iterate_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each row that is not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for line_number, row in enumerate(reader, 1):
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield line_number, cells


def _classify_columns(header: list[str]) -> list[str]:
    """Return the normalized column names, with synonyms replaced by "image", "mask" or "split".

    A synonym counts only if no column has the standard name: `label` next to `mask` is not the mask.
    """
    words = [re.sub(r"(path|file|name)*$", "", re.sub(r"[_\- ]", "", name.lower()), count=1) for name in header]
    standard_names = {word: name for name, synonyms in _COLUMNS.items() if name not in words for word in synonyms}
    return [standard_names.get(word, word) for word in words]


def add_named_pairs(files_by_split: _FilesBySplit, layout: Layout) -> None:
    """Add the files to `layout.splits`, each named by its image's stem, or by its relative path if that repeats.

    With unique stems, the dataset equals one with the same frames in an image and a mask directory.
    """
    layout.is_official = NO_SPLIT not in files_by_split
    for split, files in files_by_split.items():
        masks_by_image: dict[Path, Path] = {}
        for image, mask in files:
            if masks_by_image.setdefault(image, mask) != mask:
                layout.problems.append(f"{image} is listed with two different masks")
        stem_counts = Counter(image.stem for image in masks_by_image)
        root = os.path.commonpath([image.parent for image in masks_by_image] or [Path("/")])
        pairs = []
        for image, mask in masks_by_image.items():
            name = image.stem if stem_counts[image.stem] == 1 else str(image.relative_to(root))
            pairs.append(Pair(name, image, mask))
        layout.splits[split or "train"] = sorted(pairs)


def apply_requested_lists(file: Path, lists: str | None, layout: Layout) -> None:
    """Split the pairs of a table or a description by the directory `lists`, which is relative to that `file`."""
    if lists is None or layout.data_version == 1:
        return
    if layout.is_official:
        raise ListsNotFoundError(f"--lists {lists} cannot be used: {file} already defines the splits.")
    pairs = {}
    for pair in layout.splits["train"]:
        has_extension = pair.name != pair.image.stem
        pairs[normalize_name(pair.name.removesuffix(pair.image.suffix) if has_extension else pair.name)] = pair
    if len(pairs) < len(layout.splits["train"]):
        raise InputError(f"--lists {lists} cannot be used: some images of {file} differ only in their extension.")
    images = {name: pair.image for name, pair in pairs.items()}
    apply_split_lists(SplitLists(file.parent, images, [file.parent], layout), lists, pairs, layout)
