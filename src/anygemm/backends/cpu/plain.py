"""The reproducible modes where llvmlite is not installed: the reference itself, block by block."""

import itertools
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...core import host, interrupts
from ...core.problem import Problem
from .mode import Mode, at_each_call

#: A block has at most so many rows and columns, and so many elements of each operand unless one
#: line has more. That bounds the reference's float64 temporaries.
_SIDE, _ELEMENTS = 256, 1 << 20


@cache
def is_needed() -> bool:
    return find_spec("llvmlite") is None


@interrupts.ignoring_float_errors
def _multiply(problem: Problem, buffers: Mapping[str, Any]) -> None:
    from ...spec import reference  # late, because it loads ml_dtypes

    x = {role: host.view(buffers[role], problem.layout(role)) for role, _ in problem.matrices()}
    a, b, out, numerics = x.pop("a"), x.pop("b"), x.pop("out"), problem.numerics
    product = reference.gemv if numerics.gemv else reference.matmul
    how: dict[str, Any] = {"alpha": numerics.alpha, "beta": numerics.beta, "out_dtype": out.dtype}
    how |= {"activation": numerics.activation, "mode": numerics.mode}
    side = max(min(_SIDE, _ELEMENTS // max(problem.k, 1)), 1)
    for entry in np.ndindex(out.shape[:-2]):
        for top, left in itertools.product(range(0, problem.m, side), range(0, problem.n, side)):
            rows, cols = slice(top, top + side), 0 if numerics.gemv else slice(left, left + side)
            how |= {role: term[entry][rows, cols] for role, term in x.items()}
            out[entry][rows, cols] = product(a[entry][rows], b[entry][:, cols], **how)


MODE = Mode(
    at_each_call(_multiply),
    lambda _: "the NumPy reference, which is slow, because llvmlite is not installed",
)
