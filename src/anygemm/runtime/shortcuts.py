"""A repeated call finds its launches with one lookup.

The key holds all that the checks and the plan of a call depend on: the sign of each array, the
other arguments and the settings. A key is learnt only from a call that was checked in full and
then ran whole, with each array used where it lay. So what the checks refuse is never found here.
What a sign cannot tell, which is whether `out` is free to be written, is asked at each call.
"""

import os
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..backends.cpu import fast
from ..core import interrupts, memory
from ..core.backend import Again, Backend, Tensor, known
from ..core.problem import Problem
from . import arguments, dispatch
from .arguments import Call
from .discovery import HOST
from .signs import SIGNS, Opener, opener

#: From a, b, c, bias and out to the result. It gives None, with nothing done, if it cannot serve.
Shortcut = Callable[[Any, Any, Any, Any, Any], Any]

ROLES = ("a", "b", "c", "bias", "out")
_MOST = 4096
_DEVICE, _LIMIT = map(os.environ.encodekey, ("ANYGEMM_DEVICE", memory.VARIABLE))


def settings() -> Hashable:
    # To ask `os.environ` itself for an unset variable takes as long as a small product does.
    environment = os.environ._data  # type: ignore[attr-defined]
    return environment.get(_DEVICE), environment.get(_LIMIT), memory.override.get()


def remember(key: Hashable, shortcut: Callable[..., Any]) -> None:
    if len(known) >= _MOST:
        known.clear()
    known[key] = shortcut


def product(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: Any = 1.0,
    beta: Any = 1.0,
    bias: Any = None,
    activation: str | None = None,
    mode: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    device: Any = None,
    gemv: bool = False,
) -> Any:
    """What `dispatch.product` gives for the checked arguments."""
    key: tuple[Any, ...] = (
        SIGNS[type(a)](a),
        SIGNS[type(b)](b),
        c is None or SIGNS[type(c)](c),
        bias is None or SIGNS[type(bias)](bias),
        out is None or SIGNS[type(out)](out),
        c is out,
        alpha,
        beta,
        # 1 + 0j equals 1.0, but is refused.
        type(alpha),
        type(beta),
        activation,
        mode,
        out_dtype,
        device,
        gemv,
        settings(),
    )
    try:
        shortcut = known.get(key)
    except TypeError as error:
        interrupts.pass_on(error)
        shortcut, key = None, (None,)
    if shortcut and (result := shortcut(a, b, c, bias, out)) is not None:
        return result
    call = arguments.check(a, b, c, alpha, beta, bias, activation, mode, out_dtype, out, gemv)
    # A key with NaN in it would never be found again.
    signed = None not in key[: len(ROLES)] and alpha == alpha and beta == beta
    learn = partial(_learn, key, call, (a, b, c, bias, out)) if signed else None
    return dispatch.product(call, out, device, learn=learn)


def again(backend: Backend, problem: Problem, call: Call) -> Callable[..., bool]:
    """The back end's way to repeat a call, which takes its turn if memory is limited."""
    run = backend.again(problem, None if call.out else call.result)

    def in_turn(*arguments: Any) -> bool:
        with backend.turn:
            return run(*arguments)

    return run if memory.limit() is None else in_turn


def _learn(
    key: Hashable, call: Call, given: tuple[Any, ...], backend: Backend, problem: Problem
) -> None:
    a, b, c, _, out = given
    if type(a) is type(b) is np.ndarray and out is None and fast.is_numpys(problem, a, b):
        remember(key, fast.as_numpy_does)
        return
    tensors = call.inputs | ({"out": call.out} if call.out else {})
    openers = {role: opener(given[ROLES.index(role)], x) for role, x in tensors.items()}
    # An array that is only checked, as c is with a beta of 0, needs no opener.
    found = {role: it for role, it in openers.items() if it}
    if len(found) == len(openers) and problem.in_place == ("c" in found and c is out):
        remember(key, _shortcut(call, backend, found, again(backend, problem, call)))


def _shortcut(call: Call, backend: Backend, openers: Mapping[str, Opener], run: Again) -> Shortcut:
    """It keeps none of the call's arrays alive."""
    open_a, open_b, open_c, open_bias, open_out = map(openers.get, ROLES)
    assert open_a
    assert open_b
    layout, wants_numpy = (call.out.layout if call.out else call.result), call.wants_numpy
    read = [(role, x.layout) for role, x in call.inputs.items()]
    new = tuple.__new__  # A NamedTuple's own is written in Python.

    def may_write(written: Any, buffers: dict[str, Any], is_c: bool) -> bool:
        target = Tensor(backend, written, layout)
        others = [Tensor(backend, buffers[role], x) for role, x in read if role != "c" or not is_c]
        return backend.writable(target) and not any(backend.overlaps(x, target) for x in others)

    def shortcut(a: Any, b: Any, c: Any, bias: Any, out: Any) -> Any:
        buffers = {"a": open_a(a), "b": open_b(b)}
        if open_c:
            buffers["c"] = open_c(c)
        if open_bias:
            buffers["bias"] = open_bias(bias)
        if not open_out:
            if not run(buffers):
                return None
            result = new(Tensor, (backend, buffers["out"], layout))
            return HOST.download(result) if wants_numpy else result
        written = open_out(out)
        if not (
            backend.is_free(written, buffers.values()) or may_write(written, buffers, c is out)
        ):
            return None
        buffers["out"] = written
        return out if run(buffers) else None

    return shortcut
