"""What the suite's device times do not show: transfers, the host's cost, and narrow weights."""

import operator
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import api
from ...array import Array
from . import suite
from .check import Sample
from .peer import Peer
from .report import Figure, Timing, ratio
from .subject import Subject
from .suite import Case
from .timing import Work, median_seconds, wall_clock

#: The longest that one product may take.
_SECONDS = 0.1
#: Enough calls to include submissions, and too few to fill the queue and wait for the device.
_BURST = 128


def round_trip(subject: Subject, peer: Peer) -> Figure:
    case = Case("NumPy in, NumPy out", 4096, 4096, 4096)
    case = case.shrink(partial(subject.fits, seconds=_SECONDS))
    operands = case.operands(lambda *spec: subject.random(*spec).numpy())
    sample = Sample(case, operands, np.asarray)

    def timing(product: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Timing:
        work = partial(product, operands.a, operands.b)
        correct = sample.is_close(sample.outputs(work()))
        seconds = median_seconds(partial(wall_clock, work), False, subject.effort)
        return Timing(seconds=seconds, correct=correct)

    ours = timing(partial(api.matmul, device=subject.device))
    return _figure(case, ours, "PyTorch" if peer.on_gpu else peer.name, timing(peer.round_trip))


def small_call(subject: Subject, peer: Peer) -> Figure:
    case = Case("host time of a small call", 64, 64, 64)
    # A device that cannot keep up would hold the host back.
    case = case.shrink(partial(subject.fits, seconds=5e-5))
    operands = subject.operands(case)
    sample = Sample(case, operands, Array.numpy)

    def timing(work: Callable[[], Any], wait: Work, fetch: Callable[[Any], np.ndarray]) -> Timing:
        correct = sample.is_close(fetch(sample.outputs(work())))
        bursts = []
        for _ in range(5):
            start = time.perf_counter()
            for _ in range(_BURST):
                work()
            bursts.append((time.perf_counter() - start) / _BURST)
            wait()
        return Timing(seconds=statistics.median(bursts), correct=correct)

    work = partial(api.matmul, operands.a, operands.b)
    ours = timing(work, subject.device.synchronize, Array.numpy)
    theirs = partial(operator.matmul, *peer.operands(case, operands, case.dtype)[:2])
    other = timing(theirs, peer.synchronize, peer.fetch)
    return _figure(case, ours, "PyTorch" if peer.on_gpu else peer.name, other)


def narrow_weight(subject: Subject, _: Peer) -> Figure:
    wide = suite.standard()["Llama decode"].shrink(partial(subject.fits, seconds=_SECONDS))
    narrow = wide._replace(name="one row, float16 weight", weight_dtype="float16")

    def timing(case: Case) -> Timing:
        operands = subject.operands(case)
        found = subject.time(case, operands, Sample(case, operands, Array.numpy))
        subject.loops.run()
        return found

    return _figure(narrow, timing(narrow), "float32 weight", timing(wide))


def _figure(case: Case, ours: Timing, against: str, other: Timing) -> Figure:
    return Figure(
        name=case.name, m=case.m, k=case.k, n=case.n,
        ours=ours, against=against, other=other, ratio=ratio(ours, other),
    )  # fmt: skip


ALL = (round_trip, small_call, narrow_weight)
