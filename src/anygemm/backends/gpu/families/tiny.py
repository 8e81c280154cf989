"""`rows` x 4 outputs a thread, so that one workgroup spans many small matrices."""

from dataclasses import dataclass

from ....core.formats import B_PANELS, STRIDED
from ....core.problem import Problem
from ..family import Config, Workgroup, powers


@dataclass(frozen=True)
class Tiny(Config):
    family = "tiny"
    knobs = {"wgsl": {"rows": powers(1, 16)}, "cuda": {"rows": powers(1, 16)}}
    modes = ("fast", "exact")
    b_formats = (STRIDED, B_PANELS)
    rows: int

    def workgroup(self) -> Workgroup:
        return Workgroup(tile=(self.rows, 4), tiles_per_group=256)

    def takes(self, problem: Problem) -> bool:
        return super().takes(problem) or problem.k == 0

    def suits(self, problem: Problem) -> bool:
        # Down the columns of b its loads are scalar and far apart.
        along_n = problem.b.format.padded or problem.by_rows[1]
        return super().suits(problem) and (
            along_n or problem.k <= 8 or problem.k * problem.n <= 1024
        )
