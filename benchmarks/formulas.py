"""Times formulas on a CUDA card beside PyTorch's own ops. docs/formulas.md has the results.

Each side is replayed from a CUDA graph, over enough copies of its inputs to defeat the cache.
"""

import sys
import time
from functools import partial

import torch
from graph_timer import microseconds
from torch.nn import functional

from anygemm.formulas import definitions, trace
from anygemm.torch import reproducible, rows

HALF, FULL = torch.bfloat16, torch.float32


def step(formula, *values, dtype="bfloat16"):
    return trace.bound(formula, (dtype,), True)(*values)[0]


@trace.typed
def add_and_norm(x, y, weight, count, eps):
    """A Llama's residual and its written-out norm, as the compile back end joins them."""
    x = (x + y).to("bfloat16")
    size = step(definitions.mean, x * x, count, dtype="float32") + eps.to("float32")
    return x, (x * step(definitions.rsqrt, size, dtype="float32")).to("bfloat16") * weight


@trace.typed
def gate(x, up):
    return step(definitions.silu, x) * up


@trace.typed
def rotate(x, turned, cos, sin):
    return (x * cos).to("bfloat16") + (turned * sin).to("bfloat16")


def fused_norm(x, y, weight):
    return rows.apply(add_and_norm, x, y, weight, x.shape[-1], 1e-5, dtype=HALF)


def plain_norm(x, y, weight):
    return (x := x + y), functional.rms_norm(x, x.shape[-1:], weight)


def heads(x):
    return x.transpose(1, 2)


def norm(op):
    return lambda x, *factors: op(x, x.shape[-1:], *factors)


def norm_heads(x, weight):
    return functional.rms_norm(heads(x), x.shape[-1:], weight)


def plain_gate(x, up):
    return functional.silu(x) * up


SQUARE, WIDE, ROW, HEADS = (4096, 4096), (4096, 14336), (1, 4096), (4, 1024, 32, 128)
#: A name, the block's mode, the inputs' shapes, PyTorch's op, and ours if it is another.
CASES = [
    ("silu", "tensor", [WIDE], functional.silu),
    ("gelu", "tensor", [WIDE], functional.gelu),
    ("gelu, tanh", "tensor", [WIDE], partial(functional.gelu, approximate="tanh")),
    ("tanh", "tensor", [SQUARE], torch.tanh),
    ("x * 0.1", "tensor", [SQUARE], lambda x: x * 0.1),
    ("mean", "tensor", [SQUARE], lambda x: x.mean(-1)),
    ("softmax", "tensor", [SQUARE], lambda x: x.softmax(-1)),
    ("softmax", "tensor", [WIDE], lambda x: x.softmax(-1)),
    ("rms_norm", "tensor", [SQUARE, (4096,)], norm(functional.rms_norm)),
    ("rms_norm", "tensor", [WIDE, (14336,)], norm(functional.rms_norm)),
    ("layer_norm", "tensor", [SQUARE, (4096,), (4096,)], norm(functional.layer_norm)),
    ("rms_norm of heads", "tensor", [HEADS, (128,)], norm_heads),
    ("add and norm", "tensor", [SQUARE, SQUARE, (4096,)], plain_norm, fused_norm),
    ("silu * up", "tensor", [WIDE, WIDE], plain_gate, partial(rows.apply, gate, dtype=HALF)),
    (
        "rotary, on heads", "tensor", [HEADS, HEADS, (1024, 128), (1024, 128)],
        lambda x, y, cos, sin: heads(x) * cos + heads(y) * sin,
        lambda x, y, *table: rows.apply(rotate, heads(x), heads(y), *table, dtype=HALF),
    ),
    ("x * 0.1", "tensor", [ROW], lambda x: x * 0.1),
    ("rms_norm", "tensor", [ROW, (4096,)], norm(functional.rms_norm)),
    ("add and norm", "tensor", [ROW, ROW, (4096,)], plain_norm, fused_norm),
    ("gelu, tanh", "fixed", [(4096, 3072)], partial(functional.gelu, approximate="tanh")),
    ("layer_norm", "fixed", [(4096, 768), (768,), (768,)], norm(functional.layer_norm)),
    ("log_softmax", "fixed", [(4096, 50257)], lambda x: x.log_softmax(-1)),
    ("softmax", "fixed", [(1, 50257)], lambda x: x.softmax(-1)),
    ("sum", "fixed", [(40_000_000,)], torch.sum),
    ("sum of axis 0", "fixed", [(4096, 768)], lambda x: x.sum(0)),
    ("sum of axis 0", "fixed", [(4096, 3072)], lambda x: x.sum(0)),
    ("sum of N, H, W", "fixed", [(64, 256, 56, 56)], lambda x: x.sum((0, 2, 3))),
    ("sum of N, H, W", "fixed", [(64, 2048, 7, 7)], lambda x: x.sum((0, 2, 3))),
    ("x / channel", "fixed", [(64, 2048, 7, 7), (2048, 1, 1)], torch.div),
]  # fmt: skip


def timed(op, sets):
    """The microseconds of a call, and the bytes that it must move."""
    results = op(*sets[0])
    moved = sum(x.nbytes for x in (*sets[0], *(results if type(results) is tuple else [results])))
    return microseconds([partial(op, *inputs) for inputs in sets]), moved


def inputs(mode, shapes):
    dtype = HALF if mode == "tensor" else FULL
    return [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]


def measure(name, mode, shapes, theirs, ours=None):
    sets = [inputs(mode, shapes)]
    sets += [inputs(mode, shapes) for _ in range(min(99, 3 * 10**8 // sets[0][0].nbytes + 1))]
    with reproducible(mode):
        our_time, moved = timed(ours or theirs, sets)
    their_time, size = timed(theirs, sets)[0], " x ".join(map(str, shapes[0]))
    cells = (
        name,
        mode,
        size,
        f"{our_time:.1f}",
        f"{their_time:.1f}",
        f"{moved / our_time / 1e6:.2f}",
    )
    print("|", " | ".join(cells), "|", flush=True)


def host_time(name, call):
    best = float("inf")
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(200):
            call()
        best = min(best, time.perf_counter() - start)
    print(f"the host's time for {name}: {best / 200 * 1e6:.1f} us")


def main(words):
    print(torch.cuda.get_device_name())
    print("| op | block | shape | us | PyTorch's us | TB/s |")
    for case in CASES:
        if all(word in case[0] for word in words):
            measure(*case)
    x, y = inputs("tensor", [ROW, ROW])
    layout = HALF, x.shape, x.stride()
    run = rows.prepare(gate, [layout] * 2, [layout], x.device)
    host_time("apply", lambda: rows.apply(gate, x, y, dtype=HALF))
    host_time("a prepared formula", partial(run, x.data_ptr(), y.data_ptr(), y.data_ptr()))
    host_time("PyTorch's x * y", lambda: x * y)


if __name__ == "__main__":
    main(sys.argv[1:])
