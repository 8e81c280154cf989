"""`reproducible`: sends each op to its rule, lets it through, takes it apart or refuses it."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..core.errors import DeviceError
from .rules import casts
from .rules.moves import INEXACT
from .running import running
from .schemas import COMPOSITE, OPS, Op, describe
from .scopes import scope
from .stance import Mode
from .weights import Weights

_TINY = sys.float_info.min
_META = torch.device("meta")
#: Ops whose `out` gives the type in which they compute.
_TYPED_BY_OUT = ("sum", "mean", "nansum", "prod", "cumsum", "cumprod", "linspace")


@contextmanager
def reproducible(
    mode: str = "exact", *, strict: bool = True, seed: Any = None, grad: bool = False
) -> Iterator[None]:
    """Run a model with the same bits on the CPU and on CUDA, whatever the batch or the padding.

    It applies to this thread, where it turns autocast off, and where functions from
    `torch.compile` run uncompiled.

    Args:
        mode: "tensor", "exact" or "fixed", for products with weights. "tensor" also has fused
            attention and float32 formulas, and is the one for 16-bit models.
        strict: What to do about an op whose bits are not known to be portable:
            raise NotImplementedError, or if False, warn once and let PyTorch run it.
        seed: An integer that starts the block's random numbers, or a list with one for each index
            of axis 0. Without it, PyTorch's CPU generator gives one.
        grad: Whether autograd stays on, with the backward pass under the same promise.
    """
    if mode not in ("exact", "fixed", "tensor"):
        raise ValueError(f"mode must be 'tensor', 'exact' or 'fixed', not {mode!r}")
    check_thread()
    yield from scope(Block(mode, strict, seed, grad))


def check_thread() -> None:
    if not _TINY * 0.5:
        raise DeviceError(
            "this thread flushes subnormals, which changes bits; "
            "call torch.set_flush_denormal(False)"
        )


class Block(Mode):
    def __init__(self, mode: str, strict: bool, seed: Any = None, grad: bool = False) -> None:
        super().__init__()
        self.mode, self.strict, self.seed, self.grad = mode, strict, seed, grad
        self.weights = Weights(mode, grad)
        self._warned: set[Any] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        op, kwargs = OPS.get(id(func)) or describe(func), kwargs or {}
        if op.writes and self.weights.has_copies:
            for x in op.targets(args, kwargs):
                self.weights.forget(x)
        if op.casting:
            args = casts.prepare(op.name, args, kwargs)
        if op.rules and (result := self._follow(op, args, kwargs)) is not NotImplemented:
            return result
        if op.portable:
            if op.name == "detach":
                self.weights.lend(args[0])
            if args and type(args[0]) is not Tensor and isinstance(args[0], Parameter):
                self.weights.notice(args[0])
            return op.run(*args, **kwargs)
        if _is_not_ours(self, running.block, args, kwargs):
            return func(*args, **kwargs)
        if op.composite and not op.rules:
            return self.inside(func._op_dk, COMPOSITE, *args, **kwargs)
        # Our own ops have their mode as the last argument but one.
        if op.name.startswith("anygemm::") and args[-2] != "fast":
            return func(*args, **kwargs)

        # Each device has a generator of its own, for integers too.
        given = (*args, *kwargs.values())
        if torch.Tag.nondeterministic_seeded in func.tags or _holds(given, _is_float):
            self._object(func, args, self.strict)
        result = func(*args, **kwargs)
        if _holds([result], _is_float):
            self._object(func, args, self.strict)
        elif op.name in INEXACT or _holds((*given, result), lambda x: x.is_quantized):
            # Programs rely on a strict block taking these, so it only warns.
            self._object(func, args, refuse=False)
        return result

    def inside(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function from within a rule, so that its ops follow the block's rules."""
        # `with self` does this in Python, where an interrupt could leave the mode on for good.
        try:
            torch._C._push_on_torch_dispatch_stack(self)
            return run(*args, **kwargs)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def _follow(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of the first rule that defines this case."""
        if _is_not_ours(self, before := running.block, args, kwargs):
            return NotImplemented
        keywords = _without_outs(op, args, kwargs) if op.outs else kwargs
        try:
            running.block = self
            for (run, inside), delivers in op.rules:
                result = self.inside(run, *args, **keywords) if inside else run(*args, **keywords)
                if result is NotImplemented:
                    continue
                if not delivers:
                    return result
                if op.in_place:
                    return _deliver(result, args[0], in_place=True)
                targets = [kwargs[name] for name in op.outs]
                if len(targets) > 1:
                    return tuple(map(_deliver, result, targets))
                return _deliver(result, targets[0])
        finally:
            running.block = before
        return NotImplemented

    def _object(self, func: Any, args: tuple[Any, ...], refuse: bool) -> None:
        types = sorted({str(x.dtype) for x in args if isinstance(x, Tensor)})
        what = f"{func}{' on ' if types else ''}{' and '.join(types)}"
        message = f"{what} is not known to give the same bits on every device"
        if refuse:
            raise NotImplementedError(f"{message}; move it out of the block, or pass strict=False")
        if func not in self._warned:
            self._warned.add(func)
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _is_not_ours(block: Block, busy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """An op has no bits on the meta device, and the rule of an inner block answers for its own."""
    if busy is not None and busy is not block:
        return True
    for x in args:
        if isinstance(x, Tensor):
            return bool(x.is_meta)
    return bool(kwargs.get("device") == _META)


def _without_outs(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    keywords, out = {key: x for key, x in kwargs.items() if key not in op.outs}, kwargs[op.outs[0]]
    if not _holds(args, lambda _: True):  # It makes a tensor from numbers.
        return keywords | {"dtype": out.dtype, "device": out.device}
    if op.name in _TYPED_BY_OUT:
        keywords["dtype"] = kwargs.get("dtype") or out.dtype
    return keywords


def _deliver(result: Tensor, target: Tensor, in_place: bool = False) -> Tensor:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"a result of {result.dtype} cannot be written to {target.dtype}")
    result = casts.toward(target.dtype, result)
    return (target if in_place else target.resize_(result.shape)).copy_(result)


def _is_float(x: Tensor) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def _holds(values: Iterable[Any], test: Callable[[Tensor], bool]) -> bool:
    return any(
        test(x) if isinstance(x, Tensor) else isinstance(x, list | tuple) and _holds(x, test)
        for x in values
    )
