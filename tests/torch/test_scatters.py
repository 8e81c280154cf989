"""Ops that add terms into places: each place gets the block's `sum` of its terms."""

import math

import pytest

from anygemm.torch import reproducible
from tests.support.torch_helpers import digest, everywhere, seeded, torch


def places(high, shape, place="cpu"):
    return ((seeded(shape, 9) + 1) * (high / 2)).long().to(place)


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_many_repeats_give_the_sum_in_any_order(dtype, place):
    index = places(3, (50_000,), place)
    sizes = torch.ldexp(seeded((50_000, 5), 1), places(60, (50_000, 5)) - 30)
    terms, zeros = sizes.to(place, dtype), torch.zeros(4, 5, dtype=dtype, device=place)
    with reproducible():
        wanted = torch.stack([terms[index == at].sum(0) for at in range(4)])
        found = [
            zeros.index_add(0, index, terms),
            zeros.index_add(0, index.flip(0), terms.flip(0)),
            zeros.T.clone().index_add_(1, index.int(), terms.T).T,
            zeros.scatter_add(0, index[:, None].expand(-1, 5), terms),
            zeros.index_put((index,), terms, accumulate=True),
            zeros.index_put((index[:, None] - 4, torch.arange(5, device=place)), terms, True),
            torch.ops.aten.embedding_dense_backward(terms, index, 4, -1, False),
        ]
    assert {digest(y) for y in found} == {digest(wanted)}


@everywhere
def test_places_do_not_disturb_each_other(place):
    terms = [1e38, 3e38, -3e38, 1e-45, 1e-45, math.inf, 1, math.inf, -math.inf, math.nan, 2]
    index = [0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 5]
    x = torch.tensor([0, 0, 0, 0, 0, 0.5, -0.0], device=place)
    with reproducible():
        x.index_add_(0, torch.tensor(index, device=place), torch.tensor(terms, device=place))
    wanted = torch.tensor([1e38, 3e-45, math.inf, math.nan, math.nan, 2.5, 0])
    torch.testing.assert_close(x.cpu(), wanted, rtol=0, atol=0, equal_nan=True)
    assert x[-1].signbit()


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_kind_of_index_adds_where_pytorch_does(dtype, place):
    x = seeded((4, 5, 6), 1, place).to(dtype).permute(2, 0, 1)
    i, j = places(4, (7,), place), places(4, (3, 1), place)
    for indices in [(i,), (None, i), (i, None, j), (None, i, j), (x[..., 0] > 0,), (x > 0,), (-j,)]:
        shape = torch.ops.aten.index(x, indices).shape
        for values in (seeded(tuple(shape), 2, place).to(dtype), torch.tensor(0.3, dtype=dtype)):
            with reproducible():
                y = torch.ops.aten.index_put(x, indices, values, True)
            torch.testing.assert_close(y, torch.ops.aten.index_put(x, indices, values, True))


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x.index_add_(0, torch.tensor([0, 3]), torch.ones(2, 2)),
        lambda x: x.index_add_(0, torch.tensor([0, -1]), torch.ones(2, 2)),
        lambda x: x.index_add_(0, torch.tensor([0, 1]), torch.ones(2, 1)),
        lambda x: x.index_add_(0, torch.tensor([0, 1]), torch.ones(2, 2).double()),
        lambda x: x.scatter_add_(1, torch.tensor([[0, 2]]), torch.ones(1, 2)),
        lambda x: x.scatter_add_(1, torch.tensor([[0, 1]]), torch.ones(1, 1)),
        lambda x: x.index_put_((torch.tensor([0]), torch.tensor([2])), torch.ones(1), True),
    ],
)
def test_a_bad_index_is_refused_and_nothing_is_written(op):
    x = torch.zeros(3, 2)
    with pytest.raises((IndexError, RuntimeError)), reproducible():
        op(x)
    assert not x.any()
