"""Messages that are neither results nor errors. They go to standard error, where a progress bar makes room for them."""

import sys


def print_notice(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr, flush=True)
