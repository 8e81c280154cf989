"""Checks of the CPU's kernels for narrow weights. They take `place`, as those of cpu.py do."""

import numpy as np

from anygemm.backends.cpu import panels
from anygemm.core.layout import Layout
from anygemm.core.problem import ACTIVATIONS
from anygemm.core.quantised import ENCODINGS
from tests.support.cpu import LAYOUTS, assert_same_bits, embed, expected, here, multiply
from tests.support.helpers import BF16, F16, F32, assert_close, values
from tests.support.quantised import expanded, random_blocks

TYPES = {"fast": (F32, F16, BF16), "exact": (F32, F16, BF16), "tensor": (F16, BF16)}


def in_panels(columns, format, dtype, place=here):
    """What `multiply` takes as `panels`. Only the room that kernels may read follows it."""
    shape = columns.shape[1] * format.block[0], len(columns)
    buffer, layout = panels.pack(columns, Layout.dense(dtype.name, shape), format)
    return place(np.append(buffer.view(np.uint8), np.full(panels.WIDTH, 255, np.uint8))), layout


def quantised(name, blocks, dtype, place=here):
    return in_panels(blocks, panels.QUANTISED[ENCODINGS[name]], dtype, place)


def check_values(name, mode, place=here):
    """Rows of the identity pick out each value, under scales of any bits at all."""
    k = ENCODINGS[name].depth
    blocks = random_blocks(name, k, 203 if k == 32 else 75, seed=1, wild=True)
    blocks[32:64] = random_blocks(name, k, 32)  # a whole panel that is finite
    blocks[0] = 255  # a NaN whose bits, if they were rounded, would carry into its sign
    for dtype in TYPES[mode][:1] if mode == "fast" else TYPES[mode]:
        b, weight = expanded(name, blocks, dtype), quantised(name, blocks, dtype, place)
        # Inf times the identity's zeros spoils a column, so ones show the sign of what is infinite.
        rows = np.vstack([np.eye(k), np.ones(k)]).astype(dtype)
        if mode == "fast":
            with np.errstate(all="ignore"):
                wanted = np.einsum("ik,kj->ij", rows[:k].astype(np.float64), b).astype(F32)
            for height in 1, 2, 8, 32:
                a = place(rows[:k].reshape(-1, height, k))
                found = multiply(a, b, mode=mode, panels=weight, place=place)
                np.testing.assert_array_equal(found.reshape(b.shape), wanted)
        else:
            rows = rows[:: 1 if k == 32 else 4]
            found = multiply(place(rows), b, mode=mode, panels=weight, place=place)
            assert_same_bits(found, expected(rows, b, mode=mode), (name, dtype))


def check_random_product(seed, mode, place=here, most_threads=4, names=tuple(ENCODINGS)):
    """Any weight, shape, layout, types and epilogue, with NaN round inputs and guards round out."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    def operand(shape, dtype=None):
        x = values(shape, rng, dtype or pick(TYPES["fast"]))
        return embed(x, pick(LAYOUTS[:2] + LAYOUTS), np.nan, place)[0]

    m = pick([1, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 35])
    n, batch = pick([1, 5, 16, 31, 32, 33, 64, 77, 96, 131]), pick([(), (), (3,), (2, 1)])
    dtype, weight = pick(TYPES[mode]), None
    kind = pick(["blocks"] * 3 + {"fast": ["halves", "strided"], "exact": ["halves"]}.get(mode, []))
    if kind == "blocks":
        name = pick(names)
        k = ENCODINGS[name].depth * pick([0, 1, 2, 3] + [9, 17] * (ENCODINGS[name].depth == 32))
        blocks = random_blocks(name, k, n, seed)
        # Here `fast` leaves out the rounding to a's type.
        b = (
            expanded(name, blocks, F32 if mode == "fast" else dtype)
            if k
            else np.zeros((0, n), dtype)
        )
        weight = quantised(name, blocks, dtype, place)
    else:
        k = pick([0, 1, 3, 4, 31, 64, 70, 259])
        b = operand((k, n), pick([F16, BF16]))
        weight = in_panels(b.T, panels.HALVES, b.dtype, place) if kind == "halves" else None
    a, shape = operand((*batch, m, k), dtype), (*batch, m, n)
    keywords = {
        "c": pick([None, None, operand(shape), operand((m, 1))]),
        "bias": pick([None, operand((n,))]),
        "alpha": pick([1.0, 1.0, -0.7]),
        "beta": pick([1.0, -1.3]),
        "activation": pick([None, None, *ACTIVATIONS[: 5 if mode == "fast" else 2]]),
    }
    out, whole = embed(np.zeros(shape, pick([F32, F32, F16, BF16])), pick(LAYOUTS), 77, place)
    how = {"mode": mode, "panels": weight, "threads": 1 + seed % most_threads, "place": place}
    multiply(a, b, out, **how, **keywords)

    if mode != "fast":
        assert_same_bits(out, expected(a, b, out_dtype=out.dtype, mode=mode, **keywords), seed)
    else:
        assert_close(out, a, b, **keywords)
    out[...] = 77
    assert (whole == 77).all(), f"seed {seed} wrote outside out"


def check_activations(place=here):
    """Over the whole range of float32, with Inf, NaN and both zeros."""
    sizes = np.concatenate(
        [np.linspace(0, 110, 4001), 2.0 ** np.arange(-149, 128), [np.inf, np.nan]]
    )
    a, b = np.ones((1, 1), F32), np.concatenate([sizes, -sizes]).astype(F32)[None]
    for activation in ACTIVATIONS:
        found = multiply(place(a), place(b), mode="fast", activation=activation, place=place)
        assert_close(found, a, b, activation=activation)
