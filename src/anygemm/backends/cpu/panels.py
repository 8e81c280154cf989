"""Narrow weights as the kernels read them: 16-bit ones, and quantised ones at their stored size.

A panel is 32 columns, for all of K, in one run of memory. Vectors run across it, so every output
has a lane of its own and keeps the order of its sum. The last panel has only the columns that are
left, so nothing is padded.

A panel of a 16-bit weight is row-major. A quantised one is the transpose of its columns' bytes as
GGUF stores them: row i holds byte i of each. One instruction then takes the same field from 32
blocks, and no encoding needs a packer of its own.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ...core import dtypes, interrupts
from ...core.formats import Format
from ...core.layout import Layout
from ...core.problem import Problem
from ...core.quantised import ENCODINGS, Encoding

WIDTH = 32
#: The bytes that are moved at a time.
_SLAB = 1 << 22
_LINE = 64


def _arrange(format: Format, rows: int, cols: int) -> tuple[int, int, int, int]:
    count = rows // format.block[0]
    return 0, WIDTH, WIDTH * count, cols * count


HALVES = Format("panels", (1, WIDTH), arrange=_arrange)
QUANTISED = {
    encoding: Format(f"{name} panels", (encoding.depth, WIDTH), arrange=_arrange, encoding=encoding)
    for name, encoding in ENCODINGS.items()
}
FORMATS = frozenset((HALVES, *QUANTISED.values()))


def describe(problem: Problem) -> str:
    """What `explain` adds for a weight in panels."""
    format = problem.b.format
    return f", b in {format.name}" if format in FORMATS else ""


def pack(columns: np.ndarray, layout: Layout, format: Format) -> tuple[np.ndarray, Layout]:
    """A weight's buffer and layout. `columns` is [N, K] of its type, or its blocks of bytes."""
    layout, nbytes = layout.packed(format)
    # A kernel reads a whole row of a narrow panel too.
    memory = np.empty(nbytes + WIDTH + _LINE, np.uint8)
    start = -memory.ctypes.data % _LINE
    buffer = memory[start : start + nbytes].view(columns.dtype)
    for packed, given in _pairs(buffer, columns):
        packed[...] = given
    return buffer, layout


def columns(buffer: np.ndarray, layout: Layout) -> np.ndarray:
    """What `pack` was given, for the whole weight or for a view of some of its panels."""
    (k, n), encoding = layout.shape[-2:], layout.format.encoding
    shape = (n, k // encoding.depth, encoding.nbytes) if encoding else (n, k)
    found = np.empty(shape, buffer.dtype)
    start = layout.offset * (encoding.nbytes if encoding else 1)
    for packed, given in _pairs(buffer[start : start + found.size], found):
        given[...] = packed
    return found


def values(buffer: np.ndarray, layout: Layout) -> np.ndarray:
    """The K x N values in the layout's type, by NumPy alone."""
    found, encoding = columns(buffer, layout), layout.format.encoding
    return (_decode(found, encoding, layout.dtype) if encoding else found).T


@interrupts.ignoring_float_errors
def _decode(blocks: np.ndarray, encoding: Encoding, dtype: str) -> np.ndarray:
    import gguf

    kind, (n, count, nbytes) = gguf.GGMLQuantizationType[encoding.name.upper()], blocks.shape
    found = gguf.dequantize(blocks.reshape(n, count * nbytes), kind) if count else blocks[..., 0]
    return np.asarray(found, dtypes.NUMPY[dtype])


def _pairs(buffer: np.ndarray, columns: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Views of the same elements of both, as [panel, column, ...], a slab at a time."""
    if not columns.size:
        return
    if columns.itemsize == 2:
        # NumPy has quick loops only for its own types.
        buffer, columns = buffer.view(np.uint16), columns.view(np.uint16)
    n, line, each = len(columns), columns.shape[1:], columns[0].size
    step, whole = max(_SLAB // (WIDTH * each), 1) * WIDTH, n - n % WIDTH
    cuts = [*range(0, whole, step), whole, n]
    for start, stop in pairwise(cuts):
        if width := min(stop - start, WIDTH):
            interrupts.checkpoint()
            packed = buffer[start * each : stop * each].reshape(-1, *line, width)
            yield np.moveaxis(packed, -1, 1), columns[start:stop].reshape(-1, width, *line)
