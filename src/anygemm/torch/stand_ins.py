"""What stands in for a few of PyTorch's Python functions on a thread that is inside a block.

Their ops would not show a block enough. They choose their way by the device or change it between
releases, compute with the platform's `pow` or `erf`, or touch a generator with no op at all.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from .threads import open_block

_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    # The fused path is one op, which each device computes in its own way.
    ("torch.backends.mha", "get_fastpath_enabled"): lambda usual: False,
}


@cache
def _switch(usual: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(usual)
    def either(*args: Any, **kwargs: Any) -> Any:
        return ours(usual, *args, **kwargs) if open_block() else usual(*args, **kwargs)

    return either


@contextmanager
def standing_in() -> Iterator[None]:
    """For the whole process, but other threads are passed on to the usual functions."""
    places = [
        (vars(sys.modules[module]), name, ours) for (module, name), ours in _STAND_INS.items()
    ]
    usual = [names[name] for names, name, _ in places]
    try:
        for names, name, ours in places:
            names[name] = _switch(names[name], ours)
        yield
    finally:
        for (names, name, _), function in zip(places, usual, strict=True):
            names[name] = function
