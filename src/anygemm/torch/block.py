"""`reproducible`: sends each op to its rule, lets it through, takes it apart or refuses it."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.errors import DeviceError
from . import casts
from .rules import INEXACT, PORTABLE, PRODUCTS, RULES
from .scopes import scope
from .weights import Weights

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_PRODUCT_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@contextmanager
def reproducible(mode: str = "exact", *, strict: bool = True) -> Iterator[None]:
    """Run inference with the same bits on the CPU and on CUDA, whatever the batch or the padding.

    It applies to this thread, and turns gradients and autocast off. While it is open, functions
    from `torch.compile` run uncompiled, on every thread.

    Args:
        mode: "exact" or "fixed", for products with weights. Attention is always "exact".
        strict: What to do about an op whose bits are not known to be portable:
            raise NotImplementedError, or if False, warn once and let PyTorch run it.
    """
    if mode not in ("exact", "fixed"):
        raise ValueError(f"mode must be 'exact' or 'fixed', not {mode!r}")
    if not torch.tensor(1e-30, dtype=torch.float32, device="cpu") * 1e-10:
        raise DeviceError(
            "this thread flushes subnormals, which changes bits; "
            "call torch.set_flush_denormal(False)"
        )
    yield from scope(_Block(mode, strict))


class _Op(NamedTuple):
    name: str
    portable: bool
    #: Whether it writes to its first argument.
    in_place: bool
    composite: bool
    #: The place and the name of each argument that it writes to, and the names of its outputs.
    writes: tuple[tuple[int, str], ...]
    outs: tuple[str, ...]


@cache
def _describe(func: Any) -> _Op:
    name = func.overloadpacket.__name__
    in_place = name.endswith("_") and not name.endswith("__")
    name = name.removesuffix("_") if in_place else name
    if func.namespace != "aten":
        name = f"{func.namespace}::{name}"
    views = func.is_view or torch.Tag.inplace_view in func.tags
    portable = views or name in PORTABLE or func.namespace in ("prim", "profiler")
    # The op's own answer counts decompositions that exist only in Python, and calling one crashes.
    composite = func.has_kernel_for_dispatch_key(_COMPOSITE) and (
        torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE)
    )
    arguments = func._schema.arguments
    writes = [(at, x) for at, x in enumerate(arguments) if x.alias_info and x.alias_info.is_write]
    outs = tuple(x.name for _, x in writes if x.is_out)
    return _Op(name, portable, in_place, composite, tuple((at, x.name) for at, x in writes), outs)


class _Block(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, mode: str, strict: bool) -> None:
        super().__init__()
        self.mode = mode
        self._weights = Weights(mode)
        self._strict = strict
        self._warned: set[Any] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        op, kwargs = _describe(func), kwargs or {}
        for at, name in op.writes:
            written = args[at] if at < len(args) else kwargs.get(name)
            for x in written if isinstance(written, list | tuple) else [written]:
                if isinstance(x, torch.Tensor):
                    self._weights.forget(x)
        if op.name in casts.CASTING:
            args = casts.prepare(op.name, args, kwargs)
        if op.portable:
            if op.name == "detach":
                self._weights.lend(args[0])
            if args and isinstance(args[0], torch.nn.Parameter):
                self._weights.notice(args[0])
            return func(*args, **kwargs)

        if rule := self._rule(op, args):
            targets = [args[0]] if op.in_place else [kwargs[name] for name in op.outs]
            keywords = {key: x for key, x in kwargs.items() if key not in op.outs}
            if op.name in ("sum", "mean", "arange", "linspace") and targets:
                keywords["dtype"] = kwargs.get("dtype") or targets[0].dtype
            result = rule(*args, **keywords)
            if result is not NotImplemented:
                if len(targets) > 1:
                    return tuple(map(_deliver, result, targets))
                return _deliver(result, targets[0], op.in_place) if targets else result
        elif op.composite:
            # `with self` does this in Python, where an interrupt could leave the mode on for good.
            try:
                torch._C._push_on_torch_dispatch_stack(self)
                return func._op_dk(_COMPOSITE, *args, **kwargs)
            finally:
                torch._C._pop_torch_dispatch_stack(None)
        elif op.name.startswith("anygemm::") and args[-2] != "fast":
            return func(*args, **kwargs)

        # Each device has a generator of its own, for integers too.
        given = (*args, *kwargs.values())
        if torch.Tag.nondeterministic_seeded in func.tags or _holds(given, _is_float):
            self._object(func, args, self._strict)
        result = func(*args, **kwargs)
        if _holds([result], _is_float):
            self._object(func, args, self._strict)
        elif op.name in INEXACT or _holds((*given, result), lambda x: x.is_quantized):
            # Programs rely on a strict block taking these, so it only warns.
            self._object(func, args, refuse=False)
        return result

    def _rule(self, op: _Op, args: tuple[Any, ...]) -> Callable[..., Any] | None:
        if op.name in PRODUCTS or op.name == "scaled_dot_product_attention":
            # Integers, float64 and the overloads that take an output type have no rule.
            if not all(x is None or getattr(x, "dtype", 0) in _PRODUCT_TYPES for x in args[:3]):
                return lambda *_, **__: NotImplemented
            if op.name in PRODUCTS:
                return partial(PRODUCTS[op.name], self._weights)
        return RULES.get(op.name)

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
