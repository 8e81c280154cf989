"""Takes a checked call to its device: moves the operands, runs, and delivers the result."""

from typing import Any

import numpy as np

from . import discovery
from .arguments import Call
from .backend import Backend, Tensor
from .device import Device
from .layout import Layout
from .problem import Problem, describe


def product(call: Call, out: Any = None, device: str | Device | None = None) -> Any:
    """Returns `out` if it is given, else a NumPy array, or a Tensor for the caller to wrap."""
    backend = _choose(call, device)
    target = call.out and _direct_target(call, backend)
    result = target or backend.empty(call.result)
    if 0 not in call.result.shape:
        layouts, buffers = {}, {"out": result.buffer}
        for role, x in call.inputs.items():
            _, buffers[role], layouts[role] = x if x.backend is backend else x.to(backend)
        backend.run(_problem(call, layouts, target), buffers)

    if out is None:
        return backend.download(result) if call.wants_numpy else result
    if isinstance(out, np.ndarray):
        if target is None:
            np.copyto(out, backend.download(result))
    elif target is None and call.out is not None:
        call.out.backend.copy(result.to(call.out.backend), call.out)
    return out


def explain(call: Call, out: Any, device: str | Device | None) -> str:
    backend = _choose(call, device)
    lines = [f"device: {backend.id} ({backend.name})"]
    if 0 in call.result.shape:
        return "\n".join([*lines, f"the result is empty: {call.result.shape}"])
    if call.needs.largest_array > backend.largest_array:
        sizes = f"{call.needs.largest_array:,} bytes, and the most is {backend.largest_array:,}"
        return "\n".join([*lines, f"it cannot run there: an array takes {sizes}"])
    moved = [role for role, x in call.inputs.items() if x.backend is not backend]
    layouts = {
        role: backend.arrival(x.layout) if role in moved else x.layout
        for role, x in call.inputs.items()
    }
    target = _direct_target(call, backend)
    problem = _problem(call, layouts, target)
    lines.append(f"product: {problem}")
    if moved:
        lines.append(f"copy to the device: {', '.join(moved)}")
    lines.append(backend.explain(problem))
    if out is not None and target is None:
        lines.append("copy the result to out")
    return "\n".join(lines)


def _choose(call: Call, device: str | Device | None) -> Backend:
    backend = discovery.choose(device, call.home, call.needs)
    if call.packed and (owner := call.inputs["b"].backend) is not backend:
        raise ValueError(
            f"b was packed for {owner.id} but the product is to run on {backend.id}; "
            f"use ag.pack(b, device={backend.id!r})"
        )
    return backend


def _direct_target(call: Call, backend: Backend) -> Tensor | None:
    """`out`, if the kernels can write to it while they read the inputs."""
    out = call.out
    if out is None or out.backend is not backend:
        return None
    for role, x in call.inputs.items():
        if (
            x.backend is backend
            and backend.overlaps(x, out)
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
