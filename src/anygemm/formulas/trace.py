"""The values that formulas are written in. Running a formula on them records its steps.

Every primitive is exact or correctly rounded in IEEE 754, so a device has no freedom in its bits.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..core import dtypes

FLOATS, INTEGERS = ("float32", "float64"), ("int32", "uint32", "int64")
NUMBERS, BITWISE = FLOATS + INTEGERS, (*INTEGERS, "bool")
HALVES = ("float16", "bfloat16")
#: For each type that an array may have: the bits of an element, and the type that it arrives in.
STORED = {
    "bool": (8, "bool"),
    "float64": (64, "float64"),
    "float32": (32, "float32"),
    **dict.fromkeys(HALVES, (16, "float32")),
    **{f"{u}int{bits}": (bits, "int64") for u in ("", "u") for bits in (8, 16, 32, 64)},
}

Operand: TypeAlias = "Value | float"
Formula = Callable[..., Any]
_F = TypeVar("_F", bound=Formula)
_numbers = itertools.count()
_plain = ContextVar("plain", default=False)


def _operator(op: str, types: tuple[str, ...], *, reflected: bool = False) -> "_Operator":
    if reflected:
        return lambda y, x: _primitive(op, types, x, y)
    return lambda x, y: _primitive(op, types, x, y)


class Value:
    """A number or a condition. A Python number that meets one takes its type."""

    def __init__(self, op: str, type: str, *operands: "Value", detail: Any = None) -> None:
        self.op, self.type, self.operands, self.detail = op, type, operands, detail
        self.number = next(_numbers)

    __add__ = __radd__ = _operator("add", NUMBERS)
    __mul__ = __rmul__ = _operator("mul", NUMBERS)
    __sub__, __rsub__ = _operator("sub", NUMBERS), _operator("sub", NUMBERS, reflected=True)
    __truediv__ = _operator("divide", FLOATS)
    __rtruediv__ = _operator("divide", FLOATS, reflected=True)
    __and__ = __rand__ = _operator("bit_and", BITWISE)
    __or__ = __ror__ = _operator("bit_or", BITWISE)
    __xor__ = __rxor__ = _operator("bit_xor", BITWISE)
    __lt__, __gt__ = _operator("less", NUMBERS), _operator("less", NUMBERS, reflected=True)
    __le__, __ge__ = _operator("at_most", NUMBERS), _operator("at_most", NUMBERS, reflected=True)
    equals = _operator("equal", (*NUMBERS, "bool"))

    def __lshift__(self, count: Operand) -> "Value":
        return _primitive("left", INTEGERS, self, count & STORED[self.type][0] - 1)  # type: ignore[operator]

    def __rshift__(self, count: Operand) -> "Value":
        return _primitive("right", INTEGERS, self, count & STORED[self.type][0] - 1)  # type: ignore[operator]

    def __floordiv__(self, other: Operand) -> "Value":
        """For a dividend that is not negative. A divisor below 1 counts as 1, so nothing traps."""
        return _primitive("quotient", INTEGERS, self, maximum(_as(other, self.type), 1))

    def __mod__(self, other: Operand) -> "Value":
        return self - self // other * other

    def __neg__(self) -> "Value":
        return _primitive("negate", FLOATS, self) if self.type in FLOATS else 0 - self

    def __abs__(self) -> "Value":
        if self.type in FLOATS:
            return _primitive("magnitude", FLOATS, self)
        return where(self < 0, -self, self)

    def __invert__(self) -> "Value":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch; use where()")

    def to(self, type: str) -> "Value":
        """Rounds to nearest, but truncates and saturates from floats to integers, NaN giving 0.

        Integers wrap. A 16-bit float is reached by way of float32, and is held in one. Other types
        that only arrays have are held in an int64.
        """
        if type in HALVES:
            x = _unsettled(self.to("float32"))
            return (
                x if (x.op, x.detail) == ("round", type) else Value("round", x.type, x, detail=type)
            )
        if type not in (*NUMBERS, "bool"):
            spare = 64 - STORED[type][0]
            x = self.to("int64")
            return x & (1 << 64 - spare) - 1 if type[0] == "u" else x << spare >> spare
        if type == self.type:
            return self
        if type == "bool":
            return ~self.equals(0)
        if self.type == "bool":
            return where(self, constant(1, type), 0)
        if type in FLOATS and self.op == "scalar" and self.type != "float32":
            # The host converts it, so that the kernel need have no float64.
            return Value("scalar", type, detail=self.detail)
        if _is_loose(self) and type in FLOATS:
            return _as(self, type)
        return Value("convert", type, _unsettled(self))

    def view(self, type: str) -> "Value":
        """The same bits as another type."""
        if type not in NUMBERS or STORED[type][0] != STORED[self.type][0]:
            raise TypeError(f"cannot view {self.type} as {type}")
        return Value("view", type, self)


_Operator: TypeAlias = Callable[[Value, Operand], Value]


def to_float32(number: float) -> float:
    return math.copysign(dtypes.nearest_float32(float(number)), number)


def constant(number: float, type: str) -> Value:
    """Its detail is its bits."""
    if type == "float32":
        bits = int(np.float32(to_float32(number)).view(np.uint32))
    elif type == "float64":
        bits = int(np.float64(number).view(np.uint64))
    elif number != int(number):
        raise TypeError(f"{number} is no {type}")
    else:
        bits = int(number) % (2 if type == "bool" else 1 << STORED[type][0])
    return Value("constant", type, detail=bits)


def _is_loose(x: Operand) -> bool:
    """Whether it is a Python number, or a choice among such, and so has no type of its own."""
    return not isinstance(x, Value) or (x.op == "choose" and x.detail is not None)


def _as(x: Operand, type: str) -> Value:
    if not isinstance(x, Value):
        return constant(x, type)
    if _is_loose(x):
        return Value("choose", type, x.operands[0], *(_as(y, type) for y in x.detail))
    if x.type != type:
        raise TypeError(f"{type} meets {x.type} in a formula; convert one with .to()")
    return x


def _alike(*operands: Operand) -> list[Value]:
    types = [x.type for x in operands if isinstance(x, Value) and not _is_loose(x)]
    return [_as(x, types[0] if types else "float64") for x in operands]


def _unsettled(x: Value) -> Value:
    """For a use that cannot tell one NaN from another."""
    return x.operands[0] if x.op == "settle" else x


def _primitive(op: str, types: tuple[str, ...], *operands: Operand) -> Value:
    values = _alike(*operands)
    if (type := values[0].type) not in types:
        raise TypeError(f"{op} takes {' or '.join(types)}, not {type}")
    if op not in ("negate", "with_sign"):
        values = [*map(_unsettled, values)]
    result = "bool" if op in ("less", "at_most", "equal") else type
    return Value(op, result, *values, detail="plain" if _plain.get() else None)


@contextmanager
def plain() -> Iterator[None]:
    """The steps traced inside are those that any GPU takes at full speed, with the same bits.

    `fma` rounds twice, since WGSL may do either. And a device may take a subnormal for zero, so the
    formula must see to it, with `flushed`, that none can change its result.
    """
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def flushed(x: Value, least: float = 2.0**-125, instead: Operand = 0) -> Value:
    """Among `plain` steps, `instead` for any x below `least` in size. Elsewhere it is x.

    Devices differ on a result that is rounded up to 2^-126, so that is below `least` too.
    """
    return where(abs(x) < least, instead, x) if _plain.get() else x


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    values, loose = _alike(yes, no), _is_loose(yes) and _is_loose(no)
    choices = (yes, no) if loose else None
    return Value("choose", values[0].type, _as(condition, "bool"), *values, detail=choices)


def fma(x: Operand, y: Operand, z: Operand) -> Value:
    """x * y + z, rounded once, but twice among `plain` steps."""
    x, y, z = _alike(x, y, z)
    return x * y + z if _plain.get() else _primitive("fused", FLOATS, x, y, z)


def remainder(x: Value, y: Value, quotient: Value) -> Value:
    """x - quotient * y in float32, for a quotient that is x / y, rounded."""
    if not _plain.get():
        return fma(-quotient, y, x)
    # Halves of 12 bits have exact products.
    high, y_high = ((it.view("int32") & -4096).view("float32") for it in (quotient, y))
    low, y_low = quotient - high, y - y_high
    return x - high * y_high - high * y_low - low * y_high - low * y_low


def ratio(x: Operand, y: Operand) -> Value:
    """x / y, for y from 1 to 2^64, and x / y from 2^-64 to 2^64 unless y is 1.

    CUDA then has no need of the branch that its division takes for other values.
    """
    return _primitive("ratio", ("float32",), x, y)


def mulhi(x: Operand, y: Operand) -> Value:
    """The high half of the product."""
    return _primitive("mulhi", ("uint32",), x, y)


def sqrt(x: Value) -> Value:
    return _primitive("root", FLOATS, x)


def nearest(x: Value) -> Value:
    """The nearest integer, ties to even."""
    return _primitive("nearest", FLOATS, x)


def floor(x: Value) -> Value:
    return _primitive("round_down", FLOATS, x)


def with_sign(x: Operand, sign: Value) -> Value:
    return _primitive("with_sign", FLOATS, x, sign)


def maximum(x: Operand, y: Operand) -> Value:
    """NaN if either is, and 0 is above -0."""
    return _primitive("maximum", NUMBERS, x, y)


def minimum(x: Operand, y: Operand) -> Value:
    return _primitive("minimum", NUMBERS, x, y)


#: For each float: the integer of its width, the bits of its fraction, and its exponent's bias.
_FIELDS = {"float32": ("int32", 23, 127), "float64": ("int64", 52, 1023)}


def exponent(x: Value) -> Value:
    """floor(log2 |x|), from the bits. In float64 it is -1023 for 0, and 1024 for Inf and NaN."""
    integer, places, bias = _FIELDS[x.type]
    # The low bits of 2^places + n are the integer n.
    field: Value = x.view(integer) >> places & 2 * bias + 1
    return (field | bias + places << places).view(x.type) - ((1 << places) + bias)


def power_of_two(k: Value) -> Value:
    """2^k, for a whole k that makes it a normal number."""
    integer, places, bias = _FIELDS[k.type]
    return ((k + ((1 << places) + bias)).view(integer) << places).view(k.type)


def column() -> Value:
    """The element's place in its row, counted in row-major order."""
    return Value("position", "int64", detail="column")


def row() -> Value:
    """The row's number, counted in row-major order."""
    return Value("position", "int64", detail="row")


def _fold(op: str, x: Value, start: float, type: str) -> Value:
    (x,) = _alike(x)
    if x.type not in NUMBERS:
        raise TypeError(f"a row of {x.type} cannot be folded; convert it with .to()")
    return Value("fold", type, _unsettled(x), constant(start, type), detail=op)


def fold_add(x: Value) -> Value:
    """The row's sum, in any order. The caller must see to it that no partial sum is rounded."""
    return _fold("add", x, 0, x.type)


def fold_small(x: Value) -> Value:
    """The sum, as an int64, of int32 terms below 2^24 in size. Some are first added in 32 bits."""
    return _fold("add", _as(x, "int32"), 0, "int64")


def fold_peak(x: Value) -> Value:
    """The row's `maximum`. That of an empty row is the least value of the type."""
    least = -np.inf if x.type in FLOATS else np.iinfo(x.type).min
    return _fold("maximum", x, least, x.type)


def fold_max(x: Value) -> Value:
    """The row's largest value that is not NaN, else -Inf. Adding 0 hides which zero came first."""
    return _fold("larger", x, -np.inf, x.type) + 0 if x.type in FLOATS else fold_peak(x)


def typed(formula: _F) -> _F:
    """Marks a formula whose arguments arrive as `STORED` says, and not all as float64."""
    formula.takes = "typed"  # type: ignore[attr-defined]
    return formula


def either(formula: _F) -> _F:
    """Marks a formula that is also written for float32, in which a tensor block runs it."""
    formula.takes = "either"  # type: ignore[attr-defined]
    return formula


class Only(tuple[Value]):
    """The result of a formula that returns no tuple."""


@lru_cache(4096)
def bound(formula: Formula, dtypes: tuple[str, ...], single: bool = False) -> Formula:
    """All that a kernel does between its loads and its stores, as a `typed` formula.

    `dtypes` has one for each result, or one for all. It is `single` in a tensor block.
    """
    takes = getattr(formula, "takes", "float64")

    def arrive(x: Value) -> Value:
        if takes == "typed":
            return x
        if dtypes[0] == "float64":
            return x.to("float64")
        if single and takes == "either":
            return x.to("float32")
        return (x if x.op == "scalar" else x.to("float32")).to("float64")

    def leave(x: Operand, dtype: str) -> Value:
        held = STORED[dtype][1]
        y = x.to(dtype).to(held) if isinstance(x, Value) else constant(x, held).to(dtype).to(held)
        if y.op == "scalar":  # Whatever reads this must take it for an array's element.
            y = y.view(held) if held in NUMBERS else y & y
        return Value("settle", held, _unsettled(y)) if held in FLOATS else y

    def whole(*arguments: Value) -> tuple[Value, ...]:
        results = formula(*map(arrive, arguments))
        if not isinstance(results, tuple | list):
            return Only([leave(results, dtypes[0])])
        each = dtypes * len(results) if len(dtypes) == 1 else dtypes
        if len(each) != len(results):
            raise TypeError(f"the formula has {len(results)} results, but {len(each)} types")
        return tuple(map(leave, results, each))

    return typed(whole)
