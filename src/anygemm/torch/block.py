"""`reproducible`: sends each op to its rule, lets it through, takes it apart or refuses it."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.errors import DeviceError
from .rules import casts
from .rules.moves import INEXACT, PORTABLE
from .rules.table import RULES, Rule, running
from .scopes import scope
from .weights import Weights

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@contextmanager
def reproducible(
    mode: str = "exact", *, strict: bool = True, seed: Any = None, grad: bool = False
) -> Iterator[None]:
    """Run inference with the same bits on the CPU and on CUDA, whatever the batch or the padding.

    It applies to this thread, and turns gradients and autocast off. While it is open, functions
    from `torch.compile` run uncompiled, on every thread.

    Args:
        mode: "exact" or "fixed", for products with weights. Attention is always "exact".
        strict: What to do about an op whose bits are not known to be portable:
            raise NotImplementedError, or if False, warn once and let PyTorch run it.
    """
    if mode not in ("exact", "fixed", "tensor"):
        raise ValueError(f"mode must be 'tensor', 'exact' or 'fixed', not {mode!r}")
    if not torch.tensor(1e-30, dtype=torch.float32, device="cpu") * 1e-10:
        raise DeviceError(
            "this thread flushes subnormals, which changes bits; "
            "call torch.set_flush_denormal(False)"
        )
    yield from scope(Block(mode, strict, seed, grad))


class _Op(NamedTuple):
    name: str
    portable: bool
    #: Whether it writes to its first argument.
    in_place: bool
    composite: bool
    #: The place and the name of each argument that it writes to, and the names of its outputs.
    writes: tuple[tuple[int, str], ...]
    outs: tuple[str, ...]
    #: Each with whether its result must be copied into place.
    rules: tuple[tuple[Rule, bool], ...]


@cache
def _describe(func: Any) -> _Op:
    name = func.overloadpacket.__name__
    in_place = name.endswith("_") and not name.endswith("__")
    if func.namespace != "aten":
        name = f"{func.namespace}::{name}"
    own = [f"{name}.{func._overloadname}", name] if in_place else []
    name = name.removesuffix("_") if in_place else name
    views = func.is_view or torch.Tag.inplace_view in func.tags
    portable = views or name in PORTABLE or func.namespace in ("prim", "profiler")
    # The op's own answer counts decompositions that exist only in Python, and calling one crashes.
    composite = func.has_kernel_for_dispatch_key(_COMPOSITE) and (
        torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE)
    )
    arguments = func._schema.arguments
    writes = [(at, x) for at, x in enumerate(arguments) if x.alias_info and x.alias_info.is_write]
    outs = tuple(x.name for _, x in writes if x.is_out)
    rules = [(rule, False) for key in own for rule in RULES.get(key, ())]
    for key in f"{name}.{func._overloadname}", name:
        rules += [(rule, in_place or bool(outs)) for rule in RULES.get(key, ())]
    places = tuple((at, x.name) for at, x in writes)
    return _Op(name, portable, in_place, composite, places, outs, tuple(rules))


class Block(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, mode: str, strict: bool, seed: Any = None, grad: bool = False) -> None:
        super().__init__()
        self.mode, self.strict, self.seed, self.grad = mode, strict, seed, grad
        self.weights = Weights(mode, grad)
        self._warned: set[Any] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        op, kwargs = _describe(func), kwargs or {}
        for at, name in op.writes:
            written = args[at] if at < len(args) else kwargs.get(name)
            for x in written if isinstance(written, list | tuple) else [written]:
                if isinstance(x, torch.Tensor):
                    self.weights.forget(x)
        if op.name in casts.CASTING:
            args = casts.prepare(op.name, args, kwargs)
        if op.rules and (result := self._follow(op, args, kwargs)) is not NotImplemented:
            return result
        if op.portable:
            if op.name == "detach":
                self.weights.lend(args[0])
            if args and isinstance(args[0], torch.nn.Parameter):
                self.weights.notice(args[0])
            return func(*args, **kwargs)
        if op.composite and not op.rules:
            return self.inside(func._op_dk, _COMPOSITE, *args, **kwargs)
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

    def _follow(self, op: _Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of the first rule that defines this case."""
        keywords = kwargs
        if op.outs:
            keywords = {key: x for key, x in kwargs.items() if key not in op.outs}
            if op.name in ("sum", "mean", "arange", "linspace"):
                keywords["dtype"] = kwargs.get("dtype") or kwargs[op.outs[0]].dtype
        before = running.block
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
        types = sorted({str(x.dtype) for x in args if isinstance(x, torch.Tensor)})
        what = f"{func}{' on ' if types else ''}{' and '.join(types)}"
        message = f"{what} is not known to give the same bits on every device"
        if refuse:
            raise NotImplementedError(f"{message}; move it out of the block, or pass strict=False")
        if func not in self._warned:
            self._warned.add(func)
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _deliver(result: torch.Tensor, target: torch.Tensor, in_place: bool = False) -> torch.Tensor:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"a result of {result.dtype} cannot be written to {target.dtype}")
    result = casts.toward(target.dtype, result)
    return (target if in_place else target.resize_(result.shape)).copy_(result)


def _is_float(x: torch.Tensor) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def _holds(values: Iterable[Any], test: Callable[[torch.Tensor], bool]) -> bool:
    return any(
        test(x) if isinstance(x, torch.Tensor) else isinstance(x, list | tuple) and _holds(x, test)
        for x in values
    )
