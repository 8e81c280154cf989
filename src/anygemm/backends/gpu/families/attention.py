"""The kernels of fused attention, which all take the same parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....core.attention import Strides
from ....core.layout import round_up
from ....spec import attention as spec
from ..family import Config, Field, Workgroup

#: The most columns of the result that a warp holds.
COLUMNS = 128
OPERANDS = "query", "key", "value", "mask"
#: The type that each buffer has in the templates.
BUFFERS = dict.fromkeys(("query", "key", "value", "out"), "Element")
BUFFERS |= {"mask": "Mask", "spans": "Span", "order": "Span", "parts": "float32"}

_SIGNATURE = (
    *(Field(name, kind, True) for name, kind in BUFFERS.items()),
    # Strides in elements, and those that find a head's matrix among the mask's. They take 64 bits.
    *(Field(f"{name}_{axis}") for name in OPERANDS for axis in Strides._fields),
    *map(Field, ("matrix_batch", "matrix_head")),
    *map(Field, ("heads", "group", "queries", "keys", "depth", "width", "causal")),
    # A tile's queries and heads, a row's segments in `parts`, and a matrix's spans in `order`.
    *map(Field, ("positions", "pack", "segments", "room")),
    # The grid: stacks of `tiles` blocks with the same heads and columns, `band` stacks at a time.
    *map(Field, ("stacks", "tiles", "band")),
    *(Field(name, "float32") for name in ("rate", "unscale")),
)


@dataclass(frozen=True)
class Part(Config):
    multiplies = False

    dtype: str
    #: The mask's type, if there is one.
    mask: str | None

    @property
    def signature(self) -> tuple[Field, ...]:
        return _SIGNATURE

    def variables(self, sums: str) -> Mapping[str, Any]:
        return {"spec": spec, "columns": COLUMNS}


@dataclass(frozen=True)
class Spans(Part):
    family = "attention_spans"

    def workgroup(self) -> Workgroup:
        return Workgroup(128)


@dataclass(frozen=True)
class Order(Part):
    family = "attention_order"

    def workgroup(self) -> Workgroup:
        return Workgroup(1024)


@dataclass(frozen=True)
class ByRows(Part):
    family = "attention_rows"

    #: It joins the segments that the tiles have left. Otherwise it replays each row.
    joins: bool

    def workgroup(self) -> Workgroup:
        return Workgroup(32)


@dataclass(frozen=True)
class ByTiles(Part):
    family = "attention"
    dynamic_memory = True

    #: A multiple of 16 that holds a head of the query, and a tile's columns: 64 or 128.
    depth: int
    width: int
    #: A multiple of 64.
    rows: int
    stages: int
    #: Whether a tile is one segment of one query.
    few: bool
    wgmma: bool
    #: The blocks that must find registers on one multiprocessor.
    resident: int = 1

    def workgroup(self) -> Workgroup:
        stage = 2 * spec.BLOCK * (round_up(self.depth, 64) + self.width)
        whole = 0 if self.few else 4 * self.rows * self.width
        # The ones take 1024 bytes, and the barriers less than that.
        return Workgroup(2 * self.rows, shared_bytes=self.stages * stage + whole + 2048)
