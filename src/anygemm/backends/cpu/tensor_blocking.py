"""Cuts a product of `tensor` into blocks. No choice here changes a bit."""

import dataclasses
import functools
from typing import NamedTuple

from ...core.layout import ceil_div, round_up
from ...spec.tensor import STEP
from . import blocking, panels
from .blocking import GROUP, LINE, Access, Schedule
from .targets import Tile

BLOCK_M = 128  # with BLOCK_K, 128 KiB of a
BLOCK_N = 1024
BLOCK_K = 128
PANEL = 4096  # elements of b, which then take 20 KiB of L1
FEW_ROWS = 16  # with more, their arithmetic hides the fetching of b
_COST = 3  # of a term, in multiply-adds


class TensorLoops(NamedTuple):
    """The kernel's loops and scratch memory. Pitches and offsets are in bytes."""

    block_m: int
    block_n: int
    block_k: int
    blocks_down: int
    blocks_across: int
    panel_k: int  # rows of b packed at a time
    row_major: bool  # b's columns are closer together than its rows
    a_pitch: int
    sums_pitch: int
    group_offset: int
    wary_offset: int
    a_offset: int
    b_offset: int
    c_offset: int
    bias_offset: int
    running_offset: int
    sums_offset: int


@functools.cache
def row_of(tile: Tile) -> Tile:
    """A step takes one row of four vectors, whose exponents fill one vector of bytes."""
    return dataclasses.replace(tile, rows=1, vectors=4)


@functools.lru_cache(maxsize=1024)
def schedule(
    batch: int, m: int, k: int, n: int, b: Access, tile: Tile, cores: int
) -> Schedule[TensorLoops]:
    """How to run `batch` products of m x k by k x n. `tile` is one from `row_of`."""
    threads = max(1, min(cores, batch * _work(m, k, n, tile) // blocking.THREAD_WORK))
    if m > FEW_ROWS:
        most_n, block_k, panel_k = BLOCK_N, BLOCK_K, min(BLOCK_K, PANEL // tile.cols)
    elif b.row_major and not b.panels:
        # b is fetched in the order that it is stored: along the rows of one step,
        most_n, block_k, panel_k = FEW_ROWS * BLOCK_N // m, STEP, STEP
    else:
        # or down the columns of one panel.
        most_n, block_k, panel_k = BLOCK_N, 16 * BLOCK_K, tile.cols
    unit_k, unit_n = (b.panels, max(panels.WIDTH, tile.cols)) if b.panels else (STEP, tile.cols)

    def longest(block: tuple[int, int]) -> int:
        count = batch * ceil_div(m, block[0]) * ceil_div(n, block[1])
        return ceil_div(count, threads) * _work(block[0], k, block[1], tile)

    # A few panels do not divide evenly among the threads. Rows do, but then each thread packs b.
    heights = BLOCK_M, min(max(ceil_div(m, threads), 2 * FEW_ROWS), BLOCK_M)
    cuts = (blocking.blocks(batch, m, n, most, most_n, 1, unit_n, threads) for most in heights)
    block_m, block_n = min(cuts, key=longest)
    block_k, panel_k = round_up(min(block_k, k or 1), unit_k), round_up(panel_k, unit_k)

    # An extra cache line keeps rows a power of two apart from sharing a cache set.
    row = 4 * block_n
    a_pitch, sums_pitch = 8 * block_k + LINE, row + LINE
    panel, sums = 5 * panel_k * tile.cols, block_m * sums_pitch
    loops = TensorLoops(
        *(block_m, block_n, block_k, ceil_div(m, block_m), ceil_div(n, block_n)),
        *(panel_k, b.row_major, a_pitch, sums_pitch),
        *blocking.offsets(GROUP, 1, block_m * a_pitch, panel, row, row, sums, sums),
    )
    return blocking.deal(loops, batch, k, _work(block_m, k, block_n, tile), threads)


def _work(m: int, k: int, n: int, tile: Tile) -> int:
    return blocking.work(_COST * m, k, n, tile)
