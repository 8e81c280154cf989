"""The rules of a block, by the name of their op in ATen.

A rule takes the op's arguments, and returns NotImplemented for a case that it does not define. The
next rule of that op is then tried. A name such as "add" also serves `add_` and the `out=` forms,
whose result the block copies into place. "add.Tensor" serves one overload, and a rule that is named
"add_" writes the result itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..running import running as running

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    run: Callable[..., Any]
    #: The ops that it calls follow the block's rules in their turn.
    inside: bool


RULES: dict[str, list[Rule]] = {}


def rule(*names: str) -> Callable[[F], F]:
    """Registers a function whose ops are PyTorch's own, so that it answers for their bits."""
    return _register(names, inside=False)


def composed(*names: str) -> Callable[[F], F]:
    """Registers a function that runs in the block, which refuses any part that is not portable."""
    return _register(names, inside=True)


def _register(names: tuple[str, ...], inside: bool) -> Callable[[F], F]:
    def add(run: F) -> F:
        for name in names:
            RULES.setdefault(name, []).append(Rule(run, inside))
        return run

    return add
