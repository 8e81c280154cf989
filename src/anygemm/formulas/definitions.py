"""The definitions of all that is not a product. Each is one kernel, on the CPU and on CUDA.

In `exact` and `fixed` blocks they take float32 widened to float64, and their result is rounded to
float32. Series stop at a relative error near 1e-11, which that rounding all but hides. In a tensor
block they compute in float32, and where that needs another method, `singles` has it.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

from . import singles
from .trace import (
    Formula,
    Value,
    constant,
    either,
    exponent,
    fold_add,
    fold_max,
    maximum,
    nearest,
    power_of_two,
    sqrt,
    where,
    with_sign,
)

_LN2, _LOG2E = 0.6931471805599453, 1.4426950408889634
_SQRT2, _SQRT_2_OVER_PI = 1.4142135623730951, 0.7978845608028654
#: Chebyshev's interpolant of erfc(z) * exp(z^2) / t in t = 3 / (3 + z), for z from 0 to 11.
_ERFC = (
    *(0.1880628113875071, 0.1880759332840583, 0.17742245428137884, 0.15847817863390068),
    *(0.11631997026182801, 0.13939584968747093, -0.09330967646079015, 0.38106619544544534),
    *(-0.6148378894414123, 0.7761012367621861, -0.7016510755109432, 0.3860433759440681),
    *(-0.1159190253379828, 0.014751661064663076),
)


_F = TypeVar("_F", bound=Formula)


def _in_float32(twin: Formula) -> Callable[[_F], _F]:
    """Gives a definition in float64 the one that takes its place for float32 values."""

    def join(formula: _F) -> Any:
        @wraps(formula)
        def both(x: Value, *others: Any) -> Any:
            return (twin if x.type == "float32" else formula)(x, *others)

        return either(both)

    return join


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    y = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        y = (y + coefficient) * x
    return y + coefficients[0]


def _at_least(x: Value, low: float) -> Value:
    return where(x < low, low, x)


def _at_most(x: Value, high: float) -> Value:
    return where(x > high, high, x)


@_in_float32(singles.exp_parts)
def _exp_parts(x: Value) -> tuple[Value, Value]:
    """A power of two s and a small q, with e^x = s * (1 + q), for |x| up to 700."""
    k = nearest(x * _LOG2E)
    r = x - k * _LN2
    return power_of_two(k), r * _polynomial(r, [1 / math.factorial(n) for n in range(1, 10)])


def _decay(x: Value) -> Value:
    """e^x for x up to 700. Far below float32's range it stops falling, and so stays normal."""
    scale, q = _exp_parts(_at_least(x, -400))
    return scale * (q + 1)


@_in_float32(singles.exp)
def exp(x: Value) -> Value:
    return _decay(_at_most(x, 400))


@_in_float32(singles.log_of_positive)
def _log_of_positive(x: Value) -> Value:
    k = exponent(x * _SQRT2)
    m = x * power_of_two(-k)
    s = (m - 1) / (m + 1)
    return k * _LN2 + s * _polynomial(s * s, [2 / n for n in range(1, 19, 2)])


@either
def log(x: Value) -> Value:
    y = _log_of_positive(x)
    return where(x > 0, where(x < math.inf, y, x), where(x.equals(0), -math.inf, math.nan))


@either
def tanh(x: Value) -> Value:
    scale, q = _exp_parts(_at_most(abs(x), 20) * 2)
    grown = scale * q + (scale - 1)
    return with_sign(grown / (grown + 2), x)


@_in_float32(lambda x: singles.gated(1, x))
def sigmoid(x: Value) -> Value:
    return 1 / (exp(-x) + 1)


@_in_float32(lambda x: singles.gated(maximum(x, -120), x))
def silu(x: Value) -> Value:
    return _at_least(x, -400) * sigmoid(x)


def _erfc(z: Value) -> Value:
    """For z that is not negative."""
    t = 3 / (z + 3)
    return _decay(-z * z) * t * _polynomial(t, _ERFC)


@_in_float32(singles.erf)
def erf(x: Value) -> Value:
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(7)]
    small = x * _polynomial(x * x, series) * (_SQRT2 * _SQRT_2_OVER_PI)
    return where(abs(x) < 0.25, small, with_sign(1 - _erfc(abs(x)), x))


@_in_float32(singles.gelu)
def gelu(x: Value) -> Value:
    tail = _erfc(abs(x) * (_SQRT2 / 2)) * 0.5
    return _at_least(x, -400) * where(x < 0, tail, 1 - tail)


@_in_float32(singles.gelu_tanh)
def gelu_tanh(x: Value) -> Value:
    return _at_least(x, -400) * sigmoid((x + x * x * x * 0.044715) * (2 * _SQRT_2_OVER_PI))


@either
def root(x: Value) -> Value:
    return sqrt(x)


@either
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


@either
def reciprocal(x: Value) -> Value:
    return 1 / x


@either
def divide(x: Value, y: Value) -> Value:
    return x / y


@either
def square(x: Value) -> Value:
    return x * x


@either
def cube(x: Value) -> Value:
    return x * x * x


@_in_float32(singles.power_of_size)
def _power_of_size(x: Value, y: Value) -> Value:
    return exp(y * log(x))


@_in_float32(lambda y: (nearest(y * 0.5) * 2).equals(y))
def _is_even(y: Value) -> Value:
    return nearest(y * 0.5).equals(y * 0.5)


@either
def power(x: Value, y: Value) -> Value:
    """With the special cases of C's pow."""
    size = where(abs(x).equals(1), 1, _power_of_size(abs(x), y))
    even, whole = _is_even(y), nearest(y).equals(y)
    fractional = where(x < 0, where(x > -math.inf, math.nan, size), size)
    signed = where(even, size, where(whole, with_sign(size, x), fractional))
    return where(y.equals(0), 1, signed)


@_in_float32(singles.sine)
def _sine(x: Value, quarters: int) -> Value:
    """sin(x + quarters * pi / 2). A float32 times a digit is exact, so no x is too large."""
    k, fraction = x * 0 + quarters, x * 0
    for place, digit in enumerate(singles.TWO_OVER_PI, 1):
        term = x * math.ldexp(digit, -24 * place)
        fraction += term - nearest(term * 0.25) * 4
        whole = nearest(fraction)
        k, fraction = k + whole, fraction - whole
    r = fraction * (math.pi / 2)
    sine = r * _polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
    cosine = _polynomial(r * r, [(-1) ** n / math.factorial(2 * n) for n in range(7)])
    k -= nearest(k * 0.25) * 4
    return where(abs(k).equals(1), cosine * k, sine * (1 - abs(k)))


@either
def sin(x: Value) -> Value:
    return where(x.equals(0), x, _sine(x, 0))


@either
def cos(x: Value) -> Value:
    return _sine(x, 1)


def _sum_below(x: Value, bound: Value) -> Value:
    """The sum of a row whose terms are under the power of two `bound`, to 45 bits below that.

    Adding and taking away a large number rounds a term to a grid. On each of two grids, 2^31
    terms add up with no rounding, so neither their order nor any zeros among them can matter.
    """
    coarse, fine = bound * (3 << 29), bound * (3 << 6)
    high = (x + coarse) - coarse
    low = ((x - high) + fine) - fine
    highs = fold_add(high)
    return where(abs(highs) < math.inf, highs + fold_add(low), highs)


@_in_float32(singles.total)
def total(x: Value) -> Value:
    place = _at_most(_at_least(exponent(fold_max(abs(x))), -900), 900)
    return _sum_below(x, power_of_two(place + 1))


@_in_float32(singles.mean)
def mean(x: Value, count: Value) -> Value:
    return total(x) / count


def _sum_of_weights(weights: Value) -> Value:
    return _sum_below(weights, constant(2, "float64"))


@_in_float32(singles.softmax)
def softmax(x: Value) -> Value:
    weights = _decay(x - fold_max(x))
    return weights * (1 / _sum_of_weights(weights))


@_in_float32(singles.log_softmax)
def log_softmax(x: Value) -> Value:
    shifted = x - fold_max(x)
    return shifted - log(_sum_of_weights(_decay(shifted)))


@_in_float32(singles.attention_weights)
def attention_weights(scores: Value, mask: Value) -> Value:
    """The softmax of scores + mask, but zeros where a whole row is masked, as in PyTorch."""
    x = scores + mask
    peak = fold_max(x)
    weights = _decay(x - where(peak > -math.inf, peak, 0))
    all_weights = _sum_of_weights(weights)
    return weights * where(all_weights.equals(0), 0, 1 / all_weights)


@_in_float32(singles.rms_norm)
def rms_norm(x: Value, count: Value, eps: Value, weight: Value) -> Value:
    return x * rsqrt(mean(x * x, count) + eps) * weight


@_in_float32(singles.layer_norm)
def layer_norm(x: Value, count: Value, eps: Value, weight: Value, bias: Value) -> Value:
    return rms_norm(x - mean(x, count), count, eps, weight) + bias


#: Shorter formulas for constant exponents, as PyTorch has them.
POWERS: dict[float, Formula] = {2: square, 3: cube, -1: reciprocal, 0.5: root, -0.5: rsqrt}
