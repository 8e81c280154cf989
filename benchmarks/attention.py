"""Times the attention of a `tensor` block beside PyTorch's flash kernel, in bfloat16 on CUDA.

Each side runs in a CUDA graph, so the host's time does not count. Flash attention takes no mask,
so it always computes plain causal attention.
"""

from functools import partial

import torch
from graph_timer import microseconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from anygemm.torch import reproducible

#: Batch, heads, heads of keys, queries, keys, a head's size, and the window of an explicit mask.
SHAPES = [
    (1, 32, 8, 8192, 8192, 128, None),
    (1, 32, 32, 8192, 8192, 128, 8192),
    (1, 32, 8, 8192, 8192, 128, 4096),
    (4, 32, 8, 1024, 1024, 128, None),
    (4, 32, 32, 1024, 1024, 128, 1024),
    (1, 32, 8, 8192, 8192, 64, None),
    (1, 16, 8, 8192, 8192, 256, None),
    (1, 32, 8, 1, 1024, 128, None),
    (1, 32, 8, 1, 1024, 128, 1024),
    (1, 32, 8, 1, 8192, 128, 8192),
    (1, 32, 8, 1, 65536, 128, None),
    (32, 32, 8, 1, 2048, 128, None),
]


def prepare(batch, heads, shared, queries, keys, size, window):
    """Our call and PyTorch's, after a check of our last rows against float64."""
    q, k, v = (
        torch.randn(batch, length, count, size, device="cuda").bfloat16().transpose(1, 2)
        for length, count in ((queries, heads), (keys, shared), (keys, shared))
    )
    seen = torch.ones(queries, keys, dtype=torch.bool, device="cuda").tril(keys - queries)
    seen = seen.triu(keys - queries - (window or keys) + 1)
    attend = partial(scaled_dot_product_attention, enable_gqa=True)
    flash = partial(attend, q, k, v, is_causal=queries > 1)
    ours = partial(attend, q, k, v, seen.repeat(batch, 1, 1, 1)) if window else flash
    with reproducible("tensor"):
        got = ours()[:1, :, -8:]
    wanted = attend(q[:1, :, -8:].double(), k[:1].double(), v[:1].double(), seen[-8:])
    assert (got - wanted).norm() < 4e-3 * wanted.norm()
    return ours, flash


def main():
    print(torch.cuda.get_device_name(), "- microseconds")
    for shape in SHAPES:
        (ours, flash), calls = prepare(*shape), 20 if shape[3] == 1 else 3
        with reproducible("tensor"):
            own = microseconds([ours] * calls)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            flash()
            peer = microseconds([flash] * calls)
        print(f"{shape}: {own:.1f}, flash {peer:.1f}, {own / peer:.2f} times as long", flush=True)


if __name__ == "__main__":
    main()
