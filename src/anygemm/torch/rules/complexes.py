"""The arithmetic of complex numbers, as rotary positions and spectra use it."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...formulas.elementary import hypot
from ...formulas.trace import Formula, Value, where
from .functions import evaluate
from .table import rule

_TYPES = (torch.complex64, torch.complex128)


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
    if dtype not in _TYPES:
        return NotImplemented
    y = y if alpha == 1 else _combine(_product, torch.as_tensor(y, dtype=dtype), alpha)
    return torch.complex(*evaluate(formula, *_parts(x), *_parts(y), dtype=dtype.to_real()))


def _direction(a: Value, b: Value) -> tuple[Value, Value]:
    size = hypot(a, b)
    return where(size.equals(0), 0, a / size), where(size.equals(0), 0, b / size)


@rule("sgn")
def _sign(x: Tensor) -> Tensor:
    if x.dtype not in _TYPES:
        return NotImplemented
    return torch.complex(*evaluate(_direction, *_parts(x)))


def _quotient(a: Value, b: Value, c: Value, _: Value) -> tuple[Value, Value]:
    return a / c, b / c


@rule("div")
def _divide(x: Any, y: Any, *, rounding_mode: str | None = None) -> Tensor:
    """By a real divisor only."""
    is_real = not (y.is_complex() if isinstance(y, Tensor) else isinstance(y, complex))
    return _combine(_quotient, x, y) if is_real and not rounding_mode else NotImplemented


rule("mul")(partial(_combine, _product))
for _name in "add", "sub":
    rule(_name)(partial(_combine, _by_parts(getattr(operator, _name))))
