"""Few rows times a quantised weight: `width` threads across, `depth` of them sharing K."""

from dataclasses import dataclass

from ....core.problem import Problem
from .. import family, groups
from ..family import Config, Workgroup, powers

_KNOBS = dict(rows=powers(1, 8), width=powers(4, 128), depth=powers(1, 64))


@dataclass(frozen=True)
class Decode(Config):
    family = "decode"
    knobs = {
        "wgsl": _KNOBS | {"depth": powers(4, 64), "cols": (4,), "span": (32,)},
        "cuda": _KNOBS | {"cols": (1, 2), "span": powers(32, 256)},
    }
    modes = ("fast", "exact")
    b_formats = tuple(groups.FORMATS.values())
    decodes = True
    few_rows = True
    rows: int
    width: int
    depth: int
    #: The columns that a thread has, and the values of k that it loads ahead in each.
    cols: int = 4
    span: int = 32

    @property
    def stores_quads(self) -> bool:  # type: ignore[override]
        return self.cols == 4

    def workgroup(self) -> Workgroup:
        threads, tile = self.width * self.depth, (self.rows, self.cols * self.width)
        # A split of K falls between the blocks of any format.
        step = max(self.span * self.depth, groups.DEEPEST)
        return Workgroup(threads, tile, step, 4 * threads * max(self.cols * self.rows, 8) + 64)

    def takes(self, problem: Problem) -> bool:
        # `exact` needs one thread for all of a sum, which WGSL could not vouch for. It makes a
        # longer sum in parts, which this kernel cannot carry on.
        in_order = self.depth == 1 and self.cols < 4 and problem.k <= family.MOST_TRIPS
        able = problem.numerics.mode == "fast" or (in_order and not problem.carried)
        return able and problem.sums == "float32" and super().takes(problem)

    def suits(self, problem: Problem) -> bool:
        return self.rows < 2 * problem.m
