"""What this thread is in the midst of, for the primitives that a block's rules are made of."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class _Running(threading.local):
    #: The block whose op this thread is running, or None.
    block: Any = None
    #: While a graph is being compiled, what takes down its steps.
    recorder: Any = None
    #: While a function that was compiled for our back end runs, how many graphs it has begun.
    graphs: int | None = None


running = _Running()


def primitive(run: F) -> F:
    """Marks a function that launches our kernels, so that a compiled graph calls it as a whole.

    It must write to no argument, return new tensors, and depend on nothing but its arguments.
    """

    @wraps(run)
    def call(*args: Any, **kwargs: Any) -> Any:
        if running.recorder is None:
            return run(*args, **kwargs)
        return running.recorder.call(run, args, kwargs)

    return call  # type: ignore[return-value]
