"""The cap on the memory that anygemm holds on each GPU, and the error for running out."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

from .errors import OutOfMemoryError

VARIABLE = "ANYGEMM_MEMORY_LIMIT"
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([KMGT])(I?))?B?")
override: ContextVar[int | None] = ContextVar("memory limit", default=None)


@lru_cache(maxsize=8)
def parse(text: str, name: str = "the memory limit") -> int:
    """Bytes, from such as "2GiB", "500 MB" or "1000000"."""
    if match := _SIZE.fullmatch(text.strip().upper()):
        number, prefix, binary = match.groups()
        power = " KMGT".index(prefix or " ")
        nbytes = float(number) * (1024 if binary else 1000) ** power
        if math.isinf(nbytes):
            raise ValueError(f"{name} is too large a number; write a size such as 2GiB or 500MB")
        if nbytes >= 1:
            return min(int(nbytes), sys.maxsize)
    raise ValueError(f"{name} is {text!r}; write a size above zero, such as 2GiB or 500MB")


def limit() -> int | None:
    if (nbytes := override.get()) is not None:
        return nbytes
    return parse(text, VARIABLE) if (text := os.environ.get(VARIABLE)) else None


def of_host() -> int:
    """The host's physical memory, or a generous guess on Windows."""
    if sys.platform == "win32":
        return 1 << 38
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def exhausted(wanted: int, in_use: int) -> OutOfMemoryError:
    cap = limit()
    bound = f"the limit of {cap:,} bytes" if cap and in_use + wanted > cap else "the GPU's memory"
    return OutOfMemoryError(
        f"{bound} has no room for {wanted:,} more beside the {in_use:,} in use by anygemm; "
        'drop arrays that are not needed, leave large operands on the host, or pass device="cpu"'
    )


@contextmanager
def limited(nbytes: int) -> Iterator[None]:
    """Stand in for the environment variable."""
    token = override.set(nbytes)
    try:
        yield
    finally:
        override.reset(token)
