"""Small products: `width` teams of `lanes` threads, each with `rows` outputs of a column."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....core.layout import ceil_div
from ....core.problem import Problem
from ..family import Config, Limits, Workgroup, powers

_KNOBS = dict(
    rows=powers(1, 8), lanes=powers(1, 1024)[::2], width=powers(1, 256), unroll=powers(1, 8)
)
#: Up to here, float32 divides a tile's number exactly.
MOST_TASKS = 1 << 20


@dataclass(frozen=True)
class Spread(Config):
    family = "spread"
    knobs = {"wgsl": _KNOBS, "cuda": _KNOBS}
    stores_quads = False
    most_threads = 1024
    rows: int
    lanes: int
    width: int
    unroll: int

    def workgroup(self) -> Workgroup:
        threads, step = self.lanes * self.width, self.lanes * self.unroll
        shared_bytes = 4 * self.rows * threads * (self.lanes > 1)
        return Workgroup(threads, (self.rows, 1), step, shared_bytes, self.width)

    def variables(self, sums: str) -> Mapping[str, Any]:
        return {"few_tasks": True}

    def fits(self, limits: Limits) -> bool:
        return self.shared_bytes <= 16384 and super().fits(limits)

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        a, b = problem.by_rows
        # Where b is one column, neighbouring outputs have neighbouring rows of a.
        return True, b if problem.n > 1 else not a

    def vectorises(self, role: str, problem: Problem) -> bool:
        return False

    def takes(self, problem: Problem) -> bool:
        tiles = problem.batch_size * ceil_div(problem.m, self.rows) * problem.n
        # Each part of a split K has tiles of its own, and is at least this long.
        return (
            super().takes(problem) and tiles * ceil_div(problem.k, max(self.step, 32)) <= MOST_TASKS
        )

    def is_sensible(self, problem: Problem) -> bool:
        trips = ceil_div(problem.k, self.step)
        return (
            self.rows < 2 * problem.m
            and self.step < 4 * problem.k
            and trips <= 16
            and self.threads in (256, 1024)
        )
