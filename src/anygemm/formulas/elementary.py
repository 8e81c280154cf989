"""Elementary functions to nearly the whole precision and range of float64.

They serve float64 tensors, and the functions that `definitions` lacks in every type. No constant
comes from the C library, whose functions differ between machines.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

from .trace import (
    Value,
    constant,
    exponent,
    floor,
    fma,
    maximum,
    minimum,
    nearest,
    power_of_two,
    sqrt,
    where,
    with_sign,
)

#: Each constant is the sum of its parts. The first of ln 2 has 32 bits, so its multiples are exact.
_LN2 = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_LOG2E = 1.4426950408889634, 2.0355273740931033e-17
_LOG10E = 0.4342944819032518, 1.098319650216765e-17
_HALF_PI = ("0x1.921fb54442d18p+0", "0x1.1a62633145c07p-54", "-0x1.f1976b7ed8fbcp-110")
LN2 = 0.6931471805599453
#: The first 1152 bits of 2 / pi.
_TWO_OVER_PI = (
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a"
    "424dd2e006492eea09d1921cfe1deb1cb129a73ee88235f52ebb4484e99c7026b45f7e41"
    "3991d639835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f6d367ecf"
    "27cb09b74f463f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d08"
)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    y = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        y = fma(y, x, coefficient)
    return y


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def is_negative(x: Value) -> Value:
    """Also for -0."""
    return with_sign(1, x) < 0


def truncate(x: Value) -> Value:
    return with_sign(floor(abs(x)), x)


def scale(x: Value, k: Value) -> Value:
    """x * 2^k for any whole k."""
    k = minimum(maximum(k, -2400), 2400)
    third = truncate(k * (1 / 3))
    step = power_of_two(third)
    return x * power_of_two(k - third * 2) * step * step


def split(x: Value) -> tuple[Value, Value]:
    """C's frexp: m and k with x = m * 2^k, and |m| from 1/2 and below 1."""
    tiny = abs(x) < 1
    y = where(tiny, x * (1 << 64), x)
    k, usual = exponent(y), is_finite(x) & ~x.equals(0)
    m = y * power_of_two(1 - k) * 0.25
    return where(usual, m, x), where(usual, k + where(tiny, -63, 1), 0)


def _exp_parts(x: Value, tail: Value | float = 0) -> tuple[Value, Value]:
    """A whole k and a small q, with e^(x + tail) = 2^k * (1 + q)."""
    tail = where(abs(x) < 1000, tail, 0)
    x = minimum(maximum(x, -1000), 1000)
    k = nearest(x * _LOG2E[0])
    r = (x - k * _LN2[0]) + fma(k, -_LN2[1], tail)
    return k, fma(r * r, polynomial(r, [1 / math.factorial(n) for n in range(2, 14)]), r)


def exp(x: Value, tail: Value | float = 0) -> Value:
    """e^(x + tail), where the tail is what x lost in rounding."""
    k, q = _exp_parts(x, tail)
    return scale(q + 1, k)


def expm1(x: Value) -> Value:
    k, q = _exp_parts(x)
    near = power_of_two(minimum(maximum(k, -60), 60))
    return where(x.equals(0), x, where(k > 60, scale(q + 1, k), fma(near, q, near - 1)))


def exp2(x: Value) -> Value:
    k = nearest(minimum(maximum(x, -1100), 1100))
    return scale(exp((x - k) * LN2), k)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """Two numbers whose sum is the logarithm to about 58 bits, for a positive and finite x."""
    m, k = split(x)
    low = m < 0.7071067811865476
    f, k = where(low, m * 2, m) - 1, where(low, k - 1, k)
    s = f / (f + 2)
    lost = fma(-s, f, f - s * 2) / (f + 2)
    tail = fma(s * s * s, polynomial(s * s, [2 / n for n in range(3, 25, 2)]), lost * 2)
    head = k * _LN2[0] + s * 2
    tail += (k * _LN2[0] - head) + s * 2 + k * _LN2[1]
    whole = head + tail
    return whole, (head - whole) + tail


def _logarithm(x: Value, y: Value) -> Value:
    """y where x has an ordinary logarithm."""
    return where(x > 0, where(x < math.inf, y, x), where(x.equals(0), -math.inf, math.nan))


def log(x: Value) -> Value:
    return _logarithm(x, _log_parts(x)[0])


def _log_times(x: Value, factor: tuple[float, float]) -> Value:
    head, tail = _log_parts(x)
    return _logarithm(x, fma(head, factor[0], head * factor[1] + tail * factor[0]))


def log2(x: Value) -> Value:
    return _log_times(x, _LOG2E)


def log10(x: Value) -> Value:
    return _log_times(x, _LOG10E)


def log1p(x: Value) -> Value:
    u = x + 1
    head, tail = _log_parts(u)
    return where(abs(x) < 1e-17, x, _logarithm(u, head + (tail + (x - (u - 1)) / u)))


def power(x: Value, y: Value) -> Value:
    """With the special cases of C's pow."""
    head, tail = _log_parts(abs(x))
    head = _logarithm(abs(x), head)
    product = y * head
    size = where(abs(x).equals(1) & y.equals(y), 1, exp(product, fma(y, head, -product) + y * tail))
    even, whole = nearest(y * 0.5).equals(y * 0.5), nearest(y).equals(y)
    fractional = where((x < 0) & is_finite(x), math.nan, size)
    signed = where(even & whole, size, where(whole, with_sign(size, x), fractional))
    return where(y.equals(0) | x.equals(1), 1, signed)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (small + 1)


def silu(x: Value) -> Value:
    return maximum(x, -1000) * sigmoid(x)


def logaddexp(x: Value, y: Value) -> Value:
    return maximum(x, y) + log1p(exp(-where(x.equals(y), 0, abs(x - y))))


def logaddexp2(x: Value, y: Value) -> Value:
    return maximum(x, y) + log1p(exp2(-where(x.equals(y), 0, abs(x - y)))) * _LOG2E[0]


def log_sigmoid(x: Value) -> Value:
    return minimum(x, 0) - log1p(exp(-abs(x)))


def _half_exp(x: Value) -> Value:
    k, q = _exp_parts(x)
    return scale(q + 1, k - 1)


def sinh(x: Value) -> Value:
    grown = expm1(abs(x))
    return with_sign(where(abs(x) > 40, _half_exp(abs(x)), (grown + grown / (grown + 1)) * 0.5), x)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    grown = expm1(minimum(abs(x), 25) * 2)
    return with_sign(grown / (grown + 2), x)


def _log_of_twice_or(x: Value, near: Value) -> Value:
    """log(2x) for a large x, whose square could overflow, and log(1 + near) for others."""
    return log1p(where(x > 1e9, x - 1, near)) + where(x > 1e9, LN2, 0)


def asinh(x: Value) -> Value:
    return with_sign(_log_of_twice_or(abs(x), abs(x) + x * x / (sqrt(x * x + 1) + 1)), x)


def acosh(x: Value) -> Value:
    return where(x < 1, math.nan, _log_of_twice_or(x, (x - 1) + sqrt((x - 1) * (x + 1))))


def atanh(x: Value) -> Value:
    return with_sign(log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x)


def _circle(r: Value, k: Value) -> tuple[Value, Value]:
    """The sine and the cosine of r + k * pi / 2, for |r| to about pi / 4 and a whole k."""
    odd, even = ([(-1) ** n / math.factorial(2 * n + at) for n in range(1, 10)] for at in (1, 0))
    sine = fma(r * r * r, polynomial(r * r, odd), r)
    cosine = fma(r * r, polynomial(r * r, even), 1)
    k -= nearest(k * 0.25) * 4
    turned, sign = abs(k).equals(1), 1 - abs(k)
    return where(turned, cosine * k, sine * sign), where(turned, -sine * k, cosine * sign)


def turn(x: Value) -> tuple[Value, Value]:
    """The sine and the cosine of pi * x."""
    x -= nearest(x * 0.5) * 2
    k = nearest(x * 2)
    return _circle((x - k * 0.5) * math.pi, k)


def _quarters(x: Value) -> Value:
    """x * 2 / pi, less a multiple of 4, to an absolute 1e-15.

    A large x is a whole number times 2^(48j), and 159 bits of 2^(48j) * 2 / pi modulo 4 will do.
    """
    j = floor(maximum(exponent(x) - 52, 0) / 48)
    parts = [constant(0, x.type)] * 3
    for at in range(21):
        rest = Fraction(int(_TWO_OVER_PI, 16), 1 << (1152 - 48 * at)) % 4
        for place in range(3):
            parts[place] = where(j.equals(at), float(rest), parts[place])
            rest -= Fraction(float(rest))
    whole, total = x * power_of_two(j * -48), constant(0, x.type)
    for part in parts:
        for term in whole * part, fma(whole, part, -(whole * part)):
            total += term - nearest(term * 0.25) * 4
            total -= nearest(total * 0.25) * 4
    return total


def _angle(x: Value) -> tuple[Value, Value]:
    """Three parts of pi / 2 reduce an angle below 2^48, with a small relative error too."""
    is_near, far = abs(x) < 1 << 48, _quarters(x)
    k, r = nearest(where(is_near, x * (2 / math.pi), far)), x
    for part in _HALF_PI:
        r = fma(k, -float.fromhex(part), r)
    sine, cosine = _circle(where(is_near, r, (far - k) * (math.pi / 2)), k)
    return where(x.equals(0), x, sine), cosine


def sin(x: Value) -> Value:
    return _angle(x)[0]


def cos(x: Value) -> Value:
    return _angle(x)[1]


def tan(x: Value) -> Value:
    sine, cosine = _angle(x)
    return sine / cosine


def sinc(x: Value) -> Value:
    return where(abs(x) < 1e-9, 1, turn(x)[0] / x / math.pi)


def atan2(y: Value, x: Value) -> Value:
    low, high = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    t = where(low.equals(high), where(high.equals(0), 0, 1), low / high)
    past = t > 0.41421356237309503  # tan(pi / 8)
    u = where(past, (t - 1) / (t + 1), t)
    series = polynomial(u * u, [(-1) ** n / (2 * n + 1) for n in range(1, 22)])
    angle = fma(u * u * u, series, u) + where(past, math.pi / 4, 0)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return with_sign(where(is_negative(x), math.pi - angle, angle), y)


def atan(x: Value) -> Value:
    return atan2(x, constant(1, x.type))


def asin(x: Value) -> Value:
    return atan2(x, sqrt((1 - x) * (1 + x)))


def acos(x: Value) -> Value:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def hypot(x: Value, y: Value) -> Value:
    _, k = split(maximum(abs(x), abs(y)))
    a, b = scale(x, -k), scale(y, -k)
    infinite = abs(x).equals(math.inf) | abs(y).equals(math.inf)
    return where(infinite, math.inf, scale(sqrt(fma(a, a, b * b)), k))
