"""Ops on single elements."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor

from ...formulas import definitions
from ...formulas.trace import Formula
from .. import rows
from .table import rule

Operand: TypeAlias = Tensor | float
aten = torch.ops.aten
_WIDE = (torch.float32, torch.float64)


def _as_float(dtype: torch.dtype) -> torch.dtype:
    """The type of a result that is a float even for integers."""
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.get_default_dtype()


def run(formula: Formula, dtype: torch.dtype, *operands: Operand) -> Tensor:
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return NotImplemented
    return rows.apply(formula, *operands).to(dtype)


def _unary(formula: Formula, x: Tensor) -> Tensor:
    return run(formula, _as_float(x.dtype), x)


def _binary(formula: Formula, x: Operand, y: Operand) -> Tensor:
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = torch.tensor(x)
    dtype = _as_float(torch.result_type(x, y))
    if isinstance(x, Tensor) and isinstance(y, Tensor) and x.is_cpu != y.is_cpu:
        # PyTorch lets a scalar on the CPU meet a tensor on a GPU.
        x, y = (float(z.float()) if z.is_cpu and not z.ndim else z for z in (x, y))
    return run(formula, dtype, x, y)


@rule("gelu")
def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    formula = {"none": definitions.gelu, "tanh": definitions.gelu_tanh}.get(approximate)
    return _unary(formula, x) if formula else NotImplemented


@rule("div")
def _divide(x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Tensor:
    return NotImplemented if rounding_mode else _binary(definitions.divide, x, y)


@rule("pow")
def _power(x: Operand, y: Operand) -> Tensor:
    if not torch.result_type(x, y).is_floating_point:
        return NotImplemented
    if not isinstance(y, Tensor) and y in definitions.POWERS:
        return _unary(definitions.POWERS[y], x)
    return _binary(definitions.power, x, y)


def _arithmetic(op: Callable[..., Tensor], x: Operand, y: Operand, alpha: float = 1) -> Tensor:
    """PyTorch's own is one rounding, unless it fuses alpha or narrows a scalar to 16 bits first."""
    dtype = torch.result_type(x, y)
    if dtype.is_complex:
        return NotImplemented
    if not dtype.is_floating_point:
        return op(x, y) if alpha == 1 else op(x, y, alpha=alpha)
    if alpha == 1 and (dtype in _WIDE or getattr(x, "dtype", 0) == getattr(y, "dtype", 1)):
        return op(x, y)
    wide = torch.promote_types(dtype, torch.float32)
    x, y = (z.to(wide) if isinstance(z, Tensor) else z for z in (x, y))
    return op(x, y if alpha == 1 else y * alpha).to(dtype)


_UNARY = "cos erf exp log reciprocal rsqrt sigmoid silu sin tanh"
for _name in _UNARY.split():
    rule(_name)(partial(_unary, getattr(definitions, _name)))
rule("sqrt")(partial(_unary, definitions.root))
for _name in "add", "sub", "mul":
    rule(_name)(partial(_arithmetic, getattr(torch, _name)))
rule("rsub")(lambda x, y, alpha=1: _arithmetic(torch.sub, y, x, alpha))
