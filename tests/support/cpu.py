"""What the tests of the CPU's kernels share: its targets, and checks against the reference.

The checks take `place`, which moves an array to where the kernel can reach it, so that the same
questions can be put to an emulated processor.
"""

import ctypes
import dataclasses
import itertools
import math
import mmap
import subprocess
import sys
import textwrap

import ml_dtypes
import numpy as np

from anygemm.backends.cpu import compiler, fixed, floats, targets, tensor, threads
from anygemm.backends.cpu.job import DTYPES
from anygemm.backends.cpu.targets import Target
from anygemm.core.problem import Matrix, Numerics, Problem, matrix_of
from anygemm.spec import reference, vectors
from tests.support import tensor as hard
from tests.support.paths import ROOT

HOST = targets.host()
X86 = "x86_64-unknown-linux-gnu"
ARM = Target("aarch64-unknown-linux-gnu", "generic", "+neon", targets.NEON)
# LLVM splits or pads vectors to fit, so any tile runs on any processor.
TARGETS = {
    tile.name: dataclasses.replace(HOST, tile=tile)
    for tile in ((targets.NEON,) if HOST.arm else (targets.AVX, targets.AVX512))
}
if not HOST.arm:
    TARGETS["SSE2"] = Target(HOST.triple, "x86-64", "", targets.SSE2)
EXACT, FIXED, TENSOR = (
    [v for v in vectors.load() if v.mode == mode] for mode in ("exact", "fixed", "tensor")
)
LAYOUTS = ("rows", "columns", "reversed", "scattered", "unaligned")


def here(x):
    return x


def multiply(a, b, out=None, *, c=None, bias=None, alpha=1.0, beta=1.0, place=here, **rest):
    """A mode's multiply, with its arguments prepared as the back end does. A 1-D b means gemv.

    `panels` is a buffer and a layout that the kernel reads instead of b.
    """
    panels = rest.pop("panels", None)
    mode, packed = rest.pop("mode", "exact"), rest.pop("packed", False)
    lanes = b.ndim == 1
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = a.shape[:1] if lanes else (*batch, a.shape[-2], b.shape[-1])
    dtype = rest.pop("out_dtype", np.float32)
    out = place(np.full(shape, 77, dtype)) if out is None else out
    alpha, beta = float(reference.flush(alpha)), float(reference.flush(beta))

    def matrix(x):
        return x[:, None] if lanes else x

    c, bias = (x if x is None else matrix(np.broadcast_to(x, shape)) for x in (c, bias))
    weight = packed and pack(matrix(b), place, rest.get("threads"))
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, matrix(b)))
    rest.setdefault("activation", None)
    rest.update(c=c if beta else None, bias=bias, alpha=alpha, beta=beta)
    if mode == "fixed":
        fixed.multiply(a, weight or b, matrix(out), **rest)
        return out
    arrays = {"a": a, "b": b, "out": matrix(out), "c": rest["c"], "bias": bias}
    matrices = {role: as_matrix(x) for role, x in arrays.items() if x is not None}
    if panels is not None:
        arrays["b"], layout = panels
        matrices["b"] = matrix_of(layout)._replace(batch=(0,) * len(batch))
    numerics = Numerics(mode, alpha, beta, rest["activation"], lanes)
    problem = Problem(batch, *a.shape[-2:], b.shape[-1], numerics=numerics, **matrices)
    cores = rest.get("threads") or threads.available()
    (tensor if mode == "tensor" else floats).prepare(problem, targets.host(), cores)(arrays)
    return out


def as_matrix(x):
    """For a buffer that starts at x's first element, as x itself does."""
    *batch, row, col = (stride // x.itemsize for stride in x.strides)
    return Matrix(x.dtype.name, 0, row, col, tuple(batch))


def pack(b, place=here, threads=None):
    if place is here:
        return fixed.Weight(fixed.pack(b, threads=threads), *b.shape)
    weight = fixed.Weight(place(np.full(fixed.packed_bytes(*b.shape), 255, np.uint8)), *b.shape)
    fixed._fill(weight, b, threads)
    return weight


def expected(a, b, **keywords):
    return (reference.gemv if b.ndim == 1 else reference.matmul)(a, b, **keywords)


def assert_same_bits(actual, wanted, note=""):
    assert actual.dtype == wanted.dtype
    words = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(words), wanted.view(words), str(note), strict=True)


def draw(rng, shape, exponents=(120, 130), dtype=np.float32):
    """Random signs and fractions, with biased exponents in a range."""
    low, high = exponents
    words = rng.integers(low << 23, high << 23, shape, dtype=np.uint32)
    words |= rng.integers(0, 2, shape, dtype=np.uint32) << 31
    with np.errstate(all="ignore"):
        return words.view(np.float32).astype(dtype)


def embed(x, layout, fill, place=here):
    """x's values in a layout, amid `fill`: the view, and the array that it is a view of."""
    if layout == "columns" and x.ndim > 1:
        view, whole = embed(x.mT, "rows", fill, place)
        return view.mT, whole
    step = {"reversed": -1, "scattered": 2}.get(layout, 1)
    shape = [abs(step) * length + 2 for length in x.shape]
    skew = layout == "unaligned"
    memory = place(np.zeros(np.prod(shape) * x.itemsize + skew, np.uint8))
    whole = memory[skew:].view(x.dtype).reshape(shape)
    whole[...] = fill
    view = whole[(slice(1, -1),) * x.ndim][(slice(None, None, step),) * x.ndim]
    view[...] = x
    return view, whole


def check_vector(vector, place=here, **how):
    keywords = {k: place(v) if k in ("c", "bias") else v for k, v in vector.keywords.items()}
    result = multiply(
        place(vector.a), place(vector.b), place=place, mode=vector.mode, **keywords, **how
    )
    assert vector.matches(result), str(vector)


# Exponents of a and of b: ordinary; sums that underflow; subnormal inputs; sums that overflow;
# a wide spread; everything, with Inf and NaN.
RANGES = [
    ((120, 130), (120, 130)),
    ((60, 67), (60, 67)),
    ((0, 4), (124, 131)),
    ((186, 191), (186, 191)),
    ((0, 180), (0, 180)),
    ((0, 256), (0, 256)),
]


def like(a, b, rng):
    """Hard operands for `tensor`, of the shapes of a and b."""
    k, dtype, kind = a.shape[-1], DTYPES[rng.integers(1, 3)], rng.choice(hard.KINDS)
    columns = b.shape[:-2] + b.shape[1:][-1:]
    sizes = math.prod(a.shape[:-1]), k, math.prod(columns)
    left, right = hard.operands(*sizes, rng, dtype, kind, specials=rng.random() < 0.3)
    right = right.T.reshape(*columns, k)
    return left.reshape(a.shape), right.mT if columns else right


def check_random_product(seed, place=here, most_threads=4, mode="exact"):
    """Any shape, layout, types and epilogue, with NaN round the inputs and guards round out."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    def operand(shape, exponents):
        dtype = pick(DTYPES[:1] * 2 + DTYPES)
        if dtype == np.float16:
            exponents = (100, 135)
        values = draw(rng, shape, exponents, dtype)
        return embed(values, pick(LAYOUTS[:2] + LAYOUTS), np.nan, place)[0]

    m, n = (pick([1, 2, 3, 5, 6, 7, 8, 9, 16, 17, 32, 33, 50, 67]) for _ in "mn")
    k = pick([0, 1, 3, 4, 16, 31, 32, 33, 64, 70, 129] + [300, 531] * (mode == "fixed"))
    range_a, range_b = pick(RANGES[:3] + RANGES)
    if seed % 3 == 0:
        a, b, shape = operand((m, k), range_a), operand((k,), range_b), (m,)
    else:
        batch_a, batch_b = pick([((), ())] * 3 + [((3,), (3,)), ((2, 1), (3,)), ((), (2,))])
        a, b = operand((*batch_a, m, k), range_a), operand((*batch_b, k, n), range_b)
        shape = (*np.broadcast_shapes(batch_a, batch_b), m, n)
    if mode == "tensor":
        a, b = (embed(x, pick(LAYOUTS[:2] + LAYOUTS), np.nan, place)[0] for x in like(a, b, rng))
    keywords = {
        "c": pick([None, None, shape, (*shape[:-1], 1)]),
        "bias": pick([None, shape[-1:]]),
        "alpha": pick([1.0, 1.0, -0.7, 3e-3, 1e30]),
        "beta": pick([1.0, -1.3, 1e-30]),
        "activation": pick([None, None, None, "relu", "relu6"]),
    }
    for name in ("c", "bias"):
        keywords[name] = keywords[name] and operand(keywords[name], range_a)
    out, whole = embed(np.zeros(shape, pick(DTYPES[:1] + DTYPES)), pick(LAYOUTS), 77, place)
    if keywords["c"] is not None and seed % 2:
        out[...] = draw(rng, shape, dtype=out.dtype)
        keywords["c"] = out

    wanted = expected(a, b, out_dtype=out.dtype, mode=mode, **keywords)
    keywords.update(mode=mode, packed=mode == "fixed" and b.ndim < 3 and pick([False, True]))
    multiply(a, b, out, threads=1 + seed % most_threads, place=place, **keywords)
    assert_same_bits(out, wanted, f"seed {seed}")
    out[...] = 77
    assert (whole == 77).all(), f"seed {seed} wrote outside out"


def check_products_at_the_flush(place=here):
    """Products within an ulp of 2^-126, in every position of a tile and in the epilogue."""
    rng = np.random.default_rng(1)
    x = draw(rng, 75, (120, 126))
    y = (2.0**-126 / x.astype(np.float64)).astype(np.float32)
    assert {0, 2.0**-126} <= set(reference.mul(x, y).tolist())
    x, y, diagonal = place(x), place(y), place(np.diag(x))
    for a, b, keywords in [
        (x[:, None], y[None], {}),
        (diagonal, y, {}),
        (diagonal, y[:, None], {}),
        *((place(np.ones((1, 1), "f")), y[None], {"alpha": v}) for v in x[:20]),
        *((x[None, :0], diagonal[:0], {"c": y, "beta": v}) for v in x[:20]),
    ]:
        assert_same_bits(multiply(a, b, place=place, **keywords), expected(a, b, **keywords))


def check_conversions(dtype, place=here):
    """Every 16-bit value is read right, and every tie and its neighbours are written right."""
    one = place(np.ones((1, 1), np.float32))
    values = place(np.arange(2**16, dtype=np.uint16).view(dtype)[None])
    assert_same_bits(multiply(one, values, place=place), expected(one, values))
    with np.errstate(all="ignore"):
        wide = values.astype(np.float64)
        ties = ((wide + np.roll(wide, 1)) / 2).astype(np.float32).view(np.uint32)
    b = place(np.hstack([ties - 1, ties, ties + 1]).view(np.float32))
    result = multiply(one, b, out_dtype=dtype, place=place)
    assert_same_bits(result, expected(one, b, out_dtype=dtype))


def check_every_method(a, b, place=here):
    """As tiles and as dot products, with b stored by rows, stored by columns, and packed."""
    wanted = expected(a, b, mode="fixed")
    a, by_rows, by_columns = place(a), place(b), place(b.T.copy()).T
    for rows, (right, packed) in itertools.product(
        (len(a), 3), [(by_rows, False), (by_columns, False), (by_rows, True)]
    ):
        assert_same_bits(
            multiply(a[:rows], right, mode="fixed", packed=packed, place=place), wanted[:rows]
        )


def check_the_largest_sums(place=here):
    """Terms as large as they come, and odd, cancel down to a sum that shows any lost bit."""
    rng = np.random.default_rng(4)
    left, right = (
        reference.LARGEST_Q - rng.integers(0, 3, shape) for shape in [(7, 2500), (2500, 17)]
    )
    shuffled = rng.permutation(2500)
    a = np.hstack([left, -left[:, shuffled], np.ones((7, 1))]).astype(np.float32)
    b = np.vstack([right, right[shuffled], np.ones((1, 17))]).astype(np.float32)
    assert (expected(a, b, mode="fixed") == 1).all()
    check_every_method(a, b, place)


def check_roundings(place=here):
    """Sums of 55 bits, at and beside ties, with results from under 2^-126 to past overflow."""
    a, b = np.full((8, 1026), 2.0**22), np.full((1026, 18), 2.0**22)
    a[:, -1] = 1
    # S = 2^54 + step * 2^29 + nudge, where float32's numbers are 2^30 apart below and 2^31 above.
    b[-2:] = np.array(list(itertools.product([-(2**8), -(2**7), 0, 2**7, 2**8, 768], [-1, 0, 1]))).T
    a[1::2] *= -1
    for power in (-90, -89, 0, 37):
        scaled = (np.ldexp(x, power).astype(np.float32) for x in (a, b))
        check_every_method(*scaled, place)


def check_every_path(a, b, place=here):
    """In `tensor`: all rows at once with b stored either way, and each row alone."""
    wanted = expected(a, b, mode="tensor")
    a, by_rows, by_columns = place(a), place(b), place(b.T.copy()).T
    for right in (by_rows, by_columns):
        assert_same_bits(multiply(a, right, mode="tensor", place=place), wanted)
    alone = multiply(a[:, None], by_rows, mode="tensor", place=place)
    assert_same_bits(alone[:, 0], wanted)


def check_vectors_in_every_column(place=here):
    """Each corner of `tensor` fills whole panels, so that no zero beside it forces a slow path."""
    for vector in TENSOR:
        if vector.operation == "matmul" and vector.k < 100:
            a = np.pad(vector.a, [(0, 0), (0, -vector.k % 16)])
            b = np.pad(vector.b, [(0, -vector.k % 16), (0, 0)])
            check_every_path(a, np.repeat(b, 64, axis=1), place)


def check_the_ends_of_the_quick_range(place=here):
    """Whole panels of `tensor` at one scale, on both sides of every limit of its quick steps."""
    rng = np.random.default_rng(10)
    scales = {
        DTYPES[1]: [(x, y) for x in (-20, -14, 0, 15) for y in (-24, -15, -14, -12, 15)],
        DTYPES[2]: [
            *((x, x) for x in (-53, -49, -48, -47, -45, -44, -43, -42, 39, 40, 41, 50, 62)),
            *((39, x) for x in (-130, -126, -125, -124, 41, 60, 64, 87)),
            *((x, 39) for x in (-130, -126, -125, -124, 41, 60, 64, 87)),
        ],
    }
    for dtype, pairs in scales.items():
        for (x, y), spread in itertools.product(pairs, (1, 3)):
            a, b = (
                hard.words(shape, rng, dtype, top - rng.integers(0, spread, shape), zeros=0.1)
                for shape, top in [((2, 48), x), ((48, 64), y)]
            )
            check_every_path(a, b, place)
        # Inf times 0 sets no exponent. As integers, two such products could even cancel.
        a, b = np.ones((2, 16), dtype), np.ones((16, 64), dtype)
        a[:, :2], b[:2, 50] = 0, np.inf
        check_every_path(a, b, place)


def check_jumping_exponents(seed, place=here):
    """`tensor` on whole panels whose steps have scales of their own, and may cancel each other."""
    rng = np.random.default_rng(seed)
    dtype, k = DTYPES[1 + (seed % 3 > 0)], rng.choice([32, 48, 272])
    info = ml_dtypes.finfo(dtype)

    def lines(count):
        scale = rng.integers(info.minexp - info.nmant, info.maxexp) // rng.integers(1, 4)
        reach = rng.choice([1, 8, 60])
        jumps = np.repeat(rng.integers(-reach, reach, k // 16), 16)
        exponents = scale + jumps - rng.integers(0, rng.choice([1, 3, 15, 40]), (count, k))
        x = hard.words((count, k), rng, dtype, exponents, zeros=rng.choice([0, 0.05, 0.5, 0.95]))
        return np.abs(x) if rng.random() < 0.2 else x

    a, b = lines(3), lines(128).T.copy()
    if rng.random() < 0.3:
        a[:, 16:32], b[16:32] = -a[:, :16], b[:16]
    check_every_path(a, b, place)


def at_the_edge(x):
    """A copy of x that ends where an unreadable page begins."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    view = memory[size - x.nbytes : size].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def record_calls(monkeypatch, before=lambda: None, mode="exact"):
    calls, real = [], compiler.kernel(HOST, mode)

    def kernel(*arguments):
        before()
        calls.append(arguments[2:])
        real(*arguments)

    monkeypatch.setattr(compiler, "kernel", lambda *_: kernel)
    return calls


def run_python(script, names=__name__):
    """Runs a script that starts with a module's names, and gives what it printed."""
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"from {names} import *\n" + textwrap.dedent(script),
        ],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
