"""Dataset notices and progress bars, on standard error."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn

from orchestrator.data.dataset import Dataset
from orchestrator.display.console import stderr_console
from orchestrator.durations import format_duration

_LOG_INTERVAL_SECONDS = 30
_MAX_NOTICES_PER_DATASET = 6


def print_dataset_notices(datasets: Sequence[Dataset], other_notices: Sequence[str] = ()) -> None:
    for notice in other_notices:
        stderr_console.print(f"Note: {notice}.")
    if any(dataset.synthetic for dataset in datasets):
        stderr_console.print(
            "Note: these are built-in synthetic scenes, not real infrared frames. Pass your own dataset with --data."
        )
    for dataset in datasets:
        for notice in dataset.notices[:_MAX_NOTICES_PER_DATASET]:
            stderr_console.print(f"Note: {notice}.")
        if len(dataset.notices) > _MAX_NOTICES_PER_DATASET:
            stderr_console.print(f"Note: `orchestrator data check` shows all {len(dataset.notices)} notices.")


@contextmanager
def show_status_bar(quiet: bool) -> Iterator[Callable[[str, float | None], None]]:
    """Yield `update_bar(text, completed_fraction)`, which draws a bar on a terminal, and periodic lines in a log."""
    is_live = stderr_console.is_terminal and not quiet
    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    last_log_time = time.monotonic()
    with Progress(*columns, console=stderr_console, transient=True, disable=not is_live, refresh_per_second=2) as bar:
        task_id = bar.add_task("", total=1)

        def update_bar(text: str, completed_fraction: float | None) -> None:
            nonlocal last_log_time
            bar.update(task_id, description=text, completed=completed_fraction or 0)
            if not is_live and not quiet and time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
                stderr_console.print(text)
                last_log_time = time.monotonic()

        yield update_bar


@contextmanager
def show_counter(
    label: str, total: int | None, quiet: bool, max_seconds: float = math.inf
) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the current count, for work that ends at `total` or after `max_seconds`."""
    start_time = time.monotonic()
    start_count: int | None = None  # above 0 in a resumed run
    with show_status_bar(quiet) as update_bar:

        def update_count(count: int) -> None:
            nonlocal start_count
            if start_count is None:
                start_count = count - 1
            elapsed = time.monotonic() - start_time
            remaining_seconds = max_seconds - elapsed
            progress = str(count)
            if total:
                remaining_seconds = min(remaining_seconds, (total - count) * elapsed / (count - start_count))
                progress += f" of {total}"
            remaining_seconds = max(0.0, remaining_seconds)
            text = f"{label}: {progress}, {format_duration(remaining_seconds)} left"
            update_bar(text, elapsed / (elapsed + remaining_seconds))

        yield update_count
