"""Batch, instance and group norm, and their gradients.

A plane is one channel of one sample. Its sums are found first, while it is in the cache, and kept
in float64. Batch norm then joins the planes of a channel, and group norm those of a group.
"""

import math
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...formulas.definitions import mean, rsqrt, total
from ...formulas.trace import Value, either, typed
from .. import rows
from .images import FLOATS, check_gradient
from .table import composed, rule

aten = torch.ops.aten
Maybe: TypeAlias = Tensor | None
Results: TypeAlias = tuple[Maybe, ...]


@typed
def _of_plane(x: Value, size: Value) -> tuple[Value, Value]:
    """Its mean and its variance."""
    centre = mean(x := x.to("float64"), size)
    return centre, mean((x - centre) * (x - centre), size)


@typed
def _of_planes(centres: Value, variances: Value, count: Value, eps: Value) -> tuple[Value, ...]:
    centre = mean(centres, count)
    variance = mean(variances + (centres - centre) * (centres - centre), count)
    return centre, rsqrt(variance + eps), variance


@typed
def _with_running(
    old_centre: Value, old_variance: Value, momentum: Value, correction: Value, *planes: Value
) -> tuple[Value, ...]:
    """In place of the variance it gives the two running statistics, which saves two launches."""
    centre, scale, variance = (it.to("float32").to("float64") for it in _of_planes(*planes))
    moves = (old_centre, centre), (old_variance, variance * correction)
    return centre, scale, *(x.to("float64") * (1 - momentum) + y * momentum for x, y in moves)


def _inverse_deviation(variance: Value, eps: Value) -> Value:
    return rsqrt(variance + eps)


@either
def _normalised(x: Value, centre: Value, scale: Value, weight: Value, bias: Value) -> Value:
    return (x - centre) * (scale * weight) + bias


@typed
def _pulls_of_plane(grad: Value, x: Value, centre: Value) -> tuple[Value, Value]:
    grad, x, centre = (z.to("float64") for z in (grad, x, centre))
    return total(grad), total(grad * (x - centre))


@typed
def _of_weight_and_bias(pulls: Value, tilts: Value, scale: Value) -> tuple[Value, Value]:
    return total(tilts * scale.to("float64")), total(pulls)


@typed
def _through_moments(
    pulls: Value, tilts: Value, scale: Value, weight: Value, count: Value
) -> tuple[Value, Value]:
    scale, weight = scale.to("float64"), weight.to("float64")
    return mean(pulls * weight, count), mean(tilts * weight, count) * scale


@either
def _of_input(
    grad: Value, x: Value, centre: Value, scale: Value, weight: Value, pull: Value, tilt: Value
) -> Value:
    return (grad * weight - pull - (x - centre) * scale * tilt) * scale


@either
def _scaled(grad: Value, scale: Value, weight: Value) -> Value:
    return grad * weight * scale


class _Planes:
    """x as (samples, groups, channels, *positions). Planes are joined along the axis `across`."""

    def __init__(self, x: Tensor, groups: int | None = None) -> None:
        if x.ndim < 2 or x.shape[1] % (groups or 1):
            raise RuntimeError(f"{tuple(x.shape)} has no channels to put in {groups or 1} groups")
        self.channels = groups or 1, x.shape[1] // (groups or 1)
        self.x, self.across = x, (2 if groups else 0,)
        self.planes = self.view(x)
        self.within = tuple(range(3, self.planes.ndim))
        self.size, self.count = math.prod(x.shape[2:]), self.planes.shape[self.across[0]]
        self.ones = (1,) * len(self.within)

    def view(self, x: Tensor) -> Tensor:
        return x.view(x.shape[0], *self.channels, *(x.shape[2:] or (1,)))

    def by_channel(self, values: Maybe, otherwise: float | None = 1.0) -> Any:
        if values is None:
            return otherwise
        if values.numel() != self.x.shape[1]:
            raise RuntimeError(f"a norm of {self.x.shape[1]} channels got {values.numel()} values")
        return values.reshape(*self.channels, *self.ones)

    def moments(self, eps: float) -> tuple[Any, ...]:
        """The arguments of `_of_planes`."""
        return *self.fold(_of_plane, self.planes, float(self.size)), float(self.count), float(eps)

    def fold(self, formula: Any, *arguments: Any) -> Any:
        return rows.apply(formula, *arguments, dtype=torch.float64, axes=self.within)

    def join(self, formula: Any, *arguments: Any, out: Any = None) -> Any:
        return rows.apply(formula, *arguments, out=out, axes=self.across)

    def map(self, formula: Any, *arguments: Any) -> Tensor:
        y = torch.empty_like(self.x)
        rows.apply(formula, *arguments, out=self.view(y))
        return y

    def normalised(self, centre: Tensor, scale: Tensor, weight: Maybe, bias: Maybe) -> Tensor:
        factors = self.by_channel(weight), self.by_channel(bias, 0.0)
        return self.map(_normalised, self.planes, centre, scale, *factors)

    def gradients(
        self, grad: Tensor, centre: Tensor, scale: Tensor, weight: Maybe, own: bool, wanted: Any
    ) -> Results:
        """Of x, the weight and the bias. `own` says that the moments are those of x."""
        check_gradient(grad, self.x.shape)
        grad, factor = self.view(grad), self.by_channel(weight)
        of_x = of_weight = of_bias = None
        if own or any(wanted[1:]):
            sums = self.fold(_pulls_of_plane, grad, self.planes, centre)
        if any(wanted[1:]):
            dtype = (self.x if weight is None else weight).dtype
            both = rows.apply(_of_weight_and_bias, *sums, scale, dtype=dtype, axes=(0,))
            of_weight, of_bias = (it.view(-1) for it in both)
        if wanted[0] and own:
            shifts = self.join(
                _through_moments, *sums, scale, factor, float(self.count * self.size)
            )
            of_x = self.map(_of_input, grad, self.planes, centre, scale, factor, *shifts)
        elif wanted[0]:
            of_x = self.map(_scaled, grad, scale, factor)
        return of_x, of_weight if wanted[1] else None, of_bias if wanted[2] else None

    def given(self, centre: Maybe, variance: Maybe, eps: float) -> tuple[Tensor, Tensor]:
        if centre is None or variance is None:
            raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
        scale = rows.apply(_inverse_deviation, self.by_channel(variance), float(eps))
        return self.by_channel(centre), scale


@rule("native_batch_norm", "_native_batch_norm_legit")
def _batch_norm(x: Tensor, weight: Maybe, bias: Maybe, *options: Any) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    *kept, training, momentum, eps = options
    planes, (running_mean, running_var) = _Planes(x), kept or (None, None)
    if not training:
        y = planes.normalised(*planes.given(running_mean, running_var, eps), weight, bias)
        return y, x.new_empty(0), x.new_empty(0)
    if not x.numel():
        raise RuntimeError(f"batch norm cannot train on an empty input of {tuple(x.shape)}")
    count = planes.count * planes.size
    unbiased = count / (count - 1) if count > 1 else math.nan
    old = planes.by_channel(running_mean, None), planes.by_channel(running_var, None)
    given = *(0.0 if it is None else it for it in old), float(momentum), unbiased
    centre, scale, *_ = planes.join(
        _with_running, *given, *planes.moments(eps), out=(None, None, *old)
    )
    y = planes.normalised(centre, scale, weight, bias)
    return y, centre.view(-1), scale.view(-1)


@rule("native_batch_norm_backward")
def _batch_norm_backward(grad: Tensor, x: Tensor, weight: Maybe, *options: Any) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    running_mean, running_var, centre, scale, training, eps, wanted = options
    planes = _Planes(x)
    if training:
        centre, scale = planes.by_channel(centre), planes.by_channel(scale)
    else:
        centre, scale = planes.given(running_mean, running_var, eps)
    return planes.gradients(grad, centre, scale, weight, training, wanted)


@rule("native_group_norm")
def _group_norm(x: Tensor, weight: Maybe, bias: Maybe, *options: Any) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    groups, eps = options[3:]
    planes = _Planes(x, groups)
    centre, scale, _ = planes.join(_of_planes, *planes.moments(eps))
    y = planes.normalised(centre, scale, weight, bias)
    return y, centre.view(x.shape[0], groups), scale.view(x.shape[0], groups)


@rule("native_group_norm_backward")
def _group_norm_backward(
    grad: Tensor, x: Tensor, centre: Tensor, scale: Tensor, weight: Maybe, *options: Any
) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    groups, wanted = options[3:]
    planes = _Planes(x, groups)
    centre, scale = (it.view(x.shape[0], groups, 1, *planes.ones) for it in (centre, scale))
    return planes.gradients(grad, centre, scale, weight, True, wanted)


@composed("batch_norm")
def _on_any_device(x: Tensor, weight: Maybe, bias: Maybe, *options: Any) -> Tensor:
    """PyTorch's own would choose cuDNN's op on a card."""
    if x.numel():
        return aten.native_batch_norm.default(x, weight, bias, *options[:-1])[0]
    y = x.clone() if weight is None else x * weight[0]
    return y if bias is None else y + bias[0]


def _with_reserve(x: Tensor, *options: Any) -> Results:
    return *aten.native_batch_norm.default(x, *options), x.new_empty(0, dtype=torch.uint8)


@composed("_native_batch_norm_legit_no_training")
def _evaluating(*given: Any) -> Any:
    return aten.native_batch_norm.default(*given[:5], False, *given[5:])


@composed("_native_batch_norm_legit_functional")
def _functional(*given: Any) -> Results:
    running = [it.clone() for it in given[3:5]]
    return *aten.native_batch_norm.default(*given[:3], *running, *given[5:]), *running


composed("_batch_norm_with_update")(lambda *given: _with_reserve(*given[:5], True, *given[5:]))
composed("_batch_norm_no_update")(lambda *given: _with_reserve(*given[:5], False, *given[5:]))
composed("batch_norm_backward")(lambda *given: aten.native_batch_norm_backward.default(*given[:-1]))
composed("cudnn_batch_norm")(_with_reserve)


@composed("cudnn_batch_norm_backward")
def _cudnn_backward(x: Tensor, grad: Tensor, *options: Any) -> Any:
    return aten.native_batch_norm_backward.default(
        grad, x, *options[:5], True, options[5], [True] * 3
    )
