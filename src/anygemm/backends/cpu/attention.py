"""The attention of a `tensor` block on the CPU: a replay of what tensor cores compute."""

import struct
from collections.abc import Callable, Iterator
from itertools import accumulate

import numpy as np

from ...core import dtypes
from ...core.attention import MASK_BYTES, Attention
from ...core.layout import ceil_div, round_up
from ...spec.attention import BLOCK, factors
from ...spec.tensor import STEP
from . import compiler, tensor_blocking, threads
from .blocking import LINE
from .job import CODES, AttentionJob
from .targets import Target

#: The rows that pass by a piece of the keys or values while it is in the cache.
_ROWS = 16
#: The terms of one call of the kernel, between which an interrupt can arrive.
_TERMS_IN_A_CALL = 1 << 28
#: Fewer are not worth waking a thread for.
_TERMS_FOR_A_THREAD = 1 << 21


def prepare(p: Attention, target: Target, cores: int) -> Callable[..., None]:
    """A function of the addresses of query, key, value, the mask or 0, and the result."""
    kernel, (job, scratch_bytes) = compiler.kernel(target, "attention"), _job(p, target)
    fields = struct.pack(f"{len(job) - 5}q", *job[5:])
    entries, rows = p.batch * p.heads // p.group, p.queries * p.group
    terms = max(p.keys * (p.depth + p.width), 1)
    workers = max(min(cores, entries * rows * terms // _TERMS_FOR_A_THREAD), 1)
    # Each part packs its keys and values again. Parts take turns, since later rows see more keys.
    parts = 1 if workers == 1 else min(ceil_div(4 * workers, entries), ceil_div(rows, 4 * _ROWS))
    step = round_up(min(ceil_div(_TERMS_IN_A_CALL, terms), ceil_div(rows, 2 * parts)), _ROWS)

    def run(*addresses: int) -> None:
        record = struct.pack("5Q", *addresses) + fields

        def work(piece: int) -> Iterator[None]:
            entry, part = divmod(piece, parts)
            memory = np.empty(scratch_bytes + LINE, np.uint8)
            scratch = round_up(memory.ctypes.data, LINE)
            for start in range(part * step, rows, parts * step):
                kernel(record, scratch, entry, start == part * step, start, min(start + step, rows))
                yield

        threads.share(work, entries * parts, workers)

    return run


def _job(p: Attention, target: Target) -> tuple[AttentionJob, int]:
    """With no addresses yet, and the bytes of a thread's scratch memory."""
    panel, depth = tensor_blocking.row_of(target.tile).cols, round_up(p.depth, STEP)
    keys, width = round_up(p.keys, BLOCK) + BLOCK, round_up(p.width, panel)
    scores_pitch, sums_pitch = 4 * keys + LINE, 4 * width + 2 * LINE
    sizes = (
        *(2, 5 * keys * depth, 5 * keys * width, _ROWS * 8 * depth),
        *(_ROWS * scores_pitch, _ROWS * scores_pitch, (_ROWS + 1) * sums_pitch),
    )
    *offsets, end = accumulate((round_up(size, LINE) for size in sizes), initial=0)
    mask_bytes = MASK_BYTES[mask := p.mask_dtype or "bool"]
    fields = (
        *[0] * 5,
        *(2 * stride for stride in (*p.query, *p.key, *p.value)),
        *(mask_bytes * stride for stride in p.mask),
        CODES[dtypes.NUMPY[p.dtype]],
        -1 if mask == "bool" else CODES[dtypes.NUMPY[mask]],
        p.is_causal,
        *struct.unpack("2I", struct.pack("2f", *factors(p.scale))),
        *(p.heads, p.group, p.queries, p.keys, p.depth, p.width, _ROWS, scores_pitch, sums_pitch),
        *offsets,
    )
    return AttentionJob._make(fields), end
