"""What a block needs to know about each of PyTorch's ops, worked out once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .rules import casts
from .rules.moves import PORTABLE
from .rules.table import RULES, Rule

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_aten = torch.ops.aten
#: The commonest ops that pass through. These take the same arguments, in half the time.
_QUICK = {
    _aten.cat.default: torch.cat,
    _aten.reshape.default: torch.reshape,
    _aten.to.dtype: lambda x, *to: x.to(*to[:3], memory_format=to[3]) if to[3:] else x.to(*to),
    _aten.transpose.int: torch.transpose,
    _aten.unsqueeze.default: torch.unsqueeze,
    _aten.view.default: torch._C.TensorBase.view,
}


@dataclass(frozen=True, slots=True)
class Op:
    func: Any
    #: The same, without a wrapper in Python.
    run: Callable[..., Any]
    #: Without the underscore of an in-place form.
    name: str
    portable: bool
    casting: bool
    #: Whether it writes to its first argument.
    in_place: bool
    composite: bool
    #: The place and the name of each argument that it writes to, and the names of its outputs.
    writes: tuple[tuple[int, str], ...]
    outs: tuple[str, ...]
    #: Each with whether its result must be copied into place.
    rules: tuple[tuple[Rule, bool], ...]

    def targets(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        """The tensors that a call writes to."""
        found: list[Any] = []
        for at, name in self.writes:
            x = args[at] if at < len(args) else kwargs.get(name)
            found += x if isinstance(x, list | tuple) else [x]
        return [x for x in found if isinstance(x, torch.Tensor)]


#: By the id of their `func`, which is quicker to hash than that is.
OPS: dict[int, Op] = {}


def describe(func: Any) -> Op:
    if op := OPS.get(id(func)):
        return op
    name = func.overloadpacket.__name__
    in_place = name.endswith("_") and not name.endswith("__")
    if func.namespace != "aten":
        name = f"{func.namespace}::{name}"
    own = [f"{name}.{func._overloadname}", name] if in_place else []
    name = name.removesuffix("_") if in_place else name
    views = func.is_view or torch.Tag.inplace_view in func.tags
    portable = views or name in PORTABLE or func.namespace in ("prim", "profiler")
    # The op's own answer counts decompositions that exist only in Python, and calling one crashes.
    composite = func.has_kernel_for_dispatch_key(COMPOSITE) and (
        torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE)
    )
    arguments = func._schema.arguments
    writes = [(at, x) for at, x in enumerate(arguments) if x.alias_info and x.alias_info.is_write]
    outs = tuple(x.name for _, x in writes if x.is_out)
    rules = [(rule, False) for key in own for rule in RULES.get(key, ())]
    for key in f"{name}.{func._overloadname}", name:
        rules += [(rule, in_place or bool(outs)) for rule in RULES.get(key, ())]
    op = OPS[id(func)] = Op(
        func=func,
        run=_QUICK.get(func) or (func._op if type(func) is torch._ops.OpOverload else func),
        name=name,
        portable=portable,
        casting=name in casts.CASTING,
        in_place=in_place,
        composite=composite,
        writes=tuple((at, x.name) for at, x in writes),
        outs=outs,
        rules=tuple(rules),
    )
    return op
