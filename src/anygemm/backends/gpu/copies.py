"""Plans that move data and multiply nothing: copies, `take`, packing, expanding and `random`."""

import numpy as np

from ...core.dtypes import ITEMSIZE
from ...core.formats import PADDED
from ...core.layout import Layout, Shape, ceil_div, merge_axes, round_up
from ...core.problem import Matrix, Problem, matrix_of
from . import tiles
from .families.expand import Expand
from .families.plain import Copy, Random, Repack, Take
from .family import Access, Arithmetic, Config
from .launch import Kernel, Launch, Plan

EXPANDED = "expanded b"


def plan_copy(source: Layout, target: Layout) -> Plan:
    """From the buffer "c" to "out". Each entry of the shortest spare axes is a launch."""
    order = target.memory_order()
    source, target = source.permute(order), target.permute(order)
    axes = merge_axes(target.shape, [source.strides, target.strides])
    axes = [(1, (0, 0))] * (2 - len(axes)) + axes
    shape, strides = zip(*sorted(axes[:-2], key=lambda axis: axis[0]), *axes[-2:], strict=True)
    pairs = zip((source, target), zip(*strides, strict=True), strict=True)
    views = [x._replace(shape=shape, strides=steps) for x, steps in pairs]
    *batch, m, n = shape[-2 - tiles.BATCH_AXES :]
    launches = []
    for entry in np.ndindex(shape[: -2 - tiles.BATCH_AXES]):
        c, out = (matrix_of(x.select(entry)) for x in views)
        launches.append(tiles.move(Copy(), tuple(batch), m, n, c, out, {"c": "c", "out": "out"}))
    return Plan(tuple(launches))


def plan_take(table: Layout, indices: Layout, target: Layout) -> Plan:
    """The rows of the buffer "c" that "a" names, to "out"."""
    *batch, n = target.shape[1:]
    m, order = target.shape[0], (*range(1, len(batch) + 1), 0, -1)
    stacks = table.permute(order), indices.insert_axis(1).broadcast((*batch, m, 1))
    c, a, out = (tiles.bits(matrix_of(x)) for x in (*stacks, target.permute(order)))
    matrices = {"out": out, "c": c, "a": a}
    operands = ("out", Access.to(out, True, n % 4 == 0)), ("c", Access.to(c))
    kernel = Kernel(Take(), (*operands, ("a", Access.to(a, True, False))))
    buffers = {role: role for role in matrices}
    work, count = 64 * target.size, table.shape[0]
    return Plan((tiles.over(kernel, tuple(batch), m, n, matrices, buffers, work, k=count),))


def plan_random(size: int, seed: int, first: int = 0) -> Plan:
    """Elements of the seeded sequence from number `first` on, to the buffer "out"."""
    quads = ceil_div(size, 4)
    parameters = {"tiles": quads, "seed": seed, "first": first}
    return Plan((Launch(Kernel(Random()), quads, {"out": "out"}, parameters, 64 * size),))


def plan_unpack(source: Layout) -> tuple[Layout, Plan]:
    """A matrix that lies in blocks, from the buffer "c" to "out", whose rows may be longer."""
    (k, n), c, buffers = source.shape, matrix_of(source), {"c": "c", "out": "out"}
    if not source.format.encoding:
        target = Layout.dense(source.dtype, (k, n))
        return target, Plan((tiles.move(Copy(), (), k, n, c, matrix_of(target), buffers),))
    target = Layout.dense(source.dtype, (k, round_up(n, 8)))
    return target, Plan((_expansion(k, n, c, matrix_of(target), buffers, "integer"),))


def expanded_bytes(problem: Problem) -> int:
    return problem.k * problem.expanded().b.row * ITEMSIZE[problem.b.dtype]


def plan_expansion(problem: Problem, names: dict[str, str]) -> Plan:
    """Writes a quantised b to a temporary, as `Problem.expanded` has it, and updates `names`."""
    buffers = {"c": names["b"], "out": EXPANDED}
    names["b"] = EXPANDED
    arithmetic: Arithmetic = "fused" if problem.numerics.mode == "fast" else "integer"
    launch = _expansion(problem.k, problem.n, problem.b, problem.expanded().b, buffers, arithmetic)
    return Plan((launch,), ((EXPANDED, expanded_bytes(problem)),))


def _expansion(
    k: int, n: int, c: Matrix, out: Matrix, buffers: dict[str, str], arithmetic: Arithmetic
) -> Launch:
    out = out._replace(format=PADDED)
    operands = ("out", Access.to(out)), ("c", Access.to(c))
    kernel = Kernel(Expand(c.format.block[0] // 4), operands, arithmetic=arithmetic)
    return tiles.over(kernel, (), k, n, {"out": out, "c": c}, buffers, 64 * k * n)


def entries(layout: Layout) -> Shape:
    """The batch axes of a stack of matrices, with each broadcast one cut to one entry."""
    return layout.distinct().shape[:-2]


def repack(source: Layout, target: Layout, names: tuple[str, str]) -> Launch:
    """Writes the buffer names[0] to names[1], which lies in blocks, its padding included."""
    (m, n), buffers = target.shape[-2:], {"c": names[0], "out": names[1]}
    c, out = matrix_of(source), matrix_of(target)
    return tiles.move(Repack(), entries(target), m, n, c, out, buffers)


def prepare(config: Config, problem: Problem, names: dict[str, str]) -> tuple[Plan, Problem]:
    """Copies a and b to temporaries if the config cannot read them, and updates `names`."""
    launches, temporaries = [], {}
    for role, format in config.needs.items():
        if (source := problem.layout(role)).format is not format:
            target, temporaries[format.name] = source.packed(format)
            launches.append(repack(source, target, (names[role], format.name)))
            problem, names[role] = problem.placed(role, target), format.name
    for role in config.misplaced(problem):
        # The copy runs the same way as the source, in dense lines that start on multiples of 16
        # bytes, and long ones on lines of the cache.
        source, name = problem.layout(role), f"aligned {role}"
        flipped = not matrix_of(source).by_rows(*source.shape[-2:])
        axes = [*range(len(problem.batch)), *((-1, -2) if flipped else (-2, -1))]
        source = source.permute(axes)
        batch, (rows, cols) = entries(source), source.shape[-2:]
        pitch = round_up(cols, (128 if cols >= 64 else 16) // ITEMSIZE[source.dtype])
        target = Layout.dense(source.dtype, (*batch, rows, pitch))
        temporaries[name] = target.nbytes
        out = matrix_of(target.broadcast(target.shape))._replace(row=pitch)
        padded, buffers = out._replace(format=PADDED), {"c": names[role], "out": name}
        launches.append(tiles.move(Copy(), batch, rows, cols, matrix_of(source), padded, buffers))
        problem = problem._replace(**{role: out.transposed() if flipped else out})  # type: ignore[arg-type]
        names[role] = name
    return Plan(tuple(launches), tuple(temporaries.items())), problem
