"""From a Selection to a Plan. Pure: it needs no device.

Scores are taken a block at a time, and each block's best join the lists of the blocks before it.
With many rows there is no time to store them all, so the product's epilogue has a sieve: it stores
only those that reach their row's bar, and marks each in a map of bits. There is a place for every
score of a block, so no order of the data can overflow anything, and the host need never wait.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

from ...core.dtypes import ITEMSIZE
from ...core.layout import Layout, ceil_div, next_power, round_up
from ...core.problem import Problem
from ...core.selection import Selection, growing, spans
from . import family
from .families.select import ITEMS, SPARE_BYTES, Merge, Select, Source, entry_bytes
from .family import Config, Limits
from .launch import Kernel, Launch, Plan

#: With fewer rows, the scores are small beside the operand that they come from.
SIEVED_ROWS = 16
#: The columns whose scores set the first bars.
_SAMPLE = 1024
#: A workgroup's columns. In the worst order, more would bring a thread near `family.MOST_TRIPS`.
_LONGEST = 32768
_MOST_ROOM = 4096


class Device(NamedTuple):
    """What this planning must know of one."""

    limits: Limits
    units: int
    #: The kernel that a product gets, and the Plan for a block with that of a larger one.
    config: Callable[[Problem], Config]
    plan: Callable[[Problem, Problem], Plan]


class Rows(NamedTuple):
    """Where some rows of values lie, with their indices if they are lists."""

    values: str
    indices: str | None
    layout: Layout

    @staticmethod
    def temporary(name: str, dtype: str, rows: int, length: int) -> "Rows":
        return Rows(f"{name} values", f"{name} indices", Layout.dense(dtype, (rows, length)))

    def __call__(self, *key: slice) -> "Rows":
        return self._replace(layout=self.layout.select(key))

    @property
    def sizes(self) -> tuple[tuple[str, int], ...]:
        size = self.layout.span()[1]
        return (self.values, size * ITEMSIZE[self.layout.dtype]), (str(self.indices), size * 4)


def plan(selection: Selection, device: Device) -> Plan:
    return Plan.join(_Planner(selection, device).plans())


class _Planner:
    def __init__(self, selection: Selection, device: Device) -> None:
        self.selection, self.device = selection, device
        fitting = (device.limits.shared_bytes - SPARE_BYTES) // entry_bytes(selection.dtype)
        most = min(1 << fitting.bit_length() - 1, _MOST_ROOM)
        #: Whether a list fits in workgroup memory, with room for as many newcomers.
        self.is_short = 2 * selection.k <= most
        self.room = min(max(next_power(4 * selection.k), 128), most)
        scores = selection.scores
        # With a long K the scores take no time to store, and its parts need the spare bindings.
        brief = isinstance(scores, Problem) and 0 < scores.k <= family.MOST_TRIPS
        self.sieves = brief and self.is_short and selection.shape[0] >= SIEVED_ROWS

    def plans(self) -> Iterator[Plan]:
        (m, n), (scores, k, _, first, workspace) = self.selection.shape, self.selection[:5]
        results = Rows("values", "indices", Layout.dense(self.selection.dtype, (m, k)))
        # Long lists are sorted in the workspace, so each score needs room for two entries more.
        most = max(workspace // (4 if self.is_short else 20), 1)
        narrowest = round_up(min(max(4 * k, _SAMPLE), n, most), 32)
        # An array's rows are taken whole if they can be, since it needs no room for its scores.
        band = most // (narrowest if isinstance(scores, Problem) else n)
        band = m if band >= m else _whole_tiles(band)
        for top, bottom in spans(m, band):
            best = results(slice(top, bottom))
            widest = max(_whole_tiles(most // (bottom - top)), narrowest)
            if isinstance(scores, Problem):
                yield from self._search(scores.rows(top, bottom), best, narrowest, widest)
                continue
            for start, stop in spans(n, widest):
                block = Rows("a", None, scores)(slice(top, bottom), slice(start, stop))
                yield from self._keep(block, "matrix", first + start, best)

    def _search(self, whole: Problem, best: Rows, narrowest: int, widest: int) -> Iterator[Plan]:
        m, n, first = whole.m, whole.n, self.selection.first
        pitch = round_up(min(widest, n), 32)
        place = Layout("float32", (m, pitch), (pitch, 1))
        sieves = self.sieves and self.selection.k <= narrowest < n // 2
        sieve = (1 if self.selection.order.largest else -1) * sieves

        def block(start: int, stop: int, sieve: int) -> Problem:
            part = whole.columns(start, stop).placed("out", place)
            return part._replace(numerics=part.numerics._replace(sieve=sieve))

        # All blocks get one kernel, so that few are compiled and equal vectors get equal scores.
        model = block(0, min(widest, n) // 4 * 4 or n, sieve)
        if n > widest:
            widest = self._whole_waves(model, widest)
        sizes = [("scores", place.nbytes), *[("marks", m * pitch // 8), ("bars", 4 * m)] * sieves]
        yield Plan((), tuple(sizes))
        for start, stop in growing(n, first, narrowest, widest) if sieves else spans(n, widest):
            marked = sieves and start > 0
            yield _writing("scores", self.device.plan(block(start, stop, sieve * marked), model))
            scores = Rows("scores", None, place)(slice(None), slice(stop - start))
            stale = pitch // 32 * (not start) if sieves else None
            yield from self._keep(
                scores, "marks" if marked else "matrix", first + start, best, stale
            )

    def _whole_waves(self, model: Problem, widest: int) -> int:
        """A width whose tiles leave no compute unit idle at the end of a block, if there is one."""
        (rows, cols), units = self.device.config(model).tile, self.device.units
        wave = math.lcm(cols * units // math.gcd(units, ceil_div(model.m, rows)), 32)
        return widest // wave * wave if 8 * self.selection.k <= widest >= wave else widest

    def _keep(
        self, scores: Rows, source: Source, first: int, best: Rows, stale: int | None = None
    ) -> Iterator[Plan]:
        """Joins a block's best to `best`. With `stale`, it then sets the bars of a sieve, and
        clears so many words of each row's marks."""
        if not self.is_short:
            yield from self._sort(scores, first, best)
            return
        (m, _), k = scores.layout.shape, self.selection.k
        for turn in count():
            n = scores.layout.shape[1]
            segment = self._segment(m, n, source)
            if n <= segment:
                yield self._select(scores, source, segment, first, best, first > 0, stale)
                return
            length = ceil_div(n, segment) * k
            lists = Rows.temporary(f"lists {turn % 2}", best.layout.dtype, m, length)
            yield Plan((), lists.sizes)
            yield self._select(scores, source, segment, first, lists)
            scores, source = lists, "lists"

    def _segment(self, m: int, n: int, source: Source) -> int:
        """A row is shared among workgroups if that is worth a second launch."""
        if source == "marks" or n <= 8192:
            return _LONGEST
        wanted = max(m * n // (4 * self.device.units), 16 * self.selection.k)
        return min(round_up(wanted, ITEMS * 256), _LONGEST)

    def _select(
        self,
        scores: Rows,
        source: Source,
        segment: int,
        first: int,
        to: Rows,
        resumes: bool = False,
        stale: int | None = None,
    ) -> Plan:
        m, n = scores.layout.shape
        lists, room = ceil_div(n, segment), self.room
        # Where workgroups are few, it is their latency that counts.
        if m * lists <= 4 * self.device.units:
            room = max(room, 512)
        config = Select(scores.layout.dtype, room, min(room // 2, 256), source, stale is not None)
        own = {"col": scores.layout.strides[1], "segment": segment, "first": first}
        own |= {"resumes": int(resumes), "stale": stale or 0}
        own |= {"lists": lists, "k": to.layout.shape[1] // lists}
        return self._launch(config, m * lists, scores, to, own)

    def _sort(self, scores: Rows, first: int, best: Rows) -> Iterator[Plan]:
        """For long lists: a merge sort, in which no list grows beyond k."""
        (m, n), k, dtype, each = scores.layout.shape, self.selection.k, best.layout.dtype, self.room
        lists = Rows.temporary("lists 0", dtype, m, round_up(n, each))
        yield Plan((), lists.sizes)
        yield self._select(scores, "matrix", each, first, lists)
        turn = 0
        while (n := lists.layout.shape[1]) > 2 * each:
            turn, longer = 1 - turn, min(2 * each, k)
            total = n // (2 * each) * longer + min(n % (2 * each), longer)
            merged = Rows.temporary(f"lists {turn}", dtype, m, total)
            yield Plan((), merged.sizes)
            yield self._merge(lists, each, merged, longer)
            lists, each = merged, longer
        if not first:
            yield self._merge(lists, each, best, k)
            return
        both = Rows.temporary(f"lists {1 - turn}", dtype, m, 2 * k)
        yield Plan((), both.sizes)
        yield self._merge(best, k, both(slice(None), slice(k)), k)
        yield self._merge(lists, each, both(slice(None), slice(k, None)), k)
        yield self._merge(both, k, best, k)

    def _merge(self, lists: Rows, each: int, to: Rows, longer: int) -> Plan:
        own = {"each": each, "k": longer, "total": to.layout.shape[1]}
        return self._launch(Merge(to.layout.dtype), to.layout.size, lists, to, own)

    def _launch(
        self, config: Config, tasks: int, read: Rows, to: Rows, own: dict[str, Any]
    ) -> Plan:
        buffers = {"scores": read.values, "places": str(read.indices)}
        buffers |= {"best_scores": to.values, "best_places": str(to.indices)}
        buffers |= {"marks": "marks", "new_bars": "bars"}
        order, x, y = self.selection.order, read.layout, to.layout
        own |= {"tiles": tasks, "n": x.shape[1], "start": x.offset, "row": x.strides[0]}
        own |= {"out_start": y.offset, "out_row": y.strides[0]}
        own |= {"smallest": int(not order.largest), "nan_first": int(order.nan_first)}
        return Plan((Launch(Kernel(config), tasks, buffers, own, 64 * (x.size + y.size)),))


def _whole_tiles(size: int) -> int:
    """Rounded down, but to no less than 1."""
    return next((size // grain * grain for grain in (256, 32) if size >= grain), max(size, 1))


def _writing(name: str, plan: Plan) -> Plan:
    """A product's Plan, with a temporary for its "out"."""

    def renamed(launch: Launch) -> Launch:
        buffers = {role: name if it == "out" else it for role, it in launch.buffers.items()}
        return launch._replace(buffers=buffers)

    return plan._replace(launches=tuple(map(renamed, plan.launches)))
