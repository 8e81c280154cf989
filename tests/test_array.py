"""Array and Packed, and the functions that make them."""

import copy
import ctypes
import gc
import hashlib
import json
import operator
import pickle
from importlib import resources

import numpy as np
import pytest

import anygemm as ag
from tests.support.helpers import BF16, F16, F32, F64, assert_close, assert_same, values

SEEDED = json.loads(resources.files("anygemm").joinpath("data/vectors.json").read_text())["seeded"]


def test_attributes(native):
    x = ag.asarray(values((2, 3, 4), 0, F16), device=native)
    assert (x.shape, x.ndim, x.dtype, x.device) == ((2, 3, 4), 3, F16, native)
    assert repr(x) == f"anygemm.Array(shape=(2, 3, 4), dtype=float16, device={native.id!r})"


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
def test_every_bit_survives_the_device(device, dtype):
    words = np.random.default_rng(0).integers(0, 256, 255 * 257 * dtype.itemsize, np.uint8)
    host = words.view(dtype).reshape(255, 257)
    x = ag.asarray(host, device=device)
    assert_same(x, host)
    assert_same(x[::-1, 1::2], host[::-1, 1::2])


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0, 2)], ids=str)
def test_scalars_and_empty_arrays(native, shape):
    host = values(shape, 0, F16)
    x = ag.asarray(host, device=native)
    assert_same(x, host)
    assert_same(x.T.reshape(-1), host.reshape(-1))
    assert_same(ag.asarray(x, dtype=F32), host.astype(F32))


def test_asarray_copies_only_when_it_must(native):
    host = values((4, 6))
    x = ag.asarray(host, device=native)
    assert ag.asarray(x) is x
    assert ag.asarray(x, dtype="float32", device=native) is x
    assert np.shares_memory(ag.asarray(host[::-1, ::2], dtype=F32, device="cpu").numpy(), host)


def test_asarray_moves_between_devices(native_gpu, minimal):
    host = values((4, 6))
    x = ag.asarray(host, device="cpu").T
    for device in (native_gpu, minimal, x.device):
        x = ag.asarray(x, device=device)
        assert x.device == device
        assert_same(x, host.T)


def test_a_gpu_array_does_not_follow_its_source(native_gpu):
    host = np.ones(5, F32)
    x = ag.asarray(host, device=native_gpu)
    host[:] = x.numpy()[:] = 2
    assert_same(x, np.ones(5, F32))


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_asarray_rounds_as_numpy_does(device, dtype):
    edges = [65504, 65519.9, 65520, 2.0**-25, 3 * 2.0**-25, 1 + 2.0**-11, 1 + 2.0**-8, -0.0, np.inf]
    host = np.concatenate([values(500) * np.logspace(-9, 6, 500), edges]).astype(F32)
    with np.errstate(over="ignore"):
        expected = host.astype(dtype)
    narrow = ag.asarray(ag.asarray(host, device=device), dtype=dtype)
    assert_same(narrow, expected)
    assert_same(ag.asarray(host, dtype=dtype, device=device), expected)
    assert_same(ag.asarray(narrow, dtype=F32), expected.astype(F32))


def test_asarray_casts_when_asked(native):
    expected = np.array([0, 1], F32)
    wide = ag.asarray(expected.astype(F64), device="cpu")
    for x in (np.arange(2), np.array([False, True]), expected.astype(F64), wide):
        assert_same(ag.asarray(x, dtype=F32, device=native), expected)
    x = ag.asarray([0, 1], device=native)
    assert_same(x, expected)
    assert_same(ag.asarray(x, dtype=F64, device="cpu"), wide)
    assert_same(ag.asarray([0.1], dtype=F64, device="cpu"), np.array([0.1]))


def _key(rng, shape):
    def bound(size):
        return None if rng.random() < 0.6 else int(rng.integers(-size - 1, size + 2))

    key = [
        int(rng.integers(-size, size))
        if size and rng.random() < 0.2
        else slice(bound(size), bound(size), int(rng.choice([1, 1, 1, -1, 2, -3])))
        for size in shape
    ]
    start, stop = sorted(rng.integers(0, len(key) + 1, 2))
    key[start:stop] = [...]
    if rng.random() < 0.3:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def _factors(rng, size):
    sides = []
    for _ in range(rng.integers(4) if size else 0):
        sides.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= sides[-1]
    return tuple(map(int, rng.permutation([*sides, rng.choice([size, -1])])))


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_chains_of_views_match_numpy(native, dtype):
    rng = np.random.default_rng(1)
    for seed in range(150):
        host = values(rng.integers(1, 7, rng.integers(1, 5)), seed, dtype)
        x = ag.asarray(host, device=native)
        for step in rng.integers(5, size=4):
            if step == 0:
                x, host = x.T, host.T
            elif step == 1 and host.ndim > 1:
                x, host = x.mT, host.mT
            elif step == 2:
                shape = _factors(rng, host.size)
                x, host = x.reshape(shape), host.reshape(shape)
            else:
                key = _key(rng, host.shape)
                x, host = x[key], host[key]
            assert_same(x, host)


def test_reshape_copies_exactly_when_numpy_does():
    rng = np.random.default_rng(2)
    views = set()
    for _ in range(500):
        base = values(rng.integers(2, 7, 3)).transpose(rng.permutation(3))
        key = _key(rng, base.shape)
        shape = _factors(rng, base[key].size)
        ours = ag.asarray(base, device="cpu")[key].reshape(*shape).numpy()
        is_view = np.shares_memory(base[key].reshape(shape), base)
        assert np.shares_memory(ours, base) == is_view
        views.add(is_view)
    assert views == {False, True}


def test_views_share_their_memory(native):
    x = ag.asarray(np.zeros((4, 6), F32), device=native)
    ag.matmul([[1], [2]], [[1, 2, 3]], out=x.reshape(2, 12).T[3:6].T)
    expected = np.zeros((4, 6), F32)
    expected[::2, 3:] = [[1, 2, 3], [2, 4, 6]]
    assert_same(x, expected)


def test_a_view_outlives_its_array(native_gpu):
    view = ag.asarray(values((4, 6)), device=native_gpu)[1:]
    gc.collect()
    others = [ag.random((4, 6), seed, device=native_gpu) for seed in range(20)]
    assert_same(view, values((4, 6))[1:])
    del others


@pytest.mark.parametrize(
    ("use", "error", "words"),
    [
        (lambda x: x[4], IndexError, "out of bounds"),
        (lambda x: x[0, -7], IndexError, "out of bounds"),
        (lambda x: x[0, 0, 0], IndexError, "too many"),
        (lambda x: x[..., ...], IndexError, "too many"),
        (lambda x: x[::0], ValueError, "zero"),
        (lambda x: x[:, [0, 1]], TypeError, "numpy()"),
        (lambda x: x[np.arange(4) > 1], TypeError, "numpy()"),
        (lambda x: x[True], TypeError, "numpy()"),
        (lambda x: x[np.True_], TypeError, "numpy()"),
        (lambda x: x[1.0], TypeError, "numpy()"),
        (lambda x: x.reshape(5, -1), ValueError, "cannot reshape"),
        (lambda x: x.reshape(-1, -1), ValueError, "cannot reshape"),
        (lambda x: x.reshape(-4, -6), ValueError, "cannot reshape"),
        (lambda x: x[:0].reshape(0, -1), ValueError, "cannot reshape"),
        (lambda x: x.reshape(4.0, 6), TypeError, "integer"),
        (lambda x: x[0].mT, ValueError, "two or more"),
    ],
)
def test_bad_views(use, error, words):
    with pytest.raises(error) as caught:
        use(ag.asarray(values((4, 6)), device="cpu"))
    assert words in str(caught.value)


def test_matmul_from_either_side_runs_on_the_device(native):
    a, b = values((5, 7), 1), values((7, 9), 2)
    x, w, packed = (
        ag.asarray(a, device=native),
        ag.asarray(b, device=native),
        ag.pack(b, device=native),
    )
    out = ag.asarray(np.zeros((5, 9), F32), device=native)
    assert np.matmul(a, b, out=out) is out
    for result in (x @ w, x @ b, a @ w, a.tolist() @ w, np.matmul(a, w), x @ packed, out):
        assert result.device == native
        assert_close(result, a, b)
    assert type(a @ packed) is np.ndarray
    assert_close(a @ packed, a, b)


def test_numpy_functions_that_need_no_download(native):
    a, b = values((5, 7), 1), values((7, 9), 2)
    x = ag.asarray(a, device=native)
    for result in (np.linalg.matmul(x, b), np.linalg.matmul(x, ag.pack(b, device=native))):
        assert result.device == native
        assert_close(result, a, b)
    assert (np.shape(x), np.ndim(a=x), np.size(x), np.size(x, axis=1)) == ((5, 7), 2, 35, 7)
    assert_same(np.matrix_transpose(x), a.T)


def test_no_array_has_more_axes_than_numpy_allows(native):
    x = ag.random((1,) * 64, 1, device=native)
    assert x.numpy().ndim == 64
    for use in (lambda s: ag.random(s, 1, device=native), x.reshape, lambda _: x[None]):
        with pytest.raises(ValueError, match="at most 64 axes"):
            use((1,) * 70)


BINARY = "floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge ipow"


@pytest.mark.parametrize("name", BINARY.split())
def test_other_operators_name_numpy(name):
    x = ag.asarray(values((2, 2)), device="cpu")
    for pair in [(x, x), (x, 2), (2.0, x), (values((2, 2)), x)]:
        with pytest.raises(TypeError, match=r"\.numpy\(\)"):
            getattr(operator, name)(*pair)


@pytest.mark.parametrize(
    "use",
    [
        *(operator.pos, bool, float, int, round, list, reversed, np.sin, np.sum, np.add.reduce),
        *(pickle.dumps, copy.copy),
        lambda x: x.__setitem__([0], 1),
        lambda x: 1 in x,
        lambda x: np.dot(x, x),
        lambda x: np.concatenate([x, x]),
        lambda x: np.allclose(x, 1),
        lambda x: np.matmul(x, x, dtype=F32),
        lambda x: ag.asarray([x, x]),
    ],
)
def test_nothing_downloads_by_surprise(use):
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        use(ag.asarray(values((2, 2)), device="cpu"))


def test_numpy_converts_when_asked(native):
    host = values((2, 3))
    x = ag.asarray(host, device=native)
    assert_same(np.asarray(x), host)
    assert_same(np.asarray(x, F64), host.astype(F64))
    assert not np.shares_memory(np.array(x), host)


def test_a_gpu_array_cannot_be_shared_with_the_host(minimal):
    x = ag.asarray(values(3), device=minimal)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(BufferError, match=r"\.numpy\(\)"):
        np.from_dlpack(x)


address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Foreign:
    """Another library's tensor, which offers nothing but DLPack."""

    def __init__(self, owner):
        self.__dlpack__, self.__dlpack_device__ = owner.__dlpack__, owner.__dlpack_device__


class OldForeign:
    """One that knows only the unversioned capsule."""

    def __init__(self, owner):
        self.__dlpack__ = lambda stream=None: owner.__dlpack__()
        self.__dlpack_device__ = owner.__dlpack_device__


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
@pytest.mark.parametrize("dtype", [F32, F16, BF16, F64], ids=str)
def test_dlpack_shares_memory_both_ways(kind, dtype):
    host = values((4, 6), 0, dtype)
    back = ag.asarray(kind(ag.asarray(host, device="cpu")[1:, ::2].T))
    assert_same(back, host[1:, ::2].T)
    assert np.shares_memory(back.numpy(), host)


def test_numpy_takes_an_array_through_dlpack():
    host = values((4, 6))
    shared = np.from_dlpack(ag.asarray(host, device="cpu").T)
    assert_same(shared, host.T)
    assert np.shares_memory(shared, host)


def flags(x, **keywords):
    capsule = x.__dlpack__(max_version=(1, 0), **keywords)
    return ctypes.c_uint64.from_address(address(capsule, b"dltensor_versioned") + 24).value


def test_a_reversed_view_is_shared_as_a_copy(native):
    if native.id.startswith(("webgpu", "vulkan")):
        with pytest.raises(BufferError, match="cannot share"):
            flags(ag.asarray(values(3), device=native)[::-1])
        return
    host, copied = values((4, 6)), 2
    x = ag.asarray(host, device=native)
    assert (flags(x), flags(x, copy=False), flags(x, copy=True)) == (0, 0, copied)
    for key in (np.s_[::-1], np.s_[1:, ::-2]):
        assert flags(x[key]) == flags(x[key], dl_device=(1, 0)) == copied
        assert_same(ag.asarray(Foreign(x[key])), host[key])
        assert min(np.from_dlpack(x[key], device="cpu").strides) > 0
        with pytest.raises(BufferError, match="without a copy"):
            flags(x[key], copy=False)
    assert flags(x[::-1][:1], copy=False) == 0
    assert_same(ag.asarray(Foreign(x[::-1][:1])), host[-1:])


def test_a_bfloat16_capsule_has_the_type_code_of_the_standard():
    capsule = ag.asarray(values(3, 0, BF16), device="cpu").__dlpack__()
    pointer = address(capsule, b"dltensor")
    # After the data pointer, the device and ndim come the code, the bits and the lanes.
    assert ctypes.string_at(pointer + ctypes.sizeof(ctypes.c_void_p) + 12, 4) == b"\x04\x10\x01\x00"


def test_foreign_operands_give_an_array():
    a, b, out = values((5, 7), 1), values((7, 9), 2), np.zeros((5, 9), F32)
    result = ag.matmul(Foreign(a), b)
    assert (type(result), result.device.id) == (ag.Array, "cpu")
    assert_close(result, a, b)
    ag.matmul(a, b, out=Foreign(out))
    assert_close(out, a, b)


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_packed_is_a_snapshot_that_serves_any_rows(device, dtype):
    b = values((71, 45), 2, dtype).T
    source = ag.asarray(b.copy(order="F"), device=device)
    packed = ag.pack(source)
    ag.matmul(np.zeros((45, 0), dtype), np.zeros((0, 71), dtype), out=source)
    assert (packed.shape, packed.dtype, packed.device) == ((45, 71), dtype, device)
    assert f"shape=(45, 71), dtype={dtype}, mode='fast'" in repr(packed)
    for shape in [(45,), (2, 35, 45)]:
        a = values(shape, 1)
        assert_close(ag.matmul(a, packed), a, b)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)], ids=str)
def test_an_empty_weight_packs(native, shape):
    a, b = values((2, shape[0])), values(shape)
    assert_close(a @ ag.pack(b, device=native), a, b)


@pytest.mark.parametrize("case", SEEDED, ids=lambda case: f"{case['m']}x{case['k']}")
def test_random_gives_the_packaged_digests(device, case):
    x = ag.random((case["m"], case["k"]), case["seed_a"], device=device)
    assert (x.device, x.dtype, x.shape) == (device, F32, (case["m"], case["k"]))
    assert ag.digest(x) == case["a"]


@pytest.mark.parametrize("shape", [(), 1, 7, (0, 3), [2, np.int8(3)]], ids=str)
def test_random_takes_any_shape_and_seed(native, shape):
    for seed in (0, 2**31, np.uint32(2**32 - 1)):
        expected = ag.random(7, seed, device="cpu").numpy()[: np.empty(shape).size].reshape(shape)
        assert_same(ag.random(shape, seed, device=native), expected)


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
def test_digest_is_of_the_elements_in_row_major_order(native, dtype):
    host = values((5, 7), 0, dtype)
    x = ag.asarray(host, device=native)
    for view in (lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[:0]):
        expected = hashlib.sha256(view(host).tobytes()).hexdigest()
        assert ag.digest(view(x)) == ag.digest(view(host)) == expected


@pytest.mark.parametrize("dtype", ["i8", ">i4", "u1", "?", "c8", ">c16", "float8_e4m3fn"])
def test_digest_takes_numbers_of_any_type(dtype):
    x = (np.arange(24).reshape(4, 6) * (1 + 2j if "c" in dtype else 1)).astype(dtype).T[::-1]
    expected = hashlib.sha256(x.astype(x.dtype.newbyteorder("<")).tobytes()).hexdigest()
    assert ag.digest(x) == expected
    if x.dtype.isbuiltin == 1:
        assert ag.digest(Foreign(x)) == expected


def test_digest_asks_for_a_host_copy_of_what_it_cannot_share():
    class Elsewhere:
        def __dlpack_device__(self):
            return 10, 0

        def __dlpack__(self, *, dl_device, **_):
            assert dl_device == (1, 0)
            return np.arange(5).__dlpack__()

    assert ag.digest(Elsewhere()) == ag.digest(np.arange(5))


def test_the_digest_of_a_list_is_that_of_float32():
    assert ag.digest([1, 2, 3]) == ag.digest(np.array([1, 2, 3], F32))
