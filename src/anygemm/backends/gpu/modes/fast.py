"""`fast`: sums in any order, so K may be cut anywhere."""

import math

from ....core.layout import Layout, ceil_div, round_up
from ....core.problem import Problem, matrix_of
from .. import copies, family, tiles
from ..families.plain import Reduce
from ..launch import Plan
from ..mode import Choice, Mode, Names, Packing, Parts, Steps, Target, sums_of

#: A launch can be paced only in whole workgroups, so one has at most this many multiply-adds.
MOST_TERMS = 1 << 31


class Fast(Mode):
    def plan(self, choice: Choice, problem: Problem, names: Names, target: Target) -> Plan:
        """One launch, or parts of K side by side and then their sum."""
        config, splits, _ = choice
        copying, problem = copies.prepare(config, problem, names)
        longest = min(family.MOST_TRIPS * config.step, MOST_TERMS // math.prod(config.tile))
        splits = max(splits, ceil_div(problem.k, longest))
        part = round_up(ceil_div(max(problem.k, 1), splits), config.step)
        splits = ceil_div(problem.k, part)
        if splits <= 1:
            return Plan.join([copying, Plan((tiles.product(config, problem, names),))])
        sums = sums_of(problem, splits)
        reduce = Reduce(_sharers(splits, sums.size // splits))
        summing, names["a"] = {"a": names["a"], "b": names.pop("b"), "out": "sums"}, "sums"
        launches = (
            tiles.product(config, problem.raw(sums), summing, "fused", splits, part),
            tiles.product(reduce, problem._replace(k=splits).placed("a", sums), names),
        )
        return Plan.join([copying, Plan(launches, (("sums", sums.nbytes),))])

    def kept(self, problem: Problem, step: int) -> dict[str, int]:
        apart = problem.sums != problem.out.dtype or problem.in_place
        return {"total": _total(problem).nbytes} if apart else {}

    def in_parts(self, problem: Problem, step: int, parts: Parts, target: Target) -> Steps:
        """A part has the total so far as its c. The first has the real c, the last the rest."""
        store = "total" if self.kept(problem, step) else "out"
        total = problem.out if store == "out" else matrix_of(_total(problem))
        for index, last, part, buffers in parts():
            if index:
                part = part._replace(c=total, numerics=part.numerics._replace(beta=1.0))
                buffers["c"] = buffers[store]
            if not last:
                numerics = part.numerics._replace(activation=None)
                part = part._replace(out=total, bias=None, numerics=numerics)
                buffers["out"] = buffers[store]
            yield part._replace(in_place=index > 0 and buffers["out"] is buffers[store]), buffers

    def pack(self, weight: Layout, target: Target) -> Packing:
        if not target.weight_format.padded or min(weight.shape) < 16:
            return super().pack(weight, target)
        layout, nbytes = weight.packed(target.weight_format)
        return Packing(layout, nbytes, (copies.repack(weight, layout, ("c", "out")),))


def _sharers(splits: int, outputs: int) -> int:
    """The threads that add up each four outputs. More wait for fewer loads, if there is room."""
    return next((n for n in (1, 4, 16) if 3 * n >= splits or n * outputs >= 1 << 18), 64)


def _total(problem: Problem) -> Layout:
    return Layout.dense(problem.sums, (*problem.batch, problem.m, problem.n))
