"""The host's time for a small product in a loop, beside `torch.matmul`'s and NumPy's.

    python benchmarks/small_calls.py --device cuda --device webgpu

"Host" is the time to make a burst of calls, which start on an idle device and are not waited for.
"Loop" includes the wait, so it is the device's time where that is the longer. Each figure is the
median over bursts that take turns with the peer's. Rows with PyTorch need it and a CUDA card.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import anygemm as ag

M, K, N = 32, 1024, 1024
BURST = 256


class Row(NamedTuple):
    name: str
    call: Callable[[], Any]
    wait: Callable[[], object] = lambda: None


def burst(row: Row) -> tuple[float, float]:
    """The microseconds a call, without the wait for the device and with it."""
    call = row.call
    row.wait()
    start = time.perf_counter()
    for _ in range(BURST):
        call()
    queued = time.perf_counter()
    row.wait()
    return (queued - start) / BURST * 1e6, (time.perf_counter() - start) / BURST * 1e6


def compare(rows: list[Row], bursts: int) -> None:
    """The first row is the peer."""
    rounds = [[burst(row) for row in rows] for _ in range(bursts + 1)][1:]
    medians = [
        [statistics.median(times) for times in zip(*each, strict=True)]
        for each in zip(*rounds, strict=True)
    ]
    for row, (host, loop) in zip(rows, medians, strict=True):
        print(
            f"{row.name:44} host {host:6.1f} us {host / medians[0][0]:5.2f}x   loop {loop:6.1f} us"
        )


def check(row: Row, expected: np.ndarray) -> Row:
    """The second call is the one that is repeated."""
    for _ in range(2):
        found = ag.asarray(row.call(), dtype="float32").numpy()
        if not np.abs(found - expected).max() < 0.01 * np.abs(expected).max():
            raise SystemExit(f"{row.name} is wrong")
    return row


def on_arrays(a: np.ndarray, b: np.ndarray, dtype: str, device: str) -> list[Row]:
    x, w = (ag.asarray(it, dtype=dtype, device=device) for it in (a, b))
    packed, out, wait = ag.pack(w), x @ w, x.device.synchronize
    bias = ag.asarray(np.zeros(N, np.float32), dtype=dtype, device=device)
    return [
        Row(f"{device} Arrays", lambda: ag.matmul(x, w), wait),
        Row(
            "  with a Packed, a bias and out=",
            lambda: ag.matmul(x, packed, bias=bias, out=out),
            wait,
        ),
    ]


def on_tensors(a: np.ndarray, b: np.ndarray, dtype: str) -> list[Row]:
    import torch

    from anygemm.torch import matmul

    x, w = (torch.from_numpy(it).to("cuda", getattr(torch, dtype)) for it in (a, b))
    wait = torch.cuda.synchronize
    return [
        Row("torch.matmul", lambda: torch.matmul(x, w), wait),
        Row("anygemm.torch.matmul", lambda: matmul(x, w), wait),
        Row("ag.matmul on PyTorch's tensors", lambda: ag.matmul(x, w), wait),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", default=[], help="a GPU; may be repeated")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--bursts", type=int, default=20)
    options = parser.parse_args()

    a, b = (ag.random(shape, 1, device="cpu").numpy() for shape in ((M, K), (K, N)))
    rows = (
        on_tensors(a, b, options.dtype) if "cuda" in options.device and find_spec("torch") else []
    )
    for device in options.device:
        rows += on_arrays(a, b, options.dtype, device)
    if rows:
        print(f"{M} x {K} x {N}, {options.dtype}")
        compare([check(row, a @ b) for row in rows], options.bursts)

    x, y = a[:8, :8].copy(), b[:8, :8].copy()
    print("8 x 8 x 8, float32, on the CPU")
    rows = [
        Row("a @ b", lambda: x @ y),
        Row("ag.matmul on NumPy's arrays", lambda: ag.matmul(x, y)),
    ]
    compare([check(row, x @ y) for row in rows], 10 * options.bursts)


if __name__ == "__main__":
    main()
