"""What the back end needs of a mode."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ...core.backend import Tensor
from ...core.problem import Problem

#: Computes one Problem, from its buffers by role.
Prepared = Callable[[Mapping[str, Any]], None]


class Mode(NamedTuple):
    #: Does all the work that needs no buffer.
    prepare: Callable[[Problem], Prepared]
    #: One line on how the product would run. It compiles nothing.
    explain: Callable[[Problem], str]
    #: Lays out a weight that is not empty.
    pack: Callable[[Tensor], Tensor] = Tensor.copy


def at_each_call(
    run: Callable[[Problem, Mapping[str, Any]], None],
) -> Callable[[Problem], Prepared]:
    """The `prepare` of a mode that does nothing beforehand."""
    return lambda problem: partial(run, problem)
