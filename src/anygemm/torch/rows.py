"""Runs a formula over the rows of tensors, on their device."""

import numbers
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ..formulas import rows
from ..formulas.program import trace
from ..formulas.trace import STORED, Formula, bound
from . import sharing
from .running import running

#: A tensor's type, shape and strides, or else `float`, `int` or `bool`.
Layout: TypeAlias = tuple[torch.dtype, Sequence[int], Sequence[int]] | type
Types: TypeAlias = torch.dtype | tuple[torch.dtype, ...]
Out: TypeAlias = Tensor | tuple[Tensor | None, ...] | None

_NAMES = {getattr(torch, name): name for name in STORED}
_MOST_KNOWN = 1 << 14


class _Known(NamedTuple):
    formula: Formula
    run: Callable[..., None]
    #: For each result, what makes a tensor for it.
    makers: list[Callable[[], Tensor]]
    is_tuple: bool


_known: dict[Hashable, _Known] = {}


def apply(
    formula: Formula,
    *arguments: Tensor | float,
    dtype: Types = torch.float32,
    out: Out = None,
    axes: tuple[int, ...] = (-1,),
    in_order: bool = False,
) -> Any:
    """A tensor for each of the formula's results. The arguments broadcast, and are not copied.

    A row lies along `axes`, and a result that has one value for a row has size 1 there. New results
    are contiguous, or `in_order` lie as the first argument of their shape does. `out` gives some or
    all of them their places and types: any view will do, also an argument, but not one that
    overlaps an argument in part.
    """
    block = running.block
    single = block is not None and block.mode == "tensor"
    signs: list[Any] = [formula, dtype, axes, single, in_order, len(arguments)]
    values: list[Any] = []
    outs = () if out is None else out if isinstance(out, tuple) else (out,)
    for x in arguments + outs:
        if isinstance(x, Tensor):
            if x.is_neg():
                return _apply_to_negated(formula, arguments, dtype, outs, axes)
            signs += x.dtype, x.shape, x.stride(), x.device
            values.append(x.data_ptr())
        else:
            signs.append(type(x))
            values.append(x)
    known = _known.get(key := tuple(signs))
    if known is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        known = _known[key] = _learn(formula, arguments, dtype, outs, axes, single, in_order)

    whole, run, makers, is_tuple = known
    if outs:
        results = [make() if x is None else x for x, make in zip(outs, makers, strict=True)]
        del values[len(arguments) :]
    else:
        results = [make() for make in makers] if is_tuple else [makers[0]()]
    run(*values, *map(Tensor.data_ptr, results))
    if running.recorder is not None:
        running.recorder.formula(whole, arguments, tuple(results), axes)
    return tuple(results) if is_tuple else results[0]


def prepare(
    formula: Formula,
    arguments: Sequence[Layout],
    results: Sequence[Layout],
    device: torch.device,
    axes: Sequence[int] = (-1,),
) -> Callable[..., None]:
    """What runs a typed formula, given an address or a number for each argument and result.

    On CUDA it uses PyTorch's current stream, and can be captured in a graph.
    """
    walk = rows.plan(formula, [*map(_view, arguments)], [*map(_view, results)], axes)
    backend = sharing.backend(device)
    if not walk.height:
        return lambda *values: None
    if device.type == "cpu":
        return backend.formula(walk)  # type: ignore[no-any-return]
    # The public current_stream() builds an object, and takes longer than a launch.
    stream = partial(torch._C._cuda_getCurrentRawStream, device.index)
    return backend.formula(walk, stream, partial(sharing.workspace, device))  # type: ignore[no-any-return]


def _apply_to_negated(
    formula: Formula, arguments: Sequence[Any], dtype: Types, outs: Any, axes: tuple[int, ...]
) -> Any:
    """Such a view, as of a conjugate's imaginary part, has its values' negatives in memory."""
    if any(x is not None and x.is_neg() for x in outs):
        raise RuntimeError("cannot write to a negated view; call resolve_neg() first")
    plain = (x.resolve_neg() if isinstance(x, Tensor) else x for x in arguments)
    return apply(formula, *plain, dtype=dtype, out=outs or None, axes=axes)


def _name(dtype: torch.dtype) -> str:
    if dtype not in _NAMES:
        raise TypeError(f"a formula takes floats of 16 to 64 bits, integers and bool, not {dtype}")
    return _NAMES[dtype]


def _view(layout: Layout) -> rows.View:
    if not isinstance(layout, type):
        return rows.View(_name(layout[0]), tuple(layout[1]), tuple(layout[2]))
    for kind, name in (bool, "bool"), (numbers.Integral, "int"), (numbers.Real, "float"):
        if issubclass(layout, kind):
            return rows.View(f"Python {name}")
    raise TypeError(f"a formula takes tensors and real numbers, not {layout.__name__}")


def _layout(x: Tensor | float) -> Layout:
    return (x.dtype, x.shape, x.stride()) if isinstance(x, Tensor) else type(x)


def _check_out(x: Tensor, shape: tuple[int, ...]) -> None:
    if (1,) * (len(shape) - x.ndim) + x.shape != shape:
        raise RuntimeError(f"a result of shape {shape} does not fit out of {tuple(x.shape)}")
    if x.numel() and any(size > 1 and not x.stride(at) for at, size in enumerate(x.shape)):
        raise RuntimeError("more than one element of out is in one place; clone it first")


def _learn(
    formula: Formula,
    arguments: Sequence[Tensor | float],
    dtype: Types,
    outs: Sequence[Tensor | None],
    axes: tuple[int, ...],
    single: bool,
    in_order: bool,
) -> _Known:
    devices = [x.device for x in (*arguments, *outs) if isinstance(x, Tensor)]
    if len(set(devices)) != 1:
        raise RuntimeError(f"expected one device, but got {[*map(str, devices)]}")
    types = dtype if isinstance(dtype, tuple) else (dtype,) * max(len(outs), 1)
    if outs:
        types = tuple(y if x is None else x.dtype for x, y in zip(outs, types, strict=True))
    whole = bound(formula, tuple(map(_name, types)), single)
    layouts = [*map(_layout, arguments)]
    views = [*map(_view, layouts)]
    traced = trace(whole, tuple(x.dtype for x in views))
    count = len(traced.results)
    types, outs = types * (count // len(types)), outs or [None] * count
    given = [
        rows.View(_name(y), () if x is None else tuple(x.shape))
        for x, y in zip(outs, types, strict=True)
    ]
    try:
        shapes = rows.shapes(whole, views, given, axes)
    except ValueError as error:  # PyTorch has another type for shapes that do not broadcast.
        raise RuntimeError(str(error)) from None

    makers: list[Callable[[], Tensor]] = []
    results: list[Layout] = []
    for x, y, shape in zip(outs, types, shapes, strict=True):
        alike = (z.strides for z in views if z.shape == shape and in_order)
        strides = rows.dense_like(shape, next(alike, ()))
        makers.append(partial(torch.empty_strided, shape, strides, dtype=y, device=devices[0]))
        results.append((y, shape, strides) if x is None else _layout(x))
        if x is not None:
            _check_out(x, shape)
    run = prepare(whole, layouts, results, devices[0], axes)
    return _Known(whole, run, makers, traced.is_tuple)
