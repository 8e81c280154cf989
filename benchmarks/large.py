"""Times a product that streams from the host under a memory limit, against resident data.

python benchmarks/large.py --device cuda --size 32768 --limit 2GiB
"""

import argparse
import os
import threading
import time

import numpy as np

import anygemm as ag


def streamed(a: np.ndarray, b: np.ndarray, device: ag.Device) -> tuple[np.ndarray, float, int]:
    """The product, its seconds, and the most that the device was seen to hold."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, device.memory_used())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        start = time.perf_counter()
        result = ag.matmul(a, b, device=device)
        return result, time.perf_counter() - start, peak
    finally:
        done.set()
        watcher.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--size", type=int, default=32768)
    parser.add_argument("--limit", default="2GiB")
    options = parser.parse_args()
    size = options.size

    x, w = (ag.random((size, size), seed, device=options.device) for seed in (1, 2))
    device = x.device
    for _ in range(2):  # The first run compiles.
        device.synchronize()
        start = time.perf_counter()
        ag.matmul(x, w)
        device.synchronize()
        resident = time.perf_counter() - start
    a, b = x.numpy(), w.numpy()
    del x, w
    device.empty_cache()

    os.environ["ANYGEMM_MEMORY_LIMIT"] = options.limit
    for _ in range(2):
        result, seconds, peak = streamed(a, b, device)
    rows, cols = slice(None, None, -(size // 13 | 1)), slice(None, None, -(size // 11 | 1))
    error = np.abs(result[rows, cols] - a[rows].astype(np.float64) @ b[:, cols]).max()
    if not error < 1e-4 * size**0.5:
        raise SystemExit(f"the result is wrong by {error}")
    print(
        f"{device.id} ({device.name}), {size}^3: resident {resident:.2f} s, "
        f"streamed {seconds:.2f} s, ratio {resident / seconds:.2f}, "
        f"at most {peak / 2**20:.0f} MiB held of {options.limit}"
    )


if __name__ == "__main__":
    main()
