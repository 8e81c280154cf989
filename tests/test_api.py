"""`fast` products through the public API: shapes, types, the epilogue, out= and odd host arrays."""

import tracemalloc

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.cpu import fast, narrow, widening
from tests.support.helpers import BF16, F16, F32, F64, assert_close, assert_same, surrounded, values

ACTIVATIONS = ["relu", "relu6", "gelu", "gelu_tanh", "silu"]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((67, 45), (45, 71)),
        ((45,), (45, 71)),
        ((67, 45), (45,)),
        ((45,), (45,)),
        ((5,), (2, 3, 5, 7)),
        ((2, 3, 7, 5), (5,)),
        ((2, 3, 7, 5), (5, 9)),
        ((7, 5), (3, 5, 9)),
        ((3, 1, 5), (3, 5, 9)),
        ((2, 1, 3, 1, 7, 5), (3, 1, 2, 5, 9)),
        ((0, 5), (5, 3)),
        ((3, 5), (5, 0)),
        ((3, 0), (0, 5)),
        ((0,), (0,)),
        ((0, 3, 5), (1, 5, 7)),
    ],
    ids=str,
)
def test_shapes_follow_numpy(device, left, right):
    a, b = values(left, 1), values(right, 2)
    result = ag.matmul(a, b, device=device)
    assert (type(result), result.dtype) == (np.ndarray, F32)
    assert result.flags.c_contiguous
    assert result.flags.writeable
    assert_close(result, a, b)


def test_gemv_has_one_bias_for_each_output(native):
    a, x = values((67, 45), 1), values(45, 2)
    terms = {"c": values(67, 3), "bias": values(67, 4), "alpha": 2, "beta": -1}
    assert_close(ag.gemv(a, x, device=native, **terms), a, x, **terms)


@pytest.mark.parametrize(
    ("left", "right", "c"),
    [((5,), (5,), ()), ((5,), (2, 5, 7), (2, 1)), ((2, 3, 5), (5,), (3,)), ((2, 3, 5), (5, 7), ())],
    ids=str,
)
def test_the_epilogue_follows_the_promotion_of_vectors(native, left, right, c):
    a, b = values(left, 1), values(right, 2)
    terms = {"c": values(c, 3), "bias": values(right[1:][-1:] or 1, 4)}
    assert_close(ag.matmul(a, b, device=native, **terms), a, b, **terms)


def test_a_stack_of_rows_times_one_weight_is_one_product(native):
    text = ag.explain(values((6, 5, 4, 8)), values((8, 3)), bias=values(3), device=native)
    assert "product: (120 x 8)" in text


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [(F16, F16, F16), (BF16, BF16, BF16), (F16, BF16, F32), (F32, F16, F32), (BF16, F32, F32)],
    ids=str,
)
def test_the_result_has_the_wider_type(device, left, right, expected):
    a, b = values((5, 7), 1, left), values((7, 9), 2, right)
    result = ag.matmul(a, b, device=device)
    assert result.dtype == expected
    assert_close(result, a, b)


@pytest.mark.parametrize("left", [F64, F32, F16, BF16], ids=str)
@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_float64_sums_in_float64(left, activation):
    a, b = values((33, 45), 1, left), values((45, 17), 2, F64)
    terms = {"c": values((33, 1), 3, F64), "bias": values(17, 4, F16), "alpha": 0.1, "beta": 0.3}
    result = ag.matmul(a, b, activation=activation, device="cpu", **terms)
    assert result.dtype == F64
    assert_close(result, a, b, activation=activation, **terms)


def test_out_dtype_and_then_out_decide_the_type(native):
    a, b = values((5, 7), 1), values((7, 9), 2)
    for dtype, expected in [("bfloat16", BF16), (np.float16, F16), (">f4", F32)]:
        result = ag.matmul(a, b, out_dtype=dtype, device=native)
        assert result.dtype == expected
        assert_close(result, a, b)
    assert_close(ag.matmul(a, b, out=np.empty((5, 9), F16), device=native), a, b)


def test_lists_take_the_type_of_the_other_operand():
    rows = [[1, 0.1], [2, 3]]
    for dtype in (F16, BF16, F32, F64):
        identity = np.eye(2, dtype=dtype)
        assert_same(ag.matmul(rows, identity, device="cpu"), np.array(rows, dtype))
        assert_same(ag.matmul(identity, rows, device="cpu"), np.array(rows, dtype))
    assert_same(ag.matmul(rows, (1, 0), c=1, bias=[2]), np.array([4, 5], F32))


def test_a_list_of_arrays_keeps_their_type():
    rows = [np.array([1 + 2.0**-40, 0.0])]
    assert_same(ag.matmul(rows, np.array([1, 0], F32)), np.array([1 + 2.0**-40]))


def test_float16_subnormals_are_kept(device):
    a = np.array([[2.0**-24, 2.0**-20]], F16)
    assert_same(ag.matmul(a, np.eye(2, dtype=F16), device=device), a)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_over_their_whole_range(native, activation):
    special = [0, 1e-30, -1e-30, 90, -90, 1e4, -1e4, 1e30, -1e30, np.inf, -np.inf, np.nan]
    bias = np.concatenate([np.linspace(-12, 12, 1001), special]).astype(F32)
    a, b = np.zeros((1, 1), F32), np.zeros((1, bias.size), F32)
    result = ag.matmul(a, b, bias=bias, activation=activation, device=native)
    assert_close(result, a, b, bias=bias, activation=activation)


@pytest.mark.parametrize("c", [(), (9,), (5, 1), (5, 9), (3, 1, 1), (3, 1, 9), (3, 5, 9)], ids=str)
def test_c_broadcasts(native, c):
    a, b = values((3, 5, 7), 1), values((7, 9), 2)
    terms = {"c": values(c, 3), "bias": values(9, 4), "alpha": np.float16(-1.5), "beta": 3}
    assert_close(ag.matmul(a, b, device=native, **terms), a, b, **terms)


def test_minus_infinity_masks(native):
    a, b = values((5, 7), 1), values((7, 9), 2)
    terms = {"c": np.triu(np.full((5, 9), -np.inf, F32), 1), "bias": np.zeros(9, F32)}
    terms["bias"][0] = -np.inf
    assert_close(ag.matmul(a, b, device=native, **terms), a, b, **terms)


def test_an_alpha_of_zero_keeps_nan(native):
    a = np.array([[np.nan], [1]], F32)
    result = ag.matmul(a, np.ones((1, 1), F32), alpha=0, device=native)
    np.testing.assert_array_equal(result, [[np.nan], [0]])


@pytest.mark.parametrize(("m", "n"), [(1, 71), (67, 1), (67, 71)])
def test_nan_and_infinity_stay_in_their_row_and_column(device, m, n):
    a, b = values((m, 45), 1), values((45, n), 2)
    a[1:2, 44], a[2:3, 0], b[44, 1:2], b[3, 2:3] = np.nan, np.inf, -np.inf, np.nan
    assert_close(ag.matmul(a, b, device=device), a, b)


def test_the_same_call_gives_the_same_bits(native):
    a, b = values((3, 20001), 1), values((20001, 5), 2)
    assert len({ag.digest(ag.matmul(a, b, device=native)) for _ in range(5)}) == 1


def test_the_kind_of_result_follows_a_and_b(native):
    a, b, bias = values((5, 7), 1), values((7, 9), 2), values(9, 3)
    x, w, term = (ag.asarray(v, device=native) for v in (a, b, bias))
    packed = ag.pack(b, device=native)
    for left, right, kind in [
        (a, b, np.ndarray),
        (a, packed, np.ndarray),
        (a, w, ag.Array),
        (x, b.tolist(), ag.Array),
        (x, packed, ag.Array),
    ]:
        result = ag.matmul(left, right, bias=term)
        assert type(result) is kind
        assert kind is np.ndarray or result.device == native
        assert_close(result, a, b, bias=bias)
    assert (x[0] @ x[1]).shape == ()


@pytest.mark.parametrize("inputs_placed", [False, True])
@pytest.mark.parametrize("where", ["numpy", "cpu", "device"])
def test_out_of_either_kind_is_written_and_returned(native, inputs_placed, where):
    a, b = values((5, 7), 1), values((7, 9), 2)
    x = ag.asarray(a, device=native) if inputs_placed else a
    out = np.zeros((5, 9), F32)
    if where != "numpy":
        out = ag.asarray(out, device="cpu" if where == "cpu" else native)
    assert ag.matmul(x, b, out=out, device=native) is out
    assert_close(out, a, b)


def test_a_device_array_receives_a_product_from_the_cpu(native_gpu):
    a, b = values((5, 7), 1), values((7, 9), 2)
    out = surrounded(np.zeros((5, 9), F32), native_gpu, 7, aligned=False)
    ag.matmul(a, b, out=out.view, device="cpu")
    assert_close(out.view, a, b)
    out.assert_guards_intact()


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@pytest.mark.parametrize(
    "view",
    [lambda z: z[1:6, 3:12], lambda z: z[:9, :5].T, lambda z: z[9::-2, 26::-3]],
    ids=["window", "transposed", "backwards"],
)
def test_a_strided_out_leaves_its_neighbours(device, dtype, view):
    a, b = values((5, 7), 1), values((7, 9), 2)
    expected = values((11, 27), 3, dtype)
    z = ag.asarray(expected.copy(), device=device)
    ag.matmul(a, b, out=view(z))
    assert_close(view(z), a, b)
    view(expected)[...] = view(z).numpy()
    assert_same(z, expected)


def test_a_0d_out(native):
    a, out = values(7), np.zeros((), F32)
    assert ag.matmul(a, a, out=out, device=native) is out
    assert_close(out, a, a)


ALIASES = {
    "a": lambda z, w: (z[:68], w, None, z[:68]),
    "b": lambda z, w: (w, z[:68], None, z[:68]),
    "a and b": lambda z, w: (z[:68], z[:68], None, z[:68]),
    "part of a": lambda z, w: (z[:68], w, None, z[4:]),
    "c": lambda z, w: (w, w, z[:68], z[:68]),
    "c transposed": lambda z, w: (w, w, z[:68].T, z[:68]),
    "c shifted": lambda z, w: (w, w, z[:68], z[4:]),
    "c broadcast": lambda z, w: (w, w, z[0], z[:68]),
    "a and c": lambda z, w: (z[:68], w, z[:68], z[:68]),
}


@pytest.mark.parametrize("placed", [False, True])
@pytest.mark.parametrize("alias", ALIASES)
def test_out_may_alias(native, alias, placed):
    before = values((72, 68), 1), values((68, 68), 2)
    z, w = (ag.asarray(x.copy(), device=native) if placed else x.copy() for x in before)
    a, b, c, out = ALIASES[alias](z, w)
    ag.matmul(a, b, c=c, beta=0.5, out=out, device=native)
    a, b, c, _ = ALIASES[alias](*before)
    assert_close(out, a, b, c=c, beta=0.5)


def test_out_may_alias_bias(native):
    a, b, before = values((5, 7), 1), values((7, 9), 2), values((5, 9), 3)
    out = ag.asarray(before.copy(), device=native)
    assert_close(ag.matmul(a, b, bias=out[0], out=out), a, b, bias=before[0])


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_accumulating_into_out(native, dtype):
    a, b, before = values((5, 7), 1), values((7, 9), 2), values((5, 9), 3, dtype)
    out = surrounded(before, native, 7, aligned=False)
    assert_close(ag.matmul(a, b, c=out.view, out=out.view), a, b, c=before)
    out.assert_guards_intact()


def _unaligned(x, _):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    moved[...] = x
    return moved


def _field(x, _):
    records = np.zeros(x.shape, [("value", x.dtype), ("tag", np.uint8)])
    records["value"] = x
    return records["value"]


def _mapped(x, path, mode="r+"):
    x.tofile(path)
    return np.memmap(path, x.dtype, mode, shape=x.shape)


def _swapped(x, _):
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype.newbyteorder())


#: Each gives the same values in another place.
WRITABLE = {
    "backwards": lambda x, _: np.flip(np.flip(x).copy()),
    "fortran": lambda x, _: np.asfortranarray(x),
    "gaps": lambda x, _: np.repeat(x, 3, -1)[..., ::3],
    "byte-swapped": _swapped,
    "unaligned": _unaligned,
    "field": _field,
    "memmap": _mapped,
}
READABLE = WRITABLE | {
    "read-only": lambda x, _: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "read-only memmap": lambda x, path: _mapped(x, path, "r"),
}


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize("kind", READABLE)
def test_odd_host_inputs(native, kind, dtype, tmp_path):
    plain = [values(shape, 1, dtype) for shape in [(2, 5, 7), (7, 9), (5, 9), (9,)]]
    a, b, c, bias = (READABLE[kind](x, tmp_path / str(at)) for at, x in enumerate(plain))
    result = ag.matmul(a, b, c=c, bias=bias, device=native)
    assert (type(result), result.dtype) == (np.ndarray, dtype)
    assert_close(result, *plain[:2], c=plain[2], bias=plain[3])
    assert ag.digest(a) == ag.digest(plain[0])


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize("kind", WRITABLE)
def test_odd_host_outputs(native, kind, dtype, tmp_path):
    a, b, c, bias = (values(shape, 1, dtype) for shape in [(5, 7), (7, 9), (5, 9), (9,)])
    out = WRITABLE[kind](c.copy(), tmp_path / "out")
    assert ag.matmul(a, b, c=out, bias=bias, out=out, device=native) is out
    assert_close(ag.asarray(out, device="cpu"), a, b, c=c, bias=bias)


def test_broadcast_and_overlapping_inputs(native):
    windows = np.lib.stride_tricks.sliding_window_view(values(15), 7)
    for a, b in [
        (np.broadcast_to(values(7, 1), (2, 5, 7)), np.broadcast_to(values((7, 1), 2), (7, 9))),
        (np.broadcast_to(values((5, 1), 1), (5, 7)), np.broadcast_to(values((), 2), (2, 7, 9))),
        (np.broadcast_to(values(7, 1, ">f4"), (5, 7)), windows.T),
    ]:
        assert_close(ag.matmul(a, b, device=native), a, b)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_the_cpu_widens_every_16_bit_value(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        finite = every[np.isfinite(every)]
        infinite = [np.append(finite, dtype.type(x)) for x in (np.inf, -np.inf)]
        for x in (finite, finite[::-3], every, *infinite):
            np.testing.assert_array_equal(widening.widen(x, "float32"), x.astype(F32))


@pytest.mark.parametrize(
    ("left", "right", "transposed"),
    [
        ((1, 2500), (2500, 2100), False),
        ((1, 2500), (2100, 2500), True),
        ((2100, 2500), (2500, 2), False),
        ((3, 300001), (300001, 5), False),
        ((70001, 3, 3), (70001, 3, 3), False),
        ((4100, 2), (2, 4100), False),
    ],
    ids=str,
)
def test_the_cpu_cuts_products_to_bound_its_temporaries(left, right, transposed, monkeypatch):
    monkeypatch.setattr(narrow, "has_kernels", lambda: False)
    a, b = values(left, 1, F16), values(right, 2, F16)
    b = b.T if transposed else b
    bias = values(b.shape[-1], 3)
    tracemalloc.start()
    try:
        result = ag.matmul(a, b, bias=bias, device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The last case has the most sums, and the others have copies that should stay in the cache.
    assert peak - result.nbytes < (8 * fast.BLOCK if result.size > fast.BLOCK else 2 * fast.BLOCK)
    rows = slice(None, None, 41 if result.size > fast.BLOCK else 1)
    assert_close(result[rows], a[rows], b, bias=bias)
