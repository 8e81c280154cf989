"""Cuts a product into blocks that suit the caches and the cores. No choice here changes a bit.

The layouts are those of floats.py. fixed_blocking.py has its own, and shares the rest.
"""

import functools
from typing import Generic, NamedTuple, Protocol, TypeVar

from ...core.layout import ceil_div, round_up
from ...core.problem import Problem
from . import panels
from .targets import Tile

WORKSPACE = 4 << 20
"""Bytes of scratch memory for each thread at work, whatever the product."""

# Work is counted in multiply-adds of a full tile; a core does some 2^35 of them in a second.
THREAD_WORK = 1 << 23  # less than this does not repay waking a thread
CALL_WORK = 1 << 29  # the most between two returns to Python, so that Ctrl-C is prompt

BLOCK_M = 240  # with BLOCK_K, 240 KiB of a: half of a small L2
BLOCK_K = 256  # a panel of b then takes half of L1, or less
BLOCK_N = 1024
LONG_K = 4096  # two rows of a then stay close to L1
GEMV_K = 8192  # the vector's share of a slab stays in L1 or close to it

_L1 = 4096  # floats that may be counted on to stay there
_STREAMS = 8  # rows that the hardware prefetches well at the same time
LINE = 64
GROUP = 48 * BLOCK_K  # the bytes of a slab as groups (kernels/weights/group.ll)


class Access(NamedTuple):
    """What blocking needs to know of an operand's place in memory."""

    row_major: bool  # its columns are closer together than its rows
    direct: bool  # float32, and contiguous along the axis that the kernel reads it by
    narrow: bool = False  # a few rows can read it along that axis, though it is not float32
    panels: int = 0  # the values of k that a slab takes together, if it is a weight in panels
    once: bool = False  # one tile takes a whole panel from memory, so no slab has to fit a cache


class Loops(NamedTuple):
    """The kernel's loops and scratch memory. Pitches and offsets are in bytes."""

    lanes: bool  # gemv's order
    block_m: int
    block_n: int
    block_k: int
    blocks_down: int
    blocks_across: int
    strip: int  # columns of b packed at a time
    sweep: int  # rows of b packed in one pass across a strip
    a_pitch: int  # between packed rows; 0 to read the operand where it lies
    b_pitch: int
    sums_pitch: int
    group_offset: int
    a_offset: int
    b_offset: int
    c_offset: int
    bias_offset: int
    sums_offset: int


class Grid(Protocol):
    """What the layouts of both modes have in common."""

    @property
    def block_k(self) -> int: ...
    @property
    def blocks_down(self) -> int: ...
    @property
    def blocks_across(self) -> int: ...


AnyLayout = TypeVar("AnyLayout", bound=Grid)


class Schedule(NamedTuple, Generic[AnyLayout]):
    """A layout, and how its blocks are dealt out in calls of the kernel."""

    layout: AnyLayout
    blocks: int
    threads: int
    call_blocks: int
    call_steps: int  # less than all of them only if call_blocks is 1


def prefers_transposed(problem: Problem, tile: Tile) -> bool:
    """Whether out.T = b.T @ a.T wastes far less of the vectors, which run along a row."""
    m, n = problem.m, problem.n
    if problem.b.format in panels.FORMATS:
        return False
    return n < m and 2 * n * round_up(m, tile.cols) <= m * round_up(n, tile.cols)


@functools.lru_cache(maxsize=1024)
def schedule(
    batch: int, m: int, k: int, n: int, a: Access, b: Access, lanes: bool, tile: Tile, cores: int
) -> Schedule[Loops]:
    """How to run `batch` products of m x k by k x n. With `lanes`, m is 1."""
    # A quantised weight that is decoded in registers has few bytes to fetch.
    fetch = 2 if b.panels > 1 and b.narrow else 8
    threads = max(1, min(cores, batch * work(m, k, n, tile, fetch) // THREAD_WORK))
    if lanes:
        layout = _gemv_layout(k, n, a, b, tile, threads)
    else:
        layout = _matmul_layout(batch, m, k, n, a, b, tile, threads)
    return deal(layout, batch, k, work(layout.block_m, k, layout.block_n, tile), threads)


def copying(k: int, n: int) -> Schedule[Loops]:
    """Copies k x n of a weight in panels, in one thread, since BLAS's own are spinning."""
    block_m = round_up(BLOCK_K, 32)
    layout = Loops._make([0] * len(Loops._fields))._replace(
        block_m=block_m, block_n=n, blocks_down=ceil_div(k, block_m), blocks_across=1
    )
    return Schedule(layout, layout.blocks_down, 1, layout.blocks_down, 1)


def deal(layout: AnyLayout, batch: int, steps: int, each: int, threads: int) -> Schedule[AnyLayout]:
    """Deals out blocks that take `steps` steps, and `each` work, apiece."""
    count = batch * layout.blocks_down * layout.blocks_across
    if each > CALL_WORK:
        call_steps = round_up(max(1, steps * CALL_WORK // each), layout.block_k)
        return Schedule(layout, count, min(threads, count), 1, call_steps)
    # Several calls a thread even out cores of unequal speed.
    share = count if threads == 1 else ceil_div(count, 4 * threads)
    return Schedule(layout, count, min(threads, count), min(share, CALL_WORK // each), steps or 1)


def work(m: int, k: int, n: int, tile: Tile, fetch: int = 8) -> int:
    """Arithmetic, and a rough price for fetching b, for the epilogue and for finding the block."""
    return (m + fetch) * (k + 16) * round_up(n, tile.cols) + 1024


def _matmul_layout(
    batch: int, m: int, k: int, n: int, a: Access, b: Access, tile: Tile, threads: int
) -> Loops:
    streaming = m <= 8 and b.row_major and not b.panels
    most_n = 4 * BLOCK_N if streaming else BLOCK_N // 4 if b.panels and m <= 16 else BLOCK_N
    unit_n = panels.WIDTH if b.panels else tile.cols
    block_m, block_n = blocks(batch, m, n, BLOCK_M, most_n, tile.rows, unit_n, threads)
    # Each band of rows widens b anew, which for a third band costs more than a copy would.
    widened = b.narrow and b.row_major and m <= (2 * tile.rows if b.panels else 8)

    # The fewer the rows, the more it matters that b is fetched in the order that it is stored.
    if b.panels:
        block_k, strip = round_up(LONG_K if b.once else BLOCK_K, b.panels), panels.WIDTH
    elif streaming:
        block_k, strip = max(_STREAMS, min(BLOCK_K, _L1 // block_n)), 256
    elif m <= 64 and b.row_major:
        block_k, strip = min(BLOCK_K, 64 * BLOCK_N // block_n), block_n
    elif m <= 16:
        block_k, strip = 4 * BLOCK_K, tile.cols
    else:
        block_k, strip = BLOCK_K, 64
    # Packing pays only for what is used again, and would otherwise have left the cache by then.
    small = k * n <= _L1
    pack_a = not (a.direct and (small or m <= 8 or n <= 2 * tile.cols))
    pack_b = not (widened or (b.direct and (small or streaming)))

    # An extra cache line keeps rows a power of two apart from sharing a cache set.
    row = 4 * block_n
    a_pitch, sums_pitch = 4 * block_k + LINE, row + LINE
    return Loops(
        False,
        *(block_m, block_n, block_k, ceil_div(m, block_m), ceil_div(n, block_n)),
        *(strip, _STREAMS if b.row_major else block_k),
        *(a_pitch * pack_a, 4 * tile.cols * pack_b, sums_pitch),
        *offsets(GROUP, block_m * a_pitch, 4 * block_k * strip, row, row, block_m * sums_pitch),
    )


def _gemv_layout(k: int, n: int, a: Access, b: Access, tile: Tile, threads: int) -> Loops:
    _, block_n = blocks(1, 1, n, 1, BLOCK_N, 1, 4 * tile.gemv_rows, threads)
    in_place = b.direct or b.narrow
    if b.row_major:
        # The matrix is column-major: long runs down a few of its columns at a time.
        block_k, strip, pitch = 32, block_n, 128
    else:
        block_k = GEMV_K if in_place else 4 * BLOCK_K
        strip = 16 * tile.gemv_rows if k <= BLOCK_K else tile.gemv_rows
        pitch = 4 * block_k + LINE
    b_pitch, row = 0 if in_place else pitch, 4 * block_n
    return Loops(
        True,
        *(1, block_n, block_k, 1, ceil_div(n, block_n), strip, block_k),
        *(0 if a.direct else 4 * block_k, b_pitch, 0),
        *offsets(0, 4 * block_k, strip * max(b_pitch, 128), row, row, 32 * row),
    )


def blocks(
    batch: int, m: int, n: int, most_m: int, most_n: int, unit_m: int, unit_n: int, threads: int
) -> tuple[int, int]:
    """The largest equal blocks that give every thread a fair share."""
    down, across = ceil_div(m, most_m), ceil_div(n, most_n)
    while True:
        block_m = round_up(ceil_div(m, down), unit_m)
        block_n = round_up(ceil_div(n, across), unit_n)
        count = batch * ceil_div(m, block_m) * ceil_div(n, block_n)
        if count % threads == 0 or count >= 4 * threads:
            break
        if block_n > unit_n and (block_n >= block_m or block_m == unit_m):
            across += 1
        elif block_m > unit_m:
            down += 1
        else:
            break
    return min(block_m, m), block_n


def offsets(*sizes: int) -> list[int]:
    """Where each part of the workspace begins, given their sizes."""
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + round_up(size, LINE))
    assert starts[-1] <= WORKSPACE
    return starts[:-1]
