"""Arrays larger than one binding, kept as one long run of elements over several buffers.

Views work as on any array. A kernel can use a view that lies within one page, and anything else
is copied in parts that do.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...core.backend import Tensor
from ...core.errors import OutOfMemoryError
from ...core.layout import Layout, ceil_div
from ..gpu.pool import Buffer


class Pages(NamedTuple):
    buffers: list[Buffer]
    #: The bytes in each but the last.
    size: int


def runs(buffer: Buffer | Pages, start: int, count: int) -> Iterator[tuple[Buffer, int, slice]]:
    """A range of bytes, as each buffer, where it starts there, and its part of the range."""
    if not isinstance(buffer, Pages):
        buffer = Pages([buffer], start + count + 1)
    size = buffer.size
    for page in range(start // size, ceil_div(start + count, size)):
        low, high = max(start, page * size), min(start + count, (page + 1) * size)
        yield buffer.buffers[page], low - page * size, slice(low - start, high - start)


def page_size(layout: Layout, largest: int) -> int:
    """A quantised weight is cut only between runs of 32 columns, so its pages hold whole runs."""
    run = layout._replace(shape=(layout.shape[0], 32)).footprint()
    if run > largest or layout.strides[0] != layout.format.block[1]:
        raise OutOfMemoryError(f"its columns are too long for buffers of {largest:,} bytes")
    return largest // run * run


def _length(tensor: Tensor) -> int:
    """A page's, in the units of the strides."""
    return int(tensor.buffer.size) // tensor.layout.format.itemsize(tensor.layout.dtype)


def reach(tensor: Tensor) -> Tensor | None:
    """The view within its one buffer, or None if it spans several."""
    if type(tensor.buffer) is not Pages:
        return tensor
    layout = tensor.layout
    length, (low, high) = _length(tensor), layout.span()
    page = low // length
    if high > (page + 1) * length:
        return None
    inside = layout._replace(offset=layout.offset - page * length)
    return Tensor(tensor.backend, tensor.buffer.buffers[page], inside)


def _cut(tensor: Tensor) -> tuple[int, int]:
    """The slowest axis, and the index there that holds the middle one of the pages' borders."""
    layout = tensor.layout
    axis = next(axis for axis in layout.memory_order() if layout.shape[axis] > 1)
    length, (low, high) = _length(tensor), layout.span()
    border = (low // length + (high - 1) // length + 1) // 2 * length
    size, stride = layout.shape[axis], layout.strides[axis]
    index = min(max((border - low) // abs(stride), 1), size - 1)
    return axis, index if stride > 0 else size - index


def pairs(source: Tensor, target: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Cut a copy into copies from one buffer to one buffer."""
    near, far = reach(source), reach(target)
    if near and far:
        yield near, far
        return
    axis, middle = _cut(target if near else source)
    for half in slice(middle), slice(middle, None):
        key = (*[slice(None)] * axis, half)
        yield from pairs(*(x.view(x.layout.select(key)) for x in (source, target)))
