"""How a formula walks over the rows of its arrays, on any device. Pure."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

from ..core.layout import Shape, joint_shape, merge_axes
from .program import Program, schedule, trace
from .trace import Formula, to_float32

#: An axis that is shorter is not worth filling vectors from.
_SHORT = 8
#: How a scalar lies in its word of 8 bytes.
CODES = {"float64": "d", "float32": "f4x", "int64": "q", "bool": "q"}


class View(NamedTuple):
    """An array without its address. A scalar has a key of `SCALARS` for a type, and no axis."""

    dtype: str
    shape: Shape = ()
    strides: Shape = ()


class Axis(NamedTuple):
    size: int
    #: In elements, for each of the Program's places.
    strides: Shape


class Rows(NamedTuple):
    """A kernel's work. If nothing is folded, each element counts as a row."""

    program: Program
    #: The axes that find a row, and those along it, the fastest last. Neither list is empty.
    outer: list[Axis]
    inner: list[Axis]
    #: Neighbours in memory are in different rows, so a vector is to hold one element of each.
    across: bool

    @property
    def height(self) -> int:
        return math.prod(axis.size for axis in self.outer)

    @property
    def length(self) -> int:
        return math.prod(axis.size for axis in self.inner)


@dataclass(frozen=True, eq=False)
class Job:
    """Rows in a back end's own buffers, with one result. Back ends keep what they prepare by it."""

    rows: Rows
    #: For each argument and then the result: its first element's place in its buffer.
    offsets: Shape
    #: The arguments that are the very view that the result is.
    in_place: frozenset[int]

    @property
    def names(self) -> tuple[str, ...]:
        """Those by which the arguments and the result are given."""
        return *map(str, range(len(self.offsets) - 1)), "out"

    def shifts(self) -> dict[int, int]:
        """For each array that is used, its offset in bytes."""
        arrays = ((x.source, x.itemsize) for x in self.rows.program.places)
        return {at: self.offsets[at] * size for at, size in arrays if isinstance(at, int)}

    def numbers(self, values: Mapping[str, Any]) -> list[tuple[float, str]]:
        """Each scalar of the program, with its type."""
        given = ((values[str(at)], type) for at, type in self.rows.program.scalars)
        return [(to_float32(x) if type == "float32" else x, type) for x, type in given]


def row_major(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(max(x, 1) for x in shape[axis + 1 :]) for axis in range(len(shape)))


def dense_like(shape: Shape, strides: Shape) -> Shape:
    """Strides that leave no gap, in the order of those. An axis that they do not order stays."""
    moving = [axis for axis, stride in enumerate(strides) if stride and shape[axis] > 1]
    places = dict(zip(moving, sorted(moving, key=lambda axis: -strides[axis]), strict=True))
    order = [places.get(axis, axis) for axis in range(len(shape))]
    dense = row_major([shape[axis] for axis in order])
    return tuple(dense[order.index(axis)] for axis in range(len(shape)))


def joint(views: Sequence[View]) -> Shape:
    shapes = [x.shape for x in views]
    if (shape := joint_shape(*shapes)) is None:
        raise ValueError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast together")
    return shape


def _folded(axes: Sequence[int], ndim: int) -> set[int]:
    if not all(-max(ndim, 1) <= axis < max(ndim, 1) for axis in axes):
        raise IndexError(f"the axes {tuple(axes)} are out of range for {ndim} dimensions")
    return {axis % ndim for axis in axes} if ndim else set()


def _padded(shape: Shape, ndim: int, filler: int) -> Shape:
    return (filler,) * (ndim - len(shape)) + tuple(shape)


def _varying(views: Sequence[View], shape: Shape, axes: set[int]) -> set[Any]:
    """The indices of those that have more than one value along a row."""
    sizes = (_padded(x.shape, len(shape), 1) for x in views)
    return {at for at, x in enumerate(sizes) if any(x[axis] != 1 for axis in axes)}


def _schedule(
    formula: Formula, arguments: Sequence[View], results: Sequence[View], varying: set[Any]
) -> Program:
    kinds, types = (tuple(x.dtype for x in views) for views in (arguments, results))
    if not trace(formula, kinds).folds:
        varying = {*range(len(kinds) + len(types)), "row"}
    return schedule(formula, kinds, types, frozenset({*varying, "column"}))


def shapes(
    formula: Formula, arguments: Sequence[View], results: Sequence[View], axes: Sequence[int]
) -> list[Shape]:
    """Those of the results. The shapes that they come with only join the broadcast."""
    shape = joint((*arguments, *results))
    folded = _folded(axes, len(shape))
    program = _schedule(formula, arguments, results, _varying(arguments, shape, folded))
    each_row = tuple(1 if axis in folded else size for axis, size in enumerate(shape))
    return [shape if place.varies else each_row for place in program.places if place.stored]


def plan(
    formula: Formula, arguments: Sequence[View], results: Sequence[View], axes: Sequence[int]
) -> Rows:
    """For a typed formula. The arrays broadcast, and a row lies along `axes`."""
    views = [*arguments, *results]
    shape = joint(views)
    folded = _folded(axes, len(shape))
    program = _schedule(formula, arguments, results, _varying(views, shape, folded))
    kept = set(range(len(shape))) - folded

    def strides(source: int | str) -> Shape:
        if isinstance(source, str):
            counted = folded if source == "column" else kept
            sizes = tuple(size if axis in counted else 1 for axis, size in enumerate(shape))
            steps = row_major(sizes)
        else:
            _, sizes, steps = views[source]
        return _padded(
            tuple(y * (x != 1) for x, y in zip(sizes, steps, strict=True)), len(shape), 0
        )

    walked = [strides(place.source) for place in program.places]
    # No fold depends on its order, so the axes go as the largest array lies in memory. Where
    # several are as large, a fold follows its first argument and anything else its last result.
    arrays = [
        x for x, place in zip(walked, program.places, strict=True) if place.dtype != "position"
    ]
    leader = max(
        arrays if program.folds else arrays[::-1],
        key=lambda x: math.prod(size for size, stride in zip(shape, x, strict=True) if stride),
    )

    def merged(which: set[int]) -> list[Axis]:
        order = sorted(which, key=lambda axis: -abs(leader[axis] or math.inf))
        sizes = tuple(shape[axis] for axis in order)
        found = merge_axes(sizes, [tuple(x[axis] for axis in order) for x in walked])
        if not found or 0 in sizes:
            found = [(math.prod(sizes), (0,) * len(walked))]
        return [Axis(*axis) for axis in found]

    if not program.folds:
        return Rows(program, merged(kept | folded), merged(set()), True)
    outer, inner = merged(kept), merged(folded)
    down, along = (abs(x[-1].strides[walked.index(leader)]) or math.inf for x in (outer, inner))
    is_better = down < along or inner[-1].size < _SHORT
    return Rows(program, outer, inner, is_better and outer[-1].size >= min(_SHORT, inner[-1].size))


class Words:
    """Packs what changes from call to call: the address of each array, and then the scalars.

    It takes a value for each of a formula's arguments, and then one for each result.
    """

    def __init__(self, program: Program) -> None:
        #: Which of the values are addresses.
        self.arrays = [x.source for x in program.places if isinstance(x.source, int)]
        self._types = ["address"] * len(self.arrays) + [type for _, type in program.scalars]
        sources = self.arrays + [at for at, _ in program.scalars]
        self.pick: Callable[[Sequence[Any]], Sequence[Any]] = (
            itemgetter(*sources) if sources[1:] else itemgetter(slice(sources[0], sources[0] + 1))
        )
        self.layout = struct.Struct("=" + "".join(CODES.get(type, "Q") for type in self._types))

    def in_range(self, values: Sequence[Any]) -> list[Any]:
        """`pick`, for values that `layout` refuses. Floats overflow to Inf, and integers wrap."""
        fitted = []
        for x, type in zip(self.pick(values), self._types, strict=True):
            if type == "int64":
                fitted.append((x + 2**63) % 2**64 - 2**63)
            else:
                fitted.append(to_float32(x) if type == "float32" else x)
        return fitted
