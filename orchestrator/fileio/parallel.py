"""Processing many files in threads, with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from orchestrator.errors import InputError


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result | InputError]:
    """Yield `function(item)` for each item in order, with at most `2 * thread_count` items ahead of the caller.

    An `InputError` is yielded instead of raised, so that the caller can report all invalid items at once.
    """

    def process_item(item: Item) -> Result | InputError:
        try:
            return function(item)
        except InputError as error:
            return InputError(str(error))  # without the traceback, which references the decoded pixels

    # `Executor.map(buffersize=)` would replace this queue, but Python 3.12 lacks it, and the GPU images have 3.12.
    futures: deque[Future[Result | InputError]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            futures.append(pool.submit(process_item, item))
            if len(futures) > 2 * thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
