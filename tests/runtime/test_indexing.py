"""Taking rows by integers, and writing to slices, against NumPy."""

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends.webgpu.device import WebGpu
from anygemm.core.backend import Tensor
from anygemm.runtime import discovery, indexing
from tests.support.arrays import Framed, assert_equal, awkward
from tests.support.helpers import BF16, F16, F32, assert_same, values

I32 = np.dtype(np.int32)


@pytest.mark.parametrize("dtype", [">i8", "u1", "i4", ">i4", "u8"])
def test_integers_are_held_as_int32(dtype, native):
    host = np.arange(12, dtype=dtype).reshape(3, 4).T
    assert_same(ag.asarray(host, device=native), host.astype(I32))
    assert_same(ag.asarray(host.tolist(), device=native), host.astype(F32))
    assert_same(ag.asarray(host.tolist(), dtype="int32", device=native), host.astype(I32))


@pytest.mark.parametrize("dtype", [F32, BF16, I32], ids=str)
def test_rows_of_any_view_keep_their_bits(dtype, device):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        shape = (int(rng.integers(1, 9)), *rng.choice([0, 1, 3, 4, 8], rng.integers(3)))
        host = awkward(shape, seed).view(I32) if dtype == I32 else awkward(shape, seed, dtype)
        table = Framed(host, device, seed if seed % 3 else None)
        wanted = rng.integers(-shape[0], shape[0], rng.integers(0, 5, rng.integers(1, 3)), I32)
        for key in wanted, wanted.tolist(), Framed(wanted, device, seed).view:
            expected = table.host[np.asarray(key, I32)]
            assert_same(table.view[key], expected)


@pytest.mark.parametrize("axes", [3, 4, 5])
def test_only_a_table_of_many_axes_is_copied(axes, native, monkeypatch):
    table, copies = Framed(values((3,) * axes), native), []
    view, copy = table.view.T, Tensor.copy
    monkeypatch.setattr(Tensor, "copy", lambda *given: copies.append(1) or copy(*given))
    taken = view[np.array([2, 0], ">i4")]
    assert len(copies) == (axes == 5)
    assert_same(taken, table.host.T[[2, 0]])


def test_other_indices_may_follow(native):
    host = values((5, 4, 3))
    x = ag.asarray(host, device=native)
    for key in ([4, 0], 1), ([[1], [1]], ..., 2), (range(3), None, slice(1, 3)), (np.int64(2),):
        assert_same(x[key], host[key])
    assert_same(x[x[:, 0, 0].argmax()], host[host[:, 0, 0].argmax()])


@pytest.mark.parametrize("index", [5, -6, 2**31 - 1, -(2**31), 2**32])
def test_an_index_out_of_range(index, native):
    x, wanted = ag.zeros((5, 3), device=native), np.array([1, index, 2])
    for key in [wanted, wanted.tolist()] + [
        ag.asarray(wanted, device=it) for it in (native, "cpu") if index < 2**31
    ]:
        with pytest.raises(IndexError, match=f"index {index} is out of bounds .* size 5"):
            x[key]
    with pytest.raises(IndexError, match="size 0"):
        x[:0][[0]]


@pytest.mark.parametrize("key", [[0.0], [True, False], np.zeros(2), ag.zeros(2, device="cpu")])
def test_indices_must_be_integers(key):
    with pytest.raises(TypeError, match="must be integers"):
        ag.zeros((2, 3), device="cpu")[key]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__(1, 9),
        lambda x: x[1:].__iadd__(9),
        lambda x: np.add(x, 9, out=x[::-1]),
    ],
)
def test_indices_are_checked_again_once_they_are_written(write, native):
    table, key = ag.zeros(5, device=native), ag.asarray(np.zeros(3, int), device=native)
    view, copy = key.reshape(3, 1), key.copy()
    write(key)
    assert table[copy].shape == (3,)
    with pytest.raises(IndexError, match="index 9"):
        table[view]


def test_indices_of_known_range_need_no_wait(native_gpu, monkeypatch):
    x = ag.asarray(values((5, 7)), device=native_gpu)
    given = ag.asarray(np.array([[4, -1], [0, 2]]), device=native_gpu)
    monkeypatch.setattr(type(native_gpu._backend), "download", None)
    for key in given, given.T[0], given.T.reshape(-1), given[[1]], x.argmax(0), [1, 2]:
        assert x[key].shape[-1] == 7


def test_the_kernel_skips_an_index_that_is_out_of_range(device):
    table, out = Framed(values((4, 6)), device), Framed(values((5, 6), 1), device, fill=77)
    wanted = ag.asarray(np.array([4, 3, -1, 2**31 - 1, -(2**31)]), device=device)
    device._backend.take(table.view._tensor, wanted._tensor, out.view._tensor)
    out.host[1] = table.host[3]
    out.assert_as_on_host()


@pytest.mark.parametrize("dtype", [F32, F16, I32], ids=str)
def test_a_slice_takes_anything_that_broadcasts(dtype, device):
    x = Framed(np.arange(120).reshape(4, 5, 6).astype(dtype), device, seed=3)
    wide = values((1, 1, 5, 1), 2) * 50
    for it, place in (x.view, lambda y: ag.asarray(y, device=device)), (x.host, np.asarray):
        it[0] = 3
        it[1, ::-2, None] = [1, 2, 3, 4, 5, 6]
        it[2] = place(wide)
        it[3, 1] = place(np.arange(6))
        it[3, 2] = np.arange(6.0) / 4
        it[..., 1:] = it[..., :-1]
        it[:0] = 1
        it[1, 1, 1] = it[2, 2, 2]
    x.assert_as_on_host()
    for bad in np.ones((2, 5, 6)), [1, 2]:
        with pytest.raises(ValueError, match=r"cannot be written to a view of shape \(5, 6\)"):
            x.view[0] = bad
    x.assert_as_on_host()


@pytest.fixture
def paged():
    """A device whose buffers hold 1024 float32."""
    backend = WebGpu(discovery.named("webgpu").adapter, 0)
    backend.largest_array = 4096
    return ag.Device(backend)


def test_arrays_that_span_buffers(paged):
    host, wanted = values((90, 30)), np.random.default_rng(0).integers(-90, 90, 1100)
    x, on_cpu = ag.asarray(host, device=paged), ag.asarray(host.copy(), device="cpu")
    assert not paged._backend.reach(x._tensor)
    assert_same(x[wanted[:50]], host[wanted[:50]])
    assert_same(x[:, 0][wanted], host[:, 0][wanted])
    assert_same(x.T[[3, 29]], host.T[[3, 29]])
    assert_same(x.reshape(2, -1)[[1]], host.reshape(2, -1)[[1]])
    for use in lambda y: y.max(0), lambda y: y.max(1), lambda y: y.argmax(), lambda y: y + y[3]:
        assert_equal(use(x), use(on_cpu))
    x[5:] += x[:-5]
    host[5:] += host[:-5]
    assert_same(x, host)
    x[1:] = 2
    host[1:] = 2
    assert_same(x, host)
    assert indexing.extent(ag.asarray(wanted, device=paged)._tensor) == range(-90, 90)
