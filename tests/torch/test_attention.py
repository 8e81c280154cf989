"""Attention in a tensor block, through PyTorch: its arguments, and what its bits ignore."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from anygemm.torch import reproducible
from anygemm.torch.attention import fused
from tests.support import attention as cases
from tests.support.torch_helpers import digest, everywhere, seeded

halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def attend(*args, **kwargs):
    with reproducible("tensor"):
        return F.scaled_dot_product_attention(*args, **kwargs)


def operands(place, *shapes, dtype=torch.bfloat16, seed=0):
    return [(3 * seeded(shape, seed + at, place)).to(dtype) for at, shape in enumerate(shapes)]


def assert_close(got, query, key, value, mask=None, **how):
    query, key, value = (x.cpu().double() for x in (query, key, value))
    if mask is not None:
        mask = mask.cpu().double() if mask.is_floating_point() else mask.cpu()
    wanted = F.scaled_dot_product_attention(query, key, value, mask, **how)
    assert got.shape == wanted.shape
    assert (got.cpu() - wanted).norm() <= 0.4 * torch.finfo(got.dtype).eps * wanted.norm()


def tensor(x, place):
    if x is None or x.dtype in (np.bool_, np.float32):
        return x if x is None else torch.from_numpy(x.copy()).to(place)
    return torch.from_numpy(x.view(np.int16).copy()).view(getattr(torch, x.dtype.name)).to(place)


@everywhere
@pytest.mark.parametrize("kind", cases.KINDS)
def test_it_gives_the_reference_bits_at_any_head_size(place, kind):
    case = cases.case(kind, "bfloat16", 20, 70, sizes=(13, 21))
    out = fused(*(tensor(x, place) for x in case[:4]), *case[4:])
    assert out.transpose(1, 2).is_contiguous()
    cases.assert_same(out.cpu().view(torch.int16).numpy(), case.expected())


@everywhere
@pytest.mark.parametrize(
    ("shapes", "mask", "how"),
    [
        ([(9, 16), (30, 16), (30, 8)], (9, 30), {}),
        ([(3, 9, 16), (3, 30, 16), (3, 30, 8)], (3, 1, 30), {}),
        ([(2, 3, 2, 9, 16), (1, 3, 2, 30, 16), (2, 1, 2, 30, 8)], (3, 1, 9, 30), {}),
        ([(1, 1, 9, 16), (2, 3, 30, 16), (2, 3, 30, 8)], None, {"is_causal": True}),
        ([(2, 4, 9, 16), (1, 1, 30, 16), (1, 1, 30, 8)], None, {"scale": -0.3}),
        ([(2, 4, 9, 16), (2, 2, 30, 16), (2, 1, 30, 8)], None, {"enable_gqa": True, "scale": 0}),
        ([(1, 2, 9, 0), (1, 2, 30, 0), (1, 2, 30, 8)], None, {"scale": 1}),
        ([(1, 2, 9, 600), (1, 2, 70, 600), (1, 2, 70, 520)], None, {}),
    ],
)
def test_it_takes_what_pytorch_takes(place, shapes, mask, how):
    given = operands(place, *shapes, *[mask] * bool(mask), dtype=torch.float16)
    assert_close(attend(*given, **how), *given, **how)


def test_a_contiguous_query_gives_a_contiguous_result():
    x = torch.ones(2, 2, 8, 16, dtype=torch.bfloat16)
    with reproducible("tensor"):
        assert torch.nn.functional.scaled_dot_product_attention(x, x, x).is_contiguous()


@everywhere
@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_nothing_to_see_gives_zeros(place, queries, keys):
    out = attend(*operands(place, (2, 3, queries, 8), (2, 3, keys, 8), (2, 3, keys, 16)))
    assert torch.equal(out, out.new_zeros(2, 3, queries, 16))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, k, v: (q, k[..., :4], v), "do not fit"),
        (lambda q, k, v: (q, k, v[:, :, :3]), "do not fit"),
        (lambda q, k, v: (q, k[:, :2], v[:, :2]), "enable_gqa"),
        (lambda q, k, v: (q, k, v.half()), "one 16-bit type"),
        (lambda q, k, v: (q, k, v, torch.ones(5, 4, dtype=torch.bool)), "cannot broadcast"),
        (lambda q, k, v: (q, k, v, torch.ones(5, 5, dtype=torch.int32)), "attn_mask must be"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(RuntimeError, match=message):
        attend(*change(*operands("cpu", *[(1, 4, 5, 8)] * 3)))


@everywhere
@halves
@pytest.mark.parametrize("seed", range(4))
def test_a_row_depends_only_on_the_keys_that_it_sees(place, dtype, seed):
    draw = random.Random(seed)
    length, size = draw.randrange(560, 700), draw.choice([32, 64])
    reach = draw.choice([40, 530]) if seed % 2 else length
    q, k, v = operands(place, (1, 4, length, size), *[(1, 2, length, size)] * 2, dtype=dtype)
    mask = torch.from_numpy(cases.window(length, length, reach)).to(place)
    whole = attend(q, k, v, mask, enable_gqa=True)
    assert_close(whole, q, k, v, mask, enable_gqa=True)
    if reach == length:
        assert digest(attend(q, k, v, is_causal=True, enable_gqa=True)) == digest(whole)

    for count in 1, 3, draw.randrange(5, 90):
        stop = draw.randrange(540, length)
        chunk, kept = slice(stop - count, stop), slice(max(stop - count - reach + 1, 0), stop)
        left, right = draw.randrange(100), draw.randrange(100)
        # A cache that has dropped keys, is padded with NaN, and is second in a batch.
        cache = [
            F.pad(x[:, :, kept], (0, 0, left, right, 0, 0, 1, 0), value=math.nan) for x in (k, v)
        ]
        seen = F.pad(mask[None, None, chunk, kept], (left, right, 0, 0, 0, 0, 1, 0))
        if draw.random() < 0.5:
            cache = [x.repeat_interleave(2, 1) for x in cache]
        if hiding := draw.choice([0, -math.inf, torch.finfo(dtype).min]):
            seen = torch.where(seen, 0, hiding).to(dtype)
        out = attend(q[:, :, chunk].expand(2, -1, -1, -1), *cache, seen, enable_gqa=True)
        assert digest(out[1]) == digest(whole[0, :, chunk])
        assert not out[0].any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")
@pytest.mark.parametrize("queries", [1, 200])
def test_a_captured_graph_follows_the_mask(queries):
    q, k, v = operands("cuda", (1, 4, queries, 64), *[(1, 2, 1500, 64)] * 2)
    mask = torch.ones(queries, 1500, dtype=torch.bool, device="cuda")
    fused(q, k, v, mask, False, None)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = fused(q, k, v, mask, False, None)
    for reach in 1500, 7, 900:
        mask.copy_(torch.from_numpy(cases.window(queries, 1500, reach)))
        graph.replay()
        assert digest(out) == digest(fused(*(x.cpu() for x in (q, k, v, mask)), False, None))
