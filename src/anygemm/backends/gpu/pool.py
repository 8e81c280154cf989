"""Keeps dropped buffers for the next array of their size."""

import gc
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from ...core import memory
from ...core.layout import round_up

#: When a new buffer is needed, idle ones are freed down to this many bytes.
_IDLE_BYTES = 512 << 20


@lru_cache(4096)
def _size_for(nbytes: int, largest: int) -> int:
    """Sixteen sizes to an octave: similar arrays share buffers, and waste at most a sixteenth."""
    return min(round_up(nbytes or 1, max(256, 1 << nbytes.bit_length() >> 5)), largest)


class Buffer:
    """The use of a driver's buffer. Work runs in order, so the next user need not wait."""

    __slots__ = ("__del__", "raw")

    def __init__(self, raw: Any, returns: deque[Any], entry: Any = None) -> None:
        """When it is dropped, `entry` or else `raw` is added to `returns`."""
        self.raw = raw
        # It can run on any thread and inside any other call, so it takes no lock. And it is no
        # Python function, in which a signal's handler could run and its exception be lost.
        self.__del__ = partial(returns.append, entry or raw)


class Pool(ABC):
    """A subclass makes and destroys the driver's own buffers, each of which has a `size`."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        #: More idle bytes to keep, for a workspace that would else be freed and made in each call.
        self.reserve = 0
        #: Each buffer that was dropped, behind the list of `_idle` that it belongs in.
        self._returns: deque[tuple[list[Any], tuple[Any]]] = deque()
        #: By size, the size that was needed least recently first.
        self._idle: dict[int, list[Any]] = {}
        #: In use or idle, each with what returns it. Without this, the collector would release the
        #: buffer of an array that dies in a reference cycle, and the pool would hand it out again.
        self._owned: dict[Any, Callable[[], None]] = {}

    @property
    def held(self) -> int:
        return sum(raw.size for raw in self._owned)

    @property
    def in_use(self) -> int:
        self._collect()
        return self.held - self._idle_bytes()

    def size_for(self, nbytes: int) -> int:
        return _size_for(nbytes, self._largest)

    def reuse(self, size: int) -> Buffer | None:
        """An idle buffer of one of the pool's sizes, if there is one. This needs no shield."""
        if self._returns:
            self._collect()
        buffer, idle = object.__new__(Buffer), self._idle
        # Python runs handlers only at calls and loops, and from here on there are none.
        if size not in idle or not (alike := idle[size]):
            return None
        buffer.raw = raw = alike[-1]
        buffer.__del__ = self._owned[raw]  # type: ignore[assignment]
        del alike[-1], idle[size]
        idle[size] = alike
        return buffer

    def take(self, nbytes: int) -> Buffer:
        size = _size_for(nbytes, self._largest)
        if buffer := self.reuse(size):
            return buffer
        if self._idle_bytes() > _IDLE_BYTES + self.reserve:
            self.trim(_IDLE_BYTES // 2 + self.reserve)
        raw = self._within_limit(size)
        if raw is None:
            self.trim(0)
            raw = self._within_limit(size)
        if raw is None and self._owned:
            # Arrays in dead reference cycles keep their buffers until the collector runs.
            gc.collect()
            self.trim(0)
            raw = self._within_limit(size)
        if raw is None:
            raise memory.exhausted(size, self.held)
        buffer = Buffer(raw, self._returns, (self._idle.setdefault(size, []), (raw,)))
        self._owned[raw] = buffer.__del__
        return buffer

    def trim(self, keep: int) -> None:
        self.reserve = min(self.reserve, keep)
        self._collect()
        excess = self._idle_bytes() - keep
        self._forget()
        for size, alike in list(self._idle.items()):
            if excess <= 0:
                break
            while alike:
                self._destroy(raw := alike.pop())
                del self._owned[raw]
                excess -= size

    def _collect(self) -> None:
        # A handler can run between a loop's own condition and its body, but not within this body.
        while True:
            if not self._returns:
                return
            alike, dropped = self._returns[0]
            alike += dropped
            del self._returns[0]

    def _idle_bytes(self) -> int:
        return sum(size * len(idle) for size, idle in self._idle.items())

    def _within_limit(self, size: int) -> Any | None:
        limit = memory.limit()
        return None if limit and self.held + size > limit else self._create(size)

    @abstractmethod
    def _create(self, size: int) -> Any | None:
        """None if the device has no room."""

    @abstractmethod
    def _destroy(self, raw: Any) -> None: ...

    def _forget(self) -> None:  # noqa: B027
        """Drop every other reference to idle buffers, before some are destroyed."""
