"""Tables as CSV, Markdown and LaTeX. CSV gets the cells' values, the others their text. All text is escaped."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

CsvValue = str | int | float | None


@dataclass(frozen=True)
class Cell:
    """A formatted `text`, and the unrounded `values` that it shows, by the name of their CSV column."""

    text: str
    values: Mapping[str, CsvValue]

    def __str__(self) -> str:
        return self.text


# The cells by heading. A string is both its text and its value, and its heading is the name of its CSV column.
Row = Mapping[str, str | Cell]
Rows = Sequence[Row]

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?(e[-+]?\d+)?")
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "σ": r"$\sigma$",
    "\n": " ",
}


def escape_csv(text: str) -> str:
    """Return `text`, after an apostrophe if a spreadsheet would evaluate it as a formula."""
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#!|$~])", r"\\\1", " ".join(text.splitlines()))


def escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX_ESCAPES))


def format_csv(rows: Rows, protocol: str) -> str:
    """Return the values of `rows`, with `protocol` as the last column. None becomes an empty field."""
    records = [_get_csv_values(row) for row in rows]
    lines: list[list[CsvValue]] = [[*records[0], "protocol"]]
    lines += [[*record.values(), protocol] for record in records]
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for line in lines:
        writer.writerow(escape_csv(value) if isinstance(value, str) else value for value in line)
    return buffer.getvalue()


def format_markdown(rows: Rows, protocol: str) -> str:
    lines = [f"| {' | '.join(map(escape_markdown, texts))} |" for texts in _get_text_lines(rows)]
    separator = "|" + "---|" * len(rows[0])
    return "\n".join([lines[0], separator, *lines[1:], "", escape_markdown(protocol), ""])


def format_latex(rows: Rows, protocol: str) -> str:
    lines = [" & ".join(map(escape_latex, texts)) + r" \\" for texts in _get_text_lines(rows)]
    opening = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(protocol)}}}",
        rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}",
    ]
    closing = [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join([*opening, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", *closing])


def _get_csv_values(row: Row) -> dict[str, CsvValue]:
    values: dict[str, CsvValue] = {}
    for heading, cell in row.items():
        if isinstance(cell, Cell):
            values.update(cell.values)
        else:
            values[heading] = cell
    return values


def _get_text_lines(rows: Rows) -> list[list[str]]:
    """Return the headings, and then the texts of each row."""
    return [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]


FORMATS = {"csv": format_csv, "md": format_markdown, "tex": format_latex}
