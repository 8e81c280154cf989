"""`exact`: one order of sums, so each part of K carries on from those of the part before."""

from ....core.formats import LANES
from ....core.layout import Layout
from ....core.problem import Problem
from .. import family, tiles
from ..families.lanes import Lanes
from ..families.plain import Integer
from ..family import Config
from ..launch import Plan
from ..mode import Choice, Mode, Names, Parts, Steps, Target, sums_of


class Exact(Mode):
    splits_k = False

    def plan(self, choice: Choice, problem: Problem, names: Names, target: Target) -> Plan:
        plans, longest = [], self.longest(choice.config, problem)
        carry = {"carry": "carry"} if problem.carried else {}
        for index, start in enumerate(range(0, max(problem.k, 1), longest)):
            part, buffers = problem.terms(start, min(start + longest, problem.k)), names
            if start + longest < problem.k:
                buffers = {"a": names["a"], "b": names["b"], "out": f"sums {index % 2}"}
                part = part.raw(sums := _running(part))
                plans.append(Plan((), ((buffers["out"], sums.nbytes),)))
            plans.append(self.plan_part(choice.config, part, buffers | carry, target))
            carry = {"carry": buffers["out"]}
        return Plan.join(plans)

    def longest(self, config: Config, problem: Problem) -> int:
        """The most of K for one part. The integer kernels make a trip for each k of a lane."""
        return family.MOST_TRIPS * (32 if problem.in_lanes else 1)

    def plan_part(self, config: Config, part: Problem, names: Names, target: Target) -> Plan:
        # In lane order, the integer kernel has the tiles of the float kernel that it stands behind.
        integer = Lanes(max(config.tile[0], 4), 1) if part.in_lanes else Integer()
        if config == Integer() or config in target.distrusted:
            return Plan((tiles.product(integer, part, names, "integer"),))
        if target.arithmetic == "rounded":
            return Plan((tiles.product(config, part, names, "rounded"),))
        names = names | {"guard": "guard"}
        launches = (
            tiles.product(config, part, names, target.arithmetic, guard=config.tile),
            tiles.product(integer, part, names, "integer", guard=config.tile),
        )
        return Plan(launches, (("guard", 4 * launches[0].tasks),))

    def kept(self, problem: Problem, step: int) -> dict[str, int]:
        return dict.fromkeys(("carried 0", "carried 1"), _running(problem).nbytes)

    def in_parts(self, problem: Problem, step: int, parts: Parts, target: Target) -> Steps:
        for index, last, part, buffers in parts():
            if index:
                buffers["carry"] = buffers[f"carried {(index - 1) % 2}"]
            if not last:
                part, buffers["out"] = part.raw(_running(part)), buffers[f"carried {index % 2}"]
            yield part._replace(carried=index > 0), buffers


def _running(part: Problem) -> Layout:
    """The sums that a part leaves for the next."""
    if part.in_lanes:
        return Layout.dense("float32", (*part.batch, part.m, 32))._replace(format=LANES)
    return sums_of(part)
