"""The contract of docs/numerics.md in plain NumPy, written to be read.

Every kernel of `exact` mode must give these bits. Nothing here knows a device, and the arithmetic
assumes the floating-point flags that a thread starts with.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Floats = NDArray[np.float32]

LANES = 32
SMALLEST_NORMAL = 2.0**-126
# Halfway between 2^-126 and the 24-bit number below it. The tie goes up, to the even one.
_ROUNDS_TO_NORMAL = 2.0**-126 - 2.0**-151
_NAN_BITS = {
    np.dtype(np.float32): 0x7FC00000,
    np.dtype(np.float16): 0x7E00,
    np.dtype(ml_dtypes.bfloat16): 0x7FC0,
}
_CHUNK = 1 << 16  # elements: bounds the temporaries, and keeps them in cache


@np.errstate(all="ignore")
def flush(x: ArrayLike) -> Floats:
    """x as the arithmetic reads it: float32, with subnormals as zero."""
    x = np.asarray(x, np.float32)
    return np.where(np.abs(x) < SMALLEST_NORMAL, np.float32(0), x)


@np.errstate(all="ignore")
def mul(x: ArrayLike, y: ArrayLike) -> Floats:
    """x * y, rounded to 24 bits and then flushed."""
    product = flush(x).astype(np.float64) * flush(y).astype(np.float64)  # 48 bits: exact
    # Decide before the cast, which rounds on the coarser subnormal grid and lifts too much.
    return np.where(np.abs(product) < _ROUNDS_TO_NORMAL, 0, product).astype(np.float32)


@np.errstate(all="ignore")
def add(x: ArrayLike, y: ArrayLike) -> Floats:
    """x + y, rounded to 24 bits and then flushed."""
    # A sum under 2^-126 is a multiple of 2^-149, so the subnormal grid never rounds it.
    return flush(flush(x) + flush(y))


def epilogue(
    s: Floats,
    *,
    c: ArrayLike | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    bias: ArrayLike | None = None,
    activation: str | None = None,
) -> Floats:
    """activation(alpha * s + beta * c + bias), one rounded step at a time."""
    if activation not in (None, "relu", "relu6"):
        raise ValueError(f"exact mode defines 'relu' and 'relu6', but not {activation!r}")
    y = mul(alpha, s)
    if c is not None and flush(beta) != 0:
        y = add(y, mul(beta, c))
    if bias is not None:
        y = add(y, bias)
    if activation is not None:
        y = np.where(y <= 0, np.float32(0), y)  # false for NaN, which is kept
    if activation == "relu6":
        y = np.where(y > 6, np.float32(6), y)
    return y


@np.errstate(all="ignore")
def convert(y: Floats, dtype: DTypeLike) -> NDArray[Any]:
    """y as it is written: zero is +0, then IEEE 754's conversion, and one NaN for each type."""
    out = np.where(y == 0, np.float32(0), y).astype(dtype)
    out.view(f"u{out.itemsize}")[np.isnan(y)] = _NAN_BITS[out.dtype]
    return out


def matmul(
    a: NDArray[Any],
    b: NDArray[Any],
    *,
    c: ArrayLike | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    bias: ArrayLike | None = None,
    activation: str | None = None,
    out_dtype: DTypeLike = np.float32,
) -> NDArray[Any]:
    """(..., m, k) times (..., k, n): one running sum for each output, in the order of k."""
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    s = np.zeros((*batch, a.shape[-2], b.shape[-1]), np.float32)
    for k in range(a.shape[-1]):
        s = add(s, mul(a[..., :, k, None], b[..., None, k, :]))
    y = epilogue(s, c=c, alpha=alpha, beta=beta, bias=bias, activation=activation)
    return convert(y, out_dtype)


def gemv(
    a: NDArray[Any],
    x: NDArray[Any],
    *,
    c: ArrayLike | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    bias: ArrayLike | None = None,
    activation: str | None = None,
    out_dtype: DTypeLike = np.float32,
) -> NDArray[Any]:
    """(m, k) times (k,): 32 running sums for each output, which a butterfly then joins."""
    if a.ndim != 2 or x.shape != a.shape[1:]:
        raise ValueError(f"cannot multiply {a.shape} by {x.shape}")
    lane = np.zeros((len(a), LANES), np.float32)
    for k in range(0, len(x), LANES):
        terms = mul(a[:, k : k + LANES], x[k : k + LANES])
        used = terms.shape[1]
        lane[:, :used] = add(lane[:, :used], terms)
    for d in (16, 8, 4, 2, 1):
        lane = add(lane, lane[:, np.arange(LANES) ^ d])
    y = epilogue(lane[:, 0], c=c, alpha=alpha, beta=beta, bias=bias, activation=activation)
    return convert(y, out_dtype)


def random(shape: int | Sequence[int], seed: int) -> Floats:
    """The seeded float32 array, in [-1, 1), that every device makes alike."""
    if not 0 <= seed < 2**32:
        raise ValueError(f"seed must be from 0 to 2**32 - 1, not {seed}")
    seed = int(seed)
    out = np.empty(shape, np.float32)
    flat = out.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        h = np.arange(part.size, dtype=np.uint32) + (seed * 0x9E3779B9 + start) % 2**32
        h *= 0x85EBCA6B
        h ^= seed
        h ^= h >> 16
        h *= 0x7FEB352D
        h ^= h >> 15
        h *= 0x846CA68B
        h ^= h >> 16
        # Subtracting as integers leaves no step that a rounding mode could change.
        part[:] = (h >> 8).view(np.int32) - 2**23
        part *= 2.0**-23
    return out


def digest(x: NDArray[Any]) -> str:
    """The SHA-256, in hex, of x's elements in row-major order, little-endian, as stored."""
    # As integers, so that no NaN is rewritten on the way.
    words = x.view(np.dtype(f"u{x.itemsize}").newbyteorder(x.dtype.byteorder))
    chunks = np.nditer(
        words,
        ["buffered", "external_loop", "zerosize_ok"],
        op_dtypes=[f"<u{x.itemsize}"],
        order="C",
        buffersize=_CHUNK,
    )
    sha = hashlib.sha256()
    for chunk in chunks:
        sha.update(np.ascontiguousarray(chunk).data)
    return sha.hexdigest()
