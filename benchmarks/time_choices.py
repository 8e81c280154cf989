"""Times the likeliest choices of kernel on random shapes, and the peer, for fit_costs.py.

    python benchmarks/time_choices.py --device cuda --dtype float32 --seeds 1 2 > times.jsonl

The choices come from the device's table of costs, so a new config first needs a row with a guess.
"""

import argparse
import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from anygemm.array import Array
from anygemm.backends.gpu import chooser, planner
from anygemm.core.backend import Tensor
from anygemm.core.layout import Layout
from anygemm.core.problem import Numerics, describe
from anygemm.runtime import discovery
from anygemm.tools.bench import drawing, runner, suite
from anygemm.tools.bench.check import Sample
from anygemm.tools.bench.subject import Subject
from anygemm.tools.bench.timing import BRIEF

REPEATS = 4


def problem_of(case, mode):
    def hollow(shape, _, dtype):
        return Array._of(Tensor(None, None, Layout.dense(dtype, shape)))

    a, b = (x._tensor.layout for x in case.operands(hollow)[:2])
    return describe(a, b, Layout.dense(case.dtype, case.result), None, None, Numerics(mode), False)


def likeliest(problem, profile, limits, most):
    """The best split of `most` configs, and two more splits of the first few."""
    estimates = {
        (split := choice._replace(splits=splits)): chooser.estimate(problem, split, profile)
        for choice in chooser.suitable(profile.costs_for(problem), problem, limits)
        for splits in chooser.splits_to_try(choice.view(problem), choice.config, profile)
    }
    limit, splits = 2.5 * max(min(estimates.values()), 0) + 5000, {}
    for choice in sorted(estimates, key=estimates.get):
        if estimates[choice] < limit:
            splits.setdefault((choice.config, choice.transposed), []).append(choice)
    ranked = list(splits.values())[:most]
    return [it[0] for it in ranked] + [other for it in ranked[: most // 2] for other in it[1:3]]


def plans_of(case, mode, profile, limits, target, most):
    problem = problem_of(case, mode)
    return {
        choice: planner.plan_product(problem, target._replace(choose=lambda _, it=choice: it))
        for choice in likeliest(problem, profile, limits, most)
    }


def compile_all(gpu, plans):
    launches = [it for each in plans.values() for plan in each.values() for it in plan.launches]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(gpu.prepare, {it.kernel: it for it in launches}.values()))


def place(subject, case):
    operands, out = subject.operands(case), subject.random(case.result, 4, case.dtype)
    arrays = {"a": operands.a, "b": operands.b, "out": out}
    return operands, out, {role: x._tensor.buffer for role, x in arrays.items()}


def wrong(subject, plans):
    """Checks each kernel on the smallest shapes that have it, with a short K and a long one."""
    seen = Counter()
    for case in sorted(plans, key=lambda case: case.nbytes):
        sample = None
        for choice, plan in plans[case].items():
            key = tuple(it.kernel for it in plan.launches), case.k > 2 * choice.config.step
            seen[key] += 1
            if seen[key] > 1:
                continue
            if sample is None:
                operands, out, buffers = place(subject, case)
                sample, noise = Sample(case, operands, Array.numpy), place(subject, case)[1]
            subject.backend.copy(noise._tensor, out._tensor)
            subject.backend.run_plan(plan, buffers)
            if not sample.matches(sample.outputs(out).numpy(), subject.mode):
                yield f"{choice} is wrong on {case}"


def timed(subject, peer, case, plans):
    gpu, (operands, _, buffers) = subject.backend, place(subject, case)
    runs = [partial(gpu.run_plan, gpu.build(plan), buffers) for plan in plans.values()]
    for run in runs:
        run()  # Allocates, which would have the timer call it twice.
    # Each runs several times in a row, as in the benchmark. The first brings its code to the cache.
    turns = (run for run in runs for _ in range(REPEATS))
    seconds = gpu.measure(lambda: next(turns)(), REPEATS * len(runs), subject.evict)
    typical = np.median(np.reshape(seconds, (-1, REPEATS))[:, 1:], axis=1)
    times = [
        [str(config), splits, transposed, 1e9 * time]
        for (config, splits, transposed), time in zip(plans, typical, strict=True)
    ]
    row = {"case": case[:7], "mode": subject.mode, "times": times}
    if peer:
        work = peer.product(case, peer.operands(case, operands, case.dtype))
        row["peer"] = 1e9 * np.median(peer.measure(work, REPEATS, peer.evict)[1:])
    return row


def cases_of(seeds, count, dtype):
    """The suite's shapes are among them, since few random ones fill a device as those do."""
    drawn = [case for seed in seeds for case in drawing.draw(count, seed, dtype)]
    return [*(case._replace(dtype=dtype) for case in suite.standard().values()), *drawn]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", required=True)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--mode", default="fast")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--count", type=int, default=200, help="shapes for each seed")
    parser.add_argument("--most", type=int, default=12, help="configs for each shape")
    parser.add_argument("--bandwidth", type=float, help="GB/s, if the device's table is wrong")
    options = parser.parse_args()
    gpu = discovery.named(options.device)
    subject = Subject(gpu, options.mode, BRIEF)
    plans = {
        case: plans_of(case, options.mode, gpu.profile, gpu.limits, gpu.target, options.most)
        for case in cases_of(options.seeds, options.count, options.dtype)
        if subject.fits(case, 0.1)
    }
    compile_all(gpu, plans)
    if fault := next(wrong(subject, plans), None):
        raise SystemExit(fault)
    peer = runner._gpu_peer(gpu, True, BRIEF)
    for case, each in plans.items():
        row = timed(subject, peer, case, each)
        print(json.dumps(row | {"bandwidth": options.bandwidth or gpu.profile.bandwidth}))


if __name__ == "__main__":
    main()
