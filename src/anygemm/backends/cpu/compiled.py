"""The modes that have compiled kernels, as the back end calls them. Importing this loads LLVM."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from ...core import host
from ...core.backend import Tensor
from ...core.formats import DIGITS
from ...core.layout import Layout, round_up
from ...core.problem import Numerics, Problem, matrix_of
from . import blocking, compiler, fixed, floats, launch, narrow, panels, targets, tensor
from .mode import Mode, Prepared, at_each_call
from .targets import Target
from .threads import available

Prepare = Callable[[Problem, Target, int], Prepared]


@lru_cache(maxsize=1024)
def _prepared(prepare: Prepare, problem: Problem, cores: int) -> Prepared:
    return prepare(problem, targets.host(), cores)


def _mode(
    prepare: Prepare,
    describe: Callable[[Problem, Target, int], str],
    pack: Callable[[Tensor], Tensor],
) -> Mode:
    return Mode(
        lambda problem: _prepared(prepare, problem, available()),
        lambda problem: describe(problem, targets.host(), available()),
        pack,
    )


def expand(buffer: np.ndarray, layout: Layout) -> np.ndarray:
    """`panels.values` for `fast`, which gets float32 and leaves out the rounding."""
    (k, n), target = layout.shape[-2:], targets.host()
    if layout.format.encoding:
        layout = layout._replace(dtype="float32")
    out = np.empty((k, round_up(n, panels.WIDTH)), np.float32)
    if k:
        b = launch.operand(matrix_of(layout), k, target)
        operands = None, b, None, None, launch.Operand(out.dtype, out.strides)
        kernel, plan = compiler.kernel(target, "fast"), blocking.copying(k, n)
        copy = launch.Launch(kernel, plan, operands, (k, n), range(1), Numerics())
        copy((None, buffer, None, None, out))
    return out[:, :n]


def _arguments(problem: Problem, buffers: Mapping[str, Any]) -> dict[str, Any]:
    """What `fixed.multiply` takes."""
    numerics = problem.numerics
    given: dict[str, Any] = {"c": None, "bias": None, "activation": numerics.activation}
    for role, matrix in problem.matrices():
        if matrix.format is DIGITS:
            weight = fixed.Weight.filling(buffers[role], problem.k)
            given[role] = weight.columns(matrix.offset, matrix.offset + problem.n)
        else:
            given[role] = host.view(buffers[role], problem.layout(role))
    return given | {"alpha": numerics.alpha, "beta": numerics.beta}


def _pack_digits(weight: Tensor) -> Tensor:
    layout = Layout.dense(weight.layout.dtype, weight.layout.shape)._replace(format=DIGITS)
    return Tensor(weight.backend, fixed.pack(weight.backend.download(weight)), layout)


COMPILED = {
    "fast": _mode(floats.prepare, floats.describe, narrow.pack),
    "exact": _mode(floats.prepare, floats.describe, narrow.pack),
    "fixed": Mode(
        at_each_call(lambda p, buffers: fixed.multiply(**_arguments(p, buffers))),
        lambda p: fixed.describe(p.m, p.k, p.n, p.b.format is DIGITS),
        _pack_digits,
    ),
    "tensor": _mode(
        tensor.prepare,
        tensor.describe,
        lambda weight: weight.backend.upload(tensor.pack(weight.backend.download(weight))),
    ),
}
