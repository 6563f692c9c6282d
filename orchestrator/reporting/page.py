"""The sections of a report, and rendering them as one offline HTML file."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from orchestrator.analysis.report_files import add_digests
from orchestrator.fileio.table_formats import Rows
from orchestrator.models.erf_schedule import parse_schedule

ACCENT_COLOR, MUTED_COLOR = "#1f5fbf", "#aab2bd"
NARROW_PANEL_INCHES = (3.7, 3.1)  # three fit in the page's width
_DEFAULT_PANEL_INCHES = (4.6, 3.1)
_PLOT_STYLE = {
    "text.parse_math": False,  # a `$` in a dataset's name is not markup
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=[ACCENT_COLOR, "#e0731c", "#2a9d6f", "#9a4fb5", "#c9353d", "#5d6672"]),
}

RFONET_PAPER = 'the RFONet paper ("Effective Receptive Field Ordering Matters for Infrared Small Target Detection")'
S2CPNET_PAPER = 'the S²CPNet paper ("Rethinking Representations for Cross-Domain Infrared Small Target Detection")'


@dataclass
class Section:
    """With an `export_name`, the `table` is also written to files of that name."""

    title: str
    note: str
    table: Rows = ()
    export_name: str | None = None
    plots: list[str] = field(default_factory=list)  # base64 PNGs
    frames: list[str] = field(default_factory=list)  # base64 PNGs

    @contextmanager
    def add_plot(
        self, panel_count: int = 1, panel_inches: tuple[float, float] = _DEFAULT_PANEL_INCHES
    ) -> Iterator[Any]:
        """Yield a row of axes, and append their figure to `plots` on exit."""
        width, height = panel_inches
        buffer = io.BytesIO()
        with matplotlib.rc_context(_PLOT_STYLE):  # type: ignore[arg-type]
            figure = Figure((panel_count * width, height), dpi=150, layout="constrained")
            yield figure.subplots(1, panel_count, squeeze=False)[0]
            figure.savefig(buffer, format="png")
        self.plots.append(base64.b64encode(buffer.getvalue()).decode())


def render_page(
    title: str,
    headline: str,
    call: str | None,
    protocol: str,
    sections: Sequence[Section],
    table_contents: Iterable[bytes] = (),
) -> bytes:
    """Return the HTML. The verdict's `call` colors the headline. The page gets the digests of `table_contents`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    text = environment.get_template("page.html").render(
        title=title,
        headline=headline,
        call=call,
        protocol=protocol,
        sections=sections,
        build_schedule_line=_build_schedule_line,
    )
    return add_digests(text.encode(errors="replace"), table_contents)


def _build_schedule_line(text: str) -> dict[str, Any] | None:
    """Return the width and points of an inline SVG, or None if `text` is not an ERF schedule.

    Higher levels are drawn lower, as in diagrams of multigrid cycles.
    """
    if not text.replace("-", "").replace("/", "").isdecimal():
        return None
    levels = [level for stage in parse_schedule(text) for level in stage]
    return {
        "width": 7 * len(levels) + 1,
        "points": [(4 + 7 * index, 3 + 4 * level) for index, level in enumerate(levels)],
    }
