"""Takes a checked call to its device: moves the operands, runs, and delivers the result."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import interrupts, memory
from ..core.backend import Backend, Tensor
from ..core.errors import OutOfMemoryError
from ..core.layout import Layout
from ..core.problem import Problem, describe
from . import discovery
from .arguments import Call
from .discovery import Handle
from .streaming import Progress, Stream

#: Is told of a product that ran whole, with every array used where it lay.
Learn = Callable[[Backend, Problem], None]


def product(
    call: Call,
    out: Any = None,
    device: str | Handle | None = None,
    progress: Progress | None = None,
    learn: Learn | None = None,
) -> Any:
    """Returns `out` if it is given, else a NumPy array, or a Tensor for the caller to wrap.

    With `progress`, the product runs in blocks, and reports the outputs that are done after each.
    """
    backend = _choose(call, device)
    limited = memory.limit() is not None
    if backend is discovery.HOST:
        return _product(call, out, backend, progress, learn)
    # Each use of the GPU needs the shield, and it costs least to enter it once for all of them.
    with backend.turn if limited else interrupts.shield:
        return _product(call, out, backend, progress, learn)


def _product(
    call: Call, out: Any, backend: Backend, progress: Progress | None, learn: Learn | None
) -> Any:
    result, problem = (None, None) if progress else _whole(call, backend)
    if learn and problem and _lies_on(call, backend):
        in_place = result is call.out if out is not None else not call.wants_numpy
        if in_place or (out is None and backend is discovery.HOST):
            learn(backend, problem)
    if result is None:
        result = _target(call, None) or _destination(call, out, backend).empty(call.result)
        if 0 not in call.result.shape:
            _stream(call, backend, result, progress).run()

    if out is None:
        return result.backend.download(result) if call.wants_numpy else result
    if result is not call.out:
        if isinstance(out, np.ndarray):
            result.backend.download_into(result, out)
        elif call.out is not None:
            call.out.backend.copy(result.to(call.out.backend), call.out)
    return out


def explain(call: Call, out: Any, device: str | Handle | None) -> str:
    backend = _choose(call, device)
    lines = [f"device: {backend.id} ({backend.name})"]
    if 0 in call.result.shape:
        return "\n".join([*lines, f"the result is empty: {call.result.shape}"])
    moved = [role for role, x in call.inputs.items() if x.backend is not backend]
    problem = target = None
    if _may_run_whole(call, backend):
        layouts = {
            role: backend.arrival(x.layout) if role in moved else x.layout
            for role, x in call.inputs.items()
        }
        target = _target(call, backend)
        problem = _problem(call, layouts, target)
    if problem and backend.workspace(problem, problem.k) < sys.maxsize:
        lines.append(f"product: {problem}")
    else:
        target = _target(call, None)
        planned = target or Tensor(_destination(call, out, backend), None, call.result)
        stream = _stream(call, backend, planned)
        problem = stream.placed(*next(stream.blocks(stream.problem, stream.budget())))
        lines += [f"product: {stream.problem}", f"in blocks and parts such as: {problem}"]
    if moved:
        lines.append(f"copy to the device: {', '.join(moved)}")
    kernels = backend.explain(problem)  # First, since their probe may end in a replay.
    if problem.numerics.mode == "tensor":
        native = backend.is_native(problem.a.dtype)
        lines.append(f"tensor mode: {'native' if native else 'replayed'} on this device")
    lines.append(kernels)
    if out is not None and target is None:
        lines.append("copy the result to out")
    return "\n".join(lines)


def _choose(call: Call, device: str | Handle | None) -> Backend:
    backend = discovery.choose(device, call.home, call.needs)
    if call.packed and (owner := call.inputs["b"].backend) is not backend:
        raise ValueError(
            f"b was packed for {owner.id} but the product is to run on {backend.id}; "
            f"use ag.pack(b, device={backend.id!r})"
        )
    return backend


def _may_run_whole(call: Call, backend: Backend) -> bool:
    if call.needs.largest_array > backend.largest_array:
        return False
    arriving = 0
    for x in call.inputs.values() if call.out is None else (*call.inputs.values(), call.out):
        if x.backend is not backend:
            arriving += x.layout.compact().footprint()
        elif backend.reach(x) is not x:
            return False
    # An allocation fails at once, but a copy over the bus should not be made in vain.
    return not arriving or backend.has_room(arriving)


def _lies_on(call: Call, backend: Backend) -> bool:
    return all(x.backend is backend for x in call.inputs.values())


def _whole(call: Call, backend: Backend) -> tuple[Tensor | None, Problem | None]:
    """The result and what ran, if the device can take the product in one go."""
    if not _may_run_whole(call, backend):
        return None, None
    target, problem = call.out and _target(call, backend), None
    try:
        result = target or backend.empty(call.result)
        if 0 not in call.result.shape:
            layouts, buffers = {}, {"out": result.buffer}
            for role, x in call.inputs.items():
                _, buffers[role], layouts[role] = x if x.backend is backend else x.to(backend)
            backend.run(problem := _problem(call, layouts, target), buffers)
    except OutOfMemoryError:
        # A back end takes all the memory that a product needs before it writes anything.
        return None, None
    return result, problem


def _destination(call: Call, out: Any, backend: Backend) -> Backend:
    """Where a result that is made in blocks is put together."""
    if out is None:
        return discovery.HOST if call.wants_numpy else backend
    return call.out.backend if call.out and call.out.backend is backend else discovery.HOST


def _stream(
    call: Call, backend: Backend, result: Tensor, progress: Progress | None = None
) -> Stream:
    layouts = {role: x.layout for role, x in call.inputs.items()}
    problem = _problem(call, layouts, result)
    return Stream(backend, problem, {**call.inputs, "out": result}, progress)


def _target(call: Call, backend: Backend | None) -> Tensor | None:
    """`out`, if it can be written while the inputs are read. With a `backend`, it must be there."""
    out = call.out
    if out is None or backend not in (None, out.backend):
        return None
    for role, x in call.inputs.items():
        if (
            x.backend is out.backend
            and out.backend.overlaps(x, out)
            and not (role == "c" and _same(x, out))
        ):
            return None
    return out


def _same(first: Tensor, second: Tensor) -> bool:
    return first.buffer is second.buffer and first.layout == second.layout


def _problem(call: Call, layouts: dict[str, Layout], target: Tensor | None) -> Problem:
    c = call.inputs.get("c")
    return describe(
        layouts["a"],
        layouts["b"],
        target.layout if target else call.result,
        layouts.get("c"),
        layouts.get("bias"),
        call.numerics,
        c is not None and target is not None and _same(c, target),
    )
