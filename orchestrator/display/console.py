"""Terminal output: results go to standard output, and the rest to standard error. No text is parsed as markup."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table

from orchestrator.analysis.units import UNITS
from orchestrator.fileio.table_formats import Rows

stdout_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_LEFT_ALIGNED_HEADINGS = (
    "schedule",
    "state",
    "target",
    "sources",
    "model",
    "candidate",
    "role",
    "result",
    "id",
    "sweep",
)


def print_table(rows: Rows) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in rows[0]:
        table.add_column(heading, justify="left" if heading in _LEFT_ALIGNED_HEADINGS else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(str, row.values()))
    # The table keeps its full width on a narrow terminal, because a truncated schedule or score would be misread.
    table.width = Measurement.get(stdout_console, stdout_console.options.update(max_width=1000), table).maximum
    stdout_console.print(table, crop=False, width=table.width)


def format_scores(scores: Mapping[str, Any]) -> str:
    return "   ".join(f"{unit.heading}: {scores[name] * unit.factor:.2f}" for name, unit in UNITS.items())
