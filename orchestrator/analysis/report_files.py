"""The files of a report: their names, and how they are recognized by content."""

import html
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from orchestrator.experiment.directory import REPORT_FILE, TABLES_DIRECTORY
from orchestrator.fileio.ownership import OutputDirectory, compute_digest, get_fallback_name
from orchestrator.fileio.storage import Storage
from orchestrator.fileio.table_formats import FORMATS, Rows
from orchestrator.fileio.text_damage import is_damaged_text

DIAGNOSTICS_TABLES = ("sizes", "noise")
TABLES = ("verdict", "leaderboard", *DIAGNOSTICS_TABLES)

_PAGE_START = (
    b'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    b'<meta name="viewport" content="width=device-width, initial-scale=1">\n<link rel="icon" href="data:,">\n<title>'
)
_CHECKSUM_COMMENT = re.compile(rb"<!-- orchestrator sha256:(\w+) -->\n")
_TABLE_DIGEST_COMMENT = re.compile(rb"<!-- table sha256:(\w+) -->\n")

# Pages of release 0.1.0 have no digests. They are recognized by their markup and the digest of their style and script.
_V1_PAGE = re.compile(
    re.escape(_PAGE_START) + rb"[^<]*</title>\n(<style>[^<]*</style>)\n</head>\n<body>\n<h1>[^<]*</h1>\n"
    rb'<p class="verdict [^<]*</p>\n<p class="note">[^<]*</p>\n'
    rb'(?:<section>\n<h2>[^<]*</h2>\n<p class="note">[^<]*</p>\n'
    rb'(?:<div class="scroll"><table [^\n]*\n<thead>[^\n]*\n<tbody>\n(?:<tr>[^\n]*\n)*</tbody></table></div>\n)?'
    rb"(?:<img [^>]*>)*</section>\n)*(<script>.*</script>)\n</body>\n</html>",
    re.DOTALL,
)
_V1_STYLE_AND_SCRIPT_DIGEST = "9d9614706a97d8c401552622f338fa49b467283f3af33133025a4f80d131d6a7"
# Every table file of release 0.1.0 has this phrase. Later ones must not, or their edits could go unnoticed.
_V1_PROTOCOL_PHRASE = b"no test frame took part in any choice"


def add_digests(page: bytes, table_contents: Iterable[bytes]) -> bytes:
    """Return `page` with the digests of its table files and of itself, so that all are recognized with no manifest."""
    for content in table_contents:
        page = _append_comment(page, f"table sha256:{compute_digest(content)}")
    return _append_comment(page, f"orchestrator sha256:{compute_digest(page)}")


def _append_comment(page: bytes, comment: str) -> bytes:
    start, closing_tag, end = page.rpartition(b"</body>")
    return start + f"<!-- {comment} -->\n".encode() + closing_tag + end


class ReportDirectory(OutputDirectory):
    """The directory of the page `page_name` and its tables."""

    def __init__(self, location: Path | Storage, page_name: str = REPORT_FILE, in_sweep: bool = False) -> None:
        super().__init__(location, in_sweep)
        self.page_name = page_name
        page = self.read_file(page_name) or b""
        self._table_digests: list[bytes] = []
        self._v1_tables: dict[str, bytes] = {}
        if _has_valid_checksum(page):
            self._table_digests = _TABLE_DIGEST_COMMENT.findall(page)
        elif _is_v1_page(page):
            # The table files of release 0.1.0, CSV included, hold the texts of the page, and can be reproduced from it.
            self._v1_tables = self.render_tables(*_parse_v1_tables(page))

    def get_table_names(self, *tables: str) -> list[str]:
        """Return the relative name of each of `tables` in each format."""
        directory = TABLES_DIRECTORY
        if self.page_name != REPORT_FILE:
            directory = f"{PurePosixPath(self.page_name).stem}-{TABLES_DIRECTORY}"
        return [f"{directory}/{table}.{extension}" for table in tables for extension in FORMATS]

    def render_tables(self, tables: Mapping[str, Rows], protocol: str) -> dict[str, bytes]:
        """Return the content of each of `tables` in each format, by relative name."""
        files = {}
        for table, rows in tables.items():
            for name, format_table in zip(self.get_table_names(table), FORMATS.values(), strict=True):
                files[name] = format_table(rows, protocol).encode(errors="replace")
        return files

    def write_report(self, files: Mapping[str, bytes]) -> str:
        """Write `files`, delete the tables of an earlier report that are not among them, and return the page's name."""
        obsolete_names = [name for name in self.get_table_names(*TABLES) if name not in files]
        return self.write_files(files, obsolete_names)[self.page_name]

    def list_outputs(self) -> list[str]:
        """Return the names of the page and the tables that exist and do not belong to the user."""
        names = [self.page_name, *self.get_table_names(*TABLES)]
        return [name for name in (*names, *map(get_fallback_name, names)) if self.has_output(name)]

    def is_recognized(self, name: str, content: bytes, new_content: bytes | None) -> bool:
        if name.lower().endswith(".html"):
            return _has_valid_checksum(content) or _is_v1_page(content)
        if self._table_digests:
            return compute_digest(content).encode() in self._table_digests
        if name in self._v1_tables:
            return content == self._v1_tables[name]
        return self.in_sweep and self.page_name not in self.manifest and _V1_PROTOCOL_PHRASE in content

    def is_damaged(self, name: str, content: bytes, new_content: bytes | None) -> bool:
        if name.lower().endswith(".html"):
            is_truncated = _PAGE_START.startswith(content[: len(_PAGE_START)]) and b"</html>" not in content
            return is_truncated or is_damaged_text(content)
        return is_damaged_text(content, self._v1_tables.get(name)) or is_damaged_text(content, new_content)


def _has_valid_checksum(page: bytes) -> bool:
    match = _CHECKSUM_COMMENT.search(page)
    return match is not None and match[1].decode() == compute_digest(page.replace(match[0], b"", 1))


def _is_v1_page(page: bytes) -> bool:
    match = _V1_PAGE.fullmatch(page)
    return match is not None and compute_digest(match[1] + match[2]) == _V1_STYLE_AND_SCRIPT_DIGEST


def _parse_v1_tables(page: bytes) -> tuple[dict[str, Rows], str]:
    """Return the exported tables of a page of release 0.1.0, and its protocol."""
    text = page.decode(errors="replace")
    tables: dict[str, Rows] = {}
    for name, markup in re.findall(r'<table id="table-(\w+)">(.*?)</table>', text, re.DOTALL):
        headings = _find_texts('<button title="Sort">', markup)
        rows = [dict(zip(headings, _find_texts("<td>", row), strict=False)) for row in markup.split("<tr>")[2:]]
        if name in TABLES and rows:
            tables[name] = rows
    return tables, _find_texts('<p class="note">', text)[0]


def _find_texts(opening_tag: str, markup: str) -> list[str]:
    return [html.unescape(text) for text in re.findall(f"{opening_tag}([^<]*)", markup)]
