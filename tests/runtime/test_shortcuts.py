"""Repeated calls: they skip the checks, and yet miss nothing that has changed."""

import gc
import itertools
import weakref

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu.mode import Choice
from anygemm.backends.webgpu.device import WebGpu
from anygemm.core import memory
from anygemm.core.modes import MODES
from anygemm.runtime import arguments, discovery, shortcuts
from tests.support.handlers import stop, with_handler
from tests.support.helpers import BF16, F16, F32, F64, assert_close, assert_same, type_for, values


@pytest.fixture
def checks(monkeypatch):
    """Grows with each call that takes the long way."""
    seen, check = [], arguments.check
    monkeypatch.setattr(arguments, "check", lambda *given: seen.append(1) or check(*given))
    return seen


def there(device, *shapes, dtype=F32, seed=0):
    return [ag.asarray(values(it, seed + at, dtype), device=device) for at, it in enumerate(shapes)]


@pytest.mark.parametrize(
    "mode", [it if it == "fast" else pytest.param(it, marks=pytest.mark.long) for it in MODES]
)
def test_other_arrays_of_the_same_kind_are_not_checked_again(native, mode, checks):
    def calls(seed):
        a, b, c, bias = there(native, (5, 32), (32, 8), (5, 8), 8, dtype=type_for(mode), seed=seed)
        packed = ag.pack(b, mode=mode)
        yield ag.matmul(a, b, mode=mode)
        yield ag.matmul(a, packed, bias=bias, activation="relu")
        assert ag.matmul(a, b, c=c, out=c, alpha=2, mode=mode) is c
        yield c

    list(calls(0))
    repeated = list(calls(10))
    assert len(checks) == 3
    shortcuts.known.clear()
    for found, expected in zip(repeated, calls(10), strict=True):
        assert_same(found, expected)
    assert len(checks) == 6


def test_a_quantised_weight_gemv_and_the_operator_are_repeated(native, checks):
    for seed in 0, 10:
        a, b, x = there(native, (5, 32), (32, 8), 32, seed=seed)
        packed = ag.pack(b.numpy(), format="q8_0", device=native)
        assert_close(a @ packed, a, packed.numpy())
        assert_close(ag.gemv(a, x), a, x)
    assert len(checks) == 2


@pytest.mark.parametrize("seed", range(4))
def test_numpy_arrays_of_any_layout_give_the_first_calls_bits(seed, checks):
    def draw(shape, dtype):
        steps = [int(rng.choice([1, 1, 1, 2, -1])) for _ in shape]
        whole = values([2 * size for size in shape], rng.integers(99), dtype)
        view = np.asarray(whole, order=rng.choice(["C", "F"]))
        view = view[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
        return view.copy("K") if rng.random() < 0.5 else view

    rng = np.random.default_rng(seed)
    for _ in range(100):
        m, k, n = rng.choice([1, 1, 2, 7, 40], 3)
        dtype = [F32, F32, F64][rng.integers(3)]
        a = draw([(m, k), (m, k), (k,), (3, m, k)][rng.integers(4)], dtype)
        b = draw([(k, n), (k, n), (k,)][rng.integers(3)], dtype)
        keywords = [{}, {}, {"alpha": 0.5}, {"out_dtype": F16}][rng.integers(4)]
        shortcuts.known.clear()
        checks.clear()
        first, second = (ag.matmul(a, b, **keywords) for _ in range(2))
        assert len(checks) == 1
        assert type(second) is np.ndarray
        assert second.flags.c_contiguous
        assert_same(second, first)
        assert_close(second, a, b, alpha=keywords.get("alpha", 1))


def test_numpy_keeps_quiet_about_overflow_in_a_repeated_call():
    a = np.full((8, 8), 1e30, F32)
    with np.errstate(all="raise"):
        assert all(np.isinf(ag.matmul(a, a)).all() for _ in range(3))


def test_a_changed_stride_offset_or_type_is_noticed(native, checks):
    whole, b = there(native, (16, 24), (8, 8))
    views = [whole[:8, :8], whole[:8, 1:9], whole[::2, :8], whole[:8, :8].T, whole[7::-1, :8]]
    views += [ag.asarray(whole, dtype=dtype)[:8, :8] for dtype in (F16, BF16)]
    for a in views * 2:
        assert_close(a @ b, a, b)
    assert len(checks) == len(views)


def test_numpy_arrays_that_must_be_copied_are_not_taken_for_plain_ones():
    a = values((8, 8))
    unaligned = np.zeros(a.nbytes + 1, np.uint8)[1:].view(F32).reshape(8, 8)
    unaligned[...] = a
    for keywords in {}, {"mode": "exact"}:
        expected = ag.matmul(a, a, **keywords)
        for odd in [unaligned, a.astype(">f4")] * 2:
            assert_same(ag.matmul(odd, a, **keywords), expected)
            assert_same(ag.matmul(a, a, out=odd.copy(), **keywords).astype(F32), expected)


@pytest.mark.parametrize("kind", ["Array", "NumPy"])
def test_an_out_that_now_overlaps_an_operand_is_noticed(native, kind):
    for role in "a", "b", "c":
        for overlapping in False, False, True:
            a, b, c, spare = (values((40, 40), seed) for seed in range(4))
            make = np.copy if kind == "NumPy" else lambda x: ag.asarray(x.copy(), device=native)
            given = dict(zip("abc", map(make, (a, b, c)), strict=True))
            out = (given[role] if overlapping else make(spare)).T
            ag.matmul(given["a"], given["b"], c=given["c"], out=out, device=native)
            assert_close(out, a, b, c=c)


def test_c_as_another_view_of_out_teaches_nothing_wrong(native):
    a, c, other = there(native, (8, 8), (8, 8), (8, 8))
    ag.matmul(a, a, c=c[:], out=c)
    assert_close(ag.matmul(a, a, c=c, out=other), a, a, c=c)


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: ag.asarray(x, device="cpu")])
def test_an_out_that_is_now_read_only_is_refused(wrap):
    a, out = values((8, 8)), np.zeros((8, 8), F32)
    for _ in range(2):
        ag.matmul(wrap(a), wrap(a), out=wrap(out))
    out[...], out.flags.writeable = 0, False
    with pytest.raises(ValueError, match="read-only"):
        ag.matmul(wrap(a), wrap(a), out=wrap(out))
    assert not out.any()


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"alpha": 1.0}, {"alpha": 1 + 0j}),
        ({"beta": 1.0}, {"beta": 1 + 0j}),
        ({"alpha": 2}, {"alpha": [2]}),
        ({"mode": "exact"}, {"mode": "Exact"}),
        ({"mode": "exact"}, {"mode": "tensor"}),
        ({"activation": "gelu"}, {"activation": "gelu", "mode": "exact"}),
        ({"out_dtype": F32}, {"out_dtype": np.int32}),
        ({"c": (8, 8), "beta": 0.0}, {"c": (8, 7), "beta": 0.0}),
        ({"bias": (8,)}, {"bias": (1, 8)}),
        ({"out": (8, 8)}, {"out": (8, 8), "out_dtype": F16}),
        ({}, {"out": True}),
        ({}, {"device": "gpu"}),
    ],
    ids=str,
)
def test_what_the_checks_refuse_is_still_refused(native, good, bad):
    def call(keywords):
        made = {key: there(native, x)[0] for key, x in keywords.items() if type(x) is tuple}
        return ag.matmul(a, a, **keywords | made)

    [a], messages = there(native, (8, 8)), []
    for _ in range(2):
        with pytest.raises((TypeError, ValueError)) as refusal:
            call(bad)
        messages.append(str(refusal.value))
        assert_same(call(good), call(good))
    assert messages[0] == messages[1]


def test_arrays_that_only_look_alike_are_refused(native):
    a, [x] = values((8, 8)), there(native, (8, 8))
    ag.matmul(a, a), ag.matmul(x, x), ag.matmul(x, x[0])
    with pytest.raises(TypeError, match="masked"):
        ag.matmul(np.ma.masked_array(a), a)
    with pytest.raises(TypeError, match="int32"):
        ag.matmul(a.view(np.int32), a)
    with pytest.raises(TypeError, match="only be matmul's b"):
        ag.matmul(ag.pack(x), x)
    with pytest.raises(ValueError, match="gemv takes"):
        ag.gemv(x, x)


def test_the_settings_are_read_at_each_call(native_gpu, monkeypatch):
    a, [x] = values((8, 8)), there(native_gpu, (300, 8))
    ag.matmul(a, a), x @ x.T
    with monkeypatch.context() as patch:
        patch.setenv("ANYGEMM_DEVICE", "nowhere")
        with pytest.raises(ValueError, match="nowhere"):
            ag.matmul(a, a)
        patch.setenv("ANYGEMM_MEMORY_LIMIT", "plenty")
        with pytest.raises(ValueError, match="plenty"):
            x @ x.T
    native_gpu.empty_cache()
    with memory.limited(native_gpu.memory_used() + 10**6):
        kept = [x @ x.T, x @ x.T]
        with pytest.raises(ag.OutOfMemoryError):
            x @ x.T
        kept.pop()
        assert_close(x @ x.T, x, x.T)


def test_a_forced_config_and_new_tables_are_noticed(native_gpu, monkeypatch):
    backend, [x], plans = native_gpu._backend, there(native_gpu, (24, 24)), []
    x @ x
    plan = backend.plan
    monkeypatch.setattr(backend, "plan", lambda *given: plans.append(plan(*given)) or plans[-1])
    x @ x
    assert not plans
    config = next(it for it in backend.configs("fast") if it.tile[0] >= 8)
    with backend.force(Choice(config, 1, True)):
        assert_close(x @ x, x, x)
    assert [it.launches[-1].kernel.config for it in plans] == [config]
    x @ x, x @ x
    assert len(plans) == 2
    backend.reread_tables()
    x @ x, x @ x
    assert len(plans) == 3


def test_a_lost_device_is_noticed():
    device = ag.Device(WebGpu(discovery.named("webgpu").adapter, 0))
    [old] = there(device, (8, 8))
    old @ old, old @ old
    device._backend._device.destroy()
    with pytest.raises(ag.DeviceError, match="was lost"):
        (old @ old).numpy()
    [new] = there(device, (8, 8), seed=1)
    for _ in range(2):
        assert_close(new @ new, new, new)
    with pytest.raises(ag.DeviceError, match="make it again"):
        old @ old


def test_no_array_is_kept_alive_and_the_table_is_bounded(native_gpu, monkeypatch):
    there(native_gpu, 1), gc.collect()
    a, room = values((8, 8)), native_gpu._backend._pool.in_use
    x, gone = ag.asarray(a, device=native_gpu), weakref.ref(a)
    ag.matmul(a, a, mode="exact"), x @ x, x @ x
    del a, x
    assert gone() is None
    assert native_gpu._backend._pool.in_use == room
    monkeypatch.setattr(shortcuts, "_MOST", 5)
    for alpha in range(20):
        ag.matmul(np.ones(2), np.ones(2), alpha=alpha)
    assert len(shortcuts.known) <= 5


@pytest.mark.parametrize("raises", [False, True])
def test_a_handler_may_multiply_and_raise_at_any_point(native_gpu, raises):
    def handler():
        results.append((y @ y, y))
        if point % 3 == 0:
            native_gpu.empty_cache()
        if raises:
            stop()

    x, y = there(native_gpu, (8, 8), (8, 8))
    gc.collect()
    in_use = native_gpu._backend._pool.in_use
    for point in itertools.count():
        results = [(x @ x, x), (y @ y, y), (x @ x, x)][:1]
        if not with_handler(point, handler, lambda: results.append((x @ x, x))):  # noqa: B023
            break
        for result, operand in results:
            assert_close(result, operand, operand)
    results = result = None
    assert point > 20
    assert native_gpu._backend._pool.in_use == in_use
