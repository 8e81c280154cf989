"""A bm x bn tile, tm x tn outputs a thread, through workgroup memory in slabs of bk."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....core.dtypes import ITEMSIZE
from ....core.problem import Problem
from ..family import GUARD_BYTES, Config, Limits, Workgroup, powers

_KNOBS = {
    **dict.fromkeys(("bm", "bn"), powers(8, 256)),
    "bk": powers(4, 128),
    **dict.fromkeys(("tm", "tn"), powers(1, 16)),
    "scatter": (False, True),
    "branch": (True, False),
}


@dataclass(frozen=True)
class Tiled(Config):
    family = "tiled"
    knobs = {"wgsl": _KNOBS}
    fewest_rows = 8
    stages = 2
    dynamic_memory = True
    modes = ("fast", "exact")
    bm: int
    bn: int
    bk: int
    tm: int
    tn: int
    #: How an operand that runs along K is transposed. Either a thread loads a vector along K and
    #: scatters it, or it gathers one value from each of four lines and stores a whole vector.
    scatter: bool = False
    #: The last slab skips its prefetch by a branch, or else fetches data that it will not use.
    branch: bool = True

    @property
    def teams(self) -> int:
        """A deep slab is shared by teams of threads, each with its own sums for the whole tile.

        That gives a small tile enough threads and enough loads in flight, with no second launch.
        """
        return self.bk // 16 if self.bk > 32 else 1

    @property
    def stores_quads(self) -> bool:  # type: ignore[override]
        return self.tn % 4 == 0

    def workgroup(self) -> Workgroup:
        threads = self.bm // self.tm * (self.bn // self.tn) * self.teams
        slabs = self.stages * self.bk * (self.bm + self.bn + 8) * 4
        return Workgroup(threads, (self.bm, self.bn), self.bk, slabs + GUARD_BYTES)

    @property
    def per_round(self) -> int:
        """How many of each thread's rows of sums can cross the slabs' memory at once, if any."""
        room = (self.shared_bytes - GUARD_BYTES) // (4 * self.threads * self.tn)
        return min(self.tm, 4, 1 << room.bit_length() >> 1) if self.stores_quads else 0

    def fits(self, limits: Limits) -> bool:
        # Threads are arranged in whole blocks of 32.
        whole = self.bm % self.tm == self.bn % self.tn == self.threads % 32 == 0
        if not whole or (self.teams > 1 and not self.per_round):
            return False
        return super().fits(limits) and (limits.component_stores or not self.scatter)

    def takes(self, problem: Problem) -> bool:
        return super().takes(problem) and (self.teams == 1 or problem.numerics.mode == "fast")

    def suits(self, problem: Problem) -> bool:
        m, k, n = problem[1:4]
        # A small tile loads too much for its arithmetic, where larger ones fill any device.
        if self.bm * self.bn <= 2048 and min(m, k, n) >= 512 and m * n >= 1 << 21:
            return False
        # So few rows of padding cost less than the memory takes anyway.
        return self.bm <= 8 or super().suits(problem)

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        return problem.by_rows

    def vectorises(self, role: str, problem: Problem) -> bool:
        a_by_rows, b_by_rows = self.reads_by_rows(problem)
        if (role == "a" and a_by_rows) or (role == "b" and not b_by_rows):
            # The odd part of K comes first, and would shift every later vector.
            return self.scatter and problem.k % 4 == 0
        return super().vectorises(role, problem)

    def variables(self, sums: str) -> Mapping[str, Any]:
        # The blocks that should share a multiprocessor bound a thread's share of its registers.
        needed = ITEMSIZE[sums] // 4 * (self.tm * self.tn + 2 * (self.tm + self.tn))
        # A thread of a small block has more to load. Where it scatters both operands, the compiler
        # would take just too many registers for a fourth block.
        roomy = self.threads < 256
        spare = {False: 56 if roomy else 32, True: 56 if roomy and self.bk > 8 else 32}
        each = {scatters: max(needed + more, 64) for scatters, more in spare.items()}
        return {"resident": {key: max(1, 65536 // (self.threads * x)) for key, x in each.items()}}

    def is_sensible(self, problem: Problem) -> bool:
        """Square tiles load least for their arithmetic, and a thread has only so many registers."""
        bm, bn, bk, tm, tn = self.bm, self.bn, self.bk, self.tm, self.tn
        outputs = tm * tn
        a, b = self.access("a", problem), self.access("b", problem)
        return (
            super().is_sensible(problem)
            and bn < 2 * max(problem.n, 8)
            and 64 <= self.threads <= 256
            and max(tm, tn) <= 2 * min(tm, tn)
            and (max(bm, bn) <= 2 * min(bm, bn) or bm >= problem.m or bn >= problem.n)
            # The largest GPU holds about this many threads at once.
            and (outputs >= 16 or problem.batch_size * problem.m * problem.n // outputs <= 1 << 18)
            and min(128, 16 * outputs) <= bk // self.teams * outputs <= 1024
            and 0.5 <= (bm + bn) * bk / 4 / self.threads <= 8
            # Scattering takes an aligned operand that runs along K.
            and (not self.scatter or (a.vector and a.by_rows) or (b.vector and not b.by_rows))
        )


@dataclass(frozen=True)
class Staged(Tiled):
    """CUDA's, with a ring of `stages` slabs, which cards from sm_80 on fill asynchronously."""

    # The template has no use for `branch`.
    knobs = {"cuda": _KNOBS | {"bk": powers(8, 128), "branch": (True,), "stages": (2, 3, 4)}}

    scatter: bool = True
    stages: int = 2

    def takes(self, problem: Problem) -> bool:
        # float64 takes twice the registers and the shared memory, of which some cards have 64 KiB.
        fits_float64 = self.tm * self.tn <= 32 and self.shared_bytes <= 32768
        return super().takes(problem) and (fits_float64 or problem.sums != "float64")
