"""A seeded storm of interrupts on one device, as a program: storm.py DEVICE COUNT.

Each turn sets a timer and calls anygemm until the timer's handler has run. Then all that was
returned must be right. The operands are small integers, so every mode gives NumPy's values.
"""

import faulthandler
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import anygemm as ag
from anygemm.backends.cpu import compiled, fixed
from anygemm.backends.wgsl import pacing
from anygemm.runtime import discovery


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def jobs(device):
    """By name: how often it comes, a function of alpha, and what that gives for an alpha of 1."""
    small, square, long = integers(8, 8), integers(96, 96), integers(24, 2400)
    x, y = ag.asarray(small, device=device), ag.asarray(square, device=device)
    product = partial(ag.matmul, device=device)
    found = {
        "small": (6, lambda alpha: product(x, x, alpha=alpha), small @ small),
        "read": (6, lambda alpha: product(x, x, alpha=alpha).numpy(), small @ small),
        "host": (6, lambda alpha: product(small, small, alpha=alpha), small @ small),
        "streamed": (2, lambda alpha: product(long, long.T, alpha=alpha), long @ long.T),
    }
    if device == "cpu":
        compiled.available = fixed.available = lambda: 4
        y = square = integers(300, 300)
    else:
        # Several chunks of the bus each way.
        large = integers(4300, 1024)
        there = partial(ag.asarray, device=device)
        found["bus"] = (1, lambda alpha: there(alpha * large).numpy(), large)
    for mode in "exact", "fixed":
        work = partial(lambda alpha, mode: product(y, y, alpha=alpha, mode=mode), mode=mode)
        found[mode] = (6 if device == "cpu" else 2, work, square @ square)
    return found


def check(result, expected):
    assert np.array_equal(result.numpy() if isinstance(result, ag.Array) else result, expected)


def main(device, count):
    if pace := getattr(discovery.named(device), "pace", None):
        pace.allowance, pacing.TARGET_SECONDS = 2e6, 0  # The larger products go in slices.
    rng, work, seconds = random.Random(0), jobs(device), {}
    tally, heard, unraisable = Counter(), [], []
    sys.unraisablehook = lambda what: unraisable.append(repr(what.object))

    def run(name, alpha):
        return work[name][1](alpha), alpha, work[name][2]

    def prepare(name):
        os.environ["ANYGEMM_MEMORY_LIMIT"] = "256KiB" if name == "streamed" else ""

    def handler(number, frame):
        heard.append(number)
        if calls:
            returned.append(run("read" if name == "streamed" else name, 5))
        if raises:
            raise KeyboardInterrupt

    for name in work:
        for _ in range(2):
            prepare(name)
            began = time.perf_counter()
            result = run(name, 1)[0]
            seconds[name] = time.perf_counter() - began
            check(result, work[name][2])
    del result
    errors = np.geterr()
    signal.signal(signal.SIGALRM, handler)

    while tally.total() < count:
        faulthandler.dump_traceback_later(120, exit=True)
        [name] = rng.choices(list(work), [weight for weight, *_ in work.values()])
        calls, raises = rng.choices([(False, True), (True, True), (True, False)], [8, 1, 1])[0]
        prepare(name)
        # This one's launch is still waiting for company when the interrupt comes.
        returned = [run("small", rng.randrange(1, 99))]
        alpha, delay = rng.randrange(1, 99), rng.uniform(0, 1.5) * seconds[name]
        heard.clear()
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-5 + delay)
            while not heard:
                returned.append(run(name, alpha))
                if len(returned) % 64 == 0:
                    # CPython 3.11 overlooks a signal that another thread took, until it blocks.
                    time.sleep(0)
            assert not raises, f"an interrupt was swallowed in {name}: {unraisable}"
        except KeyboardInterrupt:
            tally[name] += 1
        assert heard == [signal.SIGALRM]
        assert signal.getsignal(signal.SIGALRM) is handler
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert np.geterr() == errors
        for result, alpha, expected in returned:
            check(result, alpha * expected)
        # They would count against the next turn's limit on memory.
        del result, returned

    with ThreadPoolExecutor(1) as other:
        for name, (*_, expected) in work.items():
            prepare(name)
            check(run(name, 3)[0], 3 * expected)
            check(other.submit(run, name, 7).result()[0], 7 * expected)
    assert not unraisable
    print(json.dumps(tally))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main(sys.argv[1], int(sys.argv[2]))
