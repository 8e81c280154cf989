"""The blocks that are open on each thread."""

import threading
from contextlib import ExitStack
from typing import Any


class _Thread(threading.local):
    def __init__(self) -> None:
        #: Each open block, oldest first, with what undoes it.
        self.scopes: dict[Any, ExitStack] = {}


thread = _Thread()


def open_block() -> Any:
    """This thread's latest block, or None."""
    return next(reversed(thread.scopes), None)
