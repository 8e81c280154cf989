"""From a Problem and a choice of kernel to a Plan. Pure: it needs no device."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...dtypes import ITEMSIZE
from ...layout import Layout, ceil_div, round_up
from ...partition import pieces
from ...problem import Matrix, Numerics, Problem
from .configs import PANELS, Config, Copy, Direct, Random, Reduce, Repack
from .plan import Launch, Plan

#: No temporary is larger than this. A Plan has at most three.
WORKSPACE = 64 << 20
#: The kernels index this many batch axes. More take several launches.
BATCH_AXES = 2
#: llvmpipe silently ends a thread's loops after 65535 trips in all, so no thread makes more.
MOST_TRIPS = 32768


class Choice(NamedTuple):
    config: Config
    splits: int = 1
    #: Compute out' = b' @ a', which turns few columns into few rows.
    transposed: bool = False


def plan_product(problem: Problem, choose: Callable[[Problem], Choice]) -> Plan:
    plans: dict[Problem, Plan] = {}

    def plan(piece: Problem) -> Plan:
        if piece not in plans:
            plans[piece] = _plan_piece(piece, choose(piece))
        return plans[piece]

    def fits(piece: Problem) -> bool:
        if len(piece.batch) > BATCH_AXES:
            return False
        return all(size <= WORKSPACE for _, size in plan(piece).temporaries)

    return Plan.join(map(plan, pieces(problem, fits)))


def plan_copy(problem: Problem) -> Plan:
    parts = pieces(_as_bits(problem), lambda piece: len(piece.batch) <= BATCH_AXES)
    return Plan(tuple(Launch.of(Copy(), part, {"out": "out", "c": "c"}) for part in parts))


def plan_random(size: int, seed: int) -> Plan:
    out = Matrix("float32", 0, 0, 1, form="padded")
    return Plan((Launch.of(Random(), Problem((), 1, seed, size, out, out, out), {"out": "out"}),))


def panel_layout(source: Layout, form: str) -> Layout:
    """The layout of a stack of matrices in a packed form, broadcast axes kept.

    The row stride is that of a whole row of blocks, and the column stride that of one block.
    """
    (rows, cols), (block_rows, block_cols) = source.shape[-2:], PANELS[form]
    row = round_up(cols, block_cols) * block_rows
    step, strides = ceil_div(rows, block_rows) * row, [row, block_rows * block_cols]
    for size, stride in zip(source.shape[-3::-1], source.strides[-3::-1], strict=True):
        strides.insert(0, step if stride else 0)
        step *= size if stride else 1
    return Layout(source.dtype, source.shape, tuple(strides), 0, form)


def panel_bytes(layout: Layout) -> int:
    matrix = ceil_div(layout.shape[-2], PANELS[layout.form][0]) * layout.strides[-2]
    copies = (n for n, stride in zip(layout.shape[:-2], layout.strides, strict=False) if stride)
    return math.prod(copies) * matrix * ITEMSIZE[layout.dtype]


def repack(source: Layout, target: Layout, names: tuple[str, str]) -> Launch:
    """The launch that writes `source` into the packed form of `target`, padding included."""
    block_rows, block_cols = PANELS[target.form]
    *entries, rows, cols = target.shape
    batch = tuple(n if stride else 1 for n, stride in zip(entries, target.strides, strict=False))
    c, out = _matrix(source), _matrix(target)
    # The kernel learns the true size from k and part, since m and n include the padding.
    padded = Problem(
        batch, round_up(rows, block_rows), rows, round_up(cols, block_cols), c, c, out, c
    )
    return Launch.of(Repack(), _as_bits(padded), {"out": names[1], "c": names[0]}, part=cols)


def _matrix(layout: Layout) -> Matrix:
    *batch, row, col = layout.strides
    return Matrix(layout.dtype, layout.offset, row, col, tuple(batch), layout.form)


def _as_bits(copy: Problem) -> Problem:
    """A copy within one 16-bit type moves raw words, which keeps the payload of a NaN."""
    if copy.a.dtype != copy.out.dtype or ITEMSIZE[copy.out.dtype] != 2:
        return copy
    return copy.map(lambda _, matrix: matrix._replace(dtype="uint16"))


def _plan_piece(problem: Problem, choice: Choice) -> Plan:
    config = choice.config
    names = {role: role for role, _ in problem.matrices()}
    if choice.transposed:
        problem = problem.transposed()
        names |= {"a": "b", "b": "a"}
    launches: list[Launch] = []
    temporaries: list[tuple[str, int]] = []

    if isinstance(config, Direct):
        for role in "ab":
            source, form = problem.layout(role), f"{role}_panels"
            if source.form != form:
                target = panel_layout(source, form)
                launches.append(repack(source, target, (names[role], form)))
                temporaries.append((form, panel_bytes(target)))
                problem = problem._replace(**{role: _matrix(target)})  # type: ignore[arg-type]
                names[role] = form

    splits = max(choice.splits, ceil_div(problem.k, MOST_TRIPS * config.step))
    part = round_up(ceil_div(max(problem.k, 1), splits), config.step)
    splits = ceil_div(problem.k, part)
    if splits <= 1:
        launches.append(Launch.of(config, problem, names))
        return Plan(tuple(launches), tuple(temporaries))

    # Raw sums, as [entry, split, m, n rounded up to whole vectors].
    pitch = round_up(problem.n, 4)
    stack = Layout.dense("float32", (*problem.batch, splits * problem.m, pitch))
    sums = _matrix(stack)._replace(form="padded")
    partial = Problem(problem.batch, problem.m, problem.k, problem.n, problem.a, problem.b, sums)
    partial = partial._replace(numerics=Numerics(problem.numerics.mode))
    inputs = {"a": names.pop("a"), "b": names.pop("b"), "out": "sums"}
    depth = 1 if splits < 16 else 8 if splits < 256 else 32
    launches += [
        Launch.of(config, partial, inputs, splits, part),
        Launch.of(Reduce(depth), problem._replace(k=splits, a=sums), {"a": "sums", **names}),
    ]
    return Plan(tuple(launches), (*temporaries, ("sums", stack.nbytes)))
