"""Times `search` and `topk` beside PyTorch's product and `topk` on CUDA, by the wall clock.

    python benchmarks/search.py cuda webgpu vulkan

The corpus is a million normal vectors of 384, and k is 10 unless a row says otherwise. A figure is
the median of five loops of calls, each with one wait at its end. Every result is checked first.
"""

import statistics
import sys
import time
from functools import partial

import torch

import anygemm as ag

N, D = 1_000_000, 384
#: The queries, their type, the metric and k.
SEARCHES = [
    (4096, "float32", "dot", 10),
    (4096, "float16", "dot", 10),
    (1, "float32", "dot", 10),
    (1, "float16", "dot", 10),
    (64, "float16", "dot", 10),
    (4096, "float16", "cosine", 10),
    (4096, "float16", "l2", 10),
    (4096, "float16", "dot", 1000),
]
#: The rows, their length and k.
TOPKS = [(8192, 4096, 10), (1, 1_000_000, 10), (64, 128_000, 50), (4, 1_000_000, 100_000)]


def milliseconds(work, wait):
    def loop(calls):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) * 1e3 / calls

    loop(1)
    calls = min(max(round(100 / loop(1)), 3), 100)
    return statistics.median(loop(calls) for _ in range(5))


def scores(queries, corpus, metric):
    if metric == "cosine":
        queries, corpus = (torch.nn.functional.normalize(x, dim=1) for x in (queries, corpus))
    if metric == "l2":
        # The query's own square changes no order, so PyTorch is spared it.
        return torch.addmm((corpus * corpus).sum(1), queries, corpus.T, alpha=-2)
    return queries @ corpus.T


def peer(queries, corpus, k, metric):
    return scores(queries, corpus, metric).topk(k, largest=metric != "l2")


def check(found, queries, corpus, k, metric):
    """Some queries' scores are the best in float64, and belong to their indices."""
    some = slice(None, None, 257)
    values, indices = (torch.from_numpy(x.numpy()[some]).cuda() for x in found)
    right = scores(queries[some].double(), corpus.double(), metric)
    if metric == "l2":
        right += (queries[some].double() ** 2).sum(1, keepdim=True)
    for expected in right.topk(k, largest=metric != "l2").values, right.gather(1, indices.long()):
        torch.testing.assert_close(values.double(), expected, rtol=1e-5, atol=0)


def report(name, device, ours, theirs):
    own = milliseconds(ours, device.synchronize)
    other = milliseconds(theirs, torch.cuda.synchronize)
    print(f"| {device.id} | {name} | {own:.3f} | {other:.3f} | {other / own:.2f} |", flush=True)


def main(devices):
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("| device | work | ms | PyTorch's ms | ratio |")
    torch.manual_seed(0)
    vectors = torch.randn(N + 4096, D, device="cuda")
    for name in devices:
        on_device = {}
        for count, dtype, metric, k in SEARCHES:
            there = vectors.to(getattr(torch, dtype))
            if dtype not in on_device:
                on_device[dtype] = ag.asarray(there.cpu().numpy(), device=name)
            own = on_device[dtype]
            ours = partial(ag.search, own[N : N + count], own[:N], k, metric=metric)
            given = there[N : N + count], there[:N], k, metric
            check(ours(), *given)
            work = f"search, {count} in {dtype}, {metric}, k = {k}"
            report(work, own.device, ours, partial(peer, *given))
        for rows, length, k in TOPKS:
            x = torch.randn(rows, length, device="cuda")
            own = ag.asarray(x.cpu().numpy(), device=name)
            assert (ag.topk(own, k)[0].numpy() == x.topk(k).values.cpu().numpy()).all()
            work = f"topk, {rows} x {length}, k = {k}"
            report(work, own.device, partial(ag.topk, own, k), partial(x.topk, k))


if __name__ == "__main__":
    main(sys.argv[1:] or ["cuda"])
