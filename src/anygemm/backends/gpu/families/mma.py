"""With mma.sync, from sm_80 on: wm x wn outputs a warp."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....core.problem import Problem
from ..family import Limits, Workgroup, powers
from .tensor_cores import SHEET_BYTES, TensorCores

_TILES = {"bm": powers(16, 256), "bn": powers(32, 256), "stages": (2, 3, 4, 5, 6)}
_KNOBS = _TILES | {"wm": powers(16, 64), "wn": (32, 64), "bk": powers(32, 128)}


@dataclass(frozen=True)
class Mma(TensorCores):
    family = "mma"
    knobs = {"cuda": _KNOBS | {"shifts": (False, True)}}
    capabilities = range(80, 1000)
    wm: int
    wn: int
    bk: int = 32
    #: It reads unaligned rows where they lie, and so needs no aligned copy of them.
    shifts: bool = False

    def workgroup(self) -> Workgroup:
        warps, tile = (self.bm // self.wm) * (self.bn // self.wn), (self.bm, self.bn)
        ring = ring_bytes(tile, self.bk, self.stages)
        return Workgroup(32 * warps, tile, self.bk, max(ring, warps * SHEET_BYTES))

    def fits(self, limits: Limits) -> bool:
        return self.wm <= self.bm and self.wn <= self.bn and super().fits(limits)

    def variables(self, sums: str) -> Mapping[str, Any]:
        # Shifted rows travel only one slab ahead, so other blocks must fill the wait.
        roomy = self.shifts and self.wm * self.wn <= 32 * 32
        return {"resident": max(1, (512 if self.bk == 32 else 384) // self.threads) if roomy else 1}

    def vectorises(self, role: str, problem: Problem) -> bool:
        shifted = self.shifts and role in super().misplaced(problem)
        return not shifted and super().vectorises(role, problem)

    def misplaced(self, problem: Problem) -> tuple[str, ...]:
        strided = (role for role, x in problem.matrices() if 1 not in (x.row, x.col))
        beyond = set(strided) if self.shifts else {"a", "b"}
        return tuple(role for role in super().misplaced(problem) if role in beyond)


def ring_bytes(tile: tuple[int, int], depth: int, stages: int) -> int:
    """For the slabs of blocks.cuh, whichever way they lie, in an odd number of cells a row."""
    return stages * 2 * sum(max(lines * (depth | 8), depth * (lines | 8)) for lines in tile)
