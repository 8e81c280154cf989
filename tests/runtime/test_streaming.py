"""Products past a binding or a memory limit. The limits are lowered, so the sizes can be small."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.gpu import planner
from anygemm.backends.gpu.families.residues import Residues
from anygemm.backends.gpu.mode import Choice, Target
from anygemm.core import memory
from anygemm.core.layout import Layout
from anygemm.core.modes import MODES
from anygemm.core.problem import Numerics, describe
from anygemm.runtime import arguments, dispatch, streaming
from anygemm.spec import reference
from tests.support.adapters import unopened
from tests.support.bits import floats
from tests.support.helpers import (
    BF16,
    F16,
    F32,
    assert_close,
    assert_same,
    surrounded,
    type_for,
    values,
)

BINDING = 1 << 16


@pytest.fixture(scope="module", params=["webgpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def narrow(request):
    """The first device of a kind, if one binding held 64 KiB."""
    backend = unopened(request.param)
    backend.largest_array = BINDING
    # The probes of `exact` need larger arrays than that, and have tests of their own.
    backend.unproven = lambda plan: None
    backend.target = backend.target._replace(arithmetic="guarded")
    return ag.Device(backend)


def check(result, a, b, mode, **keywords):
    if mode == "fast":
        keywords.pop("out_dtype", None)
        assert_close(result, a, b, **keywords)
        return
    keywords.setdefault("out_dtype", result.dtype)
    if b.ndim == 1:
        assert_same(result, reference.gemv(a, b, mode=mode, **keywords))
    else:
        assert_same(result, reference.matmul(a, b, mode=mode, **keywords))


SHAPES = {
    "wide b": ((1, 128), (128, 300)),
    "wide result": ((104, 21), (21, 700)),
    "all large": ((200, 300), (300, 260)),
    "one line is too long": ((3, 20001), (20001, 5)),
    "batch": ((7, 1, 40, 60), (3, 60, 50)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", SHAPES)
def test_host_operands_past_a_binding(narrow, shape, mode):
    a, b = (values(size, seed, type_for(mode)) for seed, size in enumerate(SHAPES[shape], 1))
    # The largest entry comes last, so a part of K cannot know the shift.
    a[..., -1] = 50
    assert "in blocks" in ag.explain(a, b, mode=mode, device=narrow)
    check(ag.matmul(a, b, mode=mode, device=narrow), a, b, mode)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", ["all large", "one line is too long"])
def test_arrays_past_a_binding_with_the_epilogue_once(narrow, shape, mode):
    (m, k), (_, n) = SHAPES[shape]
    a, b = values((m, k), 1, type_for(mode)), values((k, n), 2, type_for(mode))
    c, bias = values((m, n), 3), values(n, 4)
    keywords = {"alpha": 0.5, "beta": -3.0, "bias": bias, "activation": "relu"}
    x, w = surrounded(a, narrow).view, surrounded(b, narrow, transposed=True).view
    out = surrounded(c, narrow, 77)
    ag.matmul(x, w, c=out.view, out=out.view, mode=mode, **keywords)
    check(out.view, a, b, mode, c=c, **keywords)
    out.assert_guards_intact()


@pytest.mark.parametrize("mode", MODES)
def test_a_16_bit_result_of_parts_is_rounded_once(narrow, mode):
    a, b = values((3, 40001), 1, F16 if mode != "tensor" else BF16), values((40001, 5), 2, BF16)
    result = ag.matmul(a, b, mode=mode, out_dtype=F16, device=narrow)
    check(result, a, b, mode, out_dtype=F16)


def test_gemv_keeps_its_lanes_across_parts(narrow):
    a, x = floats((5, 40003), 1), floats(40003, 2)
    check(ag.gemv(a, x, mode="exact", device=narrow), a, x, "exact")


@pytest.mark.parametrize("mode", MODES)
def test_packed_weights_and_operands_past_a_binding(narrow, mode):
    a, b = values((400, 100), 1, type_for(mode)), values((100, 300), 2, type_for(mode))
    for rows, weight in (a[:1], b), (a, b[:, :100]):
        check(rows @ ag.pack(weight, mode=mode, device=narrow), rows, weight, mode)


def test_an_array_past_a_binding_is_an_ordinary_array(narrow):
    expected = reference.random((3, 150, 101), 7)
    x = ag.random(expected.shape, 7, device=narrow)
    assert_same(x, expected)
    assert_same(ag.asarray(expected, device=narrow), expected)
    assert_same(x[1:, ::-3, 5:], expected[1:, ::-3, 5:])
    assert_same(x[2, 149], expected[2, 149])
    assert_same(x.mT.reshape(-1, 50), expected.mT.reshape(-1, 50))
    assert_same(ag.asarray(x, dtype=F16), expected.astype(F16))
    assert_close(x[2, 140:] @ x[0, :101, :9], expected[2, 140:], expected[0, :101, :9])


def test_out_may_overlap_an_operand_that_is_read_in_blocks(narrow):
    a, b = values((200, 200), 1), values((200, 200), 2)
    for x in a.copy(), ag.asarray(a, device=narrow):
        assert_close(ag.matmul(x, b, out=x, device=narrow), a, b)


def peak_memory(device, monkeypatch):
    """A list whose largest entry is the most that the device has held."""
    backend, seen = device._backend, [0]
    allocate = backend.allocate

    def watched(nbytes):
        buffer = allocate(nbytes)
        seen.append(device.memory_used())
        return buffer

    monkeypatch.setattr(backend, "allocate", watched)
    return seen


@pytest.mark.parametrize("mode", MODES)
def test_memory_maps_stream_under_the_limit(native_gpu, mode, tmp_path, monkeypatch):
    dtype = F16 if mode == "tensor" else F32
    a, b = values((700, 600), 1, dtype), values((600, 520), 2, dtype)
    whole = ag.matmul(a, b, mode=mode, out_dtype=F32, device=native_gpu)
    np.save(tmp_path / "a.npy", np.asfortranarray(a))
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", F32, whole.shape)
    native_gpu.empty_cache()
    limit = native_gpu.memory_used() + (3 << 19)
    monkeypatch.setenv("ANYGEMM_MEMORY_LIMIT", str(limit))
    seen = peak_memory(native_gpu, monkeypatch)
    ag.matmul(np.load(tmp_path / "a.npy", mmap_mode="r"), b, mode=mode, out=out, device=native_gpu)
    assert 0 < max(seen) <= limit
    if mode == "fast":
        assert_close(out, a, b)
    else:
        assert_same(out, whole)


def test_a_device_that_runs_out_is_given_smaller_blocks(native_gpu, monkeypatch):
    """It refuses what it had seemed to have room for, and c is out, so no block may run twice."""
    a, b, c = values((300, 500), 1), values((500, 280), 2), values((300, 280), 3)
    out, backend = ag.asarray(c, device=native_gpu), native_gpu._backend
    allocate, refused = backend.allocate, []

    def stingy(nbytes):
        if nbytes > 150_000:
            refused.append(nbytes)
            raise memory.exhausted(nbytes, 0)
        return allocate(nbytes)

    monkeypatch.setattr(backend, "allocate", stingy)
    ag.matmul(a, b, c=out, out=out)
    assert len(refused) > 1
    assert_close(out, a, b, c=c)


def test_a_limit_that_nothing_fits_is_a_clear_error(native_gpu):
    a, out = values((64, 64)), np.zeros((64, 64), F32)
    native_gpu.empty_cache()
    with memory.limited(100):
        with pytest.raises(ag.OutOfMemoryError, match=r"\(64 x 64\).* blocks of .*limit of 100 "):
            ag.matmul(a, a, out=out, device=native_gpu)
        with pytest.raises(ag.OutOfMemoryError, match=r"\(64, 64\) takes 16,384 .*limit of 100 "):
            ag.asarray(a, device=native_gpu)
    assert not out.any()
    assert_close(ag.matmul(a, a, device=native_gpu), a, a)


@pytest.mark.parametrize("placed", [False, True])
def test_a_result_that_fits_nowhere_is_refused_at_once(native, placed):
    column = np.broadcast_to(np.float32(1), (10**7, 1))
    x = ag.asarray(column, device=native) if placed else column
    before = native.memory_used()
    with pytest.raises(ag.OutOfMemoryError, match="400,000,000,000,000 bytes"):
        ag.matmul(x, x.T, device=native)
    assert native.memory_used() <= before


@pytest.mark.parametrize(
    ("text", "nbytes"), [("2GiB", 2 << 30), (" 500 mb", 5 * 10**8), ("1.5KiB", 1536), ("77", 77)]
)
def test_sizes(text, nbytes):
    assert memory.parse(text) == nbytes


@pytest.mark.parametrize("text", ["lots", "-1", "0", "2 GiBs"])
def test_a_bad_limit_is_named(native_gpu, text, monkeypatch):
    monkeypatch.setenv("ANYGEMM_MEMORY_LIMIT", text)
    with pytest.raises(ValueError, match=f"ANYGEMM_MEMORY_LIMIT is '{text}'"):
        ag.matmul(values((9, 9)), values((9, 9)), device=native_gpu)


def test_progress_counts_every_output_once(native, monkeypatch):
    monkeypatch.setattr(streaming, "REPORTED_FLOPS", dict.fromkeys((False, True), 10**6))
    a, b, reports = values((600, 20), 1), values((20, 530), 2), []
    result = dispatch.product(arguments.check(a, b), None, native, lambda *x: reports.append(x))
    assert_close(result, a, b)
    assert len(reports) > 4
    assert reports == sorted(set(reports))
    assert reports[-1] == (600 * 530,) * 2


@pytest.mark.parametrize(("m", "k", "n"), [(2, 1000, 32), (1, 30000, 1)])
def test_digits_may_outgrow_a_binding_that_their_operand_fits(narrow, m, k, n):
    a, b = values((m, k), 1, F16), values((k, n), 2, F16)
    assert b.nbytes <= BINDING < 3 * b.size
    result = ag.matmul(a, b, mode="fixed", out_dtype=F32, device=narrow)
    check(result, a, b, "fixed")


def test_large_16_bit_operands_are_not_quantised_again_and_again():
    layout = Layout.dense("float16", (16384, 16384))
    problem = describe(layout, layout, layout, None, None, Numerics("fixed"), False)
    plan = planner.plan_product(problem, Target(lambda _: Choice(Residues(64, 64))))
    assert sum(launch.kernel.config.multiplies for launch in plan.launches) <= 4
    assert plan.workspace <= 2 * layout.nbytes + (256 << 20)


def test_a_long_batch_axis_is_not_a_launch_for_each_entry(native_gpu):
    a, b = values((500, 3, 1, 4, 4), 1), values((500, 1, 2, 4, 4), 2)
    assert ag.explain(a, b, device=native_gpu).count("launch") == 2
    assert_close(ag.matmul(a, b, device=native_gpu), a, b)


def test_threads_take_turns_under_a_limit(native_gpu, monkeypatch):
    a, b = values((8, 200, 200), 1), values((200, 200), 2)
    native_gpu.empty_cache()
    monkeypatch.setenv("ANYGEMM_MEMORY_LIMIT", str(native_gpu.memory_used() + 400_000))
    alone = [ag.matmul(x, b, device=native_gpu) for x in a]
    # A thread that another had robbed would free the pool and cut smaller.
    monkeypatch.setattr(native_gpu._backend, "empty_cache", pytest.fail)
    with ThreadPoolExecutor(8) as pool:
        assert_same(
            np.stack(list(pool.map(lambda x: ag.matmul(x, b, device=native_gpu), a))),
            np.stack(alone),
        )
    assert_close(np.stack(alone), a, b)


@pytest.fixture
def fill_with_the_dead(monkeypatch):
    """Call it with a device, and Arrays in dead reference cycles take all of a limit of 1 MiB."""

    def fill(device):
        gc.collect()
        device.empty_cache()
        monkeypatch.setenv(memory.VARIABLE, str(device.memory_used() + (1 << 20)))
        cycle = [ag.asarray(np.zeros(BINDING // 4, F32), device=device) for _ in range(16)]
        cycle.append(cycle)
        assert device._backend.room() == 0

    gc.disable()
    yield fill
    gc.enable()


@pytest.mark.parametrize("paged", [False, True])
def test_arrays_in_dead_cycles_make_way_for_an_array(native_gpu, narrow, paged, fill_with_the_dead):
    device, a = narrow if paged else native_gpu, values((300, 300))
    fill_with_the_dead(device)
    assert_same(ag.asarray(a, device=device), a)


def test_arrays_in_dead_cycles_do_not_shrink_the_blocks(native_gpu, fill_with_the_dead):
    a, reports = values((128, 128)), []
    fill_with_the_dead(native_gpu)
    call = arguments.check(a, a)
    assert_close(dispatch.product(call, None, native_gpu, lambda *x: reports.append(x)), a, a)
    assert reports == [(a.size, a.size)]
