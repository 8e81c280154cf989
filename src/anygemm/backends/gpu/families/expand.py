"""Writes the values of a quantised weight, for the kernels that read only ordinary ones."""

from dataclasses import dataclass

from ..family import Config, Workgroup


@dataclass(frozen=True)
class Expand(Config):
    family = "expand"
    multiplies = False
    #: The values of k that a thread writes, in each of four columns.
    length: int

    def workgroup(self) -> Workgroup:
        return Workgroup(tile=(self.length, 4), tiles_per_group=256)
