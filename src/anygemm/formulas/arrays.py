"""What an `Array` can do between products. Each formula gives the same bits on every device.

Floats compute in float32, by a tensor block's methods in `plain` steps, unless one is float64.
"""

import math
from functools import cache, wraps

from . import definitions, elementary, folds, singles, trace
from .trace import (
    HALVES,
    STORED,
    Formula,
    Value,
    column,
    flushed,
    fold_add,
    fold_peak,
    plain,
    sqrt,
    where,
)

#: A norm divides by as little as 2^-16, so a subnormal on its way can grow to nearly this.
_LEAST_NORMALISED = 2.0**-108
#: A subnormal weight, product or bias can change no result that is as large as this.
_LEAST_WEIGHTED = 2.0**-80


@cache
def bound(formula: Formula, dtype: str) -> Formula:
    """With its loads and its store. Python's numbers arrive in the widest type of the arrays, or
    in the result's if there are none."""

    def whole(*arguments: Value) -> Value:
        arrays = {x.type for x in arguments if x.op == "load"} or {STORED[dtype][1]}
        widest = next((type for type in ("float64", "float32") if type in arrays), "int32")
        is_index = [x.op == "load" and x.type == "int64" for x in arguments]
        types = ["int32" if it else widest for it in is_index]
        return formula(*map(Value.to, arguments, types))  # type: ignore[no-any-return]

    return trace.bound(trace.typed(whole), (dtype,))


def _in_float64(twin: Formula) -> Formula:
    def join(formula: Formula) -> Formula:
        return wraps(formula)(lambda x, *more: (twin if x.type == "float64" else formula)(x, *more))

    return join


def same(x: Value) -> Value:
    return x


@cache
def cast(dtype: str) -> Formula:
    """A store reaches 16 bits by way of float32. Rounding to odd there prevents a false tie."""

    def formula(x: Value) -> Value:
        if x.type == "int32":
            return where(((x >> 24) + 1 & -2).equals(0), x, (x | (x & 255) + 255) & -256)
        near = x.to("float32")
        back, bits = near.to("float64"), near.view("int32")
        odd = (where(abs(x) < abs(back), bits - 1, bits) | 1).view("float32")
        return where(back.equals(x), near, odd)

    return lambda x: formula(x) if dtype in HALVES and x.type != "float32" else x


@_in_float64(elementary.exp)
def exp(x: Value) -> Value:
    with plain():
        first, second = singles.exp_factors(x)
    return first * second  # Not plain, so that a subnormal result is kept.


@_in_float64(elementary.log)
def log(x: Value) -> Value:
    is_tiny = x < 2.0**-126
    normal = where(is_tiny, x * 2**32, x)
    with plain():
        return definitions.log(normal) - where(is_tiny, 32 * math.log(2), 0)


@_in_float64(elementary.tanh)
def tanh(x: Value) -> Value:
    with plain():
        return where(abs(x) < 2.0**-13, x, definitions.tanh(x))


def greatest(x: Value) -> Value:
    return fold_peak(x)


def least(x: Value) -> Value:
    return _reversed(fold_peak(_reversed(x)))


def _reversed(x: Value) -> Value:
    return ~x if x.type == "int32" else -x


def place_of_greatest(x: Value) -> Value:
    """Of the first, where NaN is the greatest of all."""
    is_it = x.equals(fold_peak(x)) | ~x.equals(x)
    return least(where(is_it, column().to("int32"), 2**31 - 1))


def place_of_least(x: Value) -> Value:
    return place_of_greatest(_reversed(x))


@_in_float64(folds.total)
def total(x: Value) -> Value:
    if x.type == "int32":
        return fold_add(x)
    with plain():
        return flushed(singles.total(flushed(x)))


@_in_float64(folds.mean)
def mean(x: Value, count: Value) -> Value:
    with plain():
        return flushed(singles.mean(flushed(x), count))


@_in_float64(folds.softmax)
def softmax(x: Value) -> Value:
    with plain():
        return flushed(singles.softmax(x))


def _over_rms(x: Value, count: Value, eps: Value) -> Value:
    return x / sqrt(folds.mean(x * x, count) + eps)


def _standardised(x: Value, count: Value, eps: Value) -> Value:
    return _over_rms(x - folds.mean(x, count), count, eps)


@cache
def norm(is_centred: bool, has_weight: bool, has_bias: bool) -> Formula:
    """`layer_norm` or `rms_norm`. After eps it takes those of weight and bias that it has."""

    def formula(x: Value, count: Value, eps: Value, *given: Value) -> Value:
        if x.type == "float64":
            return finish((_standardised if is_centred else _over_rms)(x, count, eps), *given)
        with plain():
            normalised = singles.standardised if is_centred else singles.over_rms
            y = normalised(flushed(x), count, flushed(eps))
            return finish(flushed(y, _LEAST_NORMALISED), *given)

    def finish(y: Value, *given: Value) -> Value:
        y = y * given[0] if has_weight else y
        y = y + given[-1] if has_bias else y
        return flushed(y, _LEAST_WEIGHTED) if given else y

    return formula
