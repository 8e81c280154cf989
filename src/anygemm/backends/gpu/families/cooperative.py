"""Vulkan's cooperative matrices: a bm x bn tile, wm x wn outputs a subgroup, in slabs of bk."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

from ....core.layout import ceil_div
from ....core.problem import Problem
from ..family import Access, Config, Limits, Workgroup, powers
from ..groups import FORMATS
from .quantise import OnDigits
from .tensor_cores import TensorCores

#: Slabs move, and are padded, in cells of this many bytes.
CELL = 16
_TILES = {
    **dict.fromkeys(("bm", "bn"), powers(16, 256)),
    **dict.fromkeys(("wm", "wn"), powers(16, 64)),
    **dict.fromkeys(("lag", "spare"), (False, True)),
    "ahead": (0, 2, 3, 4),
}


class Unit(NamedTuple):
    """One of a driver's products of (m x k) by (k x n), made by a subgroup of `lanes` threads."""

    m: int
    n: int
    k: int
    lanes: int
    #: The types that both operands may have.
    dtypes: tuple[str, ...]
    #: Whether a kernel may ask that float16 keep its subnormals. If not, its proof must show it.
    subnormals: bool = True

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}/{self.lanes}"


@dataclass(frozen=True)
class OnUnits(Config):
    """What the families share. A card adds the knob `unit`, with those of `types` that it has."""

    types: ClassVar[tuple[str, ...]]
    #: An operand is this many matrices, with this many values to a cell.
    planes: ClassVar[int] = 1
    per_cell: ClassVar[int] = 8
    #: The words in which one sum leaves the matrices.
    words: ClassVar[int] = 1
    #: Whether the rows of a slab may run along K, and whether across it.
    ways: ClassVar[tuple[bool, ...]] = (True, False)
    #: A second slab does not fit beside a large tile's, and costs a small one its neighbours.
    stages: ClassVar[int] = 1
    fewest_rows = 16

    bm: int
    bn: int
    bk: int
    wm: int
    wn: int
    unit: Unit
    #: Whether each step is multiplied only once the next is read, which takes more registers.
    lag: bool = False
    #: Whether a slab's last step has two places, so that it is read while the next slab is stashed.
    spare: bool = False
    #: The quarters of a trip's last products that come before the stash.
    ahead: int = 0

    @property
    def registers(self) -> int:
        """Those of a thread's sums, and of its share of the next slab."""
        sums = (2 * self.planes - 1) * self.wm * self.wn // self.unit.lanes
        return sums + self.planes * sum(self.tile) * self.bk // self.per_cell * 4 // self.threads

    def workgroup(self) -> Workgroup:
        tile, subgroups = (self.bm, self.bn), self.bm // self.wm * (self.bn // self.wn)
        slabs = sum(max(self._slab(lines, along_k) for along_k in self.ways) for lines in tile)
        cells = max(slabs, self._sheet())
        return Workgroup(subgroups * self.unit.lanes, tile, self.bk, CELL * cells)

    def fits(self, limits: Limits) -> bool:
        unit, whole = self.unit, self.bm % self.wm == self.bn % self.wn == 0
        if not whole or self.wm % unit.m or self.wn % unit.n or self.bk % unit.k:
            return False
        if self.spare and self.bk == unit.k:
            return False
        # Threads share a slab's cells evenly, unless they outnumber them.
        slabs = (lines * self.bk // self.per_cell for lines in self.tile)
        even = all(cells % self.threads == 0 or cells < self.threads for cells in slabs)
        return even and self.threads >= 32 and super().fits(limits)

    def is_sensible(self, problem: Problem) -> bool:
        """Square tiles load least for their arithmetic, and a thread has only so many registers."""
        square = max(self.wm, self.wn) <= 2 * min(self.wm, self.wn)
        # The order of a trip matters only where few subgroups share a compute unit.
        plain = not (self.spare or self.ahead)
        ordered = plain or (self.registers >= 128 and self.lag >= self.spare)
        return super().is_sensible(problem) and square and ordered and self.registers <= 200

    def variables(self, sums: str) -> Mapping[str, Any]:
        return {"slab_cells": self._slab, "sheet_cells": self._sheet()}

    def _slab(self, lines: int, along_k: bool) -> int:
        depth = self.bk + self.spare * self.unit.k
        rows, length = (lines, depth) if along_k else (depth, lines)
        return rows * (self.planes * length // self.per_cell | 1)

    def _sheet(self) -> int:
        return self.words * self.bm // self.wm * self.unit.m * (self.bn // 4 + 2)


@dataclass(frozen=True)
class Cooperative(OnUnits, TensorCores):
    """Two float16 or two bfloat16 operands."""

    family = "cooperative"
    # 48 is the longest slab of the largest tile that fits in 48 KiB.
    knobs = {"slang": _TILES | {"bk": (32, 48, 64, 128, 256)}}
    types = ("float16", "bfloat16")

    def has_type(self, dtype: str) -> bool:
        return dtype in self.unit.dtypes

    def takes(self, problem: Problem) -> bool:
        return self.has_type(problem.a.dtype) and super().takes(problem)

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        return super().reads_by_rows(_upright(problem))

    def misplaced(self, problem: Problem) -> tuple[str, ...]:
        return super().misplaced(_upright(problem))

    def access(self, role: str, problem: Problem) -> Access:
        # A lone row has no alignment to show, and `misplaced` has vouched for the rest.
        found = super().access(role, problem)
        return found._replace(vector=True) if role in ("a", "b") else found


def _upright(problem: Problem) -> Problem:
    """A lone column is one line. Read as rows of one value, it would need a copy of eight."""
    lone = problem.n == 1 and problem.b.row == 1
    return problem._replace(b=problem.b._replace(col=0)) if lone else problem


@dataclass(frozen=True)
class CooperativeBlocks(Cooperative):
    """b is quantised, and is decoded on its way to workgroup memory."""

    family = "cooperative_blocks"
    decodes = True
    b_formats = tuple(FORMATS.values())

    @property
    def quarters(self) -> int:
        """A thread's share of a slab, in quarters of a part, each of which is 4 x 4 values."""
        return 1 << (ceil_div(self.bn * self.bk, 16 * self.threads) - 1).bit_length()

    @property
    def stand_in(self) -> Config:
        return Cooperative(*(getattr(self, it.name) for it in fields(self)))

    def fits(self, limits: Limits) -> bool:
        return super().fits(limits) and self.quarters <= 4

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        return problem.a.col == 1, True

    def misplaced(self, problem: Problem) -> tuple[str, ...]:
        return super().misplaced(problem.expanded())


@dataclass(frozen=True)
class CooperativeDigits(OnUnits, OnDigits):
    """`fixed`, as nine products of int8 digits."""

    family = "cooperative_digits"
    knobs = {"slang": _TILES | {"bk": powers(32, 128)}}
    types = ("int8",)
    planes, per_cell, words, ways = 3, 16, 2, (True,)


FAMILIES: tuple[type[OnUnits], ...] = (Cooperative, CooperativeBlocks, CooperativeDigits)
