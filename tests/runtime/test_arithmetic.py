"""An Array's operators, ufuncs and reductions, against NumPy."""

import operator

import numpy as np
import pytest

import anygemm as ag
from anygemm.tools import array_vectors
from tests.support.arrays import Framed, assert_equal, assert_near, awkward
from tests.support.helpers import BF16, F16, F32, F64, assert_same, values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv]


@pytest.mark.parametrize("function", [*OPERATORS, np.sqrt, operator.neg, abs])
def test_ieee_operations_give_numpys_bits(function, native):
    given = [awkward(1 << 17, seed) for seed in range(1 + (function in OPERATORS))]
    result = function(*(ag.asarray(x, device=native) for x in given))
    assert result.device == native
    assert_equal(result, function(*given))


def test_maximum_and_minimum_pass_on_nan_and_put_zero_above_minus_zero(native):
    x, y = awkward(1 << 14, 0), awkward(1 << 14, 1)
    zeros = (x == 0) & (y == 0)
    for function, of_zeros in (np.maximum, x + y), (np.minimum, -(-x - y)):
        expected = np.where(zeros, of_zeros, function(x, y))
        assert_equal(function(ag.asarray(x, device=native), y), expected)


@pytest.mark.parametrize(("function", "places"), [(np.exp, 1.5), (np.log, 1.5), (np.tanh, 3)])
def test_functions_are_near_and_the_same_everywhere(function, places, native):
    ordinary = [values(1 << 15, 1) * scale for scale in (1, 4, 110)]
    x = np.concatenate([awkward(1 << 15, 0), *ordinary])
    result = function(ag.asarray(x, device=native))
    assert_near(result, function(x.astype(F64)), places)
    assert_same(result, function(ag.asarray(x, device="cpu")))


@pytest.mark.parametrize("name", array_vectors.recorded())
def test_vectors(name, native):
    assert array_vectors.digest(name, native) == array_vectors.recorded()[name]


def some_shapes(rng):
    """A shape, and one that broadcasts to it."""
    shape = tuple(rng.choice([0, 1, 2, 3, 5, 8], rng.integers(5), p=[0.05, *[0.19] * 5]))
    return shape, tuple(size if rng.random() < 0.6 else 1 for size in shape)[rng.integers(3) :]


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_any_views_broadcast(dtype, device):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x, y = (Framed(awkward(it, seed, dtype), device, seed) for it in some_shapes(rng))
        assert_equal(y.view - x.view, y.host - x.host)
        x.view -= y.view
        x.host -= y.host
        x.assert_as_on_host()
        y.assert_as_on_host()


@pytest.mark.parametrize("function", OPERATORS + IN_PLACE)
def test_numbers_lists_and_numpy_arrays_on_either_side(function):
    host = values((2, 3))
    for other in 3, 0.1, True, 1e60, [1.5, 2, 3], values(3, 1):
        like = np.asarray(other, F32)
        x = ag.asarray(host.copy(), device="cpu")
        result = function(x, other)
        assert (result is x) == (function in IN_PLACE)
        assert_equal(result, function(host.copy(), like))
        if function in OPERATORS:
            assert_equal(function(other, ag.asarray(host, device="cpu")), function(like, host))


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_types_are_numpys(dtype, native):
    host, wide = values(50, 0, dtype), values(50, 1)
    x = ag.asarray(host, device=native)
    for number in 0.1, np.float64(0.1), np.float32(0.1):
        assert_equal(x * number, host * dtype.type(0.1))
    assert_equal(x * wide, host.astype(F32) * wide)
    x *= wide
    assert_equal(x, (values(50, 0, dtype).astype(F32) * wide).astype(dtype))


def test_float64_where_the_device_has_it(native):
    host = values((5, 33), 0, F64) + 2**-40
    if F64 not in native.dtypes:
        for use in lambda x: x + host, lambda x: x.astype(F64):
            with pytest.raises(TypeError, match="has no float64"):
                use(ag.zeros(33, device=native))
        return
    x = ag.asarray(host, device=native)
    assert_same(1 / (x + 0.1), 1 / (host + 0.1))
    assert_same(x.argmax(1), host.argmax(1).astype(np.int32))
    assert_same(x.min(0), host.min(0))
    for function in np.exp, np.tanh, lambda x: np.log(abs(x)), lambda x: abs(x).mean(1):
        assert_near(function(x), function(host), 4, F64)


def test_an_operand_may_overlap_what_is_written(device):
    x = Framed(values((9, 9)), device)
    for it in x.view, x.host:
        it += it.T
        it[1:] += it[:-1]
        it += it
        it += it[0]
        np.add(it[::-1], it, out=it)
    x.assert_as_on_host()


def test_out_may_be_an_array_of_either_kind(native):
    host = values((2, 3))
    x, wide = ag.asarray(host, device=native), ag.zeros((4, 2, 3), device=native)
    assert np.add(x, 1, out=wide) is wide
    assert_same(wide, np.broadcast_to(host + 1, (4, 2, 3)))
    assert_same(np.add(1, 2, out=wide), np.full((4, 2, 3), 3, F32))
    for out in np.ones((2, 3), F32), np.ones((3, 2), ">f4").T:
        same = out
        out += x
        assert out is same
        assert_same(out.astype(F32), host + 1)


def test_on_the_cpu_a_write_reaches_numpys_array():
    host = values((4, 6))
    expected, x = host.copy(), ag.asarray(host, device="cpu")
    for it in x, expected:
        it[1:3, ::2] *= 3
        it.T[0] = 7
    assert_same(host, expected)


def test_integers_wrap(native):
    host = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 50), np.int32)
    x = ag.asarray(host, device=native)
    assert_same(abs(-x * 7 + [1] * 50) - np.maximum(x, 5), abs(-host * 7 + 1) - np.maximum(host, 5))
    assert_same(x.sum(1), host.sum(1, np.int32))
    assert_same(x.min(), host.min())
    assert_same(x.argmax(0), host.argmax(0).astype(np.int32))


def test_astype_and_copy_make_new_arrays(native):
    host = awkward((40, 50), 0)
    x = ag.asarray(host.copy(), device=native).T
    whole = np.clip(np.nan_to_num(host.T.astype(F64)), -(2**31), 2**31 - 1).astype(np.int32)
    assert_same(x.astype(np.int32), whole)
    words = host.view(np.int32)
    assert_same(ag.asarray(words, device=native).astype("float32"), words.astype(F32))
    assert_equal(x.astype(BF16), host.T.astype(BF16))
    for made in x.copy(), x.astype(F32):
        assert_same(made, host.T)
        made[:] = 0
    assert_same(x, host.T)


@pytest.mark.parametrize(("given", "wanted"), [(F32, F16), (F16, F32), (BF16, F16)], ids=str)
def test_a_cast_gives_the_one_nan(given, wanted, native):
    x = ag.asarray(np.array([-np.nan, np.nan, 2], given), device=native)
    out = ag.zeros(3, wanted, device=native)
    out[:] = x
    for result in out, x.astype(wanted):
        assert_same(result, np.array([np.nan, np.nan, 2], wanted))


def test_a_cast_to_16_bits_rounds_once(native):
    ties = np.array([257 << 16, 259 << 22, 257 << 15, 257])
    near = np.concatenate([sign * ties + step for sign in (1, -1) for step in (-1, 0, 1)])
    unit = 2.0 ** (np.frexp(near)[1] - 8)
    expected = (np.round(near / unit) * unit).astype(BF16)
    assert_same(ag.asarray(near, device=native).astype(BF16), expected)
    if F64 in native.dtypes:
        ties = np.array([1 + 2.0**-11, 1 + 3 * 2.0**-11, 2.0**-25, 65520, np.inf, 1e300, 0])
        near = np.outer(ties, [1, 1 + 2**-40, 1 - 2**-40, -1 - 2**-40, -1 + 2**-40])
        assert_same(ag.asarray(near, device=native).astype(F16), near.astype(F16))


@pytest.mark.long
def test_a_thread_that_flushes_gets_the_same_bits():
    import torch

    host = awkward(1000, 0)
    x, expected = ag.asarray(host, device="cpu"), host + host
    assert torch.set_flush_denormal(True)
    try:
        result, still_flushes = x + x, not np.float32(1e-38) * np.float32(0.5)
    finally:
        torch.set_flush_denormal(False)
    assert still_flushes
    assert_equal(result, expected)


def assert_reduces(name, x, host, **keywords):
    result = getattr(x, name)(**keywords)
    if name in ("sum", "mean"):
        truth = np.asarray(getattr(host.astype(F64), name)(**keywords))
        assert_near(result, truth, 1.01, host.dtype, host.size * 2.0**-41)
    else:
        expected = np.asarray(getattr(host, name)(**keywords))
        assert_equal(result, expected.astype(np.int32) if "arg" in name else expected)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "argmax", "argmin"])
def test_reductions_of_any_view_with_ties_nan_and_inf(name, native):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        shape = some_shapes(rng)[0][:3]
        choices = F32.type([0.1, 0.7, -0.3, 3, np.inf, -np.inf, np.nan])
        x = Framed(rng.choice(choices[: rng.integers(3, 8)], shape), native, seed)
        axis = int(rng.integers(-len(shape), len(shape))) if shape and seed % 4 else None
        if "arg" not in name and len(shape) == 3 and seed % 2:
            axis = (2, -3)
        keywords = {"axis": axis, "keepdims": bool(rng.integers(2))}
        if name in ("sum", "mean") or all(
            np.take(shape, range(len(shape)) if axis is None else axis).flat
        ):
            assert_reduces(name, x.view, x.host, **keywords)
        else:
            with pytest.raises(ValueError, match="is empty"):
                getattr(x.view, name)(**keywords)


@pytest.mark.parametrize("name", ["mean", "argmin"])
def test_reductions_of_rows_longer_than_a_workgroup(name, native):
    host = np.round(values((3, 70001)) * 100).astype(F16)
    assert_reduces(name, ag.asarray(host, device=native), host, axis=1)


def test_a_sum_depends_on_neither_order_nor_device(native):
    host = values(5000) * np.exp2(np.arange(5000) % 60, dtype=F32)
    shuffled = ag.asarray(np.random.default_rng(0).permutation(host), device=native)
    assert_same(shuffled.sum(), ag.asarray(host, device="cpu").sum())


def test_more_axes_than_a_kernel_walks(native):
    assert float((ag.zeros((1,) * 64, device=native) + 2).sum()) == 2
    x = Framed(values((2,) * 10), native, seed=1)
    y = Framed(values((2, 1) * 5, 1), native, seed=2)
    assert_reduces("max", x.view, x.host, axis=(0, 2, 3, 5, 7, 9))
    assert_reduces("argmax", x.view, x.host)
    x.view += y.view
    x.host += y.host
    x.assert_as_on_host()


def test_len_float_transpose_and_zeros(native):
    host = values((2, 3, 4))
    x = ag.asarray(host, device=native)
    assert (len(x), len(x.T), float(x[1, 2, 3]), float(x[:1, 0, 0])) == (2, 4, *host.flat[[23, 0]])
    for axes in (), (None,), (1, 0, 2), ((-1, 0, 1),), ([0, 2, 1],):
        assert_same(x.transpose(*axes), host.transpose(*axes))
    for dtype in F32, F16, BF16, np.dtype(np.int32):
        for shape in (), 0, 7, (3, 5):
            ag.asarray(np.ones(shape, dtype), device=native)  # The pool hands its buffer on.
            assert_same(ag.zeros(shape, dtype, device=native), np.zeros(shape, dtype))


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda x: x + x.T, ValueError, "(4, 6) and (6, 4) do not broadcast"),
        (lambda x: operator.iadd(x[0], x), ValueError, "(4, 6) cannot be written to one of (6,)"),
        (lambda x: x + np.arange(6), TypeError, "integers, which do not mix with float32"),
        (lambda x: x * (np.arange(6) > 2), TypeError, "is bool"),
        (lambda x: np.add(x.argmax(0), 1, out=np.arange(6)), TypeError, "out is int64"),
        (lambda x: x.std(), AttributeError, ".numpy()"),
        (lambda x: np.sum(x), TypeError, "x.sum()"),
        (lambda x: x.sum(1.0), TypeError, "integer"),
        (lambda x: x + 1j, TypeError, "complex"),
        (lambda x: x + "1", TypeError, "array of numbers"),
        (lambda x: x + None, TypeError, "array of numbers"),
        (lambda x: x + ag.pack(x), TypeError, "Packed"),
        (lambda x: np.exp(ag.pack(x)), TypeError, "Packed"),
        (lambda x: np.add(x, 1, where=True), TypeError, "where="),
        (lambda x: x.argmax(0) / 2, TypeError, "astype"),
        (lambda x: x.argmax(0) * 0.5, TypeError, "astype"),
        (lambda x: x.argmax(0) + [0.5] * 6, TypeError, "astype"),
        (lambda x: x.argmax(0) + 2**31, OverflowError, "does not fit int32"),
        (lambda x: x.argmax(0).mean(), TypeError, "astype"),
        (lambda x: x.argmax(0) @ x.T, TypeError, "a is int32"),
        (lambda x: x.sum(2), np.exceptions.AxisError, "out of bounds"),
        (lambda x: x.sum((0, -2)), ValueError, "repeated"),
        (lambda x: x.argmax((0, 1)), TypeError, "tuple"),
        (lambda x: x.transpose(0), ValueError, "not all"),
        (lambda x: x.astype(np.int64), TypeError, "int32"),
        (lambda x: len(x.sum()), TypeError, "no axes"),
        (lambda _: ag.zeros((2, -1)), ValueError, "negative"),
        (lambda _: ag.zeros(2, bool), TypeError, "dtype must be"),
    ],
)
def test_bad_operands(use, error, words):
    host = values((4, 6))
    with pytest.raises(error) as caught:
        use(ag.asarray(host, device="cpu"))
    assert words in str(caught.value)
    assert_same(host, values((4, 6)))


def test_what_cannot_be_written(native):
    host = values(3)
    host.flags.writeable = False
    stretched = ag.asarray(np.broadcast_to(host, (2, 3)), device=native)
    for x in ag.asarray(host, device="cpu"), stretched:
        for write in operator.iadd, lambda x, value: x.__setitem__(..., value):
            with pytest.raises(ValueError, match=r"read-only|broadcast"):
                write(x, 1)
    assert_same(stretched[1], values(3))
