"""A sum of `fixed` as formulas, for products too thin to repay the writing of digits."""

from .trace import Value, fold_add, fold_peak, nearest, power_of_two, typed, where

#: An int64 holds the sum of so many terms.
LONGEST = 1 << 17
_LEAST = 2.0**-126


def _flushed(x: Value) -> Value:
    return where(abs(x) < _LEAST, 0, x)


@typed
def line(x: Value) -> tuple[Value, Value]:
    """Its integers, and what one unit of those is worth: NaN if the line holds an Inf or a NaN."""
    peak = fold_peak(x.view("int32") & 0x7FFFFFFF)
    shift = (0x4AFEFEFE - peak) >> 23
    # 2^shift can be beyond a float32.
    first, second = (power_of_two(it.to("float32")) for it in (shift >> 1, shift - (shift >> 1)))
    unit = where(peak < 0x7F800000, power_of_two(-shift.to("float64")), float("nan"))
    return nearest(_flushed(x) * first * second).to("int32"), unit


@typed
def dot(x: Value, integers: Value, unit: Value, bias: Value) -> Value:
    """Of x and a `line`, with the bias added."""
    own, own_unit = line(x)
    rounded = fold_add(own.to("int64") * integers).to("float32").to("float64")
    y = _flushed(rounded * (own_unit * unit)).to("float32")
    return _flushed(y + _flushed(bias.to("float32")))
