"""Quantised weights through the public functions, on every device."""

import sys
import tracemalloc

import gguf
import numpy as np
import pytest

import anygemm as ag
from anygemm.core.quantised import ENCODINGS
from anygemm.runtime.stored import QUANTISERS, vector
from anygemm.spec import reference
from tests.support.helpers import BF16, F16, F32, F64, assert_close, assert_same, values
from tests.support.quantised import HALVES, expanded, kind, random_blocks, stored


def written(path, tensors, order="LITTLE"):
    """The tensors as they come back from a file. Each is an array and its GGUF type."""
    writer = gguf.GGUFWriter(path, "test", endianess=gguf.GGUFEndian[order])
    for name, (data, format) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind(format))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def rows(blocks):
    return blocks.reshape(*blocks.shape[:-2], -1)


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_weight_keeps_its_values_and_its_size(device, name, tmp_path):
    for n in 48, 77, 1001:
        blocks = random_blocks(name, 512, n, wild=True)
        tensor = written(tmp_path / f"{n}.gguf", {"w": (rows(blocks), name)})["w"]
        weight = ag.pack(tensor, device=device)
        assert (weight.shape, weight.dtype, weight.format) == ((512, n), F32, name)
        assert tensor.n_bytes <= weight.nbytes <= 1.1 * tensor.n_bytes
        assert_same(weight.numpy(), expanded(name, blocks))


@pytest.mark.parametrize("order", ["LITTLE", "BIG"])
def test_a_file_gives_the_same_weights_in_either_byte_order(order, tmp_path):
    b, tensors, expected = values((32, 5)), {}, {}
    for name, dtype in ("f32", F32), ("f16", F16), ("bf16", BF16):
        expected[name] = b.astype(dtype)
        words = np.ascontiguousarray(expected[name].T).view(f"i{dtype.itemsize}")
        tensors[name] = words, name
    for name in ENCODINGS:
        blocks = random_blocks(name, 256, 5)
        expected[name] = expanded(name, blocks)
        for at in HALVES[name] * (order == "BIG"):
            blocks[..., at : at + 2] = blocks[..., at : at + 2][..., ::-1].copy()
        tensors[name] = rows(blocks), name
    for name, tensor in written(tmp_path / "model.gguf", tensors, order).items():
        weight = ag.pack(tensor, device="cpu")
        assert weight.format == (name if name in ENCODINGS else None)
        assert_same(weight.numpy(), expected[name])


def test_a_vector_is_read_in_any_type(tmp_path):
    bias = values(32, dtype=BF16)
    found = written(tmp_path / "x.gguf", {"v": (bias.view("i2"), "bf16"), "m": (_ONES, "f32")})
    assert_same(vector(found["v"]), bias)
    with pytest.raises(ValueError, match="not a vector"):
        vector(found["m"])


def test_index_takes_one_expert(native, tmp_path):
    blocks = np.stack([random_blocks("q4_k", 256, 16, seed) for seed in range(3)])
    plain = values((3, 16, 8), dtype=F16)
    found = written(tmp_path / "x.gguf", {"q": (rows(blocks), "q4_k"), "h": (plain, "f16")})
    for index in 0, np.int64(1), -1:
        weight = ag.pack(found["q"], index=index, device=native)
        assert_same(weight.numpy(), expanded("q4_k", blocks[index]))
        assert_same(ag.pack(found["h"], index=index, device=native).numpy(), plain[index].T)


@pytest.mark.parametrize("mode", ["fast", "exact", "tensor"])
def test_an_ordinary_weight_gives_its_values_back(device, mode):
    b = values((40, 70), dtype=F16)
    weight = ag.pack(b, mode=mode, device=device)
    assert weight.format is None
    assert b.nbytes <= weight.nbytes < 2 * b.nbytes
    weight.numpy()[...] = 0
    assert_same(weight.numpy(), b)


def test_fixed_keeps_no_values(native):
    weight = ag.pack(values((64, 32)), mode="fixed", device=native)
    assert weight.nbytes >= 3 * 64 * 32
    with pytest.raises(TypeError, match="only its digits"):
        weight.numpy()


@pytest.mark.parametrize("name", QUANTISERS)
def test_format_quantises_as_gguf_does(native, name):
    b = values((64, 35), dtype=F16)
    expected = gguf.dequantize(gguf.quantize(b.T.astype(F32, order="C"), kind(name)), kind(name)).T
    forms = b, np.asfortranarray(b), b.astype(">f8"), ag.asarray(b, device=native)
    for form, format in zip(forms, (name, name.upper(), kind(name), name), strict=True):
        weight = ag.pack(form, format=format, device=native)
        assert (weight.format, weight.device) == (name, native)
        assert_same(weight.numpy(), expected)


def test_tiny_weights_stay_tiny_in_mxfp4():
    b = values((32, 4)) * np.float32([1e-39, 1e-38, 1e-37, 0])
    assert np.abs(ag.pack(b, format="mxfp4", device="cpu").numpy() - b).max() < 3e-38


def check_product(device, seed):
    rng = np.random.default_rng(seed)
    name, mode = list(ENCODINGS)[seed % 9], ("fast", "exact", "tensor")[(seed + seed // 9) % 3]
    types = [F16, BF16] + [F32] * (mode != "tensor") + [F64] * (mode == "fast")
    dtype = rng.choice([each for each in types if each in device.dtypes])
    k, n = ENCODINGS[name].depth * rng.integers(1, 4), rng.choice([1, 7, 16, 48, 61, 130])
    shape = [(), (1,), (3,), (20,), (2, 2, 5), (70,)][rng.integers(6)]
    blocks, a = random_blocks(name, k, n, seed), values((*shape, k), seed, dtype)
    if shape and rng.random() < 0.5:
        a = np.asfortranarray(a)[::-1]
    terms = {}
    if rng.random() < 0.5:
        terms = {"c": values((*shape, n), 1), "bias": values(n, 2), "alpha": -0.5, "beta": 2.0}
        terms["activation"] = "silu" if mode == "fast" else "relu"
    result = ag.matmul(a, ag.pack(stored(name, blocks), mode=mode, device=device), **terms)
    assert result.dtype == dtype
    if mode != "fast":
        b = expanded(name, blocks, dtype)
        assert_same(result, reference.matmul(a, b, mode=mode, out_dtype=dtype, **terms))
        return
    try:
        assert_close(result, a, expanded(name, blocks, dtype), **terms)
    except AssertionError:
        # `fast` may leave out the rounding of the weight.
        assert_close(result, a, expanded(name, blocks), **terms)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed > 2)) for seed in range(18)]
)
def test_any_product(native, seed):
    check_product(native, seed)


def test_a_product_with_only_default_limits(minimal):
    check_product(minimal, 0)


def test_the_result_may_have_another_type(native):
    blocks, a = random_blocks("q4_0", 64, 16), values((2, 64), dtype=BF16)
    weight = ag.pack(stored("q4_0", blocks), mode="exact", device=native)
    expected = reference.matmul(a, expanded("q4_0", blocks, BF16), out_dtype=F32)
    assert_same(ag.matmul(a, weight, out_dtype=F32), expected)
    assert_same(ag.matmul(a, weight, out=np.empty((2, 16), F32)), expected)
    assert isinstance(ag.asarray(a, device=native) @ weight, ag.Array)


@pytest.mark.parametrize("mode", ["fast", "tensor"])
@pytest.mark.parametrize(("m", "k", "n"), [(0, 32, 4), (2, 0, 4), (2, 32, 0)])
def test_empty_products(native, mode, m, k, n):
    weight = ag.pack(np.ones((k, n), F32), format="q8_0", mode=mode, device=native)
    assert (weight.format, weight.numpy().shape) == ("q8_0", (k, n))
    result = ag.matmul(np.ones((m, k), F16), weight, bias=np.ones(n, F16))
    assert_same(result, np.ones((m, n), F16))


def test_a_product_keeps_to_the_limit_on_memory(native, monkeypatch):
    blocks, a = random_blocks("q6_k", 256, 640), values((300, 256))
    weight = ag.pack(stored("q6_k", blocks), mode="exact", device=native)
    native.empty_cache()
    limit = native.memory_used() + 600_000  # less than the result, and than the expanded weight
    monkeypatch.setenv("ANYGEMM_MEMORY_LIMIT", str(limit))
    assert_same(ag.matmul(a, weight), reference.matmul(a, expanded("q6_k", blocks)))
    assert native.memory_used() <= limit


@pytest.mark.parametrize("gpu", ["webgpu", "vulkan"], indirect=True)
@pytest.mark.parametrize("mode", ["fast", "exact"])
def test_a_weight_may_be_larger_than_a_buffer(gpu, mode, monkeypatch):
    monkeypatch.setattr(gpu._backend, "largest_array", 1 << 19)
    blocks, a = random_blocks("q5_0", 2048, 1000), values((2, 2048))
    weight = ag.pack(stored("q5_0", blocks), mode=mode, device=gpu)
    assert len(weight._tensor.buffer.buffers) == 3
    assert_same(weight.numpy(), expanded("q5_0", blocks))
    assert_close(ag.matmul(a, weight), a, expanded("q5_0", blocks))


def test_the_host_never_holds_the_whole_weight_expanded(native):
    blocks, a = np.tile(random_blocks("q4_0", 1024, 16), (256, 1, 1)), values((1, 1024))
    ag.matmul(a, ag.pack(stored("q4_0", blocks[:64]), device=native))  # loads and compiles
    tracemalloc.start()
    try:
        weight = ag.pack(stored("q4_0", blocks), device=native)
        assert tracemalloc.get_traced_memory()[0] <= 1.1 * blocks.nbytes
        ag.matmul(a, weight)
        assert tracemalloc.get_traced_memory()[1] < 1024 * 4096 * 4 * 0.75
    finally:
        tracemalloc.stop()


def test_a_weight_is_a_snapshot(native):
    blocks = random_blocks("q8_0", 32, 16)
    expected, weight = expanded("q8_0", blocks), ag.pack(stored("q8_0", blocks), device=native)
    blocks[...] = 0
    assert_same(weight.numpy(), expected)


_Q4 = stored("q4_0", random_blocks("q4_0", 32, 4))
_EXPERTS = stored("q4_0", np.stack([random_blocks("q4_0", 32, 4)] * 2))
_ONES = np.ones((32, 4), F32)


def _with(value):
    b = _ONES.astype(F64)
    b[5, 2] = value
    return b


@pytest.mark.parametrize(
    ("b", "keywords", "error", "text"),
    [
        (_Q4._replace(tensor_type=kind("q2_k")), {}, ValueError, "Q2_K.*Q8_0, Q4_0.*MXFP4, F32"),
        (_Q4._replace(shape=_Q4.shape[:1]), {}, ValueError, r"one K x N matrix.*\(32,\)"),
        (_Q4, {"mode": "fixed"}, ValueError, "fixed mode takes no quantised weight"),
        (_Q4, {"mode": "slow"}, ValueError, "mode must be one of"),
        (_Q4, {"format": "q8_0"}, ValueError, "stored as q4_0"),
        (_Q4, {"index": 0}, ValueError, "3-D tensor"),
        (_Q4.data, {}, TypeError, r"not its \.data"),
        (_EXPERTS, {}, ValueError, "2 experts with index="),
        (_EXPERTS, {"index": 2}, IndexError, "has 2 experts"),
        (_EXPERTS, {"index": 0.0}, TypeError, "index must be an integer"),
        (_ONES, {"index": 0}, TypeError, r"b\[index\]"),
        (_ONES, {"format": "q4_0", "mode": "fixed"}, ValueError, "no quantised weight"),
        (_ONES, {"format": "q4_k"}, ValueError, "llama-quantize"),
        (_ONES, {"format": 4}, ValueError, "format must be one of 'q8_0'"),
        (_ONES[:31], {"format": "q4_0"}, ValueError, "multiple of 32"),
        (_ONES[0], {"format": "q4_0"}, ValueError, "one K x N matrix"),
        (_with(np.nan), {"format": "q4_0"}, ValueError, r"b\[5, 2\] is nan"),
        (_with(-np.inf), {"format": "mxfp4"}, ValueError, r"b\[5, 2\] is -inf"),
        (_with(1e300), {"format": "q8_0"}, ValueError, "finite in float32"),
        (_with(1e6), {"format": "q4_0"}, ValueError, r"1e\+06.*float16 scales"),
        (_with(-1e5), {"format": "q4_1"}, ValueError, "float16 scales"),
    ],
)
def test_refusals(b, keywords, error, text):
    with pytest.raises(error, match=text):
        ag.pack(b, device="cpu", **keywords)


def test_tensor_refuses_float32_rows():
    with pytest.raises(TypeError, match="a is float32, but tensor mode takes"):
        ag.matmul(_ONES.T, ag.pack(_Q4, mode="tensor", device="cpu"))


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert ag.pack(_ONES, device="cpu").format is None
    with pytest.raises(ImportError, match="extra 'gguf'"):
        ag.pack(_ONES, format="q4_0", device="cpu")
