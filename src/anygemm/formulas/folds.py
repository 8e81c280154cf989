"""Sums that are good enough for float64, what is made of them, and the steps of scans."""

import math
from functools import cache

from .elementary import exp, is_finite, log, power, scale, split, truncate
from .trace import (
    Formula,
    Value,
    exponent,
    fold_add,
    fold_max,
    maximum,
    minimum,
    power_of_two,
    sqrt,
    where,
)

#: The bits in a digit of a running sum.
DIGIT = 24


def total(x: Value) -> Value:
    """As `definitions.total`, with a third grid: a term keeps 67 bits below the largest."""
    place = minimum(maximum(exponent(fold_max(abs(x))), -1022), 1022)
    rest, sums = x * power_of_two(-place), []
    for grid in range(3):
        large = math.ldexp(3, 30 - 23 * grid)
        part = (rest + large) - large
        sums.append(fold_add(part))
        rest -= part
    return where(is_finite(sums[0]), sums[2] + sums[1] + sums[0], sums[0]) * power_of_two(place)


def mean(x: Value, count: Value) -> Value:
    return total(x) / count


def dot(x: Value, y: Value) -> Value:
    return total(x * y)


def softmax(x: Value) -> Value:
    weights = exp(x - fold_max(x))
    return weights / total(weights)


def log_softmax(x: Value) -> Value:
    shifted = x - fold_max(x)
    return shifted - log(total(exp(shifted)))


def moments(x: Value, count: Value, freedom: Value) -> tuple[Value, Value]:
    """The variance, from the squares about the mean, and the mean."""
    middle = mean(x, count)
    return total((x - middle) * (x - middle)) / freedom, middle


def deviation(x: Value, count: Value, freedom: Value) -> tuple[Value, Value]:
    variance, middle = moments(x, count, freedom)
    return sqrt(variance), middle


@cache
def distance(order: float | None) -> Formula:
    """The norm of x - y, for an order of 0, 1, 2 or an infinity. With None it is any other, p."""

    def formula(x: Value, y: Value, p: Value) -> Value:
        size = abs(x - y)
        if order == 0:
            return fold_add(where(size.equals(0), 0, 1))
        if order in (math.inf, -math.inf):
            extreme = fold_max(size) if order > 0 else 0 - fold_max(-size)
            return extreme + fold_add(where(size.equals(size), 0, size))
        if order == 1:
            return total(size)
        return sqrt(total(size * size)) if order == 2 else power(total(power(size, p)), 1 / p)

    return formula


@cache
def of_distance(order: float | None, dtype: str) -> Formula:
    """The gradient of x, from those of its `distance` to each y. Those were rounded to `dtype`."""

    def formula(grad: Value, x: Value, y: Value, p: Value, far: Value) -> Value:
        size = abs(x - y)
        if order == math.inf:
            grad = where(size.to(dtype).to("float64").equals(far), grad, 0)
        elif order != 1:
            grad *= size / far if order == 2 else power(size / far, p - 1)
        return total(where(size.equals(0) | p.equals(0), 0, where(x < y, -grad, grad)))

    return formula


def digit(x: Value, place: Value) -> Value:
    """The bits of x from 2^place up, as a whole number with x's sign. Inf and NaN are in each."""
    y = truncate(scale(x, -place))
    low = y - truncate(y * (1 / (1 << DIGIT))) * (1 << DIGIT)
    return where(is_finite(x), where(is_finite(y), low, 0), x)


def add_digits(so_far: Value, top: Value, *digits: Value) -> Value:
    """From the highest down, so that whatever cancels does so before anything is rounded."""
    for at, each in enumerate(digits):
        so_far += scale(each, top - at * DIGIT)
    return so_far


def multiply(m: Value, k: Value, other_m: Value, other_k: Value) -> tuple[Value, Value]:
    """Of numbers m * 2^k, which neither overflow nor underflow."""
    product, shift = split(m * other_m)
    return product, k + other_k + shift
