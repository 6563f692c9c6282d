"""Running a generator that an engine would interleave with others."""

from collections.abc import Callable, Generator


def run_generator[Item, Result](
    generator: Generator[Item, None, Result], on_item: Callable[[Item], None] = lambda item: None
) -> Result:
    """Exhaust `generator`, and return its return value."""
    while True:
        try:
            item = next(generator)
        except StopIteration as stop:
            return stop.value
        on_item(item)
