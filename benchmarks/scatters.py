"""Times a block's scatters, running sums and norms on CUDA, beside PyTorch's own, in ms."""

from contextlib import nullcontext

import torch

from anygemm.torch import reproducible


def milliseconds(work, block):
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with block:
        result = work()
        start.record()
        for _ in range(10):
            work()
        stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 10, result


rows, tokens = torch.randn(4096, 768, device="cuda"), torch.randint(50257, (4096,), device="cuda")
table, chances = torch.randn(50257, 768, device="cuda"), torch.rand(8, 50257, device="cuda")
embedding = torch.ops.aten.embedding_dense_backward
WORK = {
    "an embedding's gradient, 4096 rows of 768 into 50257": lambda: embedding(
        rows, tokens, 50257, -1, False
    ),
    "the same, all into one row": lambda: embedding(rows, tokens * 0, 50257, -1, False),
    "cumsum of 8 rows of 50257": lambda: chances.cumsum(1),
    "norm of 50257 x 768": lambda: torch.linalg.vector_norm(table),
}
print(torch.cuda.get_device_name())
for name, work in WORK.items():
    (ours, found), (theirs, wanted) = (
        milliseconds(work, it) for it in (reproducible(), nullcontext())
    )
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-3)
    print(f"{name}: {ours:.2f}, and {theirs:.2f} in PyTorch")
