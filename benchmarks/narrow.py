"""16-bit weights on the CPU: beside PyTorch's bfloat16, and `fast` beside `exact`.

Each time is the median of calls that start with a cold cache, and each result is checked first.
`anygemm bench --device cpu --format F` measures the quantised weights.
"""

import statistics
import time
from functools import partial

import ml_dtypes
import numpy as np
import torch

import anygemm as ag
from anygemm.tools.bench.timing import SCRATCH, wall_clock
from anygemm.tools.cli.output import print_table

K, N = 4096, 14336
ROUNDS, REPEATS = 3, 5


def as_tensor(x):
    return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)


def milliseconds(works, wanted):
    """They take turns, so that a busy spell of the machine does not fall on one alone."""
    scratch, seconds = np.ones(SCRATCH, np.float32), {name: [] for name in works}
    for name, work in works.items():
        found = work()[:, : wanted.shape[1]]
        found = found.float().numpy() if torch.is_tensor(found) else found.astype(np.float32)
        assert np.abs(found - wanted).max() < np.abs(wanted).max() / 100, f"{name} is wrong"
    for _ in range(ROUNDS):
        for name, work in works.items():
            time.sleep(0.1)  # until the last one's threads have stopped spinning
            seconds[name] += wall_clock(work, REPEATS, scratch.max)
    return {name: 1e3 * statistics.median(times) for name, times in seconds.items()}


def main():
    b = ag.random((K, N), 1, device="cpu").numpy().astype(ml_dtypes.bfloat16)
    layouts = {"by rows": b, "by columns": np.asfortranarray(b)}
    packed = {mode: ag.pack(b, mode=mode, device="cpu") for mode in ("fast", "exact")}
    lines = []
    for rows in 1, 16:
        a = ag.random((rows, K), 2, device="cpu").numpy().astype(b.dtype)
        works = {}
        for mode, weight in packed.items():
            works[mode, "packed"] = partial(ag.matmul, a, weight)
        for layout, weight in layouts.items():
            works["PyTorch", layout] = partial(torch.matmul, as_tensor(a), as_tensor(weight))
            for mode in packed:
                works[mode, layout] = partial(ag.matmul, a, weight, mode=mode, device="cpu")
        found = milliseconds(works, a.astype(np.float64) @ b[:, :256].astype(np.float64))
        for layout in "packed", *layouts:
            # A packed weight is held against the layout that suits PyTorch better.
            peer = found.get(("PyTorch", layout)) or min(found["PyTorch", x] for x in layouts)
            fast, exact = found["fast", layout], found["exact", layout]
            figures = fast, exact, peer, peer / fast
            lines.append([f"{rows}x{K}x{N}", layout, *(f"{x:.2f}" for x in figures)])
    print(f"{ag.devices()[-1].name}; PyTorch {torch.__version__}")
    print_table(
        ["MxKxN", "b", "fast ms", "exact ms", "PyTorch ms", "fast / PyTorch"], lines, left=2
    )


if __name__ == "__main__":
    main()
