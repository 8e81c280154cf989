"""Ops that make a tensor from a few numbers. Each element is computed in float64."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import casts
from .elementwise import Operand
from .table import composed, rule


@rule("arange")
def _arange(*bounds: float, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    """start + i * step, with both operations in float64."""
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    whole = all(isinstance(x, int) for x in bounds)
    dtype = dtype or (torch.int64 if whole else torch.get_default_dtype())
    if not dtype.is_floating_point:
        return torch.arange(start, stop, step, dtype=dtype, **options)
    steps = torch.arange(math.ceil((stop - start) / step), **options)
    return casts.toward(dtype, steps.double() * step + start).to(dtype)


@rule("linspace")
def _linspace(
    start: Operand, end: Operand, steps: int, *, dtype: torch.dtype | None = None, **options: Any
) -> Tensor:
    """From the nearer end, as on the CPU. CUDA's step is a float32."""
    dtype = dtype or torch.get_default_dtype()
    if dtype.is_complex or not all(map(_is_real, (start, end))):
        return NotImplemented
    if steps < (0 if dtype.is_floating_point else 2):
        return NotImplemented
    first, last = map(float if dtype.is_floating_point else int, (start, end))
    step = (float(last) - float(first)) / max(steps - 1, 1)
    at = torch.arange(steps, dtype=torch.float64, **options)
    y = torch.where(at < max(steps // 2, 1), first + at * step, last - (steps - 1 - at) * step)
    return casts.toward(dtype, y).to(dtype)


def _is_real(x: Operand) -> bool:
    return not (x.is_complex() or x.ndim if isinstance(x, Tensor) else isinstance(x, complex))


@composed("logspace")
def _logspace(
    start: Operand, end: Operand, steps: int, base: float = 10, *, dtype: Any = None, **options: Any
) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point:
        return NotImplemented
    return (base ** torch.linspace(start, end, steps, dtype=torch.float64, **options)).to(dtype)


def _window(
    name: str, size: int, periodic: bool = True, *shape: float, dtype: Any = None, **options: Any
) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    if not dtype.is_floating_point or size < 0:
        return NotImplemented
    if size < 2:
        return torch.ones(size, dtype=dtype, **options)
    x = torch.linspace(-1, 1, size + periodic, dtype=torch.float64, **options)[:size]
    return _WINDOWS[name](x, *shape).to(dtype)


#: Of x from -1 to 1.
_WINDOWS: dict[str, Any] = {
    "bartlett": lambda x: 1 - x.abs(),
    "blackman": lambda x: 0.42 + 0.5 * (x * math.pi).cos() + 0.08 * (x * math.tau).cos(),
    "hamming": lambda x, alpha=0.54, beta=0.46: alpha + beta * (x * math.pi).cos(),
    "hann": lambda x: 0.5 + 0.5 * (x * math.pi).cos(),
    "kaiser": lambda x, beta=12.0: (beta * (1 - x * x).sqrt()).i0() / x.new_full((), beta).i0(),
}
for _name in _WINDOWS:
    composed(f"{_name}_window")(partial(_window, _name))
