"""Ops on single elements."""

import operator
from functools import cache, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...formulas import definitions
from ...formulas.trace import Formula, Value, maximum, typed
from .. import rows
from .table import rule

Operand: TypeAlias = Tensor | float
_WIDE = (torch.float32, torch.float64)
#: The types of the results that these rules, and those of sums and norms, define.
DEFINED = (torch.float32, torch.float16, torch.bfloat16)


def _as_float(dtype: torch.dtype) -> torch.dtype:
    """The type of a result that is a float even for integers."""
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.get_default_dtype()


def _fits(out: Tensor, dtype: torch.dtype, *others: Operand) -> bool:
    """Whether a result can go straight into an operand. If not, the block copies it there."""
    for x in others:
        if isinstance(x, Tensor) and x is not out:
            sizes = zip(x.shape[::-1], out.shape[::-1], strict=False)
            if x.ndim > out.ndim or any(size not in (1, room) for size, room in sizes):
                return False
            if x.untyped_storage() is out.untyped_storage():
                return False
    return out.dtype == dtype and not out.is_neg()


def _run(formula: Formula, dtype: torch.dtype, in_place: bool, x: Any, *others: Operand) -> Any:
    if dtype not in DEFINED or (in_place and not _fits(x, dtype, *others)):
        return NotImplemented
    return rows.apply(formula, x, *others, dtype=dtype, out=x if in_place else None, in_order=True)


def _unary(formula: Formula, in_place: bool, x: Tensor) -> Any:
    return _run(formula, _as_float(x.dtype), in_place, x)


def _together(x: Operand, y: Operand) -> tuple[Operand, Operand]:
    """PyTorch lets a scalar on the CPU meet a tensor on a GPU."""
    if isinstance(x, Tensor) and isinstance(y, Tensor) and x.is_cpu != y.is_cpu:
        x, y = (float(z.float()) if z.is_cpu and not z.ndim else z for z in (x, y))
    return x, y


def _binary(formula: Formula, in_place: bool, x: Operand, y: Operand) -> Any:
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = torch.tensor(x)
    if (dtype := _as_float(torch.result_type(x, y))) not in DEFINED:
        return NotImplemented
    first, second = _together(x, y)
    if in_place and first is not x:
        return NotImplemented
    return _run(formula, dtype, in_place, first, second)


def _gelu(in_place: bool, x: Tensor, *, approximate: str = "none") -> Any:
    formula = {"none": definitions.gelu, "tanh": definitions.gelu_tanh}.get(approximate)
    return _unary(formula, in_place, x) if formula else NotImplemented


def _divide(in_place: bool, x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Any:
    return NotImplemented if rounding_mode else _binary(definitions.divide, in_place, x, y)


def _power(in_place: bool, x: Any, y: Operand) -> Any:
    if not torch.result_type(x, y).is_floating_point:
        return NotImplemented
    if not isinstance(y, Tensor) and y in definitions.POWERS:
        if y == 2 and x.dtype is torch.float32 and not in_place:
            return x * x  # It is one rounding too, and every written-out norm has it.
        return _unary(definitions.POWERS[y], in_place, x)
    return _binary(definitions.power, in_place, x, y)


@typed
def _rectified(x: Value) -> Value:
    return maximum(x, 0)


@cache
def _in_float32(name: str) -> Formula:
    def formula(x: Value, y: Value, *alpha: Value) -> Any:
        y = y.to("float32") * alpha[0].to("float32") if alpha else y.to("float32")
        return getattr(operator, name)(x.to("float32"), y)

    return typed(formula)


def _arithmetic(name: str, in_place: bool, x: Any, y: Any, alpha: float = 1) -> Any:
    """PyTorch's own is one rounding, unless it fuses alpha or narrows a scalar to 16 bits first."""
    alike = getattr(x, "dtype", 0) is getattr(y, "dtype", 1)
    dtype = x.dtype if alike else torch.result_type(x, y)
    if dtype.is_complex or (in_place and not _fits(x, dtype, y)):
        return NotImplemented
    op = getattr(Tensor, f"{name}_") if in_place else getattr(torch, name)
    if not dtype.is_floating_point:
        return op(x, y) if alpha == 1 else op(x, y, alpha=alpha)
    if alpha == 1 and (alike or dtype in _WIDE):
        return op(x, y)
    tensors = [z for z in (x, y) if isinstance(z, Tensor)]
    if dtype in DEFINED and len({z.device for z in tensors}) == 1:
        terms = (y,) if alpha == 1 else (y, alpha) if isinstance(y, Tensor) else (y * alpha,)
        return _run(_in_float32(name), dtype, in_place, x, *terms)
    if in_place:
        return NotImplemented
    wide = torch.promote_types(dtype, torch.float32)
    x, y = (z.to(wide) if isinstance(z, Tensor) else z for z in (x, y))
    return op(x, y if alpha == 1 else y * alpha).to(dtype)


_UNARY = "cos erf exp log reciprocal rsqrt sigmoid silu sin tanh"
_RULES: dict[str, Any] = {
    **{name: partial(_unary, getattr(definitions, name)) for name in _UNARY.split()},
    **{name: partial(_arithmetic, name) for name in ("add", "sub", "mul")},
    "sqrt": partial(_unary, definitions.root),
    "relu": lambda in_place, x: _run(_rectified, x.dtype, in_place, x),
    "gelu": _gelu,
    "div": _divide,
    "pow": _power,
}
for _name, _rule in _RULES.items():
    rule(_name)(partial(_rule, False))
    rule(f"{_name}_")(partial(_rule, True))
rule("rsub")(lambda x, y, alpha=1: _arithmetic("sub", False, y, x, alpha))
