"""What every mode says of itself on a GPU. Each has a file in `modes`. All of it is pure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...core.formats import PADDED, STRIDED, Format
from ...core.layout import Layout, round_up
from ...core.problem import Problem
from .families.quantise import Quantise
from .family import Arithmetic, Config
from .launch import Launch, Plan
from .tables import Work

#: No temporary but `fixed`'s digits is larger than this, and a Plan has only a few.
WORKSPACE = 64 << 20

#: By role, the names of buffers.
Names = dict[str, str]
#: By role, the buffers themselves.
Buffers = dict[str, Any]
#: Brings the parts of a product to the device in turn: each one's number, whether it is the last,
#: its Problem, and all the buffers that there are.
Parts = Callable[[], Iterator[tuple[int, bool, Problem, Buffers]]]
#: What is to be run, in order.
Steps = Iterator[tuple[Problem | Plan, Buffers]]


class Choice(NamedTuple):
    config: Config
    splits: int = 1
    #: Compute out' = b' @ a', which turns few columns into few rows.
    transposed: bool = False

    def view(self, problem: Problem) -> Problem:
        """The Problem as the kernel sees it."""
        if problem.b.format.encoding and not self.config.decodes:
            problem = problem.expanded()
        return problem.transposed() if self.transposed else problem


class Target(NamedTuple):
    """What planning must know of a device."""

    choose: Callable[[Problem], Choice]
    #: The arithmetic that gives the bits of `exact` there.
    arithmetic: Arithmetic = "guarded"
    #: The configs that failed a probe. Only `fast` still uses them.
    distrusted: frozenset[Config] = frozenset()
    quantiser: type[Quantise] = Quantise
    #: What `pack` makes of a weight in `fast`.
    weight_format: Format = STRIDED
    largest_buffer: float = math.inf
    #: No launch may have more operations.
    most_flops: float = math.inf


class Packing(NamedTuple):
    layout: Layout
    nbytes: int
    #: From the buffer "c" to "out". If there are none, an ordinary copy does it.
    launches: tuple[Launch, ...] = ()

    @staticmethod
    def lines(weight: Layout, by_rows: bool) -> "Packing":
        """Rows or columns of whole vectors."""
        k, n = weight.shape
        strides = (round_up(n, 8), 1) if by_rows else (1, round_up(k, 8))
        layout = Layout(weight.dtype, (k, n), strides)
        return Packing(layout, layout.footprint())


class Mode(ABC):
    #: Whether the chooser may split K to fill the device.
    splits_k = True
    #: Whether a part of a streamed product is a product, with temporaries of its own.
    plans_parts = True

    @abstractmethod
    def plan(self, choice: Choice, problem: Problem, names: Names, target: Target) -> Plan:
        """The Problem is as the kernel sees it, and `names` may be changed."""

    @abstractmethod
    def kept(self, problem: Problem, step: int) -> dict[str, int]:
        """The bytes of each buffer that lasts from one part of `step` values of k to the next."""

    @abstractmethod
    def in_parts(self, problem: Problem, step: int, parts: Parts, target: Target) -> Steps:
        """A product whose a and b arrive in parts.

        Before the last part nothing that is read may be written, so that it can start again.
        """

    def fewest_splits(self, problem: Problem) -> int:
        """The parts of K that run side by side whatever the chooser asks for."""
        return 1

    def has_room(self, piece: Plan, whole: Problem, target: Target) -> bool:
        return all(size <= WORKSPACE for _, size in piece.temporaries)

    def pack(self, weight: Layout, target: Target) -> Packing:
        # The tiled kernel stores rows with no transpose. A narrow weight is a few long columns.
        return Packing.lines(weight, weight.shape[1] >= min(weight.shape[0], 32))

    def kind(self, work: Work) -> tuple[object, ...]:
        """What a tuned entry must have in common with the products that it serves."""
        return work[:4]


def sums_of(problem: Problem, slots: int = 1) -> Layout:
    """A temporary for raw sums, as [entry, slot, m, n rounded up to 4]."""
    shape = (*problem.batch, slots * problem.m, round_up(problem.n, 4))
    return Layout.dense(problem.sums, shape)._replace(format=PADDED)
