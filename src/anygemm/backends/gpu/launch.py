"""A launch is a kernel, a grid, named buffers and typed parameters. A Plan is a list of them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...core import templates
from ...core.dtypes import ITEMSIZE
from ...core.layout import ceil_div
from ...core.problem import Matrix
from ...formulas.series import ERFC
from .family import Access, Arithmetic, Config


class Kernel(NamedTuple):
    """All that a source depends on. Sizes and strides are not here: they come at run time."""

    config: Config
    #: The matrices that it walks over, by role.
    operands: tuple[tuple[str, Access], ...] = ()
    activation: str | None = None
    in_place: bool = False
    arithmetic: Arithmetic = "fused"
    #: The size of the tiles that have a flag in the buffer "guard". A float kernel sets it where
    #: it will not vouch for the data, and an integer kernel then computes those tiles alone.
    guard: tuple[int, int] | None = None
    #: The sums start from the buffer "carry", which holds those of the earlier part of K.
    carry: bool = False
    #: The operands that Hopper's copy engine moves.
    mapped: tuple[str, ...] = ()
    #: As in `Numerics`.
    scales: bool = False
    sieve: int = 0

    @property
    def sums(self) -> str:
        """Their type. A float64 out does not widen them, but a float64 c is being copied."""
        wide = any(x.dtype == "float64" for role, x in self.operands if role != "out")
        return "float64" if wide else "float32"

    @property
    def band(self) -> int:
        """The tiles that are taken down a column before the next column is begun."""
        if self.config.tiles_per_group > 1:
            return 1
        # A search's queries stay in the cache, so its corpus need come from memory only once.
        return 32 if self.sieve else 8

    def render(self, backend: str, suffix: str, **options: object) -> str:
        variables = self._asdict() | {"operands": dict(self.operands), "erfc": ERFC} | options
        variables |= {"band": self.band, **self.config.variables(self.sums)}
        return templates.render(backend, self.config.family + suffix, **variables)

    def __str__(self) -> str:
        scalar = [role for role, access in self.operands if not access.vector]
        notes = [f"scalar access to {', '.join(scalar)}"] if scalar else []
        if self.arithmetic != "fused":
            notes.append(f"{self.arithmetic} arithmetic")
        if self.arithmetic == "integer" and self.guard:
            notes.append("only for tiles that are out of the float kernel's range")
        return str(self.config) + (f" ({'; '.join(notes)})" if notes else "")


class Boxes(NamedTuple):
    """A parameter for Hopper's copy engine: a tensor map without its address."""

    itemsize: int
    #: Axes are given fastest first.
    sizes: tuple[int, ...]
    #: In bytes, for each axis but the first.
    strides: tuple[int, ...]
    box: tuple[int, ...]
    #: The bytes from the operand's address to the map's.
    skip: int = 0

    @staticmethod
    def of(
        x: Matrix, length: int, axes: list[tuple[int, int]], batch: tuple[int, ...], rows: int
    ) -> "Boxes":
        """For rows of `length` elements and boxes of `rows` times 128 bytes."""
        size = ITEMSIZE[x.dtype]
        axes = axes + [*zip(batch[::-1], x.batch[::-1], strict=True), (1, 0), (1, 0)][:2]
        # A broadcast axis has one entry, and any stride will do for one entry.
        sizes = (count if stride else 1 for count, stride in axes)
        strides = tuple(stride * size * (count > 1) or 16 for count, stride in axes)
        return Boxes(size, (length, *sizes), strides, (128 // size, rows, *[1] * (len(axes) - 1)))


class Launch(NamedTuple):
    kernel: Kernel
    #: The items of the grid. A workgroup takes `tiles_per_group` of them.
    tasks: int
    #: For each buffer of the kernel, the name of the caller's buffer or of a temporary.
    buffers: Mapping[str, str]
    #: By name. A back end passes those that the kernel's signature has, and 0 for any missing.
    parameters: Mapping[str, Any]
    #: Roughly its arithmetic operations, by which it is paced. Moving an element counts as 64.
    work: int

    @property
    def groups(self) -> int:
        return ceil_div(self.tasks, self.kernel.config.tiles_per_group)

    def __str__(self) -> str:
        splits = self.parameters.get("splits", 1)
        split = f", K in {splits} parts" if splits > 1 else ""
        return f"{self.kernel}: {self.groups} x {self.kernel.config.threads} threads{split}"


class Plan(NamedTuple):
    launches: tuple[Launch, ...]
    #: Names and sizes in bytes.
    temporaries: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def join(plans: Iterable["Plan"]) -> "Plan":
        """One after another, sharing the temporaries."""
        launches: list[Launch] = []
        sizes: dict[str, int] = {}
        for plan in plans:
            launches += plan.launches
            for name, size in plan.temporaries:
                sizes[name] = max(size, sizes.get(name, 0))
        return Plan(tuple(launches), tuple(sizes.items()))

    @property
    def workspace(self) -> int:
        return sum(size for _, size in self.temporaries)

    def __str__(self) -> str:
        lines = [f"launch {launch}" for launch in self.launches[:8]]
        if len(self.launches) > 8:
            lines.append(f"and {len(self.launches) - 8} more launches")
        lines += [f"workspace for {name}: {size:,} bytes" for name, size in self.temporaries]
        return "\n".join(lines)
