"""Sums in float32 by a compiled kernel: all of `exact`, and `fast` where an operand is narrow.

`exact` has one order of operations, whatever the blocks and threads. `fast` runs the same loops
with fused multiply-adds, and takes whichever order suits the layout, so it is never the slower.
"""

from ...core.problem import Matrix, Problem
from . import blocking, compiler, launch, panels
from .blocking import Access, Loops, Schedule
from .mode import Prepared
from .targets import Target


def prepare(problem: Problem, target: Target, cores: int) -> Prepared:
    """No operand is float64. Scratch memory is WORKSPACE bytes for each thread."""
    turned, plan = _schedule(problem, target, cores)
    kernel = compiler.kernel(target, problem.numerics.mode)
    return launch.prepare(problem, turned, target, kernel, plan)


def describe(problem: Problem, target: Target, cores: int) -> str:
    tile = target.tile
    turned, plan = _schedule(problem, target, cores)
    layout, threads = plan.layout, f"{plan.threads} thread{'s' * (plan.threads > 1)}"
    name = f"{'fused' if problem.numerics.mode == 'fast' else 'unfused'} {tile.name}"
    if layout.lanes:
        return f"{name} gemv in 32 lanes, {layout.block_n} rows a block, {threads}"
    return (
        f"{name} matmul{', transposed' * turned}{panels.describe(problem)}, "
        f"{tile.rows}x{tile.cols} tile, {layout.block_m}x{layout.block_n} blocks in slabs of "
        f"{layout.block_k}, {threads}"
    )


def _schedule(problem: Problem, target: Target, cores: int) -> tuple[bool, Schedule[Loops]]:
    """Whether it is the transposed product that runs, and how."""
    tile, fused = target.tile, problem.numerics.mode == "fast"
    lanes = problem.numerics.gemv and not fused
    # Multiplication commutes, so the transposed product has the same bits.
    turned = lanes or blocking.prefers_transposed(problem, tile)
    p = problem.transposed() if turned else problem
    if p.b.format in panels.FORMATS:
        # Only `fast` may leave out the rounding of a quantised weight.
        narrow = p.k > 0 and (fused or not p.b.format.encoding)
        in_streams = fused and p.m <= 2 and tile.cols == panels.WIDTH and not p.b.format.encoding
        once = in_streams or launch.has_own_tile(p, target)
        b = Access(True, False, narrow, p.b.format.block[0], once)
    else:
        lanes = lanes or (fused and p.m == 1 and not p.by_rows[1] and p.k >= 64)
        b = _access(p.b, p.b.row if lanes else p.b.col)
    a = _access(p.a, p.a.col)
    return turned, blocking.schedule(p.batch_size, p.m, p.k, p.n, a, b, lanes, tile, cores)


def _access(x: Matrix, stride: int) -> Access:
    """How x lies in memory, for a kernel that reads it along the axis with that stride."""
    wide = x.dtype == "float32"
    return Access(abs(x.col) < abs(x.row), stride == 1 and wide, stride == 1 and not wide)
