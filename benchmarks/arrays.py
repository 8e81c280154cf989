"""The operations of an `Array` beside PyTorch's on CUDA, in the same type.

    python benchmarks/arrays.py --device cuda --device webgpu --device vulkan

Each time is the wall clock's for a call in a loop with one wait at its end, so it counts the host
too. It is the median of loops that take turns with PyTorch's. Each result is checked first.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import anygemm as ag

CALLS, LOOPS = 100, 5


class Op(NamedTuple):
    name: str
    #: Both take x, y, a weight and a bias.
    ours: Callable[..., Any]
    #: If PyTorch spells it otherwise.
    peer: Callable[..., Any] | None = None


MAIN = [
    Op("x + y", lambda x, y, w, b: x + y),
    Op("softmax", lambda x, y, w, b: ag.softmax(x), lambda x, y, w, b: x.softmax(-1)),
    Op(
        "layer_norm",
        lambda x, y, w, b: ag.layer_norm(x, w, b),
        lambda x, y, w, b: functional.layer_norm(x, w.shape, w, b),
    ),
    Op(
        "rms_norm",
        lambda x, y, w, b: ag.rms_norm(x, w),
        lambda x, y, w, b: functional.rms_norm(x, w.shape, w, 1e-6),
    ),
]
OTHERS = [
    Op("x * weight", lambda x, y, w, b: x * w),
    Op("x / y", lambda x, y, w, b: x / y),
    Op("exp", lambda x, y, w, b: np.exp(x), lambda x, y, w, b: x.exp()),
    Op("sum of each row", lambda x, y, w, b: x.sum(1)),
    Op("sum of each column", lambda x, y, w, b: x.sum(0)),
    Op("sum of all", lambda x, y, w, b: x.sum()),
    Op("argmax of each row", lambda x, y, w, b: x.argmax(1)),
]


def loop(call: Callable[[], object], wait: Callable[[], object]) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    wait()
    return (time.perf_counter() - start) / CALLS * 1e6


def checked(
    ops: list[Op], shape: tuple[int, int], dtype: str, device: str
) -> Iterator[tuple[str, Callable[[], object], Callable[[], object]]]:
    torch.manual_seed(0)
    sizes = shape, shape, shape[1:], shape[1:]
    theirs = [torch.randn(size, device="cuda").to(getattr(torch, dtype)) for size in sizes]
    ours = [ag.asarray(x.cpu(), device=device) for x in theirs]
    for name, op, peer in ops:
        peer = peer or op
        expected = peer(*(x.double() for x in theirs)).double()
        found = torch.from_numpy(op(*ours).numpy().astype(np.float64)).cuda()
        unit = 8 * torch.finfo(theirs[0].dtype).eps
        if not (
            (found - expected).abs() <= unit * (expected.abs() + expected.abs().median())
        ).all():
            raise SystemExit(f"{name} is wrong on {device}")
        yield name, partial(op, *ours), partial(peer, *theirs)


def compare(call: Callable[[], object], peer: Callable[[], object], device: str) -> str:
    wait = ag.zeros(0, device=device).device.synchronize
    rounds = [(loop(call, wait), loop(peer, torch.cuda.synchronize)) for _ in range(LOOPS + 1)]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
    return f"{ours:7.1f} us  PyTorch {theirs:7.1f} us  ratio {theirs / ours:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", required=True)
    print(torch.cuda.get_device_name())
    for device in parser.parse_args().device:
        for ops, shape, dtype in [
            (MAIN + OTHERS, (8192, 4096), "float32"),
            (MAIN, (8192, 4096), "float16"),
            (MAIN, (8192, 4096), "bfloat16"),
            (MAIN, (1, 4096), "float32"),
        ]:
            for name, call, peer in checked(ops, shape, dtype, device):
                print(f"{device:7} {dtype:9} {shape!s:13} {name:19} {compare(call, peer, device)}")


if __name__ == "__main__":
    main()
