"""Few rows, where b runs along K: teams of `lanes` threads share rows x cols dot products."""

from dataclasses import dataclass

from ....core.problem import Problem
from ..family import Config, Workgroup, powers

_KNOBS = dict(rows=powers(1, 8), cols=powers(1, 8), lanes=powers(2, 256), teams=powers(1, 128))


@dataclass(frozen=True)
class Dots(Config):
    family = "dots"
    knobs = {"wgsl": _KNOBS | {"unroll": powers(1, 4)}, "cuda": _KNOBS | {"unroll": powers(1, 8)}}
    few_rows = True
    stores_quads = False
    rows: int
    cols: int
    lanes: int
    teams: int
    unroll: int

    def workgroup(self) -> Workgroup:
        threads, tile = self.lanes * self.teams, (self.rows, self.cols * self.teams)
        shared_bytes = self.per_round * (threads + 1) * 4
        return Workgroup(threads, tile, 4 * self.lanes * self.unroll, shared_bytes)

    @property
    def per_round(self) -> int:
        """How many of a thread's sums cross workgroup memory at once."""
        return min(self.rows * self.cols, self.lanes, 2048 // (self.lanes * self.teams))

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        return True, False

    def suits(self, problem: Problem) -> bool:
        return super().suits(problem) and not problem.by_rows[1]

    def is_sensible(self, problem: Problem) -> bool:
        return super().is_sensible(problem) and self.rows * self.cols * self.unroll <= 32
