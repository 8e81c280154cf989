"""Runs a checked operation between products. A repeated one finds its launches with one lookup.

As in `shortcuts`, a key is learnt only from a call that passed every check, and that ran whole with
each array where it lay. All of them were then Arrays, so no setting has a say in the device, and
nothing is streamed, so no limit on memory changes the plan.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..core import interrupts
from ..core.backend import CannotTake, Tensor, known
from ..core.layout import Layout, Shape
from ..formulas.trace import Formula
from . import rows
from .operands import Resident
from .shortcuts import remember
from .signs import of_resident


class Operation(NamedTuple):
    """What `rows.apply` or `rows.write` is to be given, all on one device."""

    formula: Formula
    arguments: Sequence[rows.Argument]
    dtype: str
    axes: Shape = ()
    #: The result's, if it is to lose the axes that were folded.
    shape: Shape | None = None
    out: Tensor | None = None
    to_host: bool = False


def perform(check: Callable[..., Operation], *given: Any, writes: bool = False) -> Any:
    """Returns a Tensor or a NumPy array. If it `writes`, the last of `given` gets the result."""
    key: Hashable = (check, *map(_sign, given), writes and tuple([x is given[-1] for x in given]))
    try:
        shortcut = known.get(key)
    except TypeError as error:  # There is a list or a NumPy array.
        interrupts.pass_on(error)
        shortcut = key = None
    if shortcut and (result := shortcut(given)):
        return result
    work = check(*given)
    if result := work.out:
        rows.write(work.formula, work.arguments, result)
    else:
        result = rows.apply(work.formula, work.arguments, work.dtype, work.axes)
    layout = result.layout if work.shape is None else Layout.dense(work.dtype, work.shape)
    if not work.to_host:
        if key and not shortcut and layout.size:
            with suppress(CannotTake):
                _learn(key, work, given, result, layout)
        return result.view(layout)
    backend = result.backend
    return backend.download_into(result, given[-1]) if writes else backend.download(result)


def _sign(x: Any) -> Any:
    if isinstance(x, Resident):
        return of_resident(x)
    # As numbers, 0 would equal -0, and NaN would never be found again.
    return type(x), x.hex() if type(x) is float else x.tobytes() if isinstance(x, np.generic) else x


def _learn(
    key: Hashable, work: Operation, given: Sequence[Any], result: Tensor, layout: Layout
) -> None:
    """What it remembers keeps none of the call's arrays alive."""
    backend, writes = result.backend, bool(work.out)
    held = [(at, x._tensor) for at, x in enumerate(given) if isinstance(x, Resident)]
    tensors = [(at, x) for at, x in enumerate((*work.arguments, work.out)) if type(x) is Tensor]
    # The arrays come in the same order in both, unless one was moved or was no Array.
    if [id(x) for _, x in held] != [id(x) for _, x in tensors]:
        return
    if any(backend.reach(x) is not x for _, x in (*held, (0, result))):
        return
    in_place = frozenset(at for at, x in tensors[:-1] if x is work.out)
    job = rows.job(work.formula, [*work.arguments, result], work.axes, in_place)
    numbers = {str(at): x for at, x in enumerate(work.arguments) if type(x) is not Tensor}
    run = backend.apply_again(job, numbers, None if writes else result.layout)
    sources = [(job.names[at], place) for (at, _), (place, _) in zip(tensors, held, strict=True)]
    others = [place for place, x in held if x is not work.out]
    new = tuple.__new__  # A NamedTuple's own is written in Python.

    def shortcut(given: Sequence[Any]) -> Tensor | None:
        if writes:
            out = given[-1]._tensor
            overlaps = [backend.overlaps(given[place]._tensor, out) for place in others]
            if any(overlaps) or not backend.writable(out):
                return None
        buffers = {name: given[place]._tensor.buffer for name, place in sources}
        return new(Tensor, (backend, buffers["out"], layout)) if run(buffers) else None

    remember(key, shortcut)
