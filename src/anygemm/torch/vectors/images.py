"""Convolutions, pooling, resizing, padding, sampling and the norms over channels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .cases import Inputs, vector

aten = torch.ops.aten
_SHAPES = {1: (2, 4, 13), 2: (2, 4, 7, 9), 3: (2, 4, 4, 5, 6)}
_IMAGE = _SHAPES[2]
_PLAIN = ("float32 exact",)
#: For the ops whose formulas are others in a tensor block, and those that have a mode.
_FORMULAS = (*_PLAIN, "bfloat16 tensor")
_PRODUCTS = (*_FORMULAS, "float32 fixed")


def _both_ways(x: Inputs, run: Callable[..., Any], *inputs: Tensor) -> Any:
    """The results, and the gradients of the first."""
    results = run(*(it.requires_grad_() for it in inputs))
    y = results[0] if isinstance(results, tuple) else results
    return results, torch.autograd.grad(y, inputs, x(*y.shape))


def _add(
    name: str, run: Callable[..., Any], *shapes: Any, kinds: Any = _PLAIN, **options: Any
) -> None:
    @vector(name, kinds=kinds, grad=True)
    def _(x: Inputs) -> Any:
        return _both_ways(x, partial(run, **options), *(x(*shape) for shape in shapes))


def _tied(pool: Callable[..., Any], x: Tensor, **options: Any) -> Any:
    """Few values, with zeros of both signs, NaN and much -Inf."""
    coarse = (x.detach() * 2.5).trunc()
    spoilt = coarse.masked_fill(x < -0.6, -math.inf).masked_fill(x > 0.96, math.nan)
    return pool(torch.where(x.abs() < 0.05, x, spoilt), return_indices=True, **options)


def _unpooled(dims: int, x: Tensor) -> Any:
    found = getattr(functional, f"max_pool{dims}d")(x, 2, 1, return_indices=True)
    return getattr(functional, f"max_unpool{dims}d")(*found, 2, 1)


def _fractional(dims: int, x: Tensor) -> Any:
    samples = x.detach().flatten(2)[..., :dims].abs()
    pool = getattr(functional, f"fractional_max_pool{dims}d")
    return pool(x, 2, 2, return_indices=True, _random_samples=samples)


def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor, *, training: bool) -> Any:
    running = bias.detach() + 1, weight.detach() + 2
    return functional.batch_norm(x + 3, *running, weight, bias, training, 0.25), running


def _sampled(x: Tensor, grid: Tensor, **options: Any) -> Tensor:
    return functional.grid_sample(x, grid * 2, **options)


for _dims, _shape in _SHAPES.items():
    _taps, _sizes = (3, 2, 2)[:_dims], (5, 11, 3)[:_dims]
    _options = {"stride": (2, 1, 3)[:_dims], "padding": 1, "dilation": (1, 2, 1)[:_dims]}
    for _name, _weight in ("conv", (6, 2)), ("conv_transpose", (4, 3)):
        _run, _given = getattr(functional, f"{_name}{_dims}d"), (_shape, (*_weight, *_taps), (6,))
        _add(f"{_name}{_dims}d", _run, *_given, kinds=_PRODUCTS, groups=2, **_options)

    _window = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
    _pool = getattr(functional, f"max_pool{_dims}d")
    _add(f"max_pool{_dims}d", partial(_tied, _pool), _shape, **_window)
    _pool = getattr(functional, f"adaptive_max_pool{_dims}d")
    _add(f"adaptive_max_pool{_dims}d", partial(_tied, _pool), _shape, output_size=_sizes)
    _add(f"max_unpool{_dims}d", partial(_unpooled, _dims), _shape)
    _pool = getattr(functional, f"avg_pool{_dims}d")
    _add(
        f"avg_pool{_dims}d", _pool, _shape, kinds=_FORMULAS, count_include_pad=_dims == 2, **_window
    )
    _pool = getattr(functional, f"adaptive_avg_pool{_dims}d")
    _add(f"adaptive_avg_pool{_dims}d", _pool, _shape, output_size=_sizes)
    if _dims > 1:
        _add(f"fractional_max_pool{_dims}d", partial(_fractional, _dims), _shape)

    for _mode in "nearest", "nearest-exact", ("linear", "bilinear", "trilinear")[_dims - 1]:
        _add(
            f"interpolate {_mode} {_dims}d", functional.interpolate, _shape, size=_sizes, mode=_mode
        )
    for _mode in "reflect", "replicate":
        _edges = (3, 1, -1, 2, 0, 2)[: 2 * _dims]
        _add(f"pad {_mode} {_dims}d", functional.pad, _shape, pad=_edges, mode=_mode)

_add("conv2d depthwise", functional.conv2d, _IMAGE, (4, 1, 3, 3), kinds=_PRODUCTS, groups=4)
_add("conv_tbc", torch.conv_tbc, (7, 2, 4), (3, 4, 5), (5,), kinds=_PRODUCTS, pad=1)
_add("max_pool1d alone", functional.max_pool1d, _SHAPES[1], kernel_size=3, dilation=2)
for _mode, _smooth in ("bilinear", True), ("bicubic", True), ("bicubic", False):
    _resize = partial(functional.interpolate, mode=_mode, antialias=_smooth)
    _name = f"interpolate {_mode}{' antialiased' * _smooth}"
    _add(_name, _resize, _IMAGE, scale_factor=(1.7, 0.4))
    _add(f"{_name}, aligned", _resize, _IMAGE, kinds=_FORMULAS, size=(3, 12), align_corners=True)

_add("unfold", functional.unfold, _IMAGE, kernel_size=(3, 2), padding=1, stride=(1, 2))
_add("fold", functional.fold, (2, 12, 30), output_size=(6, 7), kernel_size=2)
_add("Tensor.unfold", lambda x: x.unfold(2, 4, 1), _IMAGE)
for _at, _mode in enumerate(("bilinear", "nearest", "bicubic")):
    for _padding in "zeros", "border", "reflection":
        _sample = partial(_sampled, mode=_mode, padding_mode=_padding, align_corners=_at == 1)
        _add(f"grid_sample {_mode} {_padding}", _sample, _IMAGE, (2, 5, 4, 2))
_add("grid_sample 3d", _sampled, _SHAPES[3], (2, 3, 3, 3, 3), align_corners=True)
_add("affine_grid", functional.affine_grid, (2, 2, 3), size=_IMAGE, align_corners=False)

_NORMED = _IMAGE, (4,), (4,)
_add("batch_norm, training", _batch_norm, *_NORMED, kinds=_FORMULAS, training=True)
_add("batch_norm, evaluating", _batch_norm, *_NORMED, kinds=_FORMULAS, training=False)
_add(
    "group_norm",
    lambda x, *factors: functional.group_norm(x, 2, *factors),
    *_NORMED,
    kinds=_FORMULAS,
)
_add(
    "instance_norm", lambda x, *factors: functional.instance_norm(x, None, None, *factors), *_NORMED
)


@vector("batch_norm under its other names", kinds=_PLAIN)
def _(x: Inputs) -> Any:
    given, grad = (x(*_IMAGE), x(4), x(4), x(4), x(4) + 2), x(*_IMAGE)
    y, *saved, reserve = aten.cudnn_batch_norm(*given, True, 0.1, 1e-5)
    others = given[1], *given[3:], *saved
    return (
        y,
        aten.cudnn_batch_norm_backward(given[0], grad, *others, 1e-5, reserve),
        aten.batch_norm_backward(grad, given[0], *others, True, 1e-5, [True] * 3, reserve),
        aten._native_batch_norm_legit(*given[:3], True, 0.1, 1e-5),
        aten._native_batch_norm_legit_functional(*given, True, 0.1, 1e-5),
        aten._native_batch_norm_legit_no_training(*given, 0.1, 1e-5),
        aten._batch_norm_with_update(*given, 0.1, 1e-5),
        aten._batch_norm_no_update(*given, 0.1, 1e-5),
    )


@vector("convolution and resizing under their other names", kinds=_PLAIN)
def _(x: Inputs) -> Any:
    options = [1], [0], [1], False, [0], 1, False, False, False, False
    return (
        aten._convolution(x(*_SHAPES[1]), x(3, 4, 2), None, *options),
        aten.adaptive_avg_pool2d.out(x(*_IMAGE), (3, 4), out=x(1).new_empty(0)),
        aten.adaptive_avg_pool3d.out(x(*_SHAPES[3]), (3, 4, 2), out=x(1).new_empty(0)),
    )


@vector("without gradients", kinds=_PLAIN)
def _(x: Inputs) -> Any:
    """A block then sees these ops whole."""
    return (
        functional.batch_norm(x(*_IMAGE), x(4), x(4) + 2, x(4), x(4)),
        functional.grid_sample(x(*_IMAGE), x(2, 5, 4, 2), align_corners=False),
        functional.max_pool1d(x(*_SHAPES[1]), 3),
    )
