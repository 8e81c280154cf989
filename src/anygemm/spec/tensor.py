"""The running sum of one segment of `tensor`, in plain NumPy. reference.py joins the segments.

Every number is held in a float64. That is wide enough for each product, each cut term and each
total to be exact, and it treats NaN and Inf as the contract does.
"""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

SEGMENT = 16384
STEP = 16
#: The least exponent of an operand of each type, which its subnormals share.
LEAST_EXPONENT = {np.float16: -14, ml_dtypes.bfloat16: -126}
_LEAST_E = -133
_KEPT_BITS = 25  # below 2^e
_NO_EXPONENT = -1000  # of a zero: so low that no product with it can set e


def _exponent(x: Doubles, least: int = -126) -> NDArray[np.int32]:
    """The contract's exp(). What it gives for NaN and Inf never shows in a result."""
    return np.where(x == 0, _NO_EXPONENT, np.maximum(np.frexp(x)[1] - 1, least))


def _cut(x: Doubles, place: NDArray[np.int32]) -> Doubles:
    """x cut toward zero, to a multiple of 2^place."""
    cut: Doubles = np.ldexp(np.trunc(np.ldexp(x, -place)), place)
    return cut


def step(t: Doubles, a: Doubles, b: Doubles, least: int) -> Doubles:
    """t plus the products of a and b, which have the terms of a step on their last axis."""
    e = np.max(_exponent(a, least) + _exponent(b, least), axis=-1, initial=_LEAST_E)
    place = np.maximum(e, _exponent(t)) - _KEPT_BITS
    total = _cut(t, place) + _cut(a * b, place[..., None]).sum(axis=-1)
    t = _cut(total, np.maximum(_exponent(total), -126) - 23)
    return np.where(np.abs(t) >= 2.0**128, t * np.inf, t)


@np.errstate(all="ignore")
def running_sums(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float32]:
    """t after the last step, for each output of (..., m, k) times (..., k, n)."""
    least = LEAST_EXPONENT[a.dtype.type]
    rows, columns = a[..., :, None, :], b.mT[..., None, :, :]
    t = np.zeros(np.broadcast_shapes(rows.shape, columns.shape)[:-1])
    for k in range(0, a.shape[-1], STEP):
        # A short last step needs no filling, because zeros change nothing.
        x, y = (line[..., k : k + STEP].astype(np.float64) for line in (rows, columns))
        t = step(t, x, y, least)
    return t.astype(np.float32)
