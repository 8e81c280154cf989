"""How a quantised weight lies on a GPU. It has the bytes of its GGUF blocks, in another order.

Sixteen blocks of neighbouring columns form a group, and are interleaved a piece at a time. A piece
is a word, or a lone scale. The one that starts at byte s of a block lies at 16 * s + slot * size.
So a thread gets the same piece of two or four columns with one load.

Each 16 bytes that hold the codes of a step of 16 values of k are in the order in which matrix units
share out that step: word t has those of k = 2t, 2t + 8, 2t + 1 and 2t + 9.

Strides count blocks, and block i is slot i % 16 of group i / 16.
"""

from functools import cache

import numpy as np

from ...core.formats import Format
from ...core.layout import Layout, round_up
from ...core.quantised import ENCODINGS, Encoding

GROUP = 16
FORMATS = {
    (name, modest): Format(name, (it.depth, GROUP), encoding=it, modest=modest)
    for name, it in ENCODINGS.items()
    for modest in (False, True)
}
#: A multiple of every format's depth.
DEEPEST = max(it.depth for it in ENCODINGS.values())
#: The values of k in a step, by byte.
ORDER = tuple(2 * word + k for word in range(4) for k in (0, 8, 1, 9))
#: The groups that are rearranged at a time.
_SLAB = 1 << 10


def placed(blocks: np.ndarray, encoding: Encoding) -> Layout:
    """The layout that GGUF's [N, K / depth, bytes] get."""
    k, n = blocks.shape[1] * encoding.depth, len(blocks)
    return layout_of(k, n, encoding, _is_modest(blocks, encoding))


def _is_modest(blocks: np.ndarray, encoding: Encoding) -> bool:
    sizes = blocks[..., encoding.scales]
    for at in encoding.halves[:1]:
        sizes = (blocks[..., at + 1] & 127).astype(np.uint16) << 8 | blocks[..., at]
    return int(sizes.max(initial=0)) <= encoding.most_modest


def layout_of(k: int, n: int, encoding: Encoding, modest: bool = False) -> Layout:
    """Each 16 columns lie together, unless so few would be mostly padding."""
    narrow = 32 * (-n % GROUP) > n
    strides = (round_up(n, 4), GROUP) if narrow else (GROUP, GROUP * (k // encoding.depth))
    return Layout("float32", (k, n), strides, 0, FORMATS[encoding.name, modest])


def arrange(blocks: np.ndarray, layout: Layout, encoding: Encoding) -> np.ndarray:
    """From GGUF's [N, K / depth, bytes] to the bytes of the buffer."""
    buffer = np.zeros((layout.span()[1], encoding.nbytes), np.uint8)
    for columns, places in _places(buffer, layout, blocks.shape):
        places[...] = blocks[columns].reshape(places.shape)
    _permute(buffer, _sources(encoding))
    return buffer.reshape(-1)


def restore(buffer: np.ndarray, layout: Layout, encoding: Encoding) -> np.ndarray:
    """The inverse of `arrange`, which spoils the buffer."""
    k, n = layout.shape
    blocks = np.empty((n, k // encoding.depth, encoding.nbytes), np.uint8)
    _permute(buffer, np.argsort(_sources(encoding)))
    for columns, places in _places(buffer, layout, blocks.shape):
        blocks[columns].reshape(places.shape)[...] = places
    return blocks


def _places(
    buffer: np.ndarray, layout: Layout, shape: tuple[int, ...]
) -> list[tuple[slice, np.ndarray]]:
    """The whole groups of columns and then the rest, each as [group, slot, block, byte]."""
    (n, count, size), (row, col) = shape, layout.strides
    whole, rest = divmod(n, GROUP)
    strides = col * size, size, row * size, 1
    return [
        (
            slice(first * GROUP, first * GROUP + groups * slots),
            np.ndarray((groups, slots, count, size), np.uint8, buffer, first * col * size, strides),
        )
        for first, groups, slots in ((0, whole, GROUP), (whole, 1, rest))
        if groups * slots * count
    ]


def _permute(buffer: np.ndarray, sources: np.ndarray) -> None:
    groups = buffer.reshape(-1, sources.size)
    for start in range(0, len(groups), _SLAB):
        groups[start : start + _SLAB] = groups[start : start + _SLAB].take(sources, axis=1)


@cache
def _sources(encoding: Encoding) -> np.ndarray:
    """For each byte of a group, its place among 16 blocks that follow each other."""
    order = np.arange(encoding.nbytes)
    for start, bits, run in encoding.planes:
        if run >= len(ORDER):
            steps = order[start : start + encoding.depth * bits // 8].reshape(-1, len(ORDER))
            steps[...] = steps[:, ORDER]
    # A lone scale comes before the words, or after them.
    first = encoding.planes[0].start % 4
    pieces = np.split(order, range(first, encoding.nbytes, 4))
    slots = np.arange(GROUP)[:, None] * encoding.nbytes
    return np.concatenate([(slots + piece).ravel() for piece in pieces])
