"""Finding and reading the text files that list the frames of each split."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path, PureWindowsPath

from orchestrator.data.discovery.pairing import (
    IMAGE_SUFFIXES,
    MAX_FRAMES,
    FileScan,
    index_unique_file_names,
    list_directory,
    normalize_name,
    validate_frame_count,
)
from orchestrator.errors import InputError, format_suggestion

MAX_TEXT_BYTES = 2**28
MAX_LIST_DEPTH = 3
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "trainval": "trainval",
}
_LIST_SUFFIXES = {".txt", ".lst", ".list"}
_TEXT_SUFFIXES = _LIST_SUFFIXES | {"", ".csv", ".tsv", ".json", ".yaml", ".yml", ".flist", ".idx"}
_JOINED_WORD = re.compile(r"(sets?|lists?|data|splits?|ids?|idx|files?|names?|images?|imgs?)$")
_SPLIT_HINT = re.compile(r"train|val|test|dev|hold|held|split|fold|imagesets", re.IGNORECASE)


class ListsNotFoundError(InputError):
    """`--lists` names no directory of split lists in this dataset. It may still do so in another."""


def split_words(name: str) -> list[str]:
    return re.split(r"[^a-z]+", name.lower())


def parse_split_name(name: str, data_version: int) -> str | None:
    """Return the split that a file or directory name stands for, as in `train_NUDT`, `testset` or `ValList`."""
    words = split_words(name)
    if data_version > 1:
        words = [word if word in SPLIT_WORDS else _JOINED_WORD.sub("", word) for word in words]
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    if splits == {"train", "val"}:
        return "trainval"
    return splits.pop() if len(splits) == 1 else None


def index_by_split(paths: list[Path], data_version: int) -> dict[str, Path]:
    indexed: dict[str, Path] = {}
    for path in paths:
        split = parse_split_name(path.stem, data_version)
        if split and indexed.setdefault(split, path) != path:
            raise InputError(f"{indexed[split]} and {path.name} could both be the {split} split; keep one.")
    return indexed


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_TEXT_BYTES:,} bytes.")
    try:
        return path.read_text(encoding="utf-8").replace("\ufeff", "")  # concatenated files have several BOMs
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from error


class SplitLists:
    """The split lists of the dataset at `root`, whose frames are `images`."""

    def __init__(
        self, root: Path, images: dict[str, Path], frame_directories: Collection[Path], scan: FileScan
    ) -> None:
        self.root, self.images, self.scan = root, images, scan
        self._by_file_name = index_unique_file_names(images)
        self._text_files = dict(self._find_text_files(root, frame_directories, 0))

    def _find_text_files(
        self, directory: Path, frame_directories: Collection[Path], depth: int
    ) -> Iterator[tuple[Path, list[Path]]]:
        """Yield `directory` and its subdirectories up to the depth limit, each with its text files."""
        is_version_1 = self.scan.data_version == 1
        if is_version_1 and directory in frame_directories:
            return
        # A text file with a frame's name is that frame's annotation.
        entries = [
            path
            for path in list_directory(directory)
            if path.suffix.lower() not in IMAGE_SUFFIXES and (path.stem not in self._by_file_name or not path.suffix)
        ]
        yield directory, [path for path in entries if path.suffix.lower() in _TEXT_SUFFIXES and path.is_file()]
        max_depth = 1 if is_version_1 else MAX_LIST_DEPTH
        if depth < max_depth and directory not in frame_directories:
            for subdirectory in filter(Path.is_dir, entries):
                yield from self._find_text_files(subdirectory, frame_directories, depth + 1)

    def _index_lists(self, paths: list[Path]) -> dict[str, Path]:
        suffixes = {".txt"} if self.scan.data_version == 1 else _LIST_SUFFIXES
        return index_by_split([path for path in paths if path.suffix.lower() in suffixes], self.scan.data_version)

    def select_files(self, requested: str | None) -> dict[str, Path]:
        """Return a list file for each split: from the `requested` directory, or else from the only one that fits."""
        if requested is not None:
            directory = self.root / Path(requested).expanduser()
            if directory.is_dir() and (files := self._index_lists(list_directory(directory))):
                return files
        candidates = {}
        for directory, paths in self._text_files.items():
            if files := self._index_lists(paths):
                candidates[str(directory.relative_to(self.root))] = files
        if requested is not None:
            suggestion = format_suggestion(requested, candidates) if candidates else ""
            raise ListsNotFoundError(f"--lists {requested}: {self.root} has no split lists there. {suggestion}".strip())
        if len(candidates) < 2:
            return next(iter(candidates.values()), {})
        return candidates[self._select_directory(candidates)]

    def _select_directory(self, candidates: dict[str, dict[str, Path]]) -> str:
        """Return the only directory whose lists cover every image, or the first if all have the same lists."""
        splits_by_directory = {
            directory: {split: self.read_names(path) for split, path in files.items()}
            for directory, files in candidates.items()
        }
        first_directory = next(iter(candidates))
        are_identical = all(splits == splits_by_directory[first_directory] for splits in splits_by_directory.values())
        if self.scan.data_version > 1 and are_identical:  # as in PASCAL VOC's Main and Segmentation
            return first_directory
        covering = [
            directory
            for directory, splits in splits_by_directory.items()
            if not set(self.images).difference(*splits.values())
        ]
        if len(covering) != 1:
            raise InputError(f"{self.root} has split lists in {' and '.join(candidates)}. Select one with --lists.")
        self.scan.notices.append(
            f"using the split lists in {self.root / covering[0]}, which cover every image; see --lists"
        )
        return covering[0]

    def read_names(self, path: Path) -> set[str]:
        entries = (line[0].strip().strip('"') for line in re.finditer(r"\S.*", normalize_name(read_text(path))))
        lines = list(islice(entries, MAX_FRAMES + 1))
        validate_frame_count(len(lines), path)
        return set(map(self._resolve_entry, lines))

    def _resolve_entry(self, entry: str) -> str:
        """Return the frame name that is the longest suffix of the path `entry`, or else the file name."""
        if entry in self.images:
            return entry
        path = PureWindowsPath(entry)  # splits at / and at \
        file_names = [path.name, path.stem] if path.suffix.lower() in IMAGE_SUFFIXES else [path.name]
        for file_name in file_names:
            for start in range(len(path.parts)):
                if (name := "/".join([*path.parts[start:-1], file_name])) in self.images:
                    return name
        return self._by_file_name.get(file_names[-1], file_names[-1])

    def report_unread_files(self, used_files: Collection[Path], unassigned: set[str]) -> None:
        """Report the text files that look like a split of the `unassigned` frames, in a form that is not read."""
        if self.scan.data_version == 1 or not unassigned:
            return
        used_directories = {path.parent for path in used_files}
        for directory, paths in self._text_files.items():
            if used_directories and directory not in used_directories:
                continue
            for path in paths:
                if path not in used_files and self._is_split_definition(path, unassigned):
                    self.scan.problems.append(
                        f"{path} looks like a split that would not be used. Save it as train.txt, val.txt or test.txt "
                        "with one name per line, or move it out of the dataset"
                    )

    def _is_split_definition(self, path: Path, unassigned: set[str]) -> bool:
        """Return whether the text file at `path` appears to assign `unassigned` frames to a split."""
        if path.stat().st_size > MAX_TEXT_BYTES:
            return False
        tokens = set(re.findall(r"[^\s,;\"'\[\]{}]+", normalize_name(path.read_text("utf-8", errors="replace"))))
        has_split_column = len({SPLIT_WORDS.get(token.lower().rstrip(":")) for token in tokens} - {None}) > 1
        has_split_name = bool(_SPLIT_HINT.search(str(path.relative_to(self.root))))
        if not has_split_column and not has_split_name:
            return False
        names = set(map(self._resolve_entry, tokens)) & self.images.keys()
        if has_split_column:
            return 2 * len(names & unassigned) > len(unassigned)  # fewer may be numbers in a README
        return 2 * len(names & unassigned) > len(names) and len(names) < len(self.images)
