"""Checks the operands of an `Array`'s operators, ufuncs and reductions."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import dtypes, interrupts
from ..core.backend import Tensor
from ..core.layout import Layout, Shape
from ..formulas import arrays, trace
from ..formulas.rows import View, joint
from ..formulas.trace import Formula
from . import discovery, operands, rows
from .arguments import check_out, home_of
from .discovery import Needs
from .operands import Operand
from .operations import Operation

_OF_ANY_TYPE: dict[np.ufunc, Formula] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.absolute: operator.abs,
    np.maximum: trace.maximum,
    np.minimum: trace.minimum,
}
UFUNCS: dict[np.ufunc, Formula] = {
    np.divide: operator.truediv,
    np.sqrt: trace.sqrt,
    np.exp: arrays.exp,
    np.log: arrays.log,
    np.tanh: arrays.tanh,
    **_OF_ANY_TYPE,
}
_REDUCTIONS: dict[str, Formula] = {
    "sum": arrays.total,
    "mean": arrays.mean,
    "max": arrays.greatest,
    "min": arrays.least,
    "argmax": arrays.place_of_greatest,
    "argmin": arrays.place_of_least,
}
_CAST = "cast it with .astype(np.float32)"


def elementwise(ufunc: np.ufunc, *given: Any) -> Operation:
    """The last of them is `out`, or None."""
    *inputs, out = given
    found = _arrays(inputs, out)
    dtype, needs = _checked(ufunc, tuple([(role, x.tensor.layout) for role, x in found.items()]))
    target = found.pop("out", None)
    # A result that is written in place is made where it is to stay.
    home = target.tensor.backend if target and target.placed else home_of(found)
    backend = discovery.choose(None, home, needs)
    arguments = [
        found[role].tensor.to(backend) if role in found else number(x, dtype)
        for role, x in zip("xy", inputs, strict=False)
    ]
    if target is None:
        return Operation(UFUNCS[ufunc], arguments, dtype)
    written = target.tensor
    if not target.placed:
        written = backend.empty(Layout.dense(*written.layout[:2]))
    return Operation(UFUNCS[ufunc], arguments, dtype, out=written, to_host=not target.placed)


def reduction(name: str, x: Any, axis: Any, keepdims: bool) -> Operation:
    tensor = x._tensor
    dtype, shape = tensor.layout[:2]
    is_place = name.startswith("arg")
    if is_place and axis is not None:
        axis = normalize_axis_index(operator.index(axis), len(shape))
    axes = axes_of(axis, shape)
    count = math.prod([shape[at] for at in axes])
    if name == "mean" and dtype == "int32":
        raise TypeError(f"mean takes floats, but the array is int32; {_CAST}")
    if not count and name not in ("sum", "mean"):
        raise ValueError(f"{name} needs at least one element, but an axis of {shape} is empty")
    if count >= 2**31 and name not in ("max", "min"):
        raise ValueError(f"{name} takes fewer than 2**31 elements at a time, not {count:,}")
    arguments = [tensor, float(count)] if name == "mean" else [tensor]
    kept = None if keepdims else tuple([size for at, size in enumerate(shape) if at not in axes])
    return Operation(_REDUCTIONS[name], arguments, "int32" if is_place else dtype, axes, kept)


def axes_of(axis: Any, shape: Shape) -> Shape:
    """In rising order. None means all of them."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = axis if isinstance(axis, tuple | list) else operator.index(axis)
    return tuple(sorted(normalize_axis_tuple(axes, len(shape))))


def converted(x: Tensor, dtype: str) -> Tensor:
    """A new row-major tensor. Floats become integers by truncation, and saturate."""
    discovery.choose(None, x.backend, Needs((dtype,)))
    # A copy could cast floats too, but each device would make its own NaN.
    return x.copy() if dtype == x.layout.dtype else rows.apply(arrays.cast(dtype), [x], dtype)


def is_number(x: Any) -> bool:
    """NumPy's scalars count as Python's, or `x / np.sqrt(2)` would be a float64."""
    if isinstance(x, np.generic):
        return x.dtype.kind in "biu" or bool(dtypes.name_of(x.dtype))
    return isinstance(x, float | int)


def number(x: Any, dtype: str) -> float:
    """As an array of that type would hold it."""
    if dtype != "int32":
        return float(x) if dtypes.ITEMSIZE[dtype] > 2 else _narrowed(float(x), dtype)
    if not isinstance(x, int | np.integer | np.bool_):
        raise TypeError(f"an int32 array does not mix with the float {x}; {_CAST}")
    if not -(2**31) <= int(x) < 2**31:
        raise OverflowError(f"{x} does not fit int32")
    return int(x)


@interrupts.ignoring_float_errors
def _narrowed(x: float, dtype: str) -> float:
    return float(dtypes.NUMPY[dtype].type(x))


def _arrays(inputs: Sequence[Any], out: Any) -> dict[str, Operand]:
    """By role, those that are not numbers. A list takes the type of the floats beside it."""
    named = [(role, x) for role, x in zip("xy", inputs, strict=False) if not is_number(x)]
    given, dtype = {}, "float32"
    for role, x in sorted(named, key=lambda pair: operands.is_untyped(pair[1])):
        is_list = dtype == "int32" and operands.is_untyped(x)
        given[role] = operands.hold(operands.as_numpy(x, role) if is_list else x, role, dtype)
        dtype = given[role].tensor.layout.dtype
    if out is not None:
        given["out"] = operands.unpacked(operands.as_it_is(out, "out"), "out")
        check_out(out, given["out"])
    return given


@lru_cache(4096)
def _checked(ufunc: np.ufunc, operands: tuple[tuple[str, Layout], ...]) -> tuple[str, Needs]:
    """The type of the result, and what its device must have."""
    types = {x.dtype for _, x in operands}
    if "int32" in types and (len(types) > 1 or ufunc not in _OF_ANY_TYPE):
        beside = f", which do not mix with {min(types - {'int32'})}" if len(types) > 1 else ""
        raise TypeError(f"an array in np.{ufunc.__name__} holds integers{beside}; {_CAST}")
    inputs = [x.dtype for role, x in operands if role != "out"] or types
    shape = joint([View(*x[:3]) for _, x in operands])
    if (out := dict(operands).get("out")) and out.shape != shape:
        raise ValueError(f"a result of shape {shape} cannot be written to one of {out.shape}")
    if out and out.repeats():
        raise ValueError("out is a broadcast or overlapping view; its elements must be distinct")
    return reduce(dtypes.wider, inputs), Needs(tuple(types))
