"""The definitions of all that is not a product. Each is one kernel, on the CPU and on CUDA.

They take float32 widened to float64, and their result is rounded to float32. Series stop at a
relative error near 1e-11, which that rounding all but hides.
"""

import math
from collections.abc import Sequence

from .trace import (
    Formula,
    Value,
    constant,
    exponent,
    fold_add,
    fold_max,
    nearest,
    power_of_two,
    sqrt,
    where,
    with_sign,
)

_LN2, _LOG2E = 0.6931471805599453, 1.4426950408889634
_SQRT2, _SQRT_2_OVER_PI = 1.4142135623730951, 0.7978845608028654
#: 2 / pi, in digits of 24 bits.
_TWO_OVER_PI = (
    *(0xA2F983, 0x6E4E44, 0x1529FC, 0x2757D1, 0xF534DD),
    *(0xC0DB62, 0x95993C, 0x439041, 0xFE5163, 0xABDEBB),
)
#: Chebyshev's interpolant of erfc(z) * exp(z^2) / t in t = 3 / (3 + z), for z from 0 to 11.
_ERFC = (
    *(0.1880628113875071, 0.1880759332840583, 0.17742245428137884, 0.15847817863390068),
    *(0.11631997026182801, 0.13939584968747093, -0.09330967646079015, 0.38106619544544534),
    *(-0.6148378894414123, 0.7761012367621861, -0.7016510755109432, 0.3860433759440681),
    *(-0.1159190253379828, 0.014751661064663076),
)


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


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """A power of two s and a small q, with e^x = s * (1 + q), for |x| up to 700."""
    k = nearest(x * _LOG2E)
    r = x - k * _LN2
    return power_of_two(k), r * _polynomial(r, [1 / math.factorial(n) for n in range(1, 10)])


def _decay(x: Value) -> Value:
    """e^x for x up to 700. Far below float32's range it stops falling, and so stays normal."""
    scale, q = _exp_parts(_at_least(x, -400))
    return scale * (q + 1)


def exp(x: Value) -> Value:
    return _decay(_at_most(x, 400))


def log(x: Value) -> Value:
    k = exponent(x * _SQRT2)
    m = x * power_of_two(-k)
    s = (m - 1) / (m + 1)
    y = k * _LN2 + s * _polynomial(s * s, [2 / n for n in range(1, 19, 2)])
    return where(x > 0, where(x < math.inf, y, x), where(x.equals(0), -math.inf, math.nan))


def tanh(x: Value) -> Value:
    scale, q = _exp_parts(_at_most(abs(x), 20) * 2)
    grown = scale * q + (scale - 1)
    return with_sign(grown / (grown + 2), x)


def sigmoid(x: Value) -> Value:
    return 1 / (exp(-x) + 1)


def silu(x: Value) -> Value:
    return _at_least(x, -400) * sigmoid(x)


def _erfc(z: Value) -> Value:
    """For z that is not negative."""
    t = 3 / (z + 3)
    return _decay(-z * z) * t * _polynomial(t, _ERFC)


def erf(x: Value) -> Value:
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(7)]
    small = x * _polynomial(x * x, series) * (_SQRT2 * _SQRT_2_OVER_PI)
    return where(abs(x) < 0.25, small, with_sign(1 - _erfc(abs(x)), x))


def gelu(x: Value) -> Value:
    tail = _erfc(abs(x) * (_SQRT2 / 2)) * 0.5
    return _at_least(x, -400) * where(x < 0, tail, 1 - tail)


def gelu_tanh(x: Value) -> Value:
    return _at_least(x, -400) * sigmoid((x + x * x * x * 0.044715) * (2 * _SQRT_2_OVER_PI))


def root(x: Value) -> Value:
    return sqrt(x)


def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


def reciprocal(x: Value) -> Value:
    return 1 / x


def divide(x: Value, y: Value) -> Value:
    return x / y


def square(x: Value) -> Value:
    return x * x


def cube(x: Value) -> Value:
    return x * x * x


def power(x: Value, y: Value) -> Value:
    """With the special cases of C's pow."""
    size = where(abs(x).equals(1), 1, exp(y * log(abs(x))))
    even, whole = nearest(y * 0.5).equals(y * 0.5), nearest(y).equals(y)
    fractional = where(x < 0, where(x > -math.inf, math.nan, size), size)
    signed = where(even, size, where(whole, with_sign(size, x), fractional))
    return where(y.equals(0), 1, signed)


def _sine(x: Value, quarters: int) -> Value:
    """sin(x + quarters * pi / 2). A float32 times a digit is exact, so no x is too large."""
    k, fraction = x * 0 + quarters, x * 0
    for place, digit in enumerate(_TWO_OVER_PI, 1):
        term = x * math.ldexp(digit, -24 * place)
        fraction += term - nearest(term * 0.25) * 4
        whole = nearest(fraction)
        k, fraction = k + whole, fraction - whole
    r = fraction * (math.pi / 2)
    sine = r * _polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
    cosine = _polynomial(r * r, [(-1) ** n / math.factorial(2 * n) for n in range(7)])
    k -= nearest(k * 0.25) * 4
    return where(abs(k).equals(1), cosine * k, sine * (1 - abs(k)))


def sin(x: Value) -> Value:
    return where(x.equals(0), x, _sine(x, 0))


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


def total(x: Value) -> Value:
    place = _at_most(_at_least(exponent(fold_max(abs(x))), -900), 900)
    return _sum_below(x, power_of_two(place + 1))


def mean(x: Value, count: Value) -> Value:
    return total(x) / count


def _sum_of_weights(weights: Value) -> Value:
    return _sum_below(weights, constant(2, "float64"))


def softmax(x: Value) -> Value:
    weights = _decay(x - fold_max(x))
    return weights * (1 / _sum_of_weights(weights))


def log_softmax(x: Value) -> Value:
    shifted = x - fold_max(x)
    return shifted - log(_sum_of_weights(_decay(shifted)))


def attention_weights(scores: Value, mask: Value) -> Value:
    """The softmax of scores + mask, but zeros where a whole row is masked, as in PyTorch."""
    x = scores + mask
    peak = fold_max(x)
    weights = _decay(x - where(peak > -math.inf, peak, 0))
    all_weights = _sum_of_weights(weights)
    return weights * where(all_weights.equals(0), 0, 1 / all_weights)


def rms_norm(x: Value, count: Value, eps: Value, weight: Value) -> Value:
    return x * rsqrt(mean(x * x, count) + eps) * weight


def layer_norm(x: Value, count: Value, eps: Value, weight: Value, bias: Value) -> Value:
    return rms_norm(x - mean(x, count), count, eps, weight) + bias


#: Shorter formulas for constant exponents, as PyTorch has them.
POWERS: dict[float, Formula] = {2: square, 3: cube, -1: reciprocal, 0.5: root, -0.5: rsqrt}
