"""Bad arguments get an error that names the cause, and change nothing."""

import math

import numpy as np
import pytest

import anygemm as ag
from anygemm.core import dtypes
from anygemm.runtime import arguments
from tests.support.helpers import BF16, F16, F32, F64, assert_same, values

A, B = values((3, 4), 1), values((4, 5), 2)
CAST = "astype(np.float32)"


def refused(error, words, function, *arguments, **keywords):
    with pytest.raises(error) as caught:
        function(*arguments, **keywords)
    for word in words:
        assert word in str(caught.value)


BAD = {
    "inner sizes": ({"b": B.T}, ValueError, ["(3, 4)", "(5, 4)", "inner"]),
    "vector length": ({"a": values(3)}, ValueError, ["(3,)", "inner"]),
    "batch": ({"a": values((2, 3, 4)), "b": values((3, 4, 5))}, ValueError, ["(2,)", "(3,)"]),
    "scalar": ({"b": 2.0}, ValueError, ["scalar", "alpha"]),
    "ragged": ({"a": [[1, 2], [3]]}, ValueError, ["a is not rectangular"]),
    "bias length": ({"bias": values(3)}, ValueError, ["bias is (3,)", "(5,)"]),
    "bias of one": ({"bias": values(1)}, ValueError, ["bias is (1,)", "(5,)"]),
    "bias matrix": ({"bias": values((3, 5))}, ValueError, ["bias is (3, 5)", "c="]),
    "c shape": ({"c": values(3)}, ValueError, ["c is (3,)", "(3, 5)"]),
    "c too large": ({"c": values((2, 3, 5))}, ValueError, ["c is (2, 3, 5)", "(3, 5)"]),
    "c unread": ({"c": values(3), "beta": 0}, ValueError, ["c is (3,)"]),
    "out shape": ({"a": A[:1]}, ValueError, ["out is (3, 5)", "(1, 5)"]),
    "integers": ({"a": A.astype(np.int32)}, TypeError, ["a is int32", CAST]),
    "bools": ({"b": B > 0}, TypeError, ["b is bool", CAST]),
    "complex": (
        {"c": np.ones(5, np.complex64)},
        TypeError,
        ["c is complex64", "c.real and c.imag"],
    ),
    "complex list": ({"bias": [1j] * 5}, TypeError, ["bias is complex128"]),
    "list of integer arrays": ({"a": [np.arange(4)] * 3}, TypeError, ["a is int", CAST]),
    "float64 c": ({"c": np.ones(5)}, TypeError, ["c is float64", CAST]),
    "float64 bias": ({"bias": np.ones(5)}, TypeError, ["bias is float64", CAST]),
    "none": ({"a": None}, TypeError, ["a must be an array", "NoneType"]),
    "text": ({"b": "b.npy"}, TypeError, ["b must be an array", "str"]),
    "masked": ({"a": np.ma.masked_less(A, 0)}, TypeError, ["masked", "filled"]),
    "alpha": ({"alpha": "2"}, TypeError, ["alpha", "str"]),
    "alpha array": ({"alpha": np.ones(2)}, TypeError, ["alpha", "ndarray"]),
    "alpha huge": ({"alpha": 10**400}, ValueError, ["alpha"]),
    "beta": ({"beta": 1j}, TypeError, ["beta", "complex"]),
    "activation": ({"activation": "tanh"}, ValueError, ["'tanh'", "'relu'"]),
    "activation function": ({"activation": np.tanh}, ValueError, ["tanh", "'relu'"]),
    "mode": ({"mode": "quick"}, ValueError, ["'quick'", "'fast'", "'exact'"]),
    "mode list": ({"mode": ["fast"]}, ValueError, ["mode"]),
    "out_dtype": ({"out_dtype": np.int8}, TypeError, ["out_dtype", "int8"]),
    "out_dtype name": ({"out_dtype": "fp16"}, TypeError, ["out_dtype", "'fp16'"]),
    "out_dtype against out": ({"out_dtype": F16}, TypeError, ["out is float32", "float16"]),
    "device name": ({"device": "gpu"}, ValueError, ["'gpu'", '"webgpu"', '"cpu"']),
    "device number": ({"device": "webgpu:-1"}, ValueError, ["'webgpu:-1'"]),
    "device type": ({"device": 0}, TypeError, ["device", "int"]),
    "device absent": ({"device": "webgpu:99"}, ag.DeviceError, ["'webgpu:99'", "webgpu:0"]),
    "exact float64 a": ({"mode": "exact", "a": A.astype(F64)}, TypeError, ["a is float64", CAST]),
    "exact float64 b": ({"mode": "exact", "b": B.astype(F64)}, TypeError, ["b is float64", CAST]),
    "exact float64 c": ({"mode": "exact", "c": np.ones(5)}, TypeError, ["c is float64", "exact"]),
    "exact float64 bias": ({"mode": "exact", "bias": np.ones(5)}, TypeError, ["bias is float64"]),
    "exact out_dtype": ({"mode": "exact", "out_dtype": F64}, TypeError, ["out_dtype is float64"]),
    **{
        f"exact {name}": ({"mode": "exact", "activation": name}, ValueError, [repr(name), "fast"])
        for name in ("gelu", "gelu_tanh", "silu")
    },
}


@pytest.mark.parametrize("case", BAD)
def test_bad_arguments_leave_out_as_it_was(native, case):
    changes, error, words = BAD[case]
    keywords = {"a": A, "b": B, "device": native} | changes
    a, b = keywords.pop("a"), keywords.pop("b")
    for out in (values((3, 5)), ag.asarray(values((3, 5)), device=native)):
        refused(error, words, ag.matmul, a, b, out=out, **keywords)
        refused(error, words, ag.explain, a, b, out=out, **keywords)
        assert_same(out, values((3, 5)))


def test_bad_outs():
    frozen = values((3, 5))
    frozen.flags.writeable = False
    repeating = np.lib.stride_tricks.as_strided(values(8), (3, 5), (4, 4))
    for out, error, words in [
        (frozen, ValueError, ["read-only"]),
        (ag.asarray(frozen, device="cpu"), ValueError, ["read-only"]),
        (repeating, ValueError, ["overlapping"]),
        (frozen.tolist(), TypeError, ["out must be", "list"]),
        (np.zeros((3, 5), np.int32), TypeError, ["out is int32"]),
        (ag.pack(frozen, device="cpu"), TypeError, ["out is an ag.Packed"]),
    ]:
        refused(error, words, ag.matmul, A, B, out=out)
    refused(TypeError, ["out is float64"], ag.matmul, A, B, out=np.zeros((3, 5)), mode="exact")


def test_a_broadcast_array_cannot_be_out(native_gpu):
    out = ag.asarray(np.broadcast_to(values(5), (3, 5)), device=native_gpu)
    refused(ValueError, ["broadcast"], ag.matmul, A, B, out=out)


def test_gemv_takes_a_matrix_and_a_vector():
    refused(ValueError, ["(4, 5)", "matmul"], ag.gemv, A, B)
    refused(ValueError, ["(4,)", "matmul"], ag.gemv, A[0], A[0])
    refused(ValueError, ["x is (5,)", "inner"], ag.gemv, A, B[0])
    refused(ValueError, ["bias is (1,)", "(3,)"], ag.gemv, A, A[0], bias=[1])
    refused(TypeError, ["x is an ag.Packed"], ag.gemv, A, ag.pack(B, device="cpu"))
    refused(TypeError, ["x is float64"], ag.gemv, A, np.ones(4), mode="exact")


def test_packed_is_only_matmuls_b():
    packed = ag.pack(B, device="cpu")
    for use in (ag.asarray, ag.pack, ag.digest, np.asarray, np.exp, lambda x: x @ B.T):
        refused(TypeError, ["Packed", "matmul's b"], use, packed)


def test_bad_weights():
    refused(ValueError, ["K x N", "(4,)"], ag.pack, A[0])
    refused(ValueError, ["K x N", "(1, 4, 5)"], ag.pack, B[None])
    refused(ValueError, ["mode", "None"], ag.pack, B, mode=None)
    refused(TypeError, ["b is float64", CAST], ag.pack, B.astype(F64), mode="exact")


def test_a_packed_weight_sets_the_mode():
    # In exact's order, each 1 is lost beside 2^24.
    a = np.array([2.0**24, *[1] * 62, -(2.0**24)], F32)
    packed = ag.pack(np.ones((64, 1), F32), mode="exact", device="cpu")
    assert packed.mode == "exact"
    assert "exact" in ag.explain(a, packed)
    for result in (a @ packed, ag.matmul(a, packed), ag.matmul(a, packed, mode="exact")):
        assert_same(result, np.zeros(1, F32))
    refused(ValueError, ["'fast'", "'exact'"], ag.matmul, a, packed, mode="fast")
    refused(ValueError, ["'gelu'"], ag.matmul, a, packed, activation="gelu")
    refused(ValueError, ["'fast'", "'exact'"], ag.matmul, A, ag.pack(B, device="cpu"), mode="exact")


def test_exact_converts_and_then_flushes_alpha_and_beta():
    def run(**keywords):
        return ag.matmul([[2.0**100]], [[1]], mode="exact", device="cpu", **keywords).item()

    assert run(c=[np.nan], beta=2.0**-127) == 2.0**100
    assert math.isnan(run(c=[np.nan], beta=2.0**-126))
    assert run(alpha=2.0**-127) == 0
    # Only as a float32 does this reach the smallest normal number.
    assert run(alpha=2.0**-126 - 2.0**-150) == 2.0**-26
    assert run(alpha=-1e39) == -math.inf


def test_scalars_convert_to_float32_as_numpy_does():
    rng = np.random.default_rng(0)
    floats = rng.integers(0, 0x7F800000, 2000, np.uint32).view(F32)
    floats = np.append(floats, np.array([0, 2.0**-149, 2.0**-126], F32))
    ties = np.append((floats.astype(F64) + np.nextafter(floats, np.inf)) / 2, 2.0**128 - 2.0**103)
    cases = np.concatenate([floats, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    cases = np.append(cases, [np.inf, np.nan, 1e300, 5e-324])
    with np.errstate(over="ignore"):
        expected = cases.astype(F32).astype(F64)
    np.testing.assert_array_equal([dtypes.nearest_float32(x) for x in cases.tolist()], expected)


def test_a_gpu_refuses_float64(minimal):
    words = [minimal.id, "float64", CAST]
    refused(TypeError, words, ag.matmul, A.astype(F64), B, device=minimal)
    refused(TypeError, words, ag.matmul, ag.asarray(A, device=minimal), B.astype(F64))
    refused(TypeError, words, ag.matmul, A, B, out_dtype=F64, device=minimal)
    refused(TypeError, words, ag.asarray, A.astype(F64), device=minimal)
    refused(TypeError, words, ag.pack, B.astype(F64), device=minimal)


def test_operands_on_two_gpus(native_gpu, minimal):
    a = ag.asarray(A, device=native_gpu)
    refused(ValueError, ["a is on", "b is on"], ag.matmul, a, ag.asarray(B, device=minimal))
    refused(ValueError, ["c is on", "asarray"], ag.matmul, a, B, c=ag.asarray(1, device=minimal))


def test_a_packed_weight_stays_on_its_device(native_gpu):
    a, words = ag.asarray(A, device=native_gpu), ["packed for", "ag.pack"]
    refused(ValueError, words, ag.matmul, a, ag.pack(B, device="cpu"))
    refused(ValueError, words, ag.matmul, A, ag.pack(B, device=native_gpu), device="cpu")


def test_foreign_tensors_that_cannot_be_shared():
    class Tensor:
        def __init__(self, device_type):
            self.__dlpack_device__ = lambda: (device_type, 0)

        def __dlpack__(self, **_):
            raise BufferError("it needs a gradient")

    refused(TypeError, ["a is on a device", "CPU"], ag.matmul, Tensor(4), B)
    refused(TypeError, ["b cannot be shared", "gradient"], ag.matmul, A, Tensor(1))


def test_bad_arguments_of_the_other_functions():
    refused(ValueError, ["seed", "-1"], ag.random, 3, -1)
    refused(ValueError, ["seed", str(2**32)], ag.random, 3, 2**32)
    refused(TypeError, ["seed", "float"], ag.random, 3, 1.0)
    refused(ValueError, ["(2, -1)"], ag.random, (2, -1), 0)
    refused(TypeError, ["shape", "2.5"], ag.random, 2.5, 0)
    refused(TypeError, ["x is bool", CAST], ag.asarray, np.arange(3) > 1)
    refused(ValueError, ["x holds 2147483648", "int32"], ag.asarray, np.array([0, 2**31]))
    refused(TypeError, ["x is complex"], ag.asarray, np.ones(3, complex), dtype=F32)
    refused(TypeError, ["dtype", "int"], ag.asarray, A, dtype=int)
    for odd in (np.zeros(3, "f4,f4"), np.zeros(3, "m8[s]"), ["text"], np.zeros(3, object)):
        refused(TypeError, ["numbers"], ag.digest, odd)
    refused(TypeError, ["ag.asarray"], ag.Array, A)
    refused(TypeError, ["ag.devices()"], ag.Device, "cpu")


def test_the_exceptions_extend_the_built_in_ones():
    assert issubclass(ag.DeviceError, RuntimeError)
    assert issubclass(ag.OutOfMemoryError, MemoryError)


@pytest.mark.parametrize(
    "types", [(F32, F32), (F64, F64), (F16, BF16), (BF16, F32), (F32, F16)], ids=str
)
def test_tensor_says_which_types_it_takes(types):
    a, b = (np.ones((2, 2), dtype) for dtype in types)
    takes = "but tensor mode takes operands that are both float16 or both bfloat16"
    with pytest.raises(TypeError, match=f"a is {a.dtype} and b is {b.dtype}, {takes}"):
        ag.matmul(a, b, mode="tensor")
    with pytest.raises(TypeError, match=f"a is {a.dtype} and x is {b.dtype}, {takes}"):
        ag.gemv(a, b[0], mode="tensor")
    with pytest.raises(TypeError, match=f"b is float32, {takes}"):
        ag.pack(b.astype(F32), mode="tensor")


def test_tensor_takes_lists_and_other_types_in_the_epilogue():
    b, c, bias = np.ones((2, 2), BF16), np.ones((1, 2), F32), np.ones(2, F16)
    call = arguments.check([[1, 2]], b, c=c, bias=bias, mode="tensor", out_dtype="float32")
    assert (call.inputs["a"].layout.dtype, call.result.dtype) == ("bfloat16", "float32")
