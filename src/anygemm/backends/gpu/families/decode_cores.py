"""A bm x bn tile of 16-bit rows times a quantised weight, on tensor cores, 16 columns a warp."""

from collections.abc import Mapping
from dataclasses import dataclass

from ....core.problem import Problem
from ....core.quantised import ENCODINGS
from .. import groups
from ..family import Config, Workgroup, powers
from ..launch import Boxes
from .skinny import Skinny
from .tensor_cores import TensorCores, has_aligned_rows
from .wgmma import Wgmma

#: A slab of 16 columns in the widest format.
_PANEL_BYTES = 16 * max(groups.DEEPEST // it.depth * it.nbytes for it in ENCODINGS.values())


@dataclass(frozen=True)
class _DecodeCores(TensorCores):
    b_formats = tuple(groups.FORMATS.values())
    decodes = True

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        return True, True

    def misplaced(self, problem: Problem) -> tuple[str, ...]:
        return () if has_aligned_rows(problem.a, problem.m) else ("a",)

    def takes(self, problem: Problem) -> bool:
        # An aligned copy of a runs the way that a does.
        along_k = problem.a.col == 1 or problem.a.by_rows(problem.m, problem.k)
        in_panels = problem.b.row == groups.GROUP
        return along_k and in_panels and super().takes(problem)

    def suits(self, problem: Problem) -> bool:
        return self.bm < 4 * max(problem.m, 3)


@dataclass(frozen=True)
class DecodeMma(_DecodeCores):
    family = "decode_mma"
    knobs = {
        "cuda": {
            "bm": powers(1, 64),
            "bn": (16, 32, 64, 112, 128),
            "stages": (2, 3, 4),
            "depth": powers(1, 8),
        }
    }
    capabilities = range(80, 1000)
    #: The warps that share K.
    depth: int

    @property
    def resident(self) -> int:
        """The blocks that should share a multiprocessor, which bound a thread's registers."""
        return max(896 // (self.threads * (1 + self.bm // 16)), 1)

    def takes(self, problem: Problem) -> bool:
        return (self.depth == 1 or problem.numerics.mode == "fast") and super().takes(problem)

    @property
    def stand_in(self) -> Config:
        return Skinny(8, 16, 2, 32, 1)

    def workgroup(self) -> Workgroup:
        threads, step = 2 * self.bn * self.depth, self.depth * groups.DEEPEST
        ring, sums = self.stages * self.bm * (step // 64 * 144 + 192), 2 * max(self.bm, 8) * threads
        return Workgroup(threads, (self.bm, self.bn), step, max(ring, sums))


@dataclass(frozen=True)
class DecodeWgmma(_DecodeCores):
    family = "decode_wgmma"
    knobs = {
        "cuda": {"bm": powers(8, 256), "bn": (64, 128), "stages": (2, 3, 4, 6, 8)}
        | {"chunk": (64, 256), "ahead": (2, 3, 4), "burst": (2, 4)}
    }
    capabilities = {90}
    #: The values of k in each of a's stages.
    chunk: int
    #: The slabs of b that its ring holds in the widest format.
    ahead: int
    #: The steps of 16 that a warp decodes before it hands them over.
    burst: int = 4

    @property
    def stand_in(self) -> Config:
        return Wgmma(64, 64, 12)

    @property
    def b_bytes(self) -> int:
        return self.ahead * self.bn // 16 * _PANEL_BYTES

    @property
    def trades_registers(self) -> bool:
        """Whether the producers are a whole warpgroup, which gives its registers to the others."""
        return self.bm * self.bn >= 128 * 128 and self.bn > 64

    @property
    def resident(self) -> int:
        """The blocks that share a multiprocessor."""
        return 2 if self.bn == 64 and self.bm <= 64 and self.shared_bytes <= 113 << 10 else 1

    def workgroup(self) -> Workgroup:
        threads = 2 * self.bn + (128 if self.trades_registers else 64)
        shared_bytes = self.stages * self.bm * self.chunk * 2 + self.b_bytes + 2048
        return Workgroup(threads, (self.bm, self.bn), groups.DEEPEST, shared_bytes)

    def groups(self, tasks: int, units: int) -> int:
        return min(tasks, units * self.resident)

    def maps(self, problem: Problem, splits: int) -> Mapping[str, Boxes]:
        a = problem.a
        return {"a": Boxes.of(a, problem.k, [(problem.m, a.row)], problem.batch, self.bm)}
