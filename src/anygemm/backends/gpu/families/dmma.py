"""float64 with mma.sync: a bm x bn tile, wm x wn outputs a warp."""

from dataclasses import dataclass

from ....core.problem import Problem
from ..family import Config, Limits, Workgroup, powers

_TILES = dict.fromkeys(("bm", "bn"), powers(32, 128)) | dict.fromkeys(("wm", "wn"), powers(16, 64))


@dataclass(frozen=True)
class Dmma(Config):
    family = "dmma"
    knobs = {"cuda": _TILES | {"stages": (2, 3, 4)}}
    # The other cards take the instruction too, but run it on their few ordinary float64 units.
    capabilities = {80, 90, 100}
    fewest_rows = 32
    stores_quads = False
    dynamic_memory = True
    bm: int
    bn: int
    stages: int
    wm: int
    wn: int

    def workgroup(self) -> Workgroup:
        threads, tile = 32 * (self.bm // self.wm) * (self.bn // self.wn), (self.bm, self.bn)
        # A slab is largest where it lies along K, with four values of padding a line.
        return Workgroup(threads, tile, 16, self.stages * sum(tile) * 20 * 4)

    def fits(self, limits: Limits) -> bool:
        # A thread has registers for 64 sums.
        warps = self.wm <= self.bm and self.wn <= self.bn and self.wm * self.wn <= 64 * 32
        threads = self.threads <= min(256, limits.threads)
        return warps and threads and 2 * self.shared_bytes <= limits.shared_bytes

    def reads_by_rows(self, problem: Problem) -> tuple[bool, bool]:
        return problem.by_rows

    def takes(self, problem: Problem) -> bool:
        return problem.a.dtype == problem.b.dtype == "float64" and super().takes(problem)
