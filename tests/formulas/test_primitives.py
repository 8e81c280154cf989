"""Each primitive against NumPy or exact arithmetic, on CUDA and on two kinds of CPU."""

import functools
import math
import operator
import re
from fractions import Fraction

import numpy as np
import pytest

from anygemm.backends.cpu import formulas, targets
from anygemm.formulas import definitions, trace
from anygemm.formulas import rows as walk
from anygemm.formulas.trace import typed, where
from anygemm.torch import rows
from tests.support.torch_helpers import torch

FLOATS, INTEGERS = trace.FLOATS, trace.INTEGERS
EDGES = [0.0, -0.0, 1, -1, 0.5, 1.5, 2.5, 1e-45, 1e-39, 6e-8, 3e-8, 65519, 65520, 2**31, -(2**31)]
EDGES += [2**32, 2**63, 3.4e38, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, math.inf, -math.inf, math.nan]


@pytest.fixture(params=["cpu", "baseline", "cuda"])
def place(request, monkeypatch):
    """The baseline is x86-64 with no FMA, no F16C and no instruction that rounds."""
    monkeypatch.setattr(rows, "_known", {})
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA card")
    if request.param != "baseline":
        return request.param
    if (host := targets.host()).arm:
        pytest.skip("no x86 processor")
    plain = targets.Target(host.triple, "x86-64", "", targets.SSE2)
    monkeypatch.setattr(targets, "host", lambda: plain)
    return "cpu"


def samples(type, seed):
    """Every pair of edges meets in those of seeds 0 and 1."""
    rng, size = np.random.default_rng(seed), np.dtype(type).itemsize
    patterns = np.frombuffer(rng.bytes(500 * size), type)
    with np.errstate(all="ignore"):
        edges = np.array(EDGES if "float" in type else [0, 1, -1, 31, 32, 64, 2**31, -(2**63)])
        edges = (np.repeat if seed else np.tile)(edges, len(edges))
        return np.concatenate([edges.astype(type), patterns, rng.normal(0, 9, 500).astype(type)])


def run(formula, place, types, *arrays):
    """Integers are held in int64, as formulas get them."""
    held = [x.astype(np.int64) if x.dtype.kind in "iu" else x for x in arrays]
    tensors = [torch.from_numpy(x).to(place) for x in held]
    results = rows.apply(formula, *tensors, dtype=tuple(getattr(torch, x) for x in types))
    return [x.cpu() for x in results]


def assert_same(found, expected, name):
    if expected.dtype.kind == "f":
        expected = np.where(np.isnan(expected), expected.dtype.type("nan"), expected)
    np.testing.assert_array_equal(found.numpy().view(np.uint8), expected.view(np.uint8), name)


def extreme(pick, zeros):
    return lambda x, y: np.where(x == y, zeros(x, y), pick(x, y))


COMMON = {name: (getattr(operator, name),) * 2 for name in "add sub mul lt le gt ge".split()}  # noqa: SIM905
COMMON |= {
    "equals": (trace.Value.equals, operator.eq),
    "negate": (lambda x, y: -x,) * 2,
    "abs": (lambda x, y: abs(x),) * 2,
    "choose": (
        lambda x, y: where(~(x < y) & (x > 1) | (y > 2) ^ (x > 3), x, 7),
        lambda x, y: np.where(~(x < y) & (x > 1) | (y > 2) ^ (x > 3), x, 7),
    ),
}
OF_FLOATS = {
    "divide": (operator.truediv,) * 2,
    "sqrt": (lambda x, y: trace.sqrt(x), lambda x, y: np.sqrt(x)),
    "nearest": (lambda x, y: trace.nearest(x), lambda x, y: np.rint(x)),
    "floor": (lambda x, y: trace.floor(x), lambda x, y: np.floor(x)),
    "with_sign": (trace.with_sign, np.copysign),
    "maximum": (trace.maximum, extreme(np.maximum, lambda x, y: np.where(np.signbit(x), y, x))),
    "minimum": (trace.minimum, extreme(np.minimum, lambda x, y: np.where(np.signbit(x), x, y))),
    "unfused": (lambda x, y: x * y - y * (x + 1) + x,) * 2,
}
OF_INTEGERS = {name: (getattr(operator, name),) * 2 for name in ("and_", "or_", "xor")} | {
    "left": (operator.lshift, lambda x, y: x << (y & 8 * x.itemsize - 1)),
    "right": (operator.rshift, lambda x, y: x >> (y & 8 * x.itemsize - 1)),
    "maximum": (trace.maximum, np.maximum),
    "minimum": (trace.minimum, np.minimum),
    "quotient": (lambda x, y: (x & 0xFFFFF) // y, lambda x, y: (x & 0xFFFFF) // np.maximum(y, 1)),
    "remainder": (lambda x, y: (x & 0xFFFFF) % 77,) * 2,
}
RATIO = typed(lambda x, y: trace.ratio(x, y))
MULHI = trace.mulhi, lambda x, y: (x.astype(np.uint64) * y >> 32).astype(np.uint32)


@pytest.mark.parametrize("type", trace.NUMBERS)
def test_operations_are_numpys(type, place):
    ops = COMMON | (OF_FLOATS if type in FLOATS else OF_INTEGERS)
    ops |= {"mulhi": MULHI} if type == "uint32" else {}
    x, y = samples(type, 0), samples(type, 1)
    with np.errstate(all="ignore"):
        expected = [reference(x, y) for _, reference in ops.values()]
    formula = typed(lambda x, y: [op(x.to(type), y.to(type)) for op, _ in ops.values()])
    found = run(formula, place, [z.dtype.name for z in expected], x, y)
    for each in zip(found, expected, ops, strict=True):
        assert_same(*each)


def rounded(x: Fraction, type):
    info = np.finfo(type)
    place = x.numerator.bit_length() - x.denominator.bit_length()
    place -= abs(x) < Fraction(2) ** place
    unit = Fraction(2) ** (max(place, info.minexp) - info.nmant)
    return float(round(x / unit) * unit)


@pytest.mark.parametrize("type", FLOATS)
def test_fma_rounds_once(type, place):
    rng, eps = np.random.default_rng(0), np.finfo(type).eps
    x, y, z = rng.normal(size=(3, 300)).astype(type)
    z[:100] = -x[:100] * y[:100]
    # Products that miss a tie by less than a wider float can hold, and subnormal sums.
    steps = np.arange(1, 101, dtype=type) * eps
    x[100:200], y[100:200], z[100:200] = 1 + steps, (1 - steps) * eps / 2, 1 + steps
    x[200:250] *= np.finfo(type).tiny
    z[200:250] *= np.finfo(type).tiny
    (found,) = run(typed(lambda *xs: [trace.fma(*xs)]), place, [type], x, y, z)
    exact = (map(Fraction, each) for each in zip(x.tolist(), y.tolist(), z.tolist(), strict=True))
    assert_same(found, np.array([rounded(a * b + c, type) for a, b, c in exact], type), "fma")


@pytest.mark.parametrize("source", trace.NUMBERS)
def test_conversions(source, place):
    x = samples(source, 0)
    types = [*trace.NUMBERS, "bool"]
    found = run(typed(lambda x: [x.to(source).to(type) for type in types]), place, types, x)
    for y, type in zip(found, types, strict=True):
        if source in FLOATS and type in INTEGERS:
            low, high = np.iinfo(type).min, np.iinfo(type).max
            expected = np.array(
                [int(min(max(z, low), high)) if z == z else 0 for z in x.tolist()], type
            )
        else:
            with np.errstate(all="ignore"):
                expected = x.astype(type)
        assert_same(y, expected, type)


@pytest.mark.parametrize("name", trace.HALVES)
def test_16_bits_widen_and_round_as_pytorchs(name, place):
    dtype = getattr(torch, name)
    every = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(dtype)
    wide = rows.apply(typed(lambda x: x), every.to(place)).cpu()
    assert_same(wide, every.float().numpy(), "widened")

    midway = (wide[:-1] / 2 + wide[1:] / 2).view(torch.int32)
    x = torch.cat(
        [(midway + step).view(torch.float32) for step in (-1, 0, 1)] + [torch.tensor(EDGES)]
    )
    formula = typed(lambda x: [x, x.to(name) * 1])
    stored, inside = run(formula, place, [name, "float32"], x.numpy())
    assert_same(inside, x.to(dtype).float().numpy(), "rounded")
    assert torch.equal(
        stored.view(torch.int16), inside.cpu().to(dtype).where(x == x, math.nan).view(torch.int16)
    )


@pytest.mark.parametrize("name", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_narrow_integers_are_read_and_written(name, place):
    x = samples("int64", 0)
    stored, inside = run(typed(lambda x: [x, x.to(name)]), place, [name, "int64"], x)
    assert_same(stored, x.astype(name), "stored")
    assert_same(inside, x.astype(name).astype(np.int64), "inside")
    assert torch.equal(
        rows.apply(typed(lambda x: x), stored.to(place), dtype=torch.int64).cpu(), inside
    )


def test_scalars_come_at_run_time(place):
    formula = typed(lambda x, y, n, flag: (x * y.to("float32"), y, n + 1, where(flag, n, 0)))
    types = torch.float32, torch.float64, torch.int64, torch.int64
    apply = functools.partial(rows.apply, formula, torch.ones(1, device=place), dtype=types)
    assert [x.item() for x in apply(0.1, 2**62, True)] == [np.float32(0.1), 0.1, 2**62 + 1, 2**62]
    assert [x.item() for x in apply(-1e300, 2**64 - 2, False)] == [-math.inf, -1e300, -1, 0]
    assert apply(-0.0, 0, True)[0].signbit()
    assert len(rows._known) == 1


def test_types_do_not_mix():
    with pytest.raises(TypeError, match="float32 meets int64"):
        rows.apply(typed(lambda x, n: x + n), torch.ones(1), 1)
    with pytest.raises(TypeError, match="divide takes"):
        rows.apply(typed(lambda n: n / n), torch.ones(1, dtype=torch.int64))
    with pytest.raises(TypeError, match="cannot branch"):
        rows.apply(lambda x: x if x > 0 else -x, torch.ones(1))


def test_ratio_is_division_for_every_divisor(place):
    """All mantissas, each with dividends of its own. CUDA gets there from an estimate."""
    y = torch.arange(2**23 if place == "cuda" else 2**12, dtype=torch.int32, device=place)
    y = (y + 0x3F800000).view(torch.float32)
    for x in torch.ones_like(y), y.flip(0) * 2.0**60, y * y, y.roll(1), torch.full_like(y, 3):
        assert torch.equal(rows.apply(RATIO, x, y), x / y)
        assert torch.equal(rows.apply(RATIO, x, y * 16), x / (y * 16))


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnu"])
def test_nothing_is_fused_unasked(triple):
    arm = triple.startswith("aarch64")
    target = targets.Target(triple, "generic", "+neon" if arm else "+avx2,+fma,+f16c", targets.AVX)

    def fused(formula, dtype):
        x = walk.View(dtype, (4, 40), (40, 1))
        plan = walk.plan(
            trace.bound(formula, ("float16",)), [x], [x._replace(dtype="float16")], [1]
        )
        module = formulas.module(formulas.source(plan.program, plan.across, target), target)
        return re.search(
            r"\b(vfn?m(add|sub)|fml[as]|fn?m(add|sub))",
            formulas.machine(target).emit_assembly(module),
        )

    assert not fused(definitions.log_softmax, "bfloat16")
    assert not fused(typed(lambda x: x * x + x), "float32")
    assert fused(typed(lambda x: trace.fma(x, x, x)), "float32")


def test_a_cpu_kernel_comes_from_the_disk_the_second_time(monkeypatch, tmp_path):
    monkeypatch.setenv("ANYGEMM_CACHE_DIR", str(tmp_path))
    parsed, parse = [], formulas.module
    monkeypatch.setattr(formulas, "module", lambda text, on: parsed.append(text) or parse(text, on))
    for _ in range(2):
        monkeypatch.setattr(formulas.compiler, "_compiled", {})
        assert rows.apply(lambda x: x * 1234.5, torch.ones(1)).item() == 1234.5
    assert len([text for text in parsed if text]) == 1
