"""The error function, the gamma function and their relatives, in the manner of `elementary`."""

import math
from fractions import Fraction
from functools import cache

from .elementary import exp, is_finite, log, log1p, polynomial, sigmoid, turn
from .trace import Formula, Value, floor, fma, maximum, minimum, sqrt, where, with_sign

_TWO_OVER_ROOT_PI, _ROOT_HALF = 1.1283791670955126, 0.7071067811865476
LOG_PI, _LOG_ROOT_TAU = 1.1447298858494002, 0.9189385332046728
#: Chebyshev's interpolant of (1 + 2z) * erfcx(z) in (z - 4) / (z + 4), for all z from 0.
_ERFCX = (
    *(1.2329951186255526, -0.1396211168405625, 0.015379652102610162, 0.0680970542546862),
    *(-0.10103906603585294, 0.09373283499865172, -0.06633036582050367, 0.0371675155318432),
    *(-0.01619773397992426, 0.005031970032548695, -0.0007577737141838885),
    *(-0.00019925700412184812, 0.00015062311785162067, -2.4398117942079984e-05),
    *(-1.1225140354449629e-05, 5.707239573693316e-06, 2.9805960553224094e-07),
    *(-8.218020654813745e-07, 7.111912428013234e-08, 1.068344292674979e-07),
    *(-1.635738398213717e-08, -1.2544825403877473e-08, 1.5712153638342643e-09),
    9.655408225523027e-10,
)
#: Bernoulli's numbers B2, B4 and so on.
_BERNOULLI = [*map(Fraction, ["1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6"])]
#: The asymptotic series of the gamma functions start this far above their argument.
_SHIFT = 12


def _scaled_tail(z: Value) -> Value:
    """erfcx for z that is not negative."""
    return polynomial(1 - 8 / (z + 4), _ERFCX) * 0.5 / (z + 0.5)


def _bell(x: Value, factor: float = -1) -> Value:
    """e^(factor * x^2), with no error from the square if the factor is a power of two."""
    return exp(x * x * factor, fma(x, x, -(x * x)) * factor)


def erfcx(x: Value) -> Value:
    tail = _scaled_tail(abs(x))
    return where(x < 0, _bell(x, 1) * 2 - tail, tail)


def erfc(x: Value) -> Value:
    tail = _scaled_tail(abs(x)) * _bell(x)
    return where(x < 0, 2 - tail, tail)


def erf(x: Value) -> Value:
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    small = x * (polynomial(x * x, series) * _TWO_OVER_ROOT_PI)
    return where(abs(x) < 0.5, small, with_sign(1 - erfc(abs(x)), x))


def _normal_tail(x: Value) -> Value:
    """The chance that a standard normal value is above |x|."""
    return _scaled_tail(abs(x) * _ROOT_HALF) * _bell(x, -0.5) * 0.5


def gelu(x: Value) -> Value:
    return maximum(x, -1000) * where(x < 0, _normal_tail(x), 1 - _normal_tail(x))


def gelu_tanh(x: Value) -> Value:
    return maximum(x, -1000) * sigmoid((x + x * x * x * 0.044715) * 1.5957691216057308)


def log_ndtr(x: Value) -> Value:
    below = log(_scaled_tail(abs(x) * _ROOT_HALF) * 0.5) - x * 0.5 * x
    return where(x < 0, below, log1p(-_normal_tail(x)))


def _inverse(x: Value, p: Value) -> Value:
    """erfinv(x), where p is 1 - |x| without the rounding that x may have."""
    terms = [Fraction(1)]
    for k in range(1, 14):
        pairs = (terms[m] * terms[k - 1 - m] / ((m + 1) * (2 * m + 1)) for m in range(k))
        terms.append(sum(pairs, Fraction()))
    u = abs(x) / _TWO_OVER_ROOT_PI
    small = u * polynomial(u * u, [float(c / (2 * k + 1)) for k, c in enumerate(terms)])

    # Winitzki's estimate has three digits, and Newton's steps on log erfc each double them.
    level = log(p)
    both = (level + log(2 - p)) * (1 / 0.147)
    middle = both * (0.147 / 2) + 2 / (math.pi * 0.147)
    z = sqrt(sqrt(middle * middle - both) - middle)
    for _ in range(3):
        tail = _scaled_tail(z)
        z += (log(tail) - fma(z, z, level)) * tail / _TWO_OVER_ROOT_PI
    return with_sign(where(abs(x) < 0.25, small, where(p.equals(0), math.inf, z)), x)


def erfinv(x: Value) -> Value:
    return _inverse(x, 1 - abs(x))


def ndtri(p: Value) -> Value:
    return _inverse(p * 2 - 1, minimum(p, 1 - p) * 2) / _ROOT_HALF


def _is_pole(x: Value) -> Value:
    return (x <= 0) & floor(x).equals(x)


def lgamma(x: Value) -> Value:
    y = abs(x)
    product = y
    for n in range(1, _SHIFT):
        product *= y + n
    z = where(y < _SHIFT, y + _SHIFT, y)
    series = [float(b / ((2 * k + 2) * (2 * k + 1))) for k, b in enumerate(_BERNOULLI)]
    stirling = (
        (z - 0.5) * (log(z) - 1) + (_LOG_ROOT_TAU - 0.5) + polynomial(1 / (z * z), series) / z
    )
    right = stirling - log(where(y < _SHIFT, product, 1))
    left = LOG_PI - log(abs(turn(x)[0])) - log(y) - right
    usual = where(x.equals(1) | x.equals(2), 0, where(x < 0, left, right))
    return where(_is_pole(x) | y.equals(math.inf), math.inf, usual)


def _whole_power(x: Value, n: int) -> Value:
    if n == 1:
        return x
    half = _whole_power(x * x, n // 2)
    return half * x if n % 2 else half


@cache
def polygamma(n: int) -> Formula:
    """The derivative of order n + 1 of lgamma."""
    sign, size = (-1) ** (n + 1), math.factorial(n)
    series = [
        float(b * math.perm(2 * k + n + 1, n) / (2 * k + 2)) for k, b in enumerate(_BERNOULLI)
    ]
    # The n-th derivative of the cotangent is a polynomial in it.
    slopes = [0, 1]
    for _ in range(n):
        inner = [-k * c for k, c in enumerate(slopes)][1:]
        slopes = [a + b for a, b in zip([*inner, 0, 0], [0, 0, *inner], strict=True)]

    def formula(x: Value) -> Value:
        y = where(x < 0, 1 - x, x)
        shift = _SHIFT + n
        w = 1 / (y + shift)
        total = (w * size * 0.5 + w * w * polynomial(w * w, series)) * (
            _whole_power(w, n) if n else 1
        )
        total += _whole_power(w, n) * (size // n) if n else -log(y + shift)
        for k in reversed(range(shift)):
            total += _whole_power(1 / (y + k), n + 1) * size
        sine, cosine = turn(x)
        mirror = polynomial(cosine / sine, slopes) * math.prod([math.pi] * (n + 1))
        left = where(_is_pole(x), sign * math.inf if n else math.nan, -total - mirror)
        at_zero = sign * (math.inf if n % 2 else with_sign(math.inf, x))
        return where(x < 0, left, where(x.equals(0), at_zero, total * sign))

    return formula


def _bessel(x: Value, order: int) -> Value:
    """e^-|x| times the modified Bessel function of order 0 or 1."""
    y = abs(x)
    rising = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    near = polynomial(y * y * 0.25, rising) * exp(-y) * (y * 0.5 if order else 1)
    falling = [Fraction(1)]
    for k in range(1, 24):
        falling.append(falling[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    far = polynomial(1 / y, [*map(float, falling)]) * (_TWO_OVER_ROOT_PI * _ROOT_HALF / 2) / sqrt(y)
    size = where(y < 20, near, far)
    return with_sign(size, x) if order else size


def i0e(x: Value) -> Value:
    return _bessel(x, 0)


def i1e(x: Value) -> Value:
    return _bessel(x, 1)


def _unscaled(x: Value, y: Value) -> Value:
    root = exp(abs(x) * 0.5)
    return where(is_finite(x), y * root * root, with_sign(abs(x), y))


def i0(x: Value) -> Value:
    return _unscaled(x, i0e(x))


def i1(x: Value) -> Value:
    return _unscaled(x, i1e(x))
