"""Works through memory-mapped arrays without holding their pages.

Reading one value maps the pages round it too, so a few columns of a matrix can make its whole file
resident. Under a memory limit each block is therefore copied out a window at a time, and each
window is given back before the next.
"""

import hashlib
import mmap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ...array import Packed, wrap
from ...backends.cpu.device import Cpu
from ...core import host, memory
from ...core.backend import Tensor
from ...device import Device
from ...runtime import dispatch
from ...runtime.arguments import Call
from ...runtime.operands import Operand
from ...runtime.search import ranked
from ...runtime.streaming import LARGEST_BUDGET, Progress

_WINDOW = 4 << 20
#: The most that Linux maps for one fault, with pages of 4 KiB.
_HUGE_PAGE = 2 << 20
_LARGEST_SLAB = 256 << 20


class _Files(Cpu):
    """Where the operands lie. To a product it is another device, which it asks for each block."""

    def download(self, tensor: Tensor) -> np.ndarray:
        block = super().download(tensor)
        return block if host.is_plain(block) and not memory.limit() else _load(block)


_FILES = _Files()


def stand_in(array: np.ndarray) -> np.ndarray:
    """The array's layout, to check a call with. The check would copy a swapped or unaligned one."""
    if host.is_plain(array):
        return array
    native = array.dtype.newbyteorder("=")
    return np.ndarray(array.shape, native, _map_of(array), strides=array.strides)


def multiply(
    call: Call,
    arrays: Mapping[str, np.ndarray],
    out: np.ndarray,
    device: Device,
    progress: Progress,
) -> None:
    """Run a call that was checked with the stand-ins of `arrays`, which are dense.

    An operand that is not among them is packed, and stays where it is.
    """

    def after_block(done: int, total: int) -> None:
        release(out)
        progress(done, total)

    inputs = {
        role: Tensor(_FILES, arrays[role].ravel("K"), x.layout) if role in arrays else x
        for role, x in call.inputs.items()
    }
    # A write then maps its own page alone, and not the rest of a wide row.
    _advise(out, "MADV_RANDOM")
    dispatch.product(call._replace(inputs=inputs), out, device, after_block)
    _advise(out, "MADV_NORMAL")


def search(
    queries: np.ndarray,
    corpus: np.ndarray | Packed,
    lists: Sequence[np.ndarray],
    metric: str,
    mode: str,
    device: Device,
    progress: Progress,
) -> None:
    """Fill the indices and the scores, for as many queries at a time as memory allows."""
    vectors: Any = corpus
    if isinstance(corpus, np.ndarray):
        layout = host.flatten(stand_in(corpus))[1]
        vectors = Operand(Tensor(_FILES, corpus.ravel("K"), layout), placed=True).given()
    (count, depth), k = queries.shape, lists[0].shape[1]
    room = min(memory.limit() or LARGEST_BUDGET, LARGEST_BUDGET) // 8
    step = max(room // max(depth * queries.itemsize, 16 * k, 1), 1)
    for top in range(0, count, step):
        rows = _load(queries[top : top + step])

        def report(done: int, total: int, top: int = top, height: int = len(rows)) -> None:
            progress(top * total + height * done, count * total)

        scores, indices, _ = ranked(rows, vectors, k, metric, mode, device, report)
        for x, whole in zip((indices, scores), lists, strict=True):
            copy_into(np.asarray(wrap(x)), whole[top : top + step])


def digest(array: np.ndarray, progress: Progress) -> str:
    """`ag.digest`, a slab at a time."""
    # Each slab of a transposed matrix is a pass over its file, so there should be few.
    most = min((memory.limit() or _LARGEST_SLAB) // 4, _LARGEST_SLAB)
    sha, done = hashlib.sha256(), 0
    for slab in host.slabs(array, _WINDOW if array.flags.c_contiguous else max(most, _WINDOW)):
        sha.update(little_endian(_load(slab, "C")))
        done += slab.size
        if array.nbytes > _LARGEST_SLAB:
            progress(done, array.size)
    return sha.hexdigest()


def little_endian(array: np.ndarray) -> memoryview:
    """The bytes of a row-major array, as a digest takes them."""
    words = array.view(f"u{array.itemsize}")
    return words.astype(words.dtype.newbyteorder("<"), copy=False).data


def windows(array: np.ndarray) -> Iterator[np.ndarray]:
    """The parts of a row-major array in order. Each is given back when the next is asked for."""
    for window in host.slabs(array.reshape(-1), _WINDOW):
        yield window
        release(window)


def _load(block: np.ndarray, order: Any = "K") -> np.ndarray:
    """A copy in memory, in the machine's byte order."""
    source = host.distinct(block) if order == "K" else block
    copy = np.empty_like(source, source.dtype.newbyteorder("="), order)
    copy_into(source, copy)
    return copy if copy.shape == block.shape else np.broadcast_to(copy, block.shape)


def copy_into(source: np.ndarray, target: np.ndarray) -> None:
    """Copy or cast, a window at a time."""
    low, high = byte_bounds(source)
    if high - low <= _WINDOW or source.size == 0:
        np.copyto(target, source, casting="unsafe")
        release(source)
        release(target)
        return
    outer = max(range(source.ndim), key=lambda at: source.strides[at] * (source.shape[at] > 1))
    halves = (np.array_split(x, 2, outer) for x in (source, target))
    for pair in zip(*halves, strict=True):
        copy_into(*pair)


def release(array: np.ndarray) -> None:
    """The pages stay in the system's cache, and what was written to them is kept."""
    _advise(array, "MADV_DONTNEED")


def _advise(array: np.ndarray, advice: str) -> None:
    """Under a limit, tell the system about the pages at and round an array, if it is mapped."""
    pages = _map_of(array)
    if pages is None or array.size == 0 or not memory.limit() or not hasattr(mmap, advice):
        return
    first, _ = byte_bounds(np.frombuffer(pages, np.uint8))
    low, high = (address - first for address in byte_bounds(array))
    start = max(low - low % mmap.PAGESIZE - _HUGE_PAGE, 0)
    pages.madvise(getattr(mmap, advice), start, high + _HUGE_PAGE - start)


def _map_of(array: np.ndarray) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None
