"""Runs a formula over Tensors, on the device that they are all on."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..core.backend import CannotTake, Tensor
from ..core.layout import Layout, Shape
from ..formulas import arrays
from ..formulas.rows import Job, View, joint, plan, shapes
from ..formulas.trace import Formula
from .discovery import HOST

Argument = Tensor | float


def apply(
    formula: Formula, arguments: Sequence[Argument], dtype: str, axes: tuple[int, ...] = ()
) -> Tensor:
    """A new row-major result. The arguments broadcast, and at most four of them are arrays.

    A row lies along `axes`, where a result that has one value for a row has size 1.
    """
    backend = next(x.backend for x in arguments if type(x) is Tensor)
    result = backend.empty(_result(formula, _signs(arguments), dtype, axes))
    _run(formula, arguments, result, axes, frozenset())
    return result


def write(formula: Formula, arguments: Sequence[Argument], out: Tensor) -> None:
    """`apply` for a formula with no folds. `out` may be any view, and may overlap the arguments."""
    given, in_place = list(arguments), set()
    for at, x in enumerate(arguments):
        if type(x) is Tensor and x.buffer is out.buffer and x.layout == out.layout:
            in_place.add(at)
        elif type(x) is Tensor and out.backend.overlaps(x, out):
            given[at] = x.copy()
    _run(formula, given, out, (), frozenset(in_place))


def job(formula: Formula, given: Sequence[Any], axes: Shape, in_place: frozenset[int]) -> Job:
    """For the arguments and then the result."""
    return _job(formula, _signs(given), axes, in_place)


def _signs(arguments: Sequence[Argument]) -> tuple[Any, ...]:
    return tuple([x.layout if type(x) is Tensor else type(x) for x in arguments])


def _views(signs: Sequence[Any]) -> list[View]:
    return [View(*x[:3]) if type(x) is Layout else View(f"Python {x.__name__}") for x in signs]


@lru_cache(4096)
def _result(formula: Formula, signs: tuple[Any, ...], dtype: str, axes: Shape) -> Layout:
    [shape] = shapes(arrays.bound(formula, dtype), _views(signs), [View(dtype)], axes)
    return Layout.dense(dtype, shape)


@lru_cache(4096)
def _job(formula: Formula, signs: tuple[Any, ...], axes: Shape, in_place: frozenset[int]) -> Job:
    *arguments, result = _views(signs)
    walk = plan(arrays.bound(formula, result.dtype), arguments, [result], axes)
    return Job(walk, tuple(x.offset if type(x) is Layout else 0 for x in signs), in_place)


def _run(
    formula: Formula, arguments: Sequence[Argument], out: Tensor, axes: Shape, same: frozenset[int]
) -> None:
    backend = out.backend
    near = [backend.reach(x) if type(x) is Tensor else x for x in (*arguments, out)]
    if 0 in out.layout.shape:
        return
    if None not in near:
        with suppress(CannotTake):
            found = job(formula, near, axes, same)
            values = [x.buffer if type(x) is Tensor else x for x in near]
            return backend.apply(found, dict(zip(found.names, values, strict=True)))
    _run_in_pieces(formula, arguments, out, axes, same)


def _run_in_pieces(
    formula: Formula, arguments: Sequence[Argument], out: Tensor, axes: Shape, same: frozenset[int]
) -> None:
    """For arrays that span several buffers, or that have more axes than a kernel walks."""
    backend, shape = out.backend, joint(_views(_signs([*arguments, out])))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    nbytes = Layout.dense("float32", shape).nbytes
    cuts = [axis for axis in kept if shape[axis] > 1]

    def each(change: Any) -> list[Argument]:
        return [change(x) if type(x) is Tensor else x for x in arguments]

    def stretched(x: Tensor) -> Tensor:
        return x.view(x.layout.broadcast(shape))

    if cuts and nbytes > backend.largest_array // 16:
        # Most halves lie in one buffer, so that little is left to copy.
        middle = shape[cuts[0]] // 2
        for half in slice(middle), slice(middle, None):
            key = (*[slice(None)] * cuts[0], half)
            parts = each(lambda x, key=key: x.view(stretched(x).layout.select(key)))
            _run(formula, parts, out.view(out.layout.select(key)), axes, same)
    elif nbytes <= backend.largest_array:
        order = [*kept, *axes]
        dense = each(lambda x: x.view(stretched(x).layout.permute(order)).copy())
        target = out.view(out.layout.permute(order))
        result = backend.empty(Layout.dense(*target.layout[:2]))
        _run(formula, dense, result, tuple(range(len(kept), len(shape))), frozenset())
        backend.copy(result, target)
    else:
        # No kernel can reach all of this row. The host gives the same bits.
        result = apply(formula, each(lambda x: x.to(HOST)), out.layout.dtype, axes)
        backend.copy(result.to(backend), out)
