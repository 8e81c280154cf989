"""The lengths of vectors, for the metrics of `search`. docs/search.md defines them, and they are
frozen.

A vector is first rounded as `fixed` rounds it, because that is all that a weight packed for that
mode keeps. The squares are then summed as integers, so their order cannot matter.
"""

from .trace import Value, fold_peak, fold_small, maximum, minimum, plain, sqrt, where

_INF, _NAN, _LEAST_NORMAL = 0x7F800000, 0x7FC00000, 1 << 23
#: From these bits up, a magnitude is rounded to Inf.
_TOO_LARGE = 0x7F7FFFFE


def _scaled(bits: Value, shift: Value) -> Value:
    """A magnitude times 2^shift, on its bits. Subnormals are read and written as zero."""
    power = (bits >> 23) + shift
    finite = where(power > 254, _INF, bits + (shift << 23))
    return where((power < 1) | (bits < _LEAST_NORMAL), 0, finite)


def _squares(x: Value) -> tuple[Value, Value, Value]:
    """The squared length times 4^unit, that unit, and whether the vector has a length at all."""
    bits = x.to("float32").view("int32") & 0x7FFFFFFF
    peak = maximum(fold_peak(bits), 0)
    shift = 0x4AFEFEFE - peak >> 23
    with plain():
        q = _scaled(bits, shift).view("float32") + 2**23 - 2**23
        # Each square over 2^22, with halves rounded up. On CPUs a conversion is slower.
        square = (q * q).view("int32")
        digits = (square & _LEAST_NORMAL - 1 | _LEAST_NORMAL) << 1
        exact = fold_small((digits >> minimum(172 - (square >> 23), 31)) + 1 >> 1)
        high, low = (it.to("int32").to("float32") for it in (exact >> 24, exact & 2**24 - 1))
        total = high * 2**24 + low
    return total, shift - 11, peak < _TOO_LARGE


def squared(x: Value) -> Value:
    total, unit, is_finite = _squares(x)
    return where(is_finite, _scaled(total.view("int32"), -2 * unit), _NAN).view("float32")


def inverse(x: Value) -> Value:
    """1 over the length, or 0 for a vector of zeros."""
    total, unit, is_finite = _squares(x)
    bits = where(total > 0, _scaled((1 / sqrt(total)).view("int32"), unit), 0)
    return where(is_finite, bits, _NAN).view("float32")
