"""Joins elementwise and row steps into kernels. Each keeps its own rounding, so no bit changes.

A node is put off until something else needs its result. The kernel that then computes it takes in
the nodes that it reads, and also writes those of their results that are wanted later.
"""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch

from ...formulas.trace import Formula, Value, typed
from .. import attention
from .nodes import Node, follow, node_of, position
from .steps import Apply, Buffer, Call, Graph, Step, View, views

#: Bounds on the nodes and arguments of a kernel, and on the length of a chain that is put off.
_MOST_NODES, _MOST_ARGUMENTS, _LONGEST = 48, 12, 24

#: Where a value is found: an argument as (-1, its place), or (a node's place, which result).
Place = tuple[int, int]


def fuse(graph: Graph) -> Graph:
    return graph._replace(steps=_Schedule(graph).steps)


class _Schedule:
    def __init__(self, graph: Graph) -> None:
        self.steps: list[Step] = []
        #: The nodes that are put off, by the buffers that they make, and the length of their chain.
        self.waiting: dict[Buffer, Node] = {}
        self._lengths: dict[Buffer, int] = {}
        self._ahead = set(graph.steps)
        self._outputs = [x.buffer for x in views(graph.outputs)]
        self._readers: dict[Buffer, list[Step]] = defaultdict(list)
        self._nodes = {step: node_of(step) for step in graph.steps}
        for step in graph.steps:
            for buffer in step.read:
                self._readers[buffer].append(step)
        for step in graph.steps:
            if node := self._nodes[step]:
                self._put_off(node)
            else:
                self._keep(step)
        for buffer in self._outputs:
            self.compute(buffer)

    def compute(self, buffer: Buffer) -> None:
        """Sees to it that the buffer holds its values by the end of the steps so far."""
        if not (node := self.waiting.get(buffer)):
            return
        try:
            kernel = _Kernel(self, node)
        except _Cut as cut:
            kernel = _Kernel(self, node, *cut.args)
        self._done(node)
        if len({it.step for it, _ in kernel.taken}) < 2:
            for source in node.step.read:
                self.compute(source)
            self.steps.append(node.step)
            return
        # From the last to the first, since a node that is done no longer wants those that it reads.
        for other, (target, place) in reversed(kernel.taken):
            alone = len(other.results) == 1 and target.buffer in self.waiting
            if alone and target.covers() and self._is_wanted(target.buffer, set()):
                kernel.results[target] = place
                self._done(other)
        self.steps.append(kernel.step())

    def is_cheap(self, node: Node) -> bool:
        """Whether to compute it again wherever it is broadcast, which saves a launch."""
        return isinstance(node.step, Call) and len(self._readers[node.results[0].buffer]) == 1

    def _put_off(self, node: Node) -> None:
        self._ahead.remove(node.step)
        length = 1 + max((self._lengths.get(x, 0) for x in node.step.read), default=0)
        for x in node.results:
            self.waiting[x.buffer], self._lengths[x.buffer] = node, length
        if length > _LONGEST:
            self.compute(node.results[0].buffer)

    def _keep(self, step: Step) -> None:
        kept = self._with_shared_heads(step)
        for buffer in kept.read:
            self.compute(buffer)
        self._ahead.remove(step)
        # What waits to read a buffer must do so before that is overwritten.
        for buffer in step.written:
            for reader in reversed(self._readers[buffer]):
                for x in self._waiting_results(reader):
                    if self._is_wanted(x, set()):
                        self.compute(x)
        self.steps.append(kept)

    def _done(self, node: Node) -> None:
        for x in node.results:
            self.waiting.pop(x.buffer, None)
            self._lengths.pop(x.buffer, None)

    def _waiting_results(self, step: Step) -> list[Buffer]:
        node = self._nodes[step]
        return [x.buffer for x in node.results if x.buffer in self.waiting] if node else []

    def _is_wanted(self, buffer: Buffer, seen: set[Buffer]) -> bool:
        if buffer in seen:
            return False
        seen.add(buffer)
        return buffer in self._outputs or any(
            step in self._ahead
            or any(self._is_wanted(x, seen) for x in self._waiting_results(step))
            for step in self._readers[buffer]
        )

    def _with_shared_heads(self, step: Step) -> Step:
        """Models repeat the heads of keys and values for attention, which can share them itself."""
        if not isinstance(step, Call) or step.run is not attention.fused.__wrapped__:  # type: ignore[attr-defined]
            return step
        query, *pair = step.args[:3]
        key, value = map(self._unrepeated, pair)
        if not key or not value or not query.shape[1] == pair[0].shape[1] == pair[1].shape[1]:
            return step
        return replace(step, args=(query, key, value, *step.args[3:]))

    def _unrepeated(self, x: View) -> View | None:
        node = self.waiting.get(x.buffer)
        if not node or getattr(node.step, "run", None) is not torch.ops.aten.clone.default:
            return None
        if len(x.shape) != 4 or len(node.shape) != 5 or x.dtype != x.buffer.dtype:
            return None
        (batch, heads, *rest), (outer, head, *inner), repeats = x.shape, x.strides, node.shape[2]
        if heads % repeats:
            return None
        grouped = x._replace(
            shape=(batch, heads // repeats, repeats, *rest),
            strides=(outer, head * repeats, head, *inner),
        )
        found = follow(node.results[0], grouped, node.arguments)
        if not found or found[0].strides[2]:
            return None
        shape, strides = (y[:2] + y[3:] for y in (found[0].shape, found[0].strides))
        return found[0]._replace(shape=shape, strides=strides)


class _Cut(Exception):
    """A kernel reads across the parts of a `cat`: along which of its axes, and how many."""


class _Kernel:
    """Computes a node, or equal parts of it side by side, with all that can be taken in."""

    def __init__(self, schedule: _Schedule, root: Node, axis: int = 0, parts: int = 1) -> None:
        self._schedule = schedule
        self._may_cut = parts == 1 and not root.folds
        self._arguments: list[Any] = []
        self._calls: list[tuple[Formula, tuple[Place, ...]]] = []
        self._known: dict[View, Place] = {}
        #: Each node that it computes, with the view of its result and the place of the value.
        self.taken: list[tuple[Node, tuple[View, Place]]] = []
        self.results: dict[View, Place] = {}
        size = root.shape[axis] // parts
        for part in range(parts):
            targets = [x.narrow(axis, part * size, size) if parts > 1 else x for x in root.results]
            if root.formula:
                arguments = [
                    x.narrow(axis, part * size, size) if isinstance(x, View) else x
                    for x in root.arguments
                ]
                call = self._call(root.formula, arguments)
                self.results |= {x: (call, at) for at, x in enumerate(targets)}
                self.taken.append((root, (targets[0], (call, 0))))
            elif place := self._take(root, targets[0]):
                self.results[targets[0]] = place
                self.taken.append((root, (targets[0], place)))
            else:
                self.taken.clear()
                return

    def step(self) -> Apply:
        formula = _composed(tuple(self._calls), tuple(self.results.values()))
        return Apply(formula, tuple(self._arguments), tuple(self.results))

    def _call(self, formula: Formula, arguments: list[Any]) -> int:
        places = [self._read(x) if isinstance(x, View) else self._argument(x) for x in arguments]
        self._calls.append((formula, tuple(places)))
        return len(self._calls) - 1

    def _argument(self, x: Any) -> Place:
        self._arguments.append(x)
        return -1, len(self._arguments) - 1

    def _read(self, x: View) -> Place:
        x = x.expand(x.shape)
        if x not in self._known:
            node = self._schedule.waiting.get(x.buffer)
            has_room = len(self._calls) < _MOST_NODES and len(self._arguments) < _MOST_ARGUMENTS
            if node and has_room and x.dtype == x.buffer.dtype and (place := self._take(node, x)):
                self.taken.append((node, (x, place)))
            else:
                self._schedule.compute(x.buffer)
                place = self._argument(x)
            self._known[x] = place
        return self._known[x]

    def _take(self, node: Node, x: View) -> Place | None:
        """Computes the elements of x here, if that can be done."""
        which = [y.buffer for y in node.results].index(x.buffer)
        if not node.formula:
            return self._part(node, x)
        # What is the same along a row is computed once for it.
        repeated = any(
            size > 1 and not step for size, step in zip(x.shape[:-1], x.strides[:-1], strict=True)
        )
        if repeated and not self._schedule.is_cheap(node):
            return None
        made, sources = node.results[which], [*views(node.arguments)]
        found = _rows(node, made, x, sources) if node.folds else follow(made, x, sources)
        if found is None:
            return None
        arguments = [found.pop(0) if isinstance(y, View) else y for y in node.arguments]
        return self._call(node.formula, arguments), which

    def _part(self, node: Node, x: View) -> Place | None:
        made, parts = node.results[0], node.arguments
        if not (found := follow(made, x, [position(made, node.axis)])):
            return None
        first, steps, size = found[0].offset, found[0].strides, parts[0].shape[node.axis]
        last = first + sum(step * (count - 1) for step, count in zip(steps, x.shape, strict=True))
        if (at := first // size) == last // size:
            part = parts[at].narrow(node.axis, -at * size, made.shape[node.axis])
            found = follow(made, x, [part])
            return self._read(found[0]) if found else None
        if self._may_cut and sum(steps) == 1 and (first, last + 1) == (0, size * len(parts)):
            raise _Cut(steps.index(1), len(parts))
        return None


def _rows(node: Node, made: View, x: View, sources: list[View]) -> list[View] | None:
    """`follow` for a node that folds, whose rows must be the very rows of the kernel."""
    length, last = node.shape[-1], len(node.shape) - 1
    if x.shape[-1] != length:
        return None
    if made.shape[-1] == length:
        found = follow(made, x, [position(made, last), *sources])
        if not found or found[0] != position(found[0], len(x.shape) - 1).expand(x.shape):
            return None
        return found[1:]
    found = None if x.strides[-1] else follow(made, x, [y.narrow(last, 0, 1) for y in sources])
    return found and [
        y._replace(strides=(*y.strides[:-1], source.strides[-1]))
        for y, source in zip(found, sources, strict=True)
    ]


@lru_cache(4096)
def _composed(
    calls: tuple[tuple[Formula, tuple[Place, ...]], ...], results: tuple[Place, ...]
) -> Formula:
    """Layers that are alike get the same function, and so the same kernel."""

    @typed
    def formula(*arguments: Value) -> tuple[Value, ...]:
        values = {-1: arguments}
        for at, (part, places) in enumerate(calls):
            values[at] = part(*(values[call][which] for call, which in places))
        return tuple(values[call][which] for call, which in results)

    return formula
