"""Orders a formula's steps into the passes of a kernel over one row. Pure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from .trace import HALVES, STORED, Formula, Only, Value

#: The types of Python's numbers, by the names that they have among a formula's arguments.
SCALARS = {"Python float": "float64", "Python int": "int64", "Python bool": "bool"}


@dataclass(frozen=True, eq=False)
class Step:
    """A Value in its place: one for each element of the row if it `varies`, else one in all."""

    number: int
    op: str
    type: str
    operands: tuple["Step", ...]
    detail: Any
    varies: bool
    #: How many passes over the row must end before it is known.
    depth: int


class Pass(NamedTuple):
    """Steps to take before a loop over the row, steps in it, and its folds."""

    before: list[Step]
    body: list[Step]
    folds: list[Step]


class Place(NamedTuple):
    """An array that a kernel walks. A position is walked like one, but is its own offset."""

    #: A key of `STORED`, or "position".
    dtype: str
    varies: bool
    #: Among the arguments and then the results, or the name of a position.
    source: int | str
    #: What is written to it, if it is a result.
    stored: Step | None = None

    @property
    def itemsize(self) -> int:
        return STORED[self.dtype][0] // 8 if self.dtype in STORED else 1


@dataclass(frozen=True, eq=False)
class Program:
    #: The last one folds nothing, and writes the results.
    passes: list[Pass]
    #: The results come last. A step "load" has the index of its place for a detail.
    places: list[Place]
    #: The argument and the type of each number that is passed. A step "scalar" has such an index.
    scalars: list[tuple[int, str]]

    @property
    def folds(self) -> bool:
        return len(self.passes) > 1

    @property
    def writes_elements(self) -> bool:
        return any(place.stored and place.varies for place in self.places)

    @property
    def shared(self) -> list[Step]:
        """What a row has once, comes of its folds, and is needed for each of its elements."""
        needed = [y for each in self.passes for x in each.body + each.folds for y in x.operands]
        needed += [place.stored for place in self.places if place.stored and place.varies]
        return [x for x in dict.fromkeys(needed) if x.depth and not x.varies]

    @property
    def size(self) -> int:
        """About the steps for each element."""
        return 1 + sum(len(each.body) for each in self.passes)


class Traced(NamedTuple):
    results: tuple[Value, ...]
    #: All that they are made of, each after its operands.
    values: list[Value]

    @property
    def folds(self) -> bool:
        return any(x.op == "fold" for x in self.values)

    @property
    def counts(self) -> bool:
        """Whether it uses an element's position."""
        return any(x.op == "position" for x in self.values)

    @property
    def is_tuple(self) -> bool:
        return type(self.results) is not Only


@lru_cache(4096)
def trace(formula: Formula, arguments: tuple[str, ...]) -> Traced:
    """For a typed formula, and the types of its arguments, from `STORED` or `SCALARS`."""
    given = [
        Value("scalar", SCALARS[kind], detail=at)
        if kind in SCALARS
        else Value("load", STORED[kind][1], detail=at)
        for at, kind in enumerate(arguments)
    ]
    results = formula(*given)
    results = Only([results]) if isinstance(results, Value) else results
    return Traced(results, _needed(results, lambda x: True))


@lru_cache(4096)
def schedule(
    formula: Formula, arguments: tuple[str, ...], results: tuple[str, ...], varying: frozenset[Any]
) -> Program:
    """`varying` has the sources of the places that differ along a row."""
    traced = trace(formula, arguments)
    if len(results) != len(traced.results):
        raise TypeError(f"the formula has {len(traced.results)} results, not {len(results)}")
    places: list[Place] = []
    scalars: list[tuple[int, str]] = []
    steps: dict[Value, Step] = {}
    distinct: dict[Any, Step] = {}
    for x in traced.values:
        operands, op = tuple(steps[y] for y in x.operands), x.op
        detail: Any = None if op == "choose" else x.detail
        if (key := (op, x.type, operands, detail)) not in distinct:
            varies = op != "fold" and any(y.varies for y in operands)
            if op in ("load", "position"):
                varies = detail in varying
                places.append(Place(arguments[detail] if op == "load" else op, varies, detail))
                op, detail = "load", len(places) - 1
            elif op == "scalar":
                scalars.append((detail, x.type))
                detail = len(scalars) - 1
            depth = max((y.depth for y in operands), default=0) + (op == "fold")
            distinct[key] = Step(len(distinct), op, x.type, operands, detail, varies, depth)
        steps[x] = distinct[key]

    ends = []
    for at, (result, dtype) in enumerate(zip(traced.results, results, strict=True), len(arguments)):
        if result.type != STORED[dtype][1]:
            raise TypeError(f"a result of {result.type} cannot be stored as {dtype}")
        ends.append(_stored(steps[result], dtype))
        places.append(Place(dtype, at in varying or ends[-1].varies, at, ends[-1]))
    needed, passes = _needed(ends, lambda x: True), []
    for depth in range(max(x.depth for x in ends) + 1):
        folds = [x for x in needed if x.op == "fold" and x.depth == depth + 1]
        before = [x for x in needed if x.depth == depth and not x.varies and x.op != "fold"]
        body = _needed([x.operands[0] for x in folds] or ends, lambda x: x.varies)
        passes.append(Pass(before, body, folds))
    return Program(passes, places, scalars)


def _stored(x: Step, dtype: str) -> Step:
    """Storing a float rounds it and settles its NaN, so neither need be done before."""
    x = x.operands[0] if x.op == "settle" else x
    return x.operands[0] if x.op == "round" and x.detail == dtype in HALVES else x


_Node = TypeVar("_Node", Value, Step)


def _needed(ends: Iterable[_Node], wanted: Callable[[_Node], bool]) -> list[_Node]:
    """The wanted ones that `ends` are made of, each after its operands."""
    seen: set[_Node] = set()
    waiting = list(ends)
    while waiting:
        if (x := waiting.pop()) not in seen and wanted(x):
            seen.add(x)
            waiting += x.operands
    return sorted(seen, key=lambda x: x.number)
