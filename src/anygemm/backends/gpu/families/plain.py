"""The kernels that are never tuned, since they have one job and one way to do it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....core.problem import Problem
from ..family import Config, Field, Workgroup


@dataclass(frozen=True)
class Integer(Config):
    """`exact` in integer arithmetic alone: slow, and right on any driver for any data."""

    family = "integer"

    def takes(self, problem: Problem) -> bool:
        return problem.numerics.mode == "exact"


@dataclass(frozen=True)
class Reduce(Config):
    """Adds the parts of a split K, with `depth` threads, a power of 4, to each four outputs."""

    family = "reduce"
    multiplies = False
    depth: int

    def workgroup(self) -> Workgroup:
        return Workgroup(tiles_per_group=256 // self.depth)

    def variables(self, sums: str) -> Mapping[str, Any]:
        # Threads share outputs only where those are too few to fill a device.
        return {"few_tasks": self.depth > 1}


@dataclass(frozen=True)
class Copy(Config):
    family = "copy"
    multiplies = False


@dataclass(frozen=True)
class Take(Config):
    family = "take"
    multiplies = False


@dataclass(frozen=True)
class Repack(Config):
    family = "repack"
    multiplies = False


@dataclass(frozen=True)
class Random(Config):
    family = "random"
    multiplies = False

    @property
    def signature(self) -> tuple[Field, ...]:
        return Field("out", "float32", pointer=True), *map(Field, ("tiles", "seed", "first"))
