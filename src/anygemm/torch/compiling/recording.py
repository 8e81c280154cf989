"""Takes down what a block does: a mode below it sees the ops that its rules leave to PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ...formulas.trace import Formula
from ..running import running
from ..schemas import COMPOSITE, describe
from ..stance import Mode
from .steps import Apply, Buffer, Call, Given, Graph, Step, View

_ALLOCATING = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_MASKS = (torch.bool, torch.uint8)


def is_number(x: Any) -> bool:
    """Dynamo hands a float that may change to the graph as such a tensor."""
    return bool(not x.ndim and x.dtype == torch.float64 and x.is_cpu)


def is_plain(x: Tensor) -> bool:
    """Whether its type, shape and strides say all about it."""
    ordinary = type(x) in (Tensor, torch.nn.Parameter) and x.layout == torch.strided
    return ordinary and not (x.is_complex() or x.is_neg() or x.is_quantized or x.is_nested)


class Recorder(Mode):
    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        #: False once the steps have depended on values, so that other values may need other steps.
        self.repeatable = True
        self._steps: list[Step] = []
        #: By storage: its buffer, and the byte at which that starts.
        self._buffers: WeakKeyDictionary[Any, tuple[Buffer, int]] = WeakKeyDictionary()
        self._untouched: set[Buffer] = set()
        self._given = inputs
        self._inputs = [self._new(x) if isinstance(x, Tensor) else None for x in inputs]

    def graph(self, outputs: Sequence[Any]) -> Graph:
        places = {id(x): at for at, x in reversed([*enumerate([*self._given, *outputs])])}
        described = [
            Given(places[id(x)]) if places[id(x)] < at else self._describe(x)
            for at, x in enumerate(outputs, len(self._given))
        ]
        return Graph(self._inputs, self._steps, described)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        op, kwargs = describe(func), kwargs or {}
        if not self.repeatable or func.namespace == "profiler":
            return func(*args, **kwargs)
        if op.composite:  # Such as `reshape`, which may or may not copy.
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if op.name == "lift_fresh":  # Each call must get its own, since it may be written to.
            return self.call(torch.ops.aten.clone.default, args, {})
        if op.name in _ALLOCATING:
            result = func(*args, **kwargs)
            self._untouched.add(self._new(result))  # type: ignore[arg-type]
            return result
        if torch.Tag.inplace_view in func.tags:
            self.repeatable = self._may_relay(op.name, args[0])
            return func(*args, **kwargs)
        if func.is_view or op.name in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"):
            self.repeatable = all(map(is_plain, tensors(result := func(*args, **kwargs))))
            return result
        if op.name == "_local_scalar_dense" and self._is_guarded(args[0]):
            return func(*args, **kwargs)
        self.repeatable = not _depends_on_values(func, args, kwargs)
        return self.call(func, args, kwargs, op.targets(args, kwargs))

    def call(
        self,
        run: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        written: Sequence[Tensor] = (),
    ) -> Any:
        """Runs it, as one step."""
        given = self._describe(args), {key: self._describe(x) for key, x in kwargs.items()}
        shapes = [x.shape for x in written]
        try:
            running.recorder = None
            with torch._C._DisableTorchDispatch():
                result = run(*args, **kwargs)
        finally:
            running.recorder = self
        if shapes != [x.shape for x in written]:
            self.repeatable = False
        if self.repeatable:
            made = [*map(self._new, tensors(result))]
            self._steps.append(Call(run, *given, made, [self._view(x).buffer for x in written]))
        return result

    def formula(
        self, formula: Formula, arguments: Sequence[Any], results: Sequence[Tensor], axes: Any
    ) -> None:
        """Takes down a formula that has just run."""
        read, before = self._describe(tuple(arguments)), len(self._untouched)
        targets = self._describe(tuple(results))
        fresh = before - len(self._untouched) == len(targets)
        self._steps.append(Apply(formula, read, targets, tuple(axes), fresh))

    def _new(self, x: Tensor) -> Buffer | None:
        """A buffer for it, unless its memory has one."""
        if not is_plain(x):
            self.repeatable = False
            return None
        if (storage := x.untyped_storage()) in self._buffers:
            return None
        buffer = Buffer(x.device, x.dtype, tuple(x.shape), x.stride())
        self._buffers[storage] = buffer, x.storage_offset() * x.itemsize
        return buffer

    def _view(self, x: Tensor) -> View:
        if buffer := self._new(x):
            buffer.constant = x
        buffer, start = self._buffers[x.untyped_storage()]
        self._untouched.discard(buffer)
        offset, rest = divmod(x.storage_offset() * x.itemsize - start, x.itemsize)
        self.repeatable &= not rest
        return View(buffer, x.dtype, tuple(x.shape), x.stride(), offset)

    def _describe(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            self.repeatable &= is_plain(x)
            return self._view(x) if self.repeatable else None
        if isinstance(x, list | tuple):
            return (tuple if isinstance(x, tuple) else list)(map(self._describe, x))
        return x

    def _may_relay(self, name: str, x: Tensor) -> bool:
        """Whether an op that changes a tensor's layout in place leaves no trace that matters."""
        return name not in ("resize", "resize_as", "set") and not any(x is y for y in self._given)

    def _is_guarded(self, x: Tensor) -> bool:
        """The values of such inputs are part of a call's signature."""
        if not is_number(x) or not any(x is y for y in self._given):
            return False
        buffer = self._view(x).buffer
        return not any(buffer in step.written for step in self._steps)


def tensors(result: Any) -> list[Tensor]:
    if isinstance(result, list | tuple):
        return [x for item in result for x in tensors(item)]
    return [result] if isinstance(result, Tensor) else []


def _depends_on_values(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if func is torch.ops.aten.index.Tensor:
        return any(x is not None and x.dtype in _MASKS for x in args[1])
    if torch.Tag.dynamic_output_shape in func.tags:
        return kwargs.get("output_size") is None
    return torch.Tag.data_dependent_output in func.tags
