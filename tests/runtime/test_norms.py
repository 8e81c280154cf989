"""`softmax`, `layer_norm` and `rms_norm`, against float64 and across devices."""

import numpy as np
import pytest

import anygemm as ag
from tests.support.arrays import Framed, assert_near, awkward
from tests.support.helpers import BF16, F16, F32, F64, assert_same, values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def softmax(x, axis=-1):
    x = x.astype(F64)
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


def rms_norm(x, eps=1e-6):
    x = x.astype(F64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def layer_norm(x, eps=1e-5):
    return rms_norm(x - x.astype(F64).mean(-1, keepdims=True), eps)


def hard_rows(length):
    """Every scale, a large mean, equal values, a mask, one outlier, and Inf and NaN."""
    x = values((12, length)) * F32.type([[1], [30], [1e30], [1e-20], *[[1]] * 8])
    x[4] += 1000
    x[5], x[6] = 1000.1, 0
    x[7, ::2], x[8], x[9, -1], x[10, 0], x[11, 0] = -np.inf, -np.inf, np.inf, np.nan, 1e4
    return x


@pytest.mark.parametrize("length", [7, 9001])
@pytest.mark.parametrize(
    ("name", "truth", "absolute"),
    [("softmax", softmax, 2**-125), ("rms_norm", rms_norm, 0), ("layer_norm", layer_norm, 2**-30)],
)
def test_hard_rows(name, truth, absolute, length, native):
    host, function = hard_rows(length), getattr(ag, name)
    result = function(Framed(host, native).view)
    assert result.device == native
    assert_near(result, truth(host), 5, absolute=absolute)
    assert_same(result, function(host))
    assert_same(result[3:4], function(host[3:4]))


def test_equal_values_give_zeros_however_small_eps_is(native):
    x = ag.asarray(np.full(7, 3e38, F32), device=native)
    assert_same(ag.layer_norm(x, eps=1e-30), np.zeros(7, F32))


def test_softmax_along_any_axis_of_any_view(native):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shape = tuple(rng.choice([0, 1, 3, 4, 9], rng.integers(1, 4), p=[0.08, *[0.23] * 4]))
        x, axis = Framed(values(shape, seed) * 9, native, seed), rng.integers(-1, len(shape))
        assert_near(ag.softmax(x.view, axis), softmax(x.host, axis), 4)


@pytest.mark.parametrize("dtype", [F32, F16, BF16, F64], ids=str)
def test_weights_and_biases(dtype):
    x, weight, bias = values((3, 5, 40), 0, dtype), values(40, 1), values(40, 2, F16)
    for result, truth in [
        (ag.layer_norm(x, weight, bias, eps=0.5), layer_norm(x, 0.5) * weight + bias),
        (ag.layer_norm(x, bias=bias.tolist()), layer_norm(x) + bias),
        (ag.layer_norm(x, weight[::-1]), layer_norm(x) * weight[::-1]),
        (ag.rms_norm(x, weight, eps=0), rms_norm(x, 0) * weight),
        (ag.softmax(x, (0, 2)), softmax(x, (0, 2))),
    ]:
        assert (type(result), result.dtype) == (np.ndarray, dtype)
        unit = {F64: 2**-48, F32: 2**-21, F16: 2**-11, BF16: 2**-8}[dtype]
        np.testing.assert_allclose(result.astype(F64), truth, rtol=unit, atol=unit / 2)


def test_subnormals_and_overflow_give_the_same_bits_everywhere(gpu):
    scales = np.exp2(np.linspace(-150, 127, 2048)).astype(F32)[:, None]
    host = np.concatenate(
        [awkward((2040, 4), 0), values((2048, 4)) * scales, scales[-8:] + values(4)]
    )
    x = ag.asarray(host, device=gpu)
    for seed, eps in enumerate([1e-5, 0, 1e-30, 1e-44, 1e30] * 3):
        weight, bias = awkward(4, seed), awkward(4, seed + 99)
        assert_same(*(ag.layer_norm(it, weight, bias, eps=eps) for it in (x, host)))
        assert_same(*(ag.rms_norm(it, weight, eps=eps) for it in (x, host)))
    assert_same(ag.softmax(x), ag.softmax(host))
    assert_same(x.mean(1), ag.asarray(host, device="cpu").mean(1))


def test_numpy_in_numpy_out_wherever_it_runs(native, monkeypatch):
    x, weight = values((3, 7)), values(7, 1)
    expected = ag.rms_norm(x, weight)
    result = ag.rms_norm(x, ag.asarray(weight, device=native))
    monkeypatch.setenv("ANYGEMM_DEVICE", native.id)
    for found in result, ag.rms_norm(x.tolist(), weight):
        assert type(found) is np.ndarray
        assert_same(found, expected)


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda x: ag.softmax(x, 2), np.exceptions.AxisError, "out of bounds"),
        (lambda x: ag.softmax(x.astype(int)), TypeError, "x is int64"),
        (lambda x: ag.softmax(ag.pack(x, device="cpu")), TypeError, "Packed"),
        (lambda x: ag.layer_norm(x, x[:, 0]), ValueError, "weight is (4,), but x is (4, 6)"),
        (lambda x: ag.layer_norm(x, None, np.ones(6)), TypeError, "bias is float64"),
        (lambda x: ag.rms_norm(x, eps=-1), ValueError, "eps"),
        (lambda x: ag.rms_norm(x, eps=np.nan), ValueError, "eps"),
        (lambda x: ag.rms_norm(x, eps=None), TypeError, "eps"),
        (lambda x: ag.rms_norm(x[0, 0]), ValueError, "no axis"),
    ],
)
def test_bad_arguments(use, error, words):
    with pytest.raises(error) as caught:
        use(values((4, 6)))
    assert words in str(caught.value)
