"""A recorded graph: steps that read and write views of buffers. Taking a view is no step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ...core.layout import Shape
from ...formulas.trace import Formula


@dataclass(eq=False)
class Buffer:
    """The memory of a tensor, which has this type and layout. Its views count from that tensor."""

    device: torch.device
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    #: A tensor that is the same at every call.
    constant: torch.Tensor | None = None

    @property
    def whole(self) -> "View":
        return View(self, self.dtype, self.shape, self.strides, 0)


class View(NamedTuple):
    buffer: Buffer
    dtype: torch.dtype
    shape: Shape
    #: These count elements.
    strides: Shape
    offset: int

    def expand(self, shape: Shape) -> "View":
        own = [
            step if size != 1 else 0 for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(own)) + tuple(own))

    def narrow(self, axis: int, start: int, size: int) -> "View":
        shape = list(self.shape)
        shape[axis] = size
        return self._replace(shape=tuple(shape), offset=self.offset + start * self.strides[axis])

    def covers(self) -> bool:
        """Whether it holds each element of a new buffer once."""
        step = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1 and stride != step:
                return False
            step *= size
        return not self.offset and step == math.prod(self.buffer.shape)


@dataclass(eq=False)
class Call:
    """One of PyTorch's ops, or a primitive of ours, with a View for each tensor."""

    run: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: For each tensor that it returns, its buffer if that is new.
    made: list[Buffer | None]
    written: list[Buffer]

    @property
    def read(self) -> list[Buffer]:
        return [x.buffer for x in views((self.args, tuple(self.kwargs.values())))]


@dataclass(eq=False)
class Apply:
    """A typed formula, on views and Python numbers."""

    formula: Formula
    arguments: tuple[Any, ...]
    results: tuple[View, ...]
    axes: tuple[int, ...] = (-1,)
    #: Nothing has used the buffers of its results yet.
    fresh: bool = True

    @property
    def written(self) -> list[Buffer]:
        return [] if self.fresh else [x.buffer for x in self.results]

    @property
    def read(self) -> list[Buffer]:
        return [x.buffer for x in views(self.arguments)] + self.written


Step = Call | Apply


class Graph(NamedTuple):
    #: For each input, its buffer, unless it is no tensor or an earlier input has that memory.
    inputs: list[Buffer | None]
    steps: list[Step]
    #: Views, other values, and `Given`s.
    outputs: list[Any]


class Given(NamedTuple):
    """An output that is the very object of an input, or of an earlier output."""

    #: Among the inputs and then the outputs.
    place: int


def views(x: Any) -> Iterator[View]:
    if isinstance(x, View):
        yield x
    elif isinstance(x, list | tuple):
        for item in x:
            yield from views(item)
