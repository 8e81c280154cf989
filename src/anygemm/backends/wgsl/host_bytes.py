"""The host's side of a copy over the bus, which one thread cannot keep up with."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from ...core.layout import ceil_div, round_up

_THREADS = min(os.cpu_count() or 1, 12)
#: The least that is worth waking a thread for.
_SHARE = 2 << 20
_workers = ThreadPoolExecutor(_THREADS, "anygemm-copy")


class HostBytes:
    """A range of the bytes that an array would have if it were row-major. It may be any view.

    A range starts and ends between elements.
    """

    def __init__(self, array: np.ndarray, span: range | None = None) -> None:
        self._array = array.view(f"u{array.itemsize}")
        self._span = range(array.nbytes) if span is None else span
        self.size = len(self._span)

    def __getitem__(self, part: slice) -> "HostBytes":
        return HostBytes(self._array, self._span[part])

    def copy_to(self, flat: np.ndarray) -> None:
        self._in_threads(flat, outward=True)

    def copy_from(self, flat: np.ndarray) -> None:
        self._in_threads(flat, outward=False)

    def _in_threads(self, flat: np.ndarray, outward: bool) -> None:
        share = max(round_up(ceil_div(self.size, _THREADS), 4096), _SHARE)
        helped, mine = [], self
        try:
            while mine.size > share:
                helped.append(_workers.submit(mine[:share]._copy, flat[:share], outward))
                mine, flat = mine[share:], flat[share:]
        except RuntimeError:
            pass  # No thread takes new work once Python has begun to exit.
        try:
            mine._copy(flat, outward)
        finally:
            if helped:
                wait(helped)
        for done in helped:
            done.result()

    def _copy(self, flat: np.ndarray, outward: bool) -> None:
        array, size = self._array, self._array.itemsize
        if array.flags.c_contiguous:
            array = array.reshape(-1)
        for part in _views(array, self._span.start // size, self._span.stop // size):
            dense = flat[: part.nbytes].view(part.dtype).reshape(part.shape)
            np.copyto(*((dense, part) if outward else (part, dense)))
            flat = flat[part.nbytes :]


def _views(array: np.ndarray, start: int, stop: int) -> Iterator[np.ndarray]:
    """Those that hold a range of the elements, counted in row-major order."""
    if start >= stop:
        return
    if array.ndim == 1:
        yield array[start:stop]
        return
    row = array.size // len(array)
    first, last = ceil_div(start, row), stop // row
    if first > last:
        yield from _views(array[last], start % row, stop % row)
        return
    if start % row:
        yield from _views(array[first - 1], start % row, row)
    if first < last:
        yield array[first:last]
    if stop % row:
        yield from _views(array[last], 0, stop % row)
