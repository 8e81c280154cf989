"""The kernels that keep the best of each row. They are never tuned.

A list is a run of values and a run of their indices, best first, filled up with empty places.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ....core.selection import listed_as
from ..family import Config, Field, Workgroup

#: What is read: a matrix, those of its elements that a sieve has marked, or lists.
Source = Literal["matrix", "marks", "lists"]
#: The elements, or the words of marks, that a thread looks at between two barriers.
ITEMS = 16
#: The most workgroup memory that is needed beside the entries.
SPARE_BYTES = 256 * 8 + 16


def entry_bytes(dtype: str) -> int:
    return 16 if dtype == "float64" else 8


@dataclass(frozen=True)
class _Lists(Config):
    multiplies = False
    #: That of the scores that are read.
    dtype: str

    def variables(self, sums: str) -> Mapping[str, Any]:
        return {"dtype": self.dtype, "listed": listed_as(self.dtype), "items": ITEMS}

    def _fields(self, lists: bool, *more: Field) -> tuple[Field, ...]:
        return (
            Field("scores", self.dtype, pointer=True),
            *[Field("places", "int32", pointer=True)] * lists,
            Field("best_scores", listed_as(self.dtype), pointer=True),
            Field("best_places", "int32", pointer=True),
            *more,
            *map(Field, ("tiles", "n", "start", "row", "k", "lists", "out_start", "out_row")),
            *map(Field, ("smallest", "nan_first")),
        )


@dataclass(frozen=True)
class Select(_Lists):
    """A workgroup makes one list, and has `room` for that many entries."""

    family = "select"
    room: int
    team: int
    source: Source
    #: Whether it sets the bars of a sieve.
    sieves: bool = False

    def workgroup(self) -> Workgroup:
        return Workgroup(self.team, shared_bytes=self.room * entry_bytes(self.dtype) + SPARE_BYTES)

    @property
    def signature(self) -> tuple[Field, ...]:
        marks = [Field("marks", "int32", pointer=True)] * (self.sieves or self.source == "marks")
        bars = [Field("new_bars", "float32", pointer=True)] * self.sieves
        own = map(Field, ("col", "segment", "first", "resumes", "stale"))
        return self._fields(self.source == "lists", *marks, *bars, *own)


@dataclass(frozen=True)
class Merge(_Lists):
    """Joins lists in pairs. A thread finds one entry."""

    family = "merge"

    @property
    def signature(self) -> tuple[Field, ...]:
        return self._fields(True, Field("each"), Field("total"))
