"""Keeps autograd from taking apart the ops that a block defines whole.

Autograd stands above a dispatch mode, and splits a composite op such as `linear` or attention
before the mode sees it, in another way on each device. So a block with gradients catches these ops
higher still, at a dispatch key that is on only for its own thread.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._C import DispatchKey

from .derivatives import DERIVATIVES, KEY, KEY_NAME, for_block, whole
from .rules.table import RULES, Rule
from .threads import open_block

_COMPOSITE = DispatchKey.CompositeImplicitAutograd


@contextmanager
def recording() -> Iterator[None]:
    """Autograd works on this thread, also inside a block that had turned it off."""
    _libraries()
    off = torch.is_inference_mode_enabled()
    with (
        torch._C._IncludeDispatchKeyGuard(KEY),
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, off),
        # With one thread for each device, the order in which gradients add up could be a race.
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield


def composite_ops() -> Iterator[tuple[Any, list[Rule]]]:
    """The ops that have rules and that autograd would take apart, each with those rules."""
    for name in {key.partition(".")[0].removesuffix("_") for key in RULES}:
        for func in _overloads(name) + _overloads(name + "_"):
            rules = RULES.get(f"{name}.{func._overloadname}", []) + RULES.get(name, [])
            if rules and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
                yield func, rules


def _overloads(name: str) -> list[Any]:
    """Those that the dispatcher knows, but for the `out=` forms, which have no gradients."""
    packet = getattr(torch.ops.aten, name, None)
    funcs = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    funcs = [func for func in funcs if torch._C._dispatch_has_kernel(func.name())]
    return [func for func in funcs if not any(x.is_out for x in func._schema.arguments)]


@cache
def _libraries() -> tuple[Any, Any]:
    """They hold the kernels in place."""
    others, ours = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, KEY_NAME)
    ways = {func: partial(_by_parts, func, rules) for func, rules in composite_ops()}
    for func, way in (ways | DERIVATIVES).items():
        ours.impl(func, partial(_catch, func, way), KEY_NAME)
    return others, ours


def _catch(func: Any, way: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if torch.autograd.forward_ad._current_level >= 0:
        raise NotImplementedError("a reproducible() block has no forward-mode derivatives")
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs):
        if (block := open_block()) is None:
            raise RuntimeError("autograd must stay on the thread of its reproducible() block")
        if block.grad:
            result = way(*args, **kwargs)
            if result is NotImplemented:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
            return result
    return whole(func, *args, **kwargs)


def _by_parts(func: Any, rules: list[Rule], /, *args: Any, **kwargs: Any) -> Any:
    """Autograd follows the parts of a composed rule."""
    in_place = func.overloadpacket.__name__.endswith("_")
    for rule in rules:
        if rule.inside:
            given = (args[0].clone(), *args[1:]) if in_place else args
            result = for_block(open_block(), rule.run, *given, **kwargs)
            if result is not NotImplemented:
                return args[0].copy_(result) if in_place else result
    return NotImplemented
