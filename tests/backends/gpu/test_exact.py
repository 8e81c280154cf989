"""`exact` through the public API: the vectors for each config, and what the bits must survive."""

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu import family
from anygemm.backends.gpu.families.lanes import Lanes
from anygemm.backends.gpu.families.row import Row
from anygemm.backends.gpu.families.tiled import Tiled
from anygemm.backends.gpu.families.tiny import Tiny
from anygemm.spec import reference
from tests.support.bits import RANGES, floats, wrong_vectors
from tests.support.forcing import each_config, force, sizes
from tests.support.helpers import BF16, F16, F32, assert_same, surrounded, values


@pytest.mark.parametrize("long", [False, True], ids=["short", "long"])
def test_vectors(native, long):
    assert wrong_vectors(native, "exact", long) == []


def test_within_default_limits(minimal):
    a, b = floats((70, 90), 1), floats((90, 80), 2)
    a[3, 4] = np.nan
    for rows in a, a[3:4], a[:1]:
        assert_same(ag.matmul(rows, b, mode="exact", device=minimal), reference.matmul(rows, b))
    assert_same(ag.gemv(a, b[:, 0], mode="exact", device=minimal), reference.gemv(a, b[:, 0]))


@each_config("exact", long_on="webgpu")
def test_vectors_for_each_config(gpu, config):
    with force(gpu, config):
        assert wrong_vectors(gpu, "exact") == []
        if gpu._backend.accelerated:
            assert wrong_vectors(gpu, "exact", long=True) == []


def check(gpu, config, a, b, layout="NN", **keywords):
    """Against the reference, as a gemv if the config is for that."""
    if isinstance(config, Lanes):
        multiply, oracle, b = ag.gemv, reference.gemv, b[:, 0]
    else:
        multiply, oracle = ag.matmul, reference.matmul
    expected = oracle(a, b, **keywords)
    operands = (
        surrounded(x, gpu, transposed=t == "T").view for x, t in zip((a, b), layout, strict=True)
    )
    out = surrounded(np.full_like(expected, 5), gpu, 77)
    with force(gpu, config):
        multiply(*operands, mode="exact", out=out.view, **keywords)
    assert_same(out.view, expected)
    out.assert_guards_intact()


@pytest.mark.parametrize("layout", ["NN", "TT"])
@each_config("exact")
def test_config_on_all_exponents(gpu, config, layout):
    m, k, n = sizes(config)
    for seed, exponents in enumerate(RANGES):
        a, b = floats((m, k), seed, exponents), floats((k, n), seed + 9, exponents)
        check(gpu, config, a, b, layout)
    # One value sends its tiles to the integer kernel, and leaves the others to the float one.
    a, b = floats((m, k), 1), floats((k, n), 2)
    a[-1, 5], b[7, 1] = np.inf, 1e-37
    check(gpu, config, a, b, layout)


FAMILIES = [Tiled(32, 64, 16, 4, 4), Row(32, 16, 1), Tiny(2), Lanes(4, 8)]


@pytest.mark.parametrize("layout", ["NN", "TT"])
@pytest.mark.parametrize("config", FAMILIES, ids=lambda config: config.family)
def test_a_long_sum_is_carried_from_launch_to_launch(native_gpu, config, layout, monkeypatch):
    monkeypatch.setattr(family, "MOST_TRIPS", 2 if isinstance(config, Lanes) else 64)
    a, b = floats((37, 200), 1), floats((200, 72), 2)
    check(native_gpu, config, a, b, layout, alpha=0.3)
    # The range of the later parts says nothing of a carried sum that is huge, or tiny.
    a[:4], b[:4] = 0, 1
    a[0, :2], a[1, 0], a[2, 0], a[3, :2] = 3e38, 2.0**-126 * 1.5, np.nan, (1.6e38, 1.6e38)
    a[0, 64], a[3, 64:], b[64:] = 1, 1e18, 1e18
    check(native_gpu, config, a, b, layout, alpha=0.3)


@pytest.mark.parametrize("types", [(F16, F16, F16), (BF16, F32, BF16), (F32, F16, F32)], ids=str)
def test_16_bit_types_with_the_whole_epilogue(native, types):
    a, b = floats((19, 44), 1, dtype=types[0]), floats((44, 21), 2, dtype=types[1])
    a[3, 4], a[5], b[6, 7] = np.inf, 6e-8, np.nan
    terms = {"c": floats((19, 21), 3, dtype=types[2]), "bias": floats(21, 4, dtype=types[1])}
    keywords = {"alpha": 1e-3, "beta": 0.7, "activation": "relu", "out_dtype": types[2], **terms}
    result = ag.matmul(a, b, mode="exact", device=native, **keywords)
    assert_same(result, reference.matmul(a, b, **keywords))


def test_integer_operations_on_random_bits(native):
    """With K = 1, each output is one multiplication, two more and two additions."""
    for seed, exponents in enumerate(RANGES):
        a, b = floats((200, 1), seed, exponents), floats((1, 200), seed + 5, exponents)
        with np.errstate(all="ignore"):
            # Near minus the product, so that the sums cancel to every depth.
            c = -(a * b) * (1 + floats((200, 200), 7) * 2.0 ** -(np.arange(200) % 36))
            keywords = {"c": c.astype(F32), "bias": floats(200, 8, "tiny")}
        result = ag.matmul(a, b, mode="exact", device=native, **keywords)
        assert_same(result, reference.matmul(a, b, **keywords))


@pytest.mark.parametrize("exponents", RANGES)
def test_a_row_does_not_depend_on_its_company(native, exponents):
    def product(a, b):
        return ag.matmul(a, b, mode="exact", device=native)

    a, b = floats((24, 52), 1, exponents), floats((52, 36), 2, exponents)
    whole = product(a, b)
    assert_same(whole, reference.matmul(a, b))
    assert_same(product(a[5], b), whole[5])
    assert_same(product(a, b[:, 7]), whole[:, 7])
    assert_same(product(a.reshape(2, 3, 4, 52), np.stack([b] * 3)).reshape(24, 36), whole)
    assert_same(product(np.asfortranarray(a), np.asfortranarray(b)), whole)
    assert_same(product(a, ag.pack(b, mode="exact", device=native)), whole)
    assert_same(product(np.pad(a, ((0, 0), (3, 9))), np.pad(b, ((3, 9), (0, 0)))), whole)
    others = np.where(np.arange(24)[:, None] % 2, a, np.float32(np.nan))
    assert_same(product(others, b)[1::2], whole[1::2])


def test_c_may_be_out_whichever_kernel_takes_the_tile(native):
    a, b, c = floats((70, 40), 1), floats((40, 72), 2), floats((70, 72), 3)
    a[69, 0] = np.inf
    out = ag.asarray(c.copy(), device=native)
    ag.matmul(a, b, c=out, beta=0.5, out=out, mode="exact")
    assert_same(out, reference.matmul(a, b, c=c, beta=0.5))


@pytest.mark.parametrize("mode", ["exact", "fixed"])
def test_batch_size_changes_no_bit(native, mode):
    """Both of these changed the bits in other libraries."""
    a, b = values((61, 1280), 1), values((1280, 3840 if native._backend.accelerated else 384), 2)
    whole = ag.matmul(a, b, mode=mode, device=native)
    assert_same(ag.matmul(a[:-1], b, mode=mode, device=native), whole[:-1])
    a, b = values((100, 30, 8), 3), values((8, 20), 4)
    twos, fifties = (
        np.concatenate([ag.matmul(x, b, mode=mode, device=native) for x in np.split(a, parts)])
        for parts in (50, 2)
    )
    assert_same(twos, fifties)
