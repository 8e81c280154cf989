"""With Hopper's copy engine and wgmma. `cluster` blocks, one above the other, share b."""

from collections.abc import Mapping
from dataclasses import dataclass

from ....core.dtypes import ITEMSIZE
from ....core.problem import Problem
from ..family import Limits, Workgroup, powers
from ..launch import Boxes
from .tensor_cores import SHEET_BYTES, TensorCores, has_aligned_rows

_TILES = {"bm": powers(64, 256), "bn": (64, 128, 192, 256)}


@dataclass(frozen=True)
class Wgmma(TensorCores):
    family = "wgmma"
    knobs = {"cuda": _TILES | {"stages": (3, 4, 5, 6, 8, 12), "cluster": (1, 2)}}
    capabilities = {90}
    cluster: int = 1

    @property
    def consumers(self) -> int:
        return min(self.bm // 64, 2)

    def workgroup(self) -> Workgroup:
        # The barriers take less than the 1024 bytes that the whole is aligned to.
        shared = self.stages * (self.bm + self.bn) * 128 + self.consumers * 8 * SHEET_BYTES + 1024
        return Workgroup(128 * (1 + self.consumers), (self.bm, self.bn), 64, shared)

    @property
    def task(self) -> tuple[int, int]:
        return self.bm * self.cluster, self.bn

    def groups(self, tasks: int, units: int) -> int:
        return min(tasks, units // self.cluster) * self.cluster

    def maps(self, problem: Problem, splits: int) -> Mapping[str, Boxes]:
        (a_by_rows, b_by_rows), out, found = self.reads_by_rows(problem), problem.out, {}
        for role, x, lines, along_k, tile, sharers in (
            ("a", problem.a, problem.m, a_by_rows, self.bm, 1),
            ("b", problem.b.transposed(), problem.n, not b_by_rows, self.bn, self.cluster),
        ):
            length, axis = (problem.k, (lines, x.row)) if along_k else (lines, (problem.k, x.col))
            rows = (tile if along_k else 64) // sharers
            found[role] = Boxes.of(x, length, [axis], problem.batch, rows)
        # The engine also stores out, if that is whole cells and the epilogue reads only a row.
        size, columns = ITEMSIZE[out.dtype], out.row if out.format.padded else problem.n
        plain = size <= 4 and not problem.c and not (problem.bias and problem.bias.row)
        plain &= not problem.numerics.sieve
        if plain and columns * size % 16 == 0 and has_aligned_rows(out, problem.m):
            axes = [(problem.m, out.row), (splits, problem.m * out.row)]
            found["out"] = Boxes.of(out, columns, axes, problem.batch, 16)
        return found

    def fits(self, limits: Limits) -> bool:
        # A consumer's thread has registers for 128 sums.
        return self.bm * self.bn <= 128 * 128 * self.consumers and super().fits(limits)
