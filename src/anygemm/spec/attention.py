"""The attention of a `tensor` block in plain NumPy. docs/attention.md gives it in words.

Every number is a float32 that is held in a float64, and every operation cuts toward zero.
Only the two conversions to 16 bits, of the weights and of the result, round to nearest.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import reference, tensor
from .tensor import STEP, Doubles

#: The keys of a block and of a segment, both counted from the first key that a row sees.
BLOCK = 64
SEGMENT = 512
#: A float mask hides a key with this or less, which is the lowest float16.
HIDING = -65504.0
#: The level of a segment that has met no key.
LOWEST = float(np.finfo(np.float32).min)
#: A score at the level has the weight 2^LIFT. The level stays until a weight would pass 2^LIMIT.
LIFT, LIMIT = 7, 15
#: Of 2^(m - 1) for m from 1 to 2, the highest power first. It gives exactly 1 at 1.
CUBIC = tuple(x / 65536 for x in (5129, -556, 31301, 29662))
_ONE = 1 << 23


class Sums(NamedTuple):
    """Of some of the keys, for each row."""

    #: The score that the weights are relative to, in a column.
    level: Doubles
    #: The weighted values, and in a last column the weights themselves.
    totals: Doubles


def factors(scale: float) -> tuple[float, float]:
    """What turns a difference of scores into a float32's bits, and a mask's number into a score."""
    return float(np.float32(scale * math.log2(math.e) * _ONE)), float(np.float32(1 / scale))


def _cut(x: Doubles) -> Doubles:
    """Toward zero, with subnormals kept. So a finite number stays finite."""
    place = np.maximum(np.frexp(x)[1] - 1, -126) - 23
    cut = np.ldexp(np.trunc(np.ldexp(x, -place)), place)
    return np.where(np.isfinite(x), np.clip(cut, LOWEST, -LOWEST), x)


def _add(x: Doubles, y: Doubles | float) -> Doubles:
    """x may be an exact product, which makes this a fused multiply-add."""
    near = x + y
    lost = (x - (near - (near - x))) + (y - (near - x))
    return _cut(np.where(lost * np.sign(near) < 0, np.nextafter(near, 0), near))


def _logarithm(score: Doubles, level: Doubles, rate: float, lift: int) -> Doubles:
    """The biased exponent of a weight, with 23 bits after the point."""
    return _add(_add(score, -level) * rate, (127 + lift) * _ONE)


def power(logarithm: Doubles) -> Doubles:
    """The float32 whose exponent field is the whole part, and whose fraction is the cubic's."""
    bits = np.clip(np.nan_to_num(logarithm), 0, 2**32 - 1).astype(np.uint32)
    m = 1 + bits % _ONE / _ONE
    cubic = np.full_like(m, CUBIC[0])
    for coefficient in CUBIC[1:]:
        cubic = _cut(cubic * m + coefficient)  # exact in float64
    fraction = ((cubic - 1) * _ONE).astype(np.uint32)
    return (bits - bits % _ONE + fraction).view(np.float32).astype(np.float64)


def _moved(sums: Sums, level: Doubles, rate: float) -> Doubles:
    """The totals, relative to a level that is no lower."""
    return _cut(sums.totals * power(_logarithm(sums.level, level, rate, 0)))


def _block(sums: Sums, scores: Doubles, values: Doubles, rate: float, dtype: np.dtype[Any]) -> Sums:
    """Each row has its own keys here, so `values` is [row, column, key]."""
    top = scores.max(axis=-1, keepdims=True)
    stays = _logarithm(top, sums.level, rate, LIFT) <= (127 + LIMIT) * _ONE
    level = np.where(stays, sums.level, np.maximum(sums.level, top))
    totals, least = _moved(sums, level, rate), tensor.LEAST_EXPONENT[dtype.type]
    weights = power(_logarithm(scores, level, rate, LIFT)).astype(dtype).astype(np.float64)
    for k in range(0, scores.shape[-1], STEP):
        step = slice(k, k + STEP)
        totals = tensor.step(totals, weights[:, None, step], values[:, :, step], least)
    return Sums(level, totals)


def _head(
    query: NDArray[Any], key: NDArray[Any], value: NDArray[Any], bias: Doubles, scale: float
) -> Doubles:
    (rate, unscale), keys = factors(scale), len(key)
    seen = ~(bias <= HIDING)
    scores = _add(tensor.running_sums(query, key.T).astype(np.float64), _cut(bias * unscale))
    values = np.column_stack([value.astype(np.float64), np.ones(keys)])
    first, rows = (seen.cumsum(axis=1) == 0).sum(axis=1)[:, None], np.arange(len(query))[:, None]

    whole = none = Sums(np.full(first.shape, LOWEST), np.zeros((len(query), values.shape[1])))
    for start in range(0, keys, SEGMENT):
        part = none
        for block in range(start, min(start + SEGMENT, keys), BLOCK):
            wanted = first + block + np.arange(min(BLOCK, keys - block))
            at = np.minimum(wanted, keys - 1)
            used = seen[rows, at] & (wanted < keys)
            gathered = np.where(used[..., None], values[at], 0).mT
            part = _block(
                part, np.where(used, scores[rows, at], -np.inf), gathered, rate, query.dtype
            )
        level = np.maximum(whole.level, part.level)
        whole = Sums(level, _add(_moved(whole, level, rate), _moved(part, level, rate)))

    numerators, denominator = whole.totals[:, :-1], whole.totals[:, -1:]
    out = _cut(numerators * np.where(denominator == 0, 0, _cut(1 / denominator)))
    return np.where(whole.level < np.inf, out, np.nan)


@np.errstate(all="ignore")
def attention(
    query: NDArray[Any],
    key: NDArray[Any],
    value: NDArray[Any],
    mask: NDArray[Any] | None,
    is_causal: bool,
    scale: float,
) -> NDArray[Any]:
    """For [batch, heads, length, size] operands of one 16-bit type, and a positive scale.

    The heads of `key` and `value` may each serve a group of the query's. The mask is broadcast.
    """
    batch, heads, queries, _ = query.shape
    bias = np.zeros((batch, heads, queries, key.shape[2]))
    if mask is not None:
        bias += np.where(mask, 0, -np.inf) if mask.dtype == np.bool_ else mask.astype(np.float64)
    if is_causal:
        bias = np.where(np.tri(*bias.shape[2:], dtype=np.bool_), bias, -np.inf)
    out = np.empty((batch, heads, queries, value.shape[3]), np.float32)
    for b, h in np.ndindex(batch, heads):
        shared = b, h * key.shape[1] // heads
        out[b, h] = _head(query[b, h], key[shared], value[shared], bias[b, h], scale)
    return reference.convert(out, query.dtype)
