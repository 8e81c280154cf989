"""Each way of sharing a formula's rows among threads, forced, with guards round all its arrays."""

import operator

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu.family import Limits
from anygemm.backends.webgpu.device import WebGpu
from anygemm.backends.wgsl import formulas, shaders
from anygemm.core.layout import Layout
from anygemm.formulas import arrays, trace
from anygemm.runtime import discovery, rows
from tests.support.arrays import Framed, assert_equal
from tests.support.helpers import BF16, F16, F32, values


def each_row(x, y):
    """Every kind of fold, in two passes. The wide sum passes 2^32."""
    peak, whole = trace.fold_peak(x * y), x.to("int32")
    wide = (trace.fold_small((whole - peak.to("int32")) * 65536) >> 16).to("int32")
    place = trace.column().to("int32")
    return (wide + trace.fold_add(whole * place) + trace.fold_peak(whole - place)).to("float32")


def each_element(x, y):
    return x + each_row(x, y)


def expected(x, y, axes):
    whole = x.astype(np.int64)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    place = np.arange(np.prod(sizes)).reshape(sizes)
    peak = (whole * y.astype(np.int64)).max(axes, keepdims=True)
    total = (whole - peak + whole * place).sum(axes, keepdims=True)
    return (total + (whole - place).max(axes, keepdims=True)).astype(np.int32).astype(F32)


def small(shape, seed, dtype=F32):
    return np.round(values(shape, seed) * 9).astype(dtype)


@pytest.fixture
def portable(gpu):
    """With no job prepared, before or after."""
    gpu._backend._job.cache_clear()
    yield gpu
    gpu._backend._job.cache_clear()


#: A shape, the folded axes, and a team, a batch, whether that is held, and a row's workgroups.
ARRANGED = [
    ((700, 3), (1,), (1, 1, True, 1)),
    ((300, 8), (1,), (2, 1, True, 1)),
    ((70, 90), (1,), (8, 3, True, 1)),
    ((19, 500), (1,), (16, 8, True, 1)),
    ((5, 2, 9, 50), (1, 3), (32, 1, True, 1)),
    ((5, 1000), (1,), (128, 2, True, 1)),
    ((3, 1021), (1,), (256, 1, True, 1)),
    ((2, 9000), (1,), (256, 2, False, 1)),
    ((2, 9000), (1,), (64, 2, False, 70)),
    ((9, 300), (0,), (1, 2, False, 1)),
    ((150, 70), (0,), (4, 2, False, 1)),
    ((3, 701, 20), (1,), (16, 2, False, 3)),
]


@pytest.mark.parametrize("gpu", ["webgpu", "vulkan"], indirect=True)
@pytest.mark.parametrize(("shape", "axes", "arranged"), ARRANGED, ids=str)
def test_folds(shape, axes, arranged, portable, monkeypatch):
    used = []
    for name in "_along", "_across":
        monkeypatch.setattr(formulas, name, lambda *_: used.append(1) or arranged)
    x = Framed(small(shape, 1), portable)
    y = Framed(small([n if at in axes else 1 for at, n in enumerate(shape)], 2, F16), portable)
    totals = expected(x.host, y.host, axes)
    for formula, wanted in (each_row, totals), (each_element, x.host + totals):
        out = Framed(np.zeros_like(wanted), portable, fill=77)
        rows._run(formula, [x.view._tensor, y.view._tensor], out.view._tensor, axes, frozenset())
        out.host[...] = wanted
        out.assert_as_on_host()
    assert len(used) == 2


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize(
    ("shape", "other", "seed", "margin"),
    [
        ((2051,), (2051,), None, 4),
        ((60, 48), (48,), None, 4),
        ((60, 48), (60, 1), None, 3),
        ((7, 20, 21), (7, 1, 21), 1, 4),
    ],
    ids=str,
)
def test_elements(shape, other, seed, margin, dtype, native_gpu):
    x, y = (Framed(small(it, len(it), dtype), native_gpu, seed, margin) for it in (shape, other))
    out = Framed(np.zeros(shape, dtype), native_gpu, seed, margin, fill=77)
    for target in out, x:
        rows.write(operator.sub, [x.view._tensor, y.view._tensor], target.view._tensor)
        target.host[...] = x.host - y.host
        target.assert_as_on_host()


@pytest.mark.parametrize("gpu", ["webgpu", "vulkan"], indirect=True)
def test_float16_by_integers_where_the_device_is_not_trusted(portable, monkeypatch):
    monkeypatch.setitem(vars(portable._backend), "_converts_halves", False)
    x = Framed(np.arange(1 << 16, dtype=np.uint16).view(F16), portable)
    with np.errstate(all="ignore"):
        for factor in 0.5, 1.001, 3e-4:
            assert_equal(x.view * factor, x.host * factor)


def test_a_device_that_truncates_to_float16_is_not_trusted(monkeypatch):
    backend, source = WebGpu(discovery.named("webgpu").adapter, 0), shaders.source
    truncating = "bitcast<vec4f>(bits & vec4u(0xffffe000u));"
    monkeypatch.setattr(
        shaders,
        "source",
        lambda *given: source(*given).replace("bitcast<vec4f>(bits);", truncating),
    )
    host = values(100, 0, F16)
    assert_equal(ag.asarray(host, device=ag.Device(backend)) * 0.3, host * 0.3)
    assert not backend._converts_halves


def test_a_launch_that_is_paced_keeps_its_numbers(minimal, monkeypatch):
    x = Framed(small((40, 999), 0), minimal)
    for name, value in ("allowance", 3e5), ("_settled", True):
        monkeypatch.setattr(minimal._backend.pace, name, value)
    x.view *= 3
    x.host *= 3
    x.assert_as_on_host()


def test_any_shape_is_covered_within_webgpus_limits():
    rng, formula = np.random.default_rng(0), arrays.norm(True, True, True)
    for _ in range(300):
        length = int(2 ** rng.uniform(0, 30))
        count = int(2 ** rng.uniform(0, 30 - np.log2(length)))
        x, line = Layout.dense("float32", (count, length)), Layout.dense("float32", (length,))
        given = x._replace(strides=(1, count)) if rng.integers(2) else x
        plan = formulas.plan(
            rows._job(formula, (given, float, float, line, line, x), (1,), frozenset())
        )
        kernel, tiles, _, parameters, _ = plan.launches[0]
        config, parts = kernel.config, parameters["parts"]
        trips = length / (4 * config.team * config.batch * parts)
        assert trips <= (1 if config.held else 512)
        assert tiles * config.threads >= count * parts * config.team
        assert config.fits(Limits())
