"""The arithmetic of complex numbers, as rotary positions and spectra use it."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...formulas.trace import Formula, Value
from .functions import evaluate
from .table import rule


def _product(a: Value, b: Value, c: Value, d: Value) -> tuple[Value, Value]:
    return a * c - b * d, a * d + b * c


def _by_parts(op: Callable[[Value, Value], Value]) -> Formula:
    return lambda a, b, c, d: (op(a, c), op(b, d))


def _parts(x: Tensor | complex) -> tuple[Any, ...]:
    if not isinstance(x, Tensor):
        return float(x.real), float(x.imag)
    return torch.view_as_real(x.resolve_conj()).unbind(-1) if x.is_complex() else (x, 0.0)


def _combine(formula: Formula, x: Any, y: Any, alpha: complex = 1) -> Tensor:
    """Each part is found in float64, with nothing fused."""
    dtype = torch.result_type(x, y)
    if dtype not in (torch.complex64, torch.complex128):
        return NotImplemented
    y = y if alpha == 1 else _combine(_product, torch.as_tensor(y, dtype=dtype), alpha)
    return torch.complex(*evaluate(formula, *_parts(x), *_parts(y), dtype=dtype.to_real()))


rule("mul")(partial(_combine, _product))
for _name in "add", "sub":
    rule(_name)(partial(_combine, _by_parts(getattr(operator, _name))))
