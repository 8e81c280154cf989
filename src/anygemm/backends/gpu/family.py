"""What every family of kernels says of itself. Each has a file in `families`.

A family is a class, and a Config is its knobs, which change speed and nothing else. The planner,
the tuner, the exporter and the tests all ask the Config, and nothing else knows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from ...core.formats import PADDED, STRIDED, Format
from ...core.layout import ceil_div, round_up
from ...core.problem import Matrix, Problem

#: How a kernel multiplies and adds. All but "fused" give the bits of the reproducible modes:
#: - "rounded": by instructions that are specified to, for any data
#: - "flushing": by unfused floats, on a device that flushes as `exact` does, short of overflow
#: - "guarded": by unfused floats, short of overflow and of underflow
#: - "integer": by integers alone
Arithmetic = Literal["fused", "rounded", "flushing", "guarded", "integer"]
Knobs = Mapping[str, tuple[int, ...]]
#: The workgroup memory that `exact` needs to find a tile's range.
GUARD_BYTES = 16
#: Beyond this K, an aligned copy of one tile's worth of an operand would not fit the workspace.
LONGEST_COPIED = 1 << 16
#: llvmpipe silently ends a thread's loops after 65535 trips in all, so no thread comes near.
MOST_TRIPS = 32768


def powers(low: int, high: int) -> tuple[int, ...]:
    """The templates divide by their knobs, and take for granted that nothing is left over."""
    return tuple(1 << at for at in range(low.bit_length() - 1, high.bit_length()))


class Field(NamedTuple):
    """One of a kernel's parameters."""

    name: str
    #: "index", "divisor", or an element type.
    type: str = "index"
    #: It is the address of a buffer of that type, moved on by the parameter `name`_offset.
    pointer: bool = False


class Limits(NamedTuple):
    """What one workgroup may use. The defaults are WebGPU's."""

    threads: int = 256
    shared_bytes: int = 16384
    #: Threads may write different components of one vector in workgroup memory. WGSL calls that
    #: a race, and on Metal it is one, but in SPIR-V each component is a location of its own.
    component_stores: bool = False


class Workgroup(NamedTuple):
    threads: int = 256
    #: The rows and columns of one tile of outputs.
    tile: tuple[int, int] = (1, 4)
    #: The values of k in one trip of the main loop.
    step: int = 4
    #: With float32 sums. float64 takes twice as many.
    shared_bytes: int = 0
    tiles_per_group: int = 1


class Access(NamedTuple):
    """How a kernel reaches one operand, four elements at a time."""

    dtype: str
    #: The four are neighbours in a row, or else in a column.
    by_rows: bool
    #: They are adjacent and aligned, so that one instruction moves them.
    vector: bool
    format: Format

    @staticmethod
    def to(matrix: Matrix, by_rows: bool = True, may_vectorise: bool = True) -> "Access":
        along, across = (matrix.col, matrix.row) if by_rows else (matrix.row, matrix.col)
        aligned = along == 1 and not any(x % 4 for x in (matrix.offset, across, *matrix.batch))
        vector = may_vectorise and (aligned or matrix.format.padded)
        # Padding only allows vectors. It changes no source, so such kernels are shared.
        format = STRIDED if matrix.format is PADDED else matrix.format
        return Access(format.unit or matrix.dtype, by_rows, vector, format)


@dataclass(frozen=True)
class Config:
    #: The family's name, which is also its template's. Tables store it, and the knobs' names.
    family: ClassVar[str]
    #: By language, the values that tuning may give each knob. A new knob needs a default.
    knobs: ClassVar[Mapping[str, Knobs]] = {}
    #: The compute capabilities of the CUDA cards that get it.
    capabilities: ClassVar[range | set[int]] = range(1000)
    modes: ClassVar[tuple[str, ...]] = ("fast",)
    #: The formats that b may come in, and those that it reads a and b in if it needs its own.
    b_formats: ClassVar[tuple[Format, ...]] = (STRIDED,)
    needs: ClassVar[Mapping[str, Format]] = {}
    #: Whether one thread holds four neighbouring outputs of a row, to store as a vector.
    stores_quads: ClassVar[bool] = True
    #: Whether it is made for few rows, and so is tried on the transpose of a tall product.
    few_rows: ClassVar[bool] = False
    #: The fewest rows that a tile of the family has, and the most threads that are worth a try.
    fewest_rows: ClassVar[int] = 1
    most_threads: ClassVar[int] = 512
    #: Whether it makes sums of products, as opposed to moving or finishing data.
    multiplies: ClassVar[bool] = True
    #: Whether the hardware's matrix units make its sums, so that `tensor` must probe it first.
    native: ClassVar[bool] = False
    #: Whether it reads a quantised b as it lies. For the others, b is expanded a part at a time.
    decodes: ClassVar[bool] = False
    #: Whether, in CUDA, the launch supplies its shared memory.
    dynamic_memory: ClassVar[bool] = False

    def __post_init__(self) -> None:
        vars(self).update(self.workgroup()._asdict())

    if TYPE_CHECKING:
        threads = step = shared_bytes = tiles_per_group = 0
        tile = 0, 0

    def workgroup(self) -> Workgroup:
        """Its fields become the config's attributes. By default, each thread has a tile."""
        return Workgroup(tiles_per_group=256)

    @property
    def task(self) -> tuple[int, int]:
        """The outputs of one item of the grid, which several workgroups may share."""
        return self.tile

    @property
    def signature(self) -> tuple[Field, ...]:
        """Its parameters, unless it walks over matrices and so takes those of `tiles`."""
        return ()

    @property
    def stand_in(self) -> "Config":
        """The kernel that takes `tensor`'s probe for it, which needs an ordinary b."""
        return self

    def has_type(self, dtype: str) -> bool:
        """Whether the matrix units that it uses multiply that 16-bit type."""
        return True

    def variables(self, sums: str) -> Mapping[str, Any]:
        """What its template needs beside the Kernel, given the type of the sums."""
        return {}

    def groups(self, tasks: int, units: int) -> int:
        """The workgroups to launch on a device with so many compute units."""
        return ceil_div(tasks, self.tiles_per_group)

    def weight(self, arithmetic: Arithmetic) -> int:
        """The time that a term takes, compared with a fused multiply-add."""
        return {"fused": 1, "integer": 64}.get(arithmetic, 2)

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        """For a and for b, whether it loads four neighbours of a row, or else of a column."""
        return True, True

    def vectorises(self, role: str, problem: Problem) -> bool:
        """Whether it moves four elements of an operand at once, if they are aligned for that."""
        if role == "out" or (role == "c" and problem.in_place):
            return self.stores_quads and (problem.n % 4 == 0 or problem.out.format.padded)
        return role in ("a", "b") or self.stores_quads

    def access(self, role: str, problem: Problem) -> Access:
        by_rows = dict(zip("ab", self.reads_by_rows(problem), strict=True)).get(role, True)
        return Access.to(getattr(problem, role), by_rows, self.vectorises(role, problem))

    def maps(self, problem: Problem, splits: int) -> Mapping[str, Any]:
        """By role, the Boxes of those operands that Hopper's copy engine moves."""
        return {}

    def misplaced(self, problem: Problem) -> tuple[str, ...]:
        """Those of a and b that it cannot read where they are. They get aligned copies."""
        return ()

    def fits(self, limits: Limits) -> bool:
        return self.threads <= limits.threads and self.shared_bytes <= limits.shared_bytes

    def takes(self, problem: Problem) -> bool:
        known = problem.numerics.mode in self.modes and problem.b.format in self.b_formats
        return known and problem.k > 0 and not problem.in_lanes

    def suits(self, problem: Problem) -> bool:
        """Whether it is worth an estimate, among those that can take the Problem."""
        rows = self.tile[0]
        return rows < 4 * problem.m and (not self.few_rows or problem.m <= 4 * rows)

    def is_sensible(self, problem: Problem) -> bool:
        """Whether it is worth the tuner's time to compile, among those that suit the Problem."""
        rows, cols = self.tile
        return (
            rows < 2 * max(problem.m, self.fewest_rows)
            and cols < 2 * round_up(problem.n, 32)
            and self.step < 2 * round_up(problem.k, 32)
            # Each tile of rows reads all of b again.
            and not (self.few_rows and 2 * rows < min(problem.m, 8))
            and 32 <= self.threads <= self.most_threads
        )

    def __str__(self) -> str:
        knobs = " ".join(f"{field.name}={getattr(self, field.name)}" for field in fields(self))
        return f"{self.family} {knobs}".strip()
