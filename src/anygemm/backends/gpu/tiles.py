"""The launches of kernels that walk over matrices in tiles, and the parameters that they share."""

import math
from collections.abc import Mapping
from typing import Any

from ...core.dtypes import ITEMSIZE
from ...core.layout import Shape, ceil_div, round_up
from ...core.problem import Matrix, Problem
from .family import Access, Arithmetic, Config
from .launch import Kernel, Launch

#: The kernels index this many batch axes. More take several launches.
BATCH_AXES = 2
#: The parameters of each matrix, after its role and an underscore.
WALK = ("offset", "row", "col", "outer", "inner")


def count(config: Config, problem: Problem) -> int:
    rows, cols = config.tile
    return problem.batch_size * ceil_div(problem.m, rows) * ceil_div(problem.n, cols)


def product(
    config: Config,
    problem: Problem,
    buffers: Mapping[str, str],
    arithmetic: Arithmetic = "fused",
    splits: int = 1,
    part: int = 0,
    guard: tuple[int, int] | None = None,
) -> Launch:
    """K is cut into `splits` parts of `part` values, and each part has its own outputs."""
    (m, k, n), numerics, part = problem[1:4], problem.numerics, part or problem.k
    matrices = {role: x for role, x in problem.matrices() if role in buffers}
    operands = tuple((role, config.access(role, problem)) for role in matrices)
    maps = config.maps(problem, splits)
    kernel = Kernel(config, operands, numerics.activation, problem.in_place, arithmetic, guard)
    kernel = kernel._replace(carry="carry" in buffers, mapped=tuple(maps))
    scalars = {"k": k, "part": part, "alpha": numerics.alpha, "beta": numerics.beta}
    kernel = kernel._replace(scales=numerics.scales, sieve=numerics.sieve)
    if numerics.sieve:
        buffers = {**buffers, "bars": "bars", "marks": "marks"}
        scalars["bars_offset"] = problem.out.offset // problem.out.row
    scalars |= {f"{role}_map": boxes for role, boxes in maps.items()}
    terms = count(config, problem) * math.prod(config.tile) * splits * part
    moved = problem.batch_size * (m * n * splits + k * (m + n))
    work = 2 * config.weight(arithmetic) * terms + 64 * moved if config.multiplies else 64 * terms
    return over(kernel, problem.batch, m, n, matrices, buffers, work, splits, **scalars)


def bits(x: Matrix) -> Matrix:
    """In a type that kernels load and store with no bit changed, even those of a NaN."""
    return x._replace(dtype={2: "uint16", 4: "float32", 8: "float64"}[ITEMSIZE[x.dtype]])


def move(
    config: Config, batch: Shape, m: int, n: int, c: Matrix, out: Matrix, buffers: Mapping[str, str]
) -> Launch:
    """From c to out, both by rows."""
    if c.dtype == out.dtype:
        c, out = bits(c), bits(out)
    whole = n % 4 == 0 or out.format.padded
    kernel = Kernel(config, (("out", Access.to(out, True, whole)), ("c", Access.to(c))))
    return over(kernel, batch, m, n, {"out": out, "c": c}, buffers, 64 * math.prod(batch) * m * n)


def over(
    kernel: Kernel,
    batch: Shape,
    m: int,
    n: int,
    matrices: Mapping[str, Matrix],
    buffers: Mapping[str, str],
    work: int,
    splits: int = 1,
    **scalars: Any,
) -> Launch:
    """A task for each tile of m x n. Where out lies in blocks, the tiles cover those whole."""
    sides = zip((m, n), matrices["out"].format.block, kernel.config.task, strict=True)
    down, across = (ceil_div(round_up(size, block), tile) for size, block, tile in sides)
    tasks = math.prod(batch) * down * across * splits
    parameters = {"m": m, "n": n, "tiles": tasks, "splits": splits, "inner": (1, *batch)[-1]}
    # Tiles run down bands, so that those in flight share their operands in the cache.
    parameters |= {"down": down, "matrix": down * across, "band": kernel.band * across}
    for role, x in matrices.items():
        walk = (x.offset, x.row, x.col, *(0, 0, *x.batch)[-2:])
        parameters |= {f"{role}_{name}": value for name, value in zip(WALK, walk, strict=True)}
    return Launch(kernel, tasks, buffers, parameters | scalars, work)
