"""Runs a recorded graph. All that depends only on layouts is done once, here."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from .. import rows
from .recording import tensors
from .steps import Apply, Buffer, Call, Given, Graph, View, views

#: The tensor of each buffer that is in use.
Memory = dict[Buffer, Tensor]
Action = Callable[[Memory], None]


class Program:
    def __init__(self, graph: Graph) -> None:
        self._inputs = [(at, buffer) for at, buffer in enumerate(graph.inputs) if buffer]
        self._outputs = [x if isinstance(x, Given) else _getter(x) for x in graph.outputs]
        self._actions: list[Action] = []
        # The last step to use each buffer, where None stands for the caller.
        last: dict[Buffer, Any] = {}
        present = {buffer for _, buffer in self._inputs}
        for step in graph.steps:
            last |= dict.fromkeys(_used(step) + _made(step), step)
        last |= {x.buffer: None for x in views(graph.outputs)}
        self._constants = {x: x.constant for x in last if x.constant is not None}
        present |= self._constants.keys()
        for step in graph.steps:
            self._allocate(_used(step), present)
            present.update(_made(step))
            self._actions.append(_launch(step) if isinstance(step, Apply) else _call(step))
            if ended := [x for x in {*_used(step), *_made(step)} if last[x] is step]:
                self._actions.append(partial(_free, ended))
        self._allocate([x.buffer for x in views(graph.outputs)], present)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        memory = self._constants | {buffer: inputs[at] for at, buffer in self._inputs}
        values = list(inputs)
        with torch.no_grad():
            for action in self._actions:
                action(memory)
            for output in self._outputs:
                values.append(values[output.place] if isinstance(output, Given) else output(memory))
        return values[len(inputs) :]

    def _allocate(self, needed: list[Buffer], present: set[Buffer]) -> None:
        for buffer in needed:
            if buffer not in present:
                present.add(buffer)
                self._actions.append(partial(_empty, buffer))


def _used(step: Call | Apply) -> list[Buffer]:
    return step.read + ([x.buffer for x in step.results] if isinstance(step, Apply) else [])


def _made(step: Call | Apply) -> list[Buffer]:
    return [x for x in step.made if x] if isinstance(step, Call) else []


def _empty(x: Buffer, memory: Memory) -> None:
    memory[x] = torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device=x.device)


def _free(buffers: list[Buffer], memory: Memory) -> None:
    for buffer in buffers:
        del memory[buffer]


def _launch(step: Apply) -> Action:
    def layout(x: Any) -> Any:
        return (x.dtype, x.shape, x.strides) if isinstance(x, View) else type(x)

    arguments, results = (tuple(map(layout, each)) for each in (step.arguments, step.results))
    run = rows.prepare(step.formula, arguments, results, step.results[0].buffer.device, step.axes)
    places = [
        (x.buffer, x.offset * x.dtype.itemsize) if isinstance(x, View) else (None, x)
        for x in (*step.arguments, *step.results)
    ]
    return lambda memory: run(*[memory[x].data_ptr() + at if x else at for x, at in places])


def _call(step: Call) -> Action:
    run, made = step.run, step.made
    args = [*map(_getter, step.args)]
    given = {key: _getter(x) for key, x in step.kwargs.items() if any(views(x))}
    settled = {key: x for key, x in step.kwargs.items() if key not in given}

    def action(memory: Memory) -> None:
        kwargs = settled | {key: get(memory) for key, get in given.items()} if given else settled
        result = run(*[get(memory) for get in args], **kwargs)
        for buffer, x in zip(made, tensors(result), strict=True):
            if buffer:
                memory[buffer] = x

    return action


def _getter(x: Any) -> Callable[[Memory], Any]:
    if isinstance(x, View):
        return itemgetter(x.buffer) if x == x.buffer.whole else partial(_tensor, x)
    if any(views(x)):
        items = [*map(_getter, x)]
        return lambda memory: [get(memory) for get in items]
    return lambda _: x


def _tensor(x: View, memory: Memory) -> Tensor:
    base = memory[x.buffer]
    if x.dtype is base.dtype:
        return base.as_strided(x.shape, x.strides, base.storage_offset() + x.offset)
    offset = base.storage_offset() * base.itemsize // x.dtype.itemsize + x.offset
    return base.new_empty(0, dtype=x.dtype).set_(base.untyped_storage(), offset, x.shape, x.strides)
