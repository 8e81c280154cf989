"""Random numbers, each a function of a key, the number of a draw and its place in that draw.

Every element takes one whole block of Philox4x32-10, so no element depends on how a device walks
the tensor. The formulas take `key` and `number` first. docs/training.md gives these definitions,
which are frozen.
"""

import math

from .definitions import _erfc, _polynomial, exp, log
from .trace import Value, column, floor, maximum, minimum, mulhi, sqrt, typed, where

_LOW = 0xFFFFFFFF
_ROOT_2_PI, _ROOT_HALF = 2.5066282746310007, 0.7071067811865476


def philox(key: Value, number: Value, place: Value) -> list[Value]:
    """The four words of a block, as int64. The counter is `place` and `number`, low words first."""
    k0, k1, c0, c1, c2, c3 = (
        half.to("uint32") for x in (key, place, number) for half in (x, x >> 32)
    )
    for _ in range(10):
        c0, c1, c2, c3 = (
            mulhi(c2, 0xCD9E8D57) ^ c1 ^ k0,
            c2 * 0xCD9E8D57,
            mulhi(c0, 0xD2511F53) ^ c3 ^ k1,
            c0 * 0xD2511F53,
        )
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return [word.to("int64") for word in (c0, c1, c2, c3)]


def _top_bits(low: Value, high: Value) -> Value:
    return high << 21 | low >> 11


def _fractions(key: Value, number: Value) -> tuple[Value, Value]:
    """Two numbers from [0, 1), of 53 bits each."""
    words = philox(key, number, column())
    u, v = (_top_bits(*words[at : at + 2]).to("float64") * 2.0**-53 for at in (0, 2))
    return u, v


def _sine(turn: Value) -> Value:
    """sin(pi * turn), for a turn from -0.5 to 0.5."""
    r = turn * math.pi
    return r * _polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)])


def _waiting_time(u: Value) -> Value:
    return 0 - log(1 - u)


@typed
def fraction(key: Value, number: Value) -> Value:
    return _fractions(key, number)[0]


def uniform(key: Value, number: Value, low: Value, high: Value, dtype: str) -> Value:
    x = (low + (high - low) * _fractions(key, number)[0]).to(dtype)
    return where(x < high.to(dtype), x, low.to(dtype))


@typed
def normal(key: Value, number: Value, mean: Value, deviation: Value) -> Value:
    """By the method of Box and Muller."""
    u, v = _fractions(key, number)
    z = sqrt(_waiting_time(u) * 2) * _sine(v - 0.5)
    return mean.to("float64") + deviation.to("float64") * z


@typed
def log_normal(key: Value, number: Value, mean: Value, deviation: Value) -> Value:
    return exp(normal(key, number, mean, deviation))


@typed
def exponential(key: Value, number: Value, rate: Value) -> Value:
    return _waiting_time(_fractions(key, number)[0]) / rate


@typed
def geometric(key: Value, number: Value, p: Value) -> Value:
    return floor(exponential(key, number, _waiting_time(p))) + 1


@typed
def cauchy(key: Value, number: Value, median: Value, scale: Value) -> Value:
    turn = _fractions(key, number)[0] - 0.5
    return median + scale * (_sine(turn) / _sine(0.5 - abs(turn)))


def _tail(z: Value) -> Value:
    """The chance that a normal number is above z, which is not negative."""
    return _erfc(z * _ROOT_HALF) * 0.5


@typed
def truncated_normal(
    key: Value, number: Value, mean: Value, deviation: Value, low: Value, high: Value
) -> Value:
    """The inverse of the distribution function, mirrored to lie where that is small and precise."""
    scale = where(low + high > mean * 2, -deviation, deviation)
    ends = [(x - mean) / scale for x in (low, high)]
    first, last = (where(z < 0, _tail(abs(z)), 1 - _tail(abs(z))) for z in ends)
    p = first + (last - first) * _fractions(key, number)[0]
    q = maximum(minimum(p, 1 - p), 1e-160)
    # This starts above the root, from where Newton's steps on log(_tail(z)) fall to it.
    z = sqrt(maximum(log(q * 2) * -2, 0))
    for _ in range(4):
        tail = _tail(abs(z))
        z += log(tail / q) * tail * exp(z * z * 0.5) * _ROOT_2_PI
    return minimum(maximum(mean + scale * where(p < 0.5, -z, z), low), high)


@typed
def bernoulli(key: Value, number: Value, p: Value) -> Value:
    return _fractions(key, number)[0] < p.to("float64")


@typed
def integers(key: Value, number: Value, low: Value, most: Value) -> Value:
    """low + floor(block * (most + 1) / 2^128), where `most` is unsigned and sums wrap."""
    carry = most * 0
    for word in philox(key, number, column()):
        lower = word * (most & _LOW) + word + (carry & _LOW)
        carry = word * (most >> 32 & _LOW) + (carry >> 32 & _LOW) + (lower >> 32 & _LOW)
    return low + carry


@typed
def race(key: Value, number: Value, p: Value) -> Value:
    """The largest in a row is that of each category with a chance in proportion to its p."""
    p = p.to("float64")
    return where(p > 0, p / _waiting_time(_fractions(key, number)[0]), -1)


def is_kept(key: Value, number: Value, place: Value, dropped: Value) -> Value:
    """Whether u >= p, where `dropped` is ceil(p * 2^53). This needs no float64."""
    return _top_bits(*philox(key, number, place)[:2]) >= dropped


def masked(x: Value, kept: Value, scale: Value) -> Value:
    """As in PyTorch, an Inf or a NaN that is dropped gives NaN."""
    return x * where(kept, scale.to(x.type), 0)


@typed
def dropout(
    key: Value, number: Value, x: Value, dropped: Value, scale: Value
) -> tuple[Value, Value]:
    kept = is_kept(key, number, column(), dropped)
    return masked(x, kept, scale), kept
