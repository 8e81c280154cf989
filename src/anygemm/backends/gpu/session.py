"""The one way in to a GPU: each use of its driver or of its state is inside `with gpu.session`."""

import threading
from contextlib import AbstractContextManager
from typing import Any

from ...core import interrupts

Context = AbstractContextManager[Any]


class Session:
    """Keeps out other threads and signal handlers, and is re-entrant.

    The outermost use enters the driver's context.
    """

    def __init__(self, context: Context, lock: "threading.RLock") -> None:
        self._context = context
        self._lock = interrupts.Lock(lock)
        self._depth = 0

    def __enter__(self) -> None:
        self._lock.__enter__()
        try:
            if not self._depth:
                self._context.__enter__()
        except BaseException:
            self._lock.__exit__(None, None, None)
            raise
        self._depth += 1

    def __exit__(self, *failure: Any) -> None:
        self._depth -= 1
        try:
            if not self._depth:
                self._context.__exit__(*failure)
        finally:
            self._lock.__exit__(None, None, None)
