"""Checks the arguments of `softmax` and the norms."""

import math
from collections.abc import Sequence
from typing import Any

from ..formulas import arrays
from ..formulas.trace import Formula
from . import discovery, operands
from .arguments import home_of, real
from .arithmetic import axes_of
from .discovery import Needs
from .operands import Operand
from .operations import Operation
from .rows import Argument


def softmax(x: Any, axis: Any) -> Operation:
    operand = operands.unpacked(operands.take(x, "x"), "x")
    return _placed(arrays.softmax, {"x": operand}, (), axes_of(axis, operand.tensor.layout.shape))


def norm(x: Any, weight: Any, bias: Any, eps: Any, is_centred: bool) -> Operation:
    given = {"x": operands.unpacked(operands.take(x, "x"), "x")}
    dtype, shape = given["x"].tensor.layout[:2]
    if not shape:
        raise ValueError("x has no axis to normalise along")
    if not 0 <= (eps := real(eps, "eps")) < math.inf:
        raise ValueError(f"eps must be finite and not negative, but it is {eps}")
    computed = "float64" if dtype == "float64" else "float32"
    for role, value in ("weight", weight), ("bias", bias):
        if value is not None:
            given[role] = operands.unpacked(operands.take(value, role, computed), role)
            layout = given[role].tensor.layout
            if layout.shape != shape[-1:]:
                raise ValueError(
                    f"{role} is {layout.shape}, but x is {shape}, so it must be {shape[-1:]}"
                )
            if layout.dtype == "float64" and dtype != "float64":
                raise TypeError(
                    f"{role} is float64, but x is {dtype}; use {role}.astype(np.float32)"
                )
    formula = arrays.norm(is_centred, weight is not None, bias is not None)
    return _placed(formula, given, (float(shape[-1]), eps), (len(shape) - 1,))


def _placed(
    formula: Formula, given: dict[str, Operand], numbers: Sequence[float], axes: tuple[int, ...]
) -> Operation:
    layout = given["x"].tensor.layout
    # So little arithmetic is never worth a trip over the bus.
    backend = discovery.choose(None, home_of(given), Needs((layout.dtype,), transfer=0))
    x, *others = (it.tensor.to(backend) for it in given.values())
    arguments: list[Argument] = [x, *numbers, *others]
    return Operation(formula, arguments, layout.dtype, axes, to_host=not given["x"].placed)
