"""The choice of each row's best k scores, with no data. Frozen and hashable."""

from collections.abc import Iterator
from typing import NamedTuple

from .layout import Layout
from .problem import Problem

#: Indices are int32, and the largest stands for an empty place in a list.
MOST_COLUMNS = 2**31 - 1
#: More queries at once would make the blocks narrow, and each block reads all of their lists.
BAND = 4096
#: A block is at most this many times as wide as all before it, so few of its scores beat theirs.
GROWTH = 3


class Order(NamedTuple):
    """Of equal values the first is the better, and the two zeros are equal, as are all NaNs."""

    largest: bool
    nan_first: bool = False


class Selection(NamedTuple):
    """Leaves each row's best k, best first, in the dense buffers "values" and "indices".

    Those hold the best of the columns before `first` already, unless that is 0.
    """

    #: A product with no batch, whose outputs need never be stored, or a matrix in the buffer "a".
    scores: Problem | Layout
    k: int
    order: Order
    #: The index of the first column.
    first: int
    #: The most bytes for a block of scores.
    workspace: int

    @property
    def shape(self) -> tuple[int, ...]:
        scores = self.scores
        return (scores.m, scores.n) if isinstance(scores, Problem) else scores.shape

    @property
    def dtype(self) -> str:
        """That of "values"."""
        return "float32" if isinstance(self.scores, Problem) else listed_as(self.scores.dtype)


def listed_as(dtype: str) -> str:
    return "float32" if "16" in dtype else dtype


def spans(size: int, step: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + step, size)) for start in range(0, size, step))


def growing(size: int, seen: int, narrowest: int, widest: int) -> Iterator[tuple[int, int]]:
    """Blocks that start narrow and widen. `seen` columns came before. Cuts keep tiles whole."""
    start = 0
    while start < size:
        grown = GROWTH * (seen + start) // 256 * 256 if start else 0
        stop = min(start + min(max(grown, narrowest), widest), size)
        yield start, stop
        start = stop
