"""The public functions. Each checks its arguments and hands over."""

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .array import Array, Axes, Packed, parse_shape, wrap
from .core import dtypes
from .core.layout import Layout, Shape
from .device import Device
from .runtime import arguments, arithmetic, discovery, dispatch, indexing, norms, operands, weights
from .runtime.discovery import Needs
from .runtime.einsum import contract
from .runtime.operations import perform
from .runtime.shortcuts import product


def matmul(
    a: Any,
    b: Any,
    /,
    *,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    bias: Any = None,
    activation: str | None = None,
    mode: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Any = None,
    device: str | Device | None = None,
) -> Any:
    """Return `activation(alpha * (a @ b) + beta * c + bias)`, with the shapes of `numpy.matmul`.

    NumPy operands give a NumPy array. If a or b is an `Array` or another library's tensor, the
    result is an `Array`, and the call does not wait for it.

    Args:
        a, b: float32, float16, bfloat16 or, in "fast" alone, float64. b may be a `Packed`.
        c: Broadcasts to the result. It is not read if beta is 0.
        bias: One value for each column of the result.
        activation: "relu", "relu6" or, in "fast" alone, "gelu", "gelu_tanh" or "silu".
        mode: "fast" sums in any order. "exact" sums in one order, and gives the same bits on
            every device. "fixed" rounds each row and column to 24-bit fixed point and sums
            integers, which also gives the same bits everywhere. So does "tensor", which sums
            two float16 or two bfloat16 operands as Hopper's tensor cores do. By default, the
            mode of a `Packed` b, else "fast".
        out_dtype: By default out's type, else the wider of a's and b's.
        out: Receives the result and is returned. It may be strided, and may overlap an input.
        device: By default the operands' device, then ANYGEMM_DEVICE, then the best for the job.
    """
    return wrap(product(a, b, c, alpha, beta, bias, activation, mode, out_dtype, out, device))


def gemv(
    a: Any,
    x: Any,
    /,
    *,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    bias: Any = None,
    activation: str | None = None,
    mode: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Any = None,
    device: str | Device | None = None,
) -> Any:
    """A matrix times a vector, with `matmul`'s keywords. bias has one value for each output.

    In "exact" it sums in an order of its own, so its last bits differ from `matmul`'s.
    """
    return wrap(product(a, x, c, alpha, beta, bias, activation, mode, out_dtype, out, device, True))


def einsum(
    subscripts: str,
    a: Any,
    b: Any,
    *,
    mode: str | None = None,
    device: str | Device | None = None,
) -> Any:
    """`numpy.einsum` for two operands, as one product. It takes and returns what `matmul` does.

    The result is row-major. In the reproducible modes, the summed axes run in the order that a's
    subscripts name them, with the last fastest.
    """
    return wrap(contract(subscripts, a, b, mode, device))


def explain(
    a: Any,
    b: Any,
    /,
    *,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    bias: Any = None,
    activation: str | None = None,
    mode: str | None = None,
    out_dtype: DTypeLike | None = None,
    out: Any = None,
    device: str | Device | None = None,
) -> str:
    """Say what `matmul` would do with these arguments, without doing it. The text may change."""
    call = arguments.check(a, b, c, alpha, beta, bias, activation, mode, out_dtype, out)
    return dispatch.explain(call, out, device)


def asarray(x: Any, *, dtype: DTypeLike | None = None, device: str | Device | None = None) -> Array:
    """Put x on a device, or move it there, as `dtype` if that is given. Copies only if it must.

    An array of integers becomes int32, and a list of numbers float32.
    """
    wanted = None if dtype is None else dtypes.parse(dtype, "dtype", dtypes.ITEMSIZE)
    operand = operands.hold(x, "x", cast=wanted)
    tensor = operand.tensor
    wanted = wanted or tensor.layout.dtype
    backend = operand.destination(wanted, device)
    if not tensor.backend.holds(wanted):
        tensor = tensor.to(backend)
    if wanted != tensor.layout.dtype:
        has_integers = "int32" in (wanted, tensor.layout.dtype)
        tensor = arithmetic.converted(tensor, wanted) if has_integers else tensor.copy(wanted)
    is_seen = wanted == "int32" and tensor.backend is discovery.HOST is not backend
    bounds, tensor = indexing.extent(tensor) if is_seen else None, tensor.to(backend)
    return x if isinstance(x, Array) and tensor is x._tensor else Array._of(tensor, bounds)


def zeros(
    shape: int | tuple[int, ...],
    dtype: DTypeLike = "float32",
    *,
    device: str | Device | None = None,
) -> Array:
    """A new array of zeros, made on the device."""
    layout = Layout.dense(dtypes.parse(dtype, "dtype", dtypes.ITEMSIZE), _sizes(shape))
    tensor = discovery.choose(device, None, Needs((layout.dtype,))).empty(layout)
    indexing.assign(tensor, 0)
    return Array._of(tensor)


def softmax(x: Any, axis: Axes = -1) -> Any:
    """`exp(x) / sum(exp(x))` along an axis, with the same bits on every device.

    A NumPy array gives a NumPy array. An `Array` gives an `Array`, and the call does not wait.
    """
    return wrap(perform(norms.softmax, x, axis))


def layer_norm(x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis. See `softmax`."""
    return wrap(perform(norms.norm, x, weight, bias, eps, True))


def rms_norm(x: Any, weight: Any = None, *, eps: float = 1e-6) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis. See `softmax`."""
    return wrap(perform(norms.norm, x, weight, None, eps, False))


def pack(
    b: Any,
    *,
    mode: str = "fast",
    device: str | Device | None = None,
    format: str | None = None,
    index: int | None = None,
) -> Packed:
    """Take a snapshot of a K x N weight, laid out once for the device's fastest kernels.

    Products with it run on that device and in that mode.

    Args:
        b: An array, or a tensor of a `gguf.GGUFReader`, which stays as small as it is stored.
        format: Quantises b to "q8_0", "q4_0", "q4_1", "q5_0", "q5_1" or "mxfp4".
        index: Takes one expert of a 3-D GGUF tensor.
    """
    return Packed._made(weights.pack(b, mode, device, format, index), mode)


def random(shape: int | tuple[int, ...], seed: int, *, device: str | Device | None = None) -> Array:
    """Uniform float32 in [-1, 1), made on the device. A seed gives the same bits on all of them."""
    sizes = _sizes(shape)
    if not isinstance(seed, int | np.integer):
        raise TypeError(f"seed must be an integer, not {type(seed).__name__}")
    if not 0 <= seed < 2**32:
        raise ValueError(f"seed must be from 0 to 2**32 - 1, not {seed}")
    backend = discovery.choose(device, None, Needs(("float32",)))
    return Array._of(backend.random(sizes, operator.index(seed)))


def digest(x: Any) -> str:
    """The SHA-256, in hex, of x's elements as stored: row-major and little-endian.

    x may hold numbers of any type, such as token ids. Python's own numbers count as float32.
    """
    from .spec import reference  # late, because it loads ml_dtypes

    array = operands.elements(x, "x")
    if array.dtype.kind == "c":
        array = array[..., None].view(array.real.dtype)
    # A long double has padding, whose bytes are not part of its value.
    if array.dtype.kind in "mM" or issubclass(array.dtype.type, np.void) or array.itemsize > 8:
        raise TypeError(f"x is {array.dtype}, but a digest is of numbers of up to 64 bits a part")
    return reference.digest(array)


def devices() -> list[Device]:
    """Every device that was found: GPUs first, the CPU last."""
    return [Device(backend) for backend in discovery.backends()]


def _sizes(shape: Any) -> Shape:
    sizes = parse_shape(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} has a negative size")
    return sizes
