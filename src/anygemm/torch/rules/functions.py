"""Functions of single elements that `elementwise` lacks, and all of them in float64."""

import math
from functools import partial, reduce
from typing import Any, TypeGuard

import torch
from torch import Tensor

from ...formulas import elementary, mixtures, special
from ...formulas.trace import Formula
from .. import rows
from .elementwise import Operand
from .table import composed, rule

aten = torch.ops.aten
FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_LEAP = float(1 << 700)


def common_type(*operands: Operand) -> torch.dtype:
    """As PyTorch promotes: a tensor with no axis counts only where no float has one."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if any(x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex) for x in operands):
        return torch.complex128
    floats = [x for x in tensors if x.is_floating_point()]
    types = [x.dtype for x in floats if x.ndim] or [x.dtype for x in floats]
    return reduce(torch.promote_types, types) if types else torch.get_default_dtype()


def evaluate(formula: Formula, *operands: Operand, dtype: Any = None) -> Any:
    """In the operands' common type, which is a float even for integers."""
    common = common_type(*operands)
    if common not in FLOATS:
        return NotImplemented
    if any(isinstance(x, Tensor) and not x.is_cpu for x in operands):
        # PyTorch lets a scalar on the CPU meet a tensor on a GPU.
        wide = torch.promote_types(common, torch.float32)
        operands = tuple(float(x.to(wide)) if _is_host_scalar(x) else x for x in operands)
    return rows.apply(formula, *operands, dtype=dtype or common)


def _is_host_scalar(x: Operand) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.is_cpu and not x.ndim


def _are_integers(*operands: Operand) -> bool:
    return not any(
        x.is_floating_point() if isinstance(x, Tensor) else isinstance(x, float) for x in operands
    )


def _in_float64(formula: Formula, *operands: Operand) -> Tensor:
    if _are_integers(*operands) and formula is elementary.power:
        return NotImplemented
    is_wide = common_type(*operands) == torch.float64
    return evaluate(formula, *operands) if is_wide else NotImplemented


_ELEMENTARY = """
    acos acosh asin asinh atan atan2 atanh cosh exp2 expm1 hypot log10 log1p log2 logaddexp
    logaddexp2 sinc sinh
"""
_IN_EVERY_TYPE = {
    **{name: getattr(elementary, name) for name in _ELEMENTARY.split()},
    **{name: getattr(special, name) for name in ("erfc", "erfinv", "i0", "lgamma")},
    **{f"special_{it}": getattr(special, it) for it in ("erfcx", "i0e", "i1", "i1e", "log_ndtr")},
    "special_modified_bessel_i0": special.i0,
    "special_modified_bessel_i1": special.i1,
    "special_ndtri": special.ndtri,
    "special_entr": mixtures.entropy,
    "special_xlog1py": mixtures.xlog1py,
    "digamma": special.polygamma(0),
    "xlogy": mixtures.xlogy,
    "ldexp": mixtures.ldexp,
    "lerp": mixtures.lerp,
}
_IN_FLOAT64 = {
    **{
        it: getattr(elementary, it)
        for it in ("cos", "exp", "log", "sigmoid", "silu", "sin", "tanh")
    },
    "erf": special.erf,
    "pow": elementary.power,
    "reciprocal": mixtures.reciprocal,
    "rsqrt": mixtures.rsqrt,
    "sqrt": mixtures.root,
}
for _name, _formula in _IN_EVERY_TYPE.items():
    rule(_name)(partial(evaluate, _formula))
for _name, _formula in _IN_FLOAT64.items():
    rule(_name)(partial(_in_float64, _formula))


@rule("tan")
def _tan(x: Tensor) -> Tensor:
    return evaluate(elementary.tan if common_type(x) == torch.float64 else mixtures.tan, x)


@rule("gelu")
def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    formula = {"none": special.gelu, "tanh": special.gelu_tanh}.get(approximate)
    return _in_float64(formula, x) if formula else NotImplemented


@rule("log_sigmoid_forward")
def _log_sigmoid(x: Tensor) -> Any:
    """Only the CPU's own derivative reads the second result."""
    return evaluate(elementary.log_sigmoid, x), x.new_empty(0)


@composed("log_sigmoid_backward")
def _log_sigmoid_backward(grad: Tensor, x: Tensor, _: Tensor) -> Tensor:
    return grad * torch.sigmoid(-x)


@composed("hardshrink_backward", "softshrink_backward")
def _shrink_backward(grad: Tensor, x: Tensor, width: float) -> Tensor:
    return grad.masked_fill(x.abs() <= width, 0)


@rule("logit")
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    bounds = (-math.inf, math.inf) if eps is None or eps < 0 else (eps, 1 - eps)
    return evaluate(mixtures.logit, x, *bounds)


@rule("polygamma")
def _polygamma(n: int, x: Tensor) -> Tensor:
    """A kernel's size grows with n."""
    return evaluate(special.polygamma(n), x) if 0 <= n <= 16 else NotImplemented


@rule("polygamma_")
def _polygamma_in_place(x: Tensor, n: int) -> Tensor:
    y = _polygamma(n, x)
    return y if y is NotImplemented or not x.is_floating_point() else x.copy_(y)


@composed("mvlgamma")
def _mvlgamma(x: Tensor, p: int) -> Tensor:
    if p < 1:
        raise RuntimeError(f"p must be at least 1, not {p}")
    halves = torch.arange(p, dtype=torch.float64, device=x.device) * 0.5
    total = (x.double()[..., None] - halves).lgamma().sum(-1) + p * (p - 1) / 4 * special.LOG_PI
    return total.to(common_type(x))


def _add_scaled(formula: Formula, x: Tensor, a: Tensor, b: Tensor, *, value: float = 1) -> Tensor:
    return NotImplemented if _are_integers(x, a, b) else evaluate(formula, x, a, b, value)


rule("addcmul")(partial(_add_scaled, mixtures.addcmul))
rule("addcdiv")(partial(_add_scaled, mixtures.addcdiv))


@rule("frexp")
def _frexp(x: Tensor) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    return evaluate(elementary.split, x, dtype=(x.dtype, torch.int32))


def _with_rest(formula: Formula | None, x: Operand, y: Operand) -> Tensor:
    """C's fmod is exact. The CPU's vector code needs a quotient below 1e300, so it gets steps."""
    dtype = common_type(x, y)
    if _are_integers(x, y) or dtype not in FLOATS:
        return NotImplemented
    tensors = [it for it in (x, y) if isinstance(it, Tensor)]
    device = max(tensors, key=lambda it: not it.is_cpu).device
    wide = torch.promote_types(dtype, torch.float32)
    x, y = (
        it.to(device, wide)
        if isinstance(it, Tensor)
        else torch.full((), it, dtype=wide, device=device)
        for it in (x, y)
    )
    rest, step = x.double(), y.double()
    if dtype == torch.float64:
        rest = rest.fmod(step * _LEAP * _LEAP).fmod(step * _LEAP)
    rest = rest.fmod(step)
    return rows.apply(formula, x, y, rest, dtype=dtype) if formula else rest.to(dtype)


rule("fmod")(partial(_with_rest, None))
rule("remainder")(partial(_with_rest, mixtures.remainder))
rule("floor_divide")(partial(_with_rest, mixtures.floor_divide))


@rule("div")
def _divide(x: Operand, y: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return _in_float64(mixtures.divide, x, y)
    if rounding_mode == "floor":
        return _with_rest(mixtures.floor_divide, x, y)
    if rounding_mode != "trunc" or _are_integers(x, y) or common_type(x, y) not in FLOATS:
        return NotImplemented
    return evaluate(mixtures.divide, x, y).trunc_()


@composed("round.decimals", "round.decimals_out")
def _round(x: Tensor, *, decimals: int) -> Tensor:
    if not x.is_floating_point():
        return NotImplemented
    y, ten = x.to(torch.promote_types(x.dtype, torch.float32)), float(10 ** abs(decimals))
    return ((y / ten).round() * ten if decimals < 0 else (y * ten).round() / ten).to(x.dtype)


@composed("frac")
def _fraction(x: Tensor) -> Tensor:
    return x - x.trunc() if x.is_floating_point() else NotImplemented


@rule("angle")
def _angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return evaluate(elementary.atan2, *torch.view_as_real(x.resolve_conj()).unbind(-1)[::-1])
    return torch.where(x.isnan(), x, (x < 0) * x.new_full((), math.pi, dtype=common_type(x)))


@composed("polar")
def _polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())
