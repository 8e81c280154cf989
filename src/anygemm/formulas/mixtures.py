"""Ops on single elements that are a few steps of arithmetic in float64, rounded once."""

import math

from . import definitions
from .elementary import exp2, is_finite, log, log1p, scale, split, turn
from .trace import Value, floor, sqrt, where, with_sign


def divide(x: Value, y: Value) -> Value:
    return x / y


def root(x: Value) -> Value:
    return sqrt(x)


def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


def reciprocal(x: Value) -> Value:
    return 1 / x


def tan(x: Value) -> Value:
    """For a float32, of any size."""
    return definitions.sin(x) / definitions.cos(x)


def addcmul(x: Value, a: Value, b: Value, factor: Value) -> Value:
    return x + factor * a * b


def addcdiv(x: Value, a: Value, b: Value, factor: Value) -> Value:
    return x + factor * a / b


def lerp(start: Value, end: Value, weight: Value) -> Value:
    """From the nearer end, so that both ends are exact."""
    gap = end - start
    return where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


def _times_log(x: Value, y: Value, logarithm: Value) -> Value:
    return where(x.equals(0) & y.equals(y), 0, x * logarithm)


def xlogy(x: Value, y: Value) -> Value:
    return _times_log(x, y, log(y))


def xlog1py(x: Value, y: Value) -> Value:
    return _times_log(x, y, log1p(y))


def entropy(x: Value) -> Value:
    return where(x < 0, -math.inf, where(x.equals(0), 0, -x * log(x)))


def logit(x: Value, low: Value, high: Value) -> Value:
    """Near 1/2 a plain logarithm of the odds would cancel."""
    x = where(x < low, low, where(x > high, high, x))
    return where(abs(x - 0.5) < 0.25, log1p((x * 2 - 1) / (1 - x)), log(x / (1 - x)))


def ldexp(x: Value, k: Value) -> Value:
    m, shift = split(x)
    return where(is_finite(k), scale(m * exp2(k - floor(k)), floor(k) + shift), x * exp2(k))


def _overshoots(rest: Value, y: Value) -> Value:
    """Whether a quotient that was cut toward zero, and left this rest, is above its floor."""
    return ~rest.equals(0) & ((rest < 0) ^ (y < 0))


def remainder(x: Value, y: Value, rest: Value) -> Value:
    return where(_overshoots(rest, y), rest + y, rest)


def floor_divide(x: Value, y: Value, rest: Value) -> Value:
    """As in Python, which never rounds a quotient up to a whole number."""
    near = (x - rest) / y - where(_overshoots(rest, y), 1, 0)
    whole = floor(near) + where(near - floor(near) > 0.5, 1, 0)
    return where(y.equals(0), x / y, where(near.equals(0), with_sign(0, x / y), whole))


def root_of_unity(count: Value, half: Value) -> tuple[Value, Value]:
    """The real and imaginary parts of e^(-i * pi * count / half)."""
    sine, cosine = turn(count / half)
    return cosine, -sine


def complex_fma(a: Value, b: Value, c: Value, d: Value, e: Value, f: Value) -> tuple[Value, Value]:
    """(a + bi) * (c + di) + (e + fi)."""
    return a * c - b * d + e, a * d + b * c + f
