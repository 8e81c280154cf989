"""The kernel families. A Config holds the knobs that change speed and nothing else.

Every kernel cuts the outputs into tiles. A Config says how large they are, what a workgroup
needs of the device, and which Problems it can take: the planner, the benchmark and the tests all
ask it, and nothing else knows.
"""

from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple

from ...problem import Matrix, Problem

#: The packed forms, as (rows, columns) of one block. "a_panels" is [M/64, K/4, 64, 4] and
#: "b_panels" is [K/4, N/32, 4, 32]. Both are padded with zeros to whole blocks.
PANELS = {"a_panels": (64, 4), "b_panels": (4, 32)}


class Limits(NamedTuple):
    """What one workgroup may use. The defaults are WebGPU's."""

    threads: int = 256
    shared_bytes: int = 16384


def by_rows(matrix: Matrix, rows: int, cols: int) -> bool:
    """Whether neighbours in a row are closer in memory than neighbours in a column."""
    if rows == 1 or cols == 1 or 0 in (matrix.row, matrix.col):
        return matrix.col != 0
    return abs(matrix.col) <= abs(matrix.row)


@dataclass(frozen=True)
class Config:
    #: The family's name, which is also its template's.
    family: ClassVar[str]
    #: Whether one thread holds four neighbouring outputs of a row, to store as a vector.
    stores_quads: ClassVar[bool] = True
    #: Whether it can take a part of each sum, so that K can be split.
    splits_k: ClassVar[bool] = True
    modes: ClassVar[tuple[str, ...]] = ("fast",)
    b_forms: ClassVar[tuple[str, ...]] = ("strided",)

    @property
    def threads(self) -> int:
        return 256

    @property
    def tile(self) -> tuple[int, int]:
        """The rows and columns of one tile of outputs."""
        return 1, 4

    @property
    def tiles_per_group(self) -> int:
        return 1

    @property
    def step(self) -> int:
        """The values of k in one trip of the main loop."""
        return 4

    @property
    def shared_bytes(self) -> int:
        return 0

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        """For a and for b, whether it loads four neighbours of a row, or else of a column."""
        return True, True

    def fits(self, limits: Limits) -> bool:
        return self.threads <= limits.threads and self.shared_bytes <= limits.shared_bytes

    def takes(self, problem: Problem) -> bool:
        return (
            problem.k > 0 and problem.numerics.mode in self.modes and problem.b.form in self.b_forms
        )

    def __str__(self) -> str:
        knobs = " ".join(f"{field.name}={getattr(self, field.name)}" for field in fields(self))
        return f"{self.family} {knobs}".strip()


@dataclass(frozen=True)
class Tiled(Config):
    """A bm x bn tile, tm x tn outputs a thread, through workgroup memory in slabs of bk."""

    family = "tiled"
    bm: int
    bn: int
    bk: int
    tm: int
    tn: int
    stage: str = "scalar"
    loop: str = "ahead"
    branch: bool = True
    pad: int = 4

    @property
    def stores_quads(self) -> bool:  # type: ignore[override]
        return self.tn % 4 == 0

    @property
    def threads(self) -> int:
        return self.bm // self.tm * (self.bn // self.tn)

    @property
    def tile(self) -> tuple[int, int]:
        return self.bm, self.bn

    @property
    def step(self) -> int:
        return self.bk

    @property
    def shared_bytes(self) -> int:
        return 2 * self.bk * (self.bm + self.bn + 2 * self.pad) * 4

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        return by_rows(problem.a, problem.m, problem.k), by_rows(problem.b, problem.k, problem.n)


@dataclass(frozen=True)
class Direct(Config):
    """8 x 4 outputs a thread from packed operands; a workgroup takes `panels` panels of b."""

    family = "direct"
    b_forms = ("strided", "b_panels")
    panels: int

    @property
    def threads(self) -> int:
        return 64 * self.panels

    @property
    def tile(self) -> tuple[int, int]:
        return 64, 32 * self.panels


@dataclass(frozen=True)
class Dots(Config):
    """Few rows, where b runs along K: teams of `lanes` threads share rows x cols dot products."""

    family = "dots"
    stores_quads = False
    rows: int
    cols: int
    lanes: int
    teams: int
    unroll: int

    @property
    def threads(self) -> int:
        return self.lanes * self.teams

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, self.cols * self.teams

    @property
    def step(self) -> int:
        return 4 * self.lanes * self.unroll

    @property
    def per_round(self) -> int:
        """How many of a thread's sums cross workgroup memory at once."""
        return min(self.rows * self.cols, self.lanes, 2048 // self.threads)

    @property
    def shared_bytes(self) -> int:
        return self.per_round * (self.threads + 1) * 4

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        return True, False


@dataclass(frozen=True)
class Axpy(Config):
    """Few rows, where b runs along N: `width` threads across, `depth` of them sharing K."""

    family = "axpy"
    b_forms = ("strided", "b_panels")
    rows: int
    width: int
    depth: int
    unroll: int

    @property
    def threads(self) -> int:
        return self.width * self.depth

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, 4 * self.width

    @property
    def step(self) -> int:
        return 4 * self.depth * self.unroll

    @property
    def per_round(self) -> int:
        """How many rows of sums cross workgroup memory at once."""
        return min(self.rows, self.depth, max(1, 512 // self.threads))

    @property
    def shared_bytes(self) -> int:
        return self.per_round * self.threads * 16


@dataclass(frozen=True)
class PerThread(Config):
    """A family in which each thread has a tile to itself."""

    splits_k = False

    @property
    def tiles_per_group(self) -> int:
        return self.threads


@dataclass(frozen=True)
class Tiny(PerThread):
    """`rows` x 4 outputs a thread, so that one workgroup spans many small matrices."""

    family = "tiny"
    b_forms = ("strided", "b_panels")
    rows: int

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, 4

    def takes(self, problem: Problem) -> bool:
        return super().takes(problem._replace(k=1))


@dataclass(frozen=True)
class Reduce(Config):
    """Adds the parts of a split K, with `depth` threads sharing each four outputs."""

    family = "reduce"
    depth: int

    @property
    def tiles_per_group(self) -> int:
        return self.threads // self.depth


@dataclass(frozen=True)
class Copy(PerThread):
    family = "copy"


@dataclass(frozen=True)
class Repack(PerThread):
    family = "repack"


@dataclass(frozen=True)
class Random(PerThread):
    family = "random"
