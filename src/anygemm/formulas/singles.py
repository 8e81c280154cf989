"""The parts of the definitions that float32 needs of its own, for a tensor block.

Nothing here uses float64 or converts 64-bit integers, which most cards do slowly. Where one float32
is too short, a number is carried as a high and a low part. The polynomials are minimax fits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .trace import (
    Operand,
    Value,
    constant,
    exponent,
    flushed,
    fma,
    fold_peak,
    fold_small,
    maximum,
    minimum,
    mulhi,
    power_of_two,
    ratio,
    remainder,
    sqrt,
    to_float32,
    where,
    with_sign,
)

#: 2 / pi, in digits of 24 bits.
TWO_OVER_PI = (
    *(0xA2F983, 0x6E4E44, 0x1529FC, 0x2757D1, 0xF534DD),
    *(0xC0DB62, 0x95993C, 0x439041, 0xFE5163, 0xABDEBB),
)
#: ln 2 in two parts, of which the first has 15 bits, so that its multiples are exact.
_LN2 = 0.693145751953125, 1.4286068203094173e-06
#: Adding it rounds a number to an integer, which the low bits of the sum then hold.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
#: (e^r - 1 - r) / r^2, for |r| up to ln 2 / 2.
_EXP = 0.49999997, 0.16666545, 0.04166743, 0.008366477, 0.0013871329
#: (log(1 + f) - f) / f^2, for 1 + f from sqrt(1 / 2) to sqrt(2).
_LOG = (
    *(-0.49999988, 0.33333325, -0.250016, 0.20001999, -0.16608757),
    *(0.14181265, -0.13244839, 0.12908173, -0.076219074),
)
#: erf(x) / x - 1 in x^2 up to 1, and log(erfc(x)) in x - 1 from there to 4.
_ERF = 0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05
_ERFC = -1.8496056, -2.638963, -0.8431662, -0.04130435, 0.009560477, -0.0015927458, 0.00012930714
#: The normal distribution's tail beyond x, over t * e^(-x^2 / 2), in t - 1/2 with t = 3 / (3 + x).
_TAIL = (
    *(0.2430279, 0.33955476, 0.30669034, 0.12602268, -0.055800267),
    *(-0.074010685, 0.021700019, 0.040451873, -0.017394517, -0.008959401),
)
#: (sin(r) - r) / r^3 and (cos(r) - 1) / r^2, in r^2 up to 1.
_SINE = -0.16666667, 0.008333355, -0.00019842655, 2.7281155e-06
_COSINE = -0.49999997, 0.041666415, -0.001388211, 2.4071975e-05


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    y = constant(coefficients[-1], "float32")
    for coefficient in coefficients[-2::-1]:
        y = fma(y, x, coefficient)
    return y


def _parts(number: float) -> tuple[float, float]:
    return to_float32(number), number - to_float32(number)


def _clamp(x: Value, low: float, high: float) -> Value:
    return minimum(maximum(x, low), high)


def _reduce(x: Value, low: Value | None = None) -> tuple[Value, Value]:
    """k and a small q, with e^(x + low) = 2^k * (1 + q). Only the low 9 bits of k count."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    r = fma(k, -_LN2[1], fma(k, -_LN2[0], x))
    r = r if low is None else r + low
    return rounded.view("int32"), fma(r * r, _polynomial(r, _EXP), r)


def _two_to(k: Value, more: int = 0) -> Value:
    return ((k << 23) + (127 + more << 23)).view("float32")


def _raised(x: Value, low: Value | None = None) -> Value:
    """2^64 * e^(x + low), for x from -120 to 0. That is normal, so it keeps all its bits."""
    k, q = _reduce(x, low)
    scale = _two_to(k, 64)
    return fma(scale, q, scale)


def exp_factors(x: Value, low: Value | None = None) -> tuple[Value, Value]:
    """2^k comes in two halves, so that only their product overflows or is subnormal."""
    k, q = _reduce(_clamp(x, -120, 120), low)
    scale = _two_to(k >> 1)
    return fma(scale, q, scale), _two_to(k - (k >> 1))


def exp(x: Value, low: Value | None = None) -> Value:
    first, second = exp_factors(x, low)
    return first * second


def exp_parts(x: Value) -> tuple[Value, Value]:
    k, q = _reduce(x)
    return _two_to(k), q


def _mantissa(x: Value) -> tuple[Value, Value]:
    """k and f with x = 2^k * (1 + f), where 1 + f is from sqrt(1 / 2) to sqrt(2)."""
    is_tiny = x < 2.0**-126
    bits = where(is_tiny, x * 2**23, x).view("int32")
    k = bits - 0x3F3504F3 >> 23
    return where(is_tiny, k - 23, k).to("float32"), (bits - (k << 23)).view("float32") - 1


def log_of_positive(x: Value) -> Value:
    k, f = _mantissa(x)
    return fma(k, math.log(2), fma(f * f, _polynomial(f, _LOG), f))


def _long_log(x: Value) -> tuple[Value, Value]:
    """To about 31 bits, as k * ln 2 + 2 * atanh(s)."""
    k, f = _mantissa(x)
    inverse = ratio(1, f + 2)
    s = f * inverse
    s_low = fma(-s, f, fma(s, -2, f)) * inverse
    square = s * s
    cube = square * s
    cube_low = fma(fma(s, s, -square), s, fma(square, s, -cube))
    third, third_low = _parts(2 / 3)
    rest = _polynomial(square, [third_low, 2 / 5, 2 / 7, 2 / 9, 2 / 11, 2 / 13])
    high, low = k * _LN2[0], fma(k, _LN2[1], s_low * fma(square, 2, 2))
    for term in s * 2, fma(cube, third, fma(cube, rest, cube_low * third)):
        high, before = high + term, high
        low += (before - high) + term
    return high, low


def power_of_size(x: Value, y: Value) -> Value:
    """For an x that is not negative."""
    high, low = _long_log(x)
    high = where(x < math.inf, where(x > 0, high, -math.inf), x)
    z = y * high
    return exp(z, where(abs(z) < 120, fma(y, low, fma(y, high, -z)), 0))


def gated(x: Operand, z: Value, low: Value | None = None) -> Value:
    """x * sigmoid(z + low), with the smallness of a small sigmoid applied last."""
    is_low = z < 0
    raised = _raised(maximum(-abs(z), -120), None if low is None else where(is_low, low, -low))
    y = x * ratio(where(is_low, raised, 1), fma(raised, 2.0**-64, 1))
    return where(is_low, y * 2.0**-64, y)


def erf(x: Value) -> Value:
    scale, q = exp_parts(_polynomial(minimum(abs(x), 4) - 1, _ERFC))
    small = fma(x, _polynomial(x * x, _ERF), x)
    return where(abs(x) < 1, small, with_sign(1 - fma(scale, q, scale), x))


def gelu(x: Value) -> Value:
    size = minimum(abs(x), 15)
    half = size * -0.5
    power, t = half * size, ratio(3, size + 3)
    # size times the tail: what gelu lacks of relu.
    short = _raised(power, fma(half, size, -power)) * (t * size) * _polynomial(t - 0.5, _TAIL)
    return with_sign(fma(short, -(2.0**-64), maximum(x, 0)), x)


def gelu_tanh(x: Value) -> Value:
    """The sigmoid magnifies an error in its argument up to a hundred times, so that has 2 parts."""
    a = math.sqrt(8 / math.pi)
    # So few bits that taking it from the factor is exact.
    a_high, (b, b_low) = round(a * 2**19) / 2**19, _parts(a * 0.044715)
    near = _clamp(x, -12, 12)
    square = near * near
    factor = fma(square, b, a_high)
    low = fma(fma(near, near, -square), b, fma(square, b_low, a - a_high))
    low += fma(square, b, a_high - factor)
    z = near * factor
    return gated(maximum(x, -12), z, fma(near, low, fma(near, factor, -z)))


def _quarter_turns(size: Value) -> tuple[Value, Value]:
    """k and r with size = k * pi / 2 + r, for any size from 1 on. Only k's low 2 bits count.

    The 96 bits of 2 / pi that bear on those are multiplied by the mantissa, in integers.
    """
    bits = size.view("uint32")
    mantissa, shift = bits & 0x7FFFFF | 0x800000, 254 - (bits >> 23)
    table = sum(digit << 24 * at for at, digit in enumerate(TWO_OVER_PI[::-1])) >> 42
    words = [constant(table >> 32 * at, "uint32") for at in range(7)]
    for step in 2, 1:
        is_far = (shift & 32 * step) > 0
        words = [where(is_far, y, x) for x, y in zip(words, words[step:], strict=False)]
    first, second, third = (words[at] >> shift | words[at + 1] << 1 << ~shift for at in range(3))
    turns = ((mantissa * third).to("int64") << 32) + mantissa.to("int64") * second.to("int64")
    turns += mulhi(mantissa, first).to("int64")
    fraction = turns << 2
    pieces = fraction >> 40, fraction >> 16 & 0xFFFFFF, fraction & 0xFFFF
    high, low = _join(*pieces, 2.0**-16)
    unit, unit_low = _parts(math.pi / 2 * 2.0**-48)
    return (turns + 2**61 >> 62).to("int32"), fma(high, unit, fma(high, unit_low, low * unit))


def _join(top: Value, middle: Value, bottom: Value, unit: float) -> tuple[Value, Value]:
    """top * 2^24 + middle + bottom * unit in two parts, from integers that are short."""
    top, middle, bottom = (x.to("int32").to("float32") for x in (top, middle, bottom))
    high = fma(top, 2**24, fma(bottom, unit, middle))
    return high, fma(bottom, unit, fma(top, 2**24, -high) + middle)


def sine(x: Value, quarters: int) -> Value:
    """sin(x + quarters * pi / 2), for 0 or 1 of them."""
    size = abs(x)
    k, r = _quarter_turns(size)
    # Inf times 0 is NaN.
    k, r = where(size < 1, 0, k) + quarters, where(size < 1, size, fma(size, 0, r))
    square = r * r
    odd = fma(square * r, _polynomial(square, _SINE), r)
    y = where((k & 1) > 0, fma(square, _polynomial(square, _COSINE), 1), odd)
    y = where((k & 2) > 0, -y, y)
    return y if quarters else where(x < 0, -y, y)


def _scaled_sum(x: Value, scale: Operand) -> tuple[Value, Value]:
    """The sum of x * scale in two parts, where no such term is above 2^22 in size.

    A term is rounded to a multiple of 2^-22, and cut into two integers. Those add up exactly, so
    neither their order nor any zeros among them can matter.
    """
    rounded = fma(x, scale, _ROUNDER)
    rest = fma(x, scale, _ROUNDER - rounded) + 3
    parts = fold_small(rest.view("int32") - 0x40400000)
    whole = fold_small(rounded.view("int32") - _ROUNDER_BITS) + (parts >> 22)
    top = whole + 2**23 >> 24
    return _join(top, whole - (top << 24), parts & 2**22 - 1, 2.0**-22)


class Sum(NamedTuple):
    """A row's sum is (high + low) / scale, if its greatest and least terms are finite."""

    high: Value
    low: Value
    scale: Value
    unit: Value
    greatest: Value
    least: Value

    @staticmethod
    def of(x: Value) -> "Sum":
        greatest, least = fold_peak(x), -fold_peak(-x)
        place = _clamp(exponent(maximum(greatest, -least)), -106, 127)
        scale = power_of_two(21 - place)
        return Sum(*_scaled_sum(x, scale), scale, power_of_two(place), greatest, least)

    def finite(self, y: Value) -> Value:
        """y, or else the Inf or the NaN that the sum is."""
        is_finite = maximum(self.greatest, -self.least) < math.inf
        return where(is_finite, y, self.greatest + self.least)

    def unscaled(self, y: Value) -> Value:
        return self.finite(y * 2.0**-21 * self.unit)

    def over(self, count: Value) -> tuple[Value, Value]:
        """The scaled mean, in two parts."""
        high = self.high / count
        return high, (remainder(self.high, count, high) + self.low) / count


def total(x: Value) -> Value:
    found = Sum.of(x)
    return found.unscaled(found.high + found.low)


def mean(x: Value, count: Value) -> Value:
    found = Sum.of(x)
    high, low = found.over(count)
    return found.unscaled(high + low)


def _weights(x: Value, peak: Value) -> tuple[Value, Value, Value]:
    """e^(x - peak), with what the subtraction rounds away, and the sum of those in two parts."""
    gap = x - peak
    seen, is_far = gap - x, gap < -120
    low = (x - (gap - seen)) - (peak + seen)
    weights = _raised(where(is_far, -120, gap), where(is_far, 0, low)) * 2.0**-64
    high, low = _scaled_sum(weights, 2**21)
    # Integers cannot show a NaN, but there is one only where the peak is not finite.
    return weights, fma(high, 2.0**-21, peak * 0), low * 2.0**-21


def softmax(x: Value) -> Value:
    weights, high, low = _weights(x, fold_peak(x))
    return weights * (1 / (high + low))


def log_softmax(x: Value) -> Value:
    peak = fold_peak(x) + 0
    _, high, low = _weights(x, peak)
    return (x - peak) - (log_of_positive(high) + low / high)


def attention_weights(scores: Value, mask: Value) -> Value:
    x = scores + mask
    peak = fold_peak(x)
    is_masked = peak.equals(-math.inf)
    weights, high, low = _weights(x, where(is_masked, 0, peak))
    return weights * where(is_masked, 0, 1 / (high + low))


def _normalised(x: Value, reach: Value, count: Value, eps: Value, scale: Operand) -> Value:
    """x / sqrt(mean(x^2) + eps * scale^2), where `reach` is about the largest |x|.

    All is first brought near 1, so no square overflows or vanishes.
    """
    least = flushed(sqrt(abs(eps)) * scale, instead=where(eps.equals(0), 0, 2.0**-125))
    shrink = power_of_two(-_clamp(exponent(maximum(reach, least)), -126, 126))
    x, least = x * shrink, least * shrink
    high, low = _scaled_sum(x * x, 2**18)
    variance = fma(least, with_sign(least, eps), (high + low) * 2.0**-18 / count)
    return x * where(reach < math.inf, 1 / sqrt(variance), 1 / reach)


def over_rms(x: Value, count: Value, eps: Value) -> Value:
    return _normalised(x, fold_peak(abs(x)), count, eps, 1)


def rms_norm(x: Value, count: Value, eps: Value, weight: Value) -> Value:
    return over_rms(x, count, eps) * weight


def standardised(x: Value, count: Value, eps: Value) -> Value:
    found = Sum.of(x)
    high, low = found.over(count)

    def centred(y: Value) -> Value:
        return fma(y, found.scale, -found.finite(high)) - low

    reach = maximum(centred(found.greatest), -centred(found.least))
    return _normalised(centred(x), reach, count, eps, found.scale)


def layer_norm(x: Value, count: Value, eps: Value, weight: Value, bias: Value) -> Value:
    return fma(standardised(x, count, eps), weight, bias)
