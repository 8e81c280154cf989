"""`fixed`'s convolutions on CUDA, whose digits come straight from the arrays, against the CPU's."""

import pytest

from anygemm.torch import reproducible, windows
from tests.support.torch_helpers import torch
from tests.support.torch_images import last, normal, same

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")
aten = torch.ops.aten

#: The shapes of x and the weight, the stride, padding and dilation, and the groups.
CASES = {
    "a stem": ((3, 3, 45, 38), (64, 3, 7, 7), 2, 3, 1, 1),
    "one tap": ((5, 64, 28, 28), (136, 64, 1, 1), 1, 0, 1, 1),
    "one tap, strided": ((2, 40, 14, 14), (72, 40, 1, 1), 2, 0, 1, 1),
    "few long lines": ((2, 300, 7, 7), (9, 300, 3, 3), 1, 1, 1, 1),
    "a long sum for the weight": ((11, 8, 56, 56), (8, 8, 3, 3), 1, 1, 1, 1),
    "groups": ((2, 27, 13, 17), (33, 9, 3, 2), 2, 4, 2, 3),
    "a signal": ((2, 10, 1001), (70, 10, 5), 3, 2, 1, 1),
    "a volume": ((2, 9, 6, 7, 8), (12, 9, 3, 2, 3), 1, 1, 1, 1),
}


def among_nans(x):
    """On the card, with a NaN on both sides of each axis."""
    room = torch.full([size + 2 for size in x.shape], torch.nan, dtype=x.dtype, device="cuda")
    return room[(slice(1, -1),) * x.ndim].copy_(x)


def results(name, dtype, change):
    of_x, of_weight, *steps, groups = CASES[name]
    dims = len(of_x) - 2
    options = *([it] * dims for it in steps), False, [0] * dims, groups
    # Neighbours of very different sizes show which values share a scale.
    x = normal(0, *of_x) * 2.0 ** (normal(1, *of_x) * 2).round()
    x[0, 0, 0], x[-1].view(-1)[-1] = 0, torch.inf
    given = x, normal(2, *of_weight) / 64, normal(3, of_weight[0])
    x, weight, bias = (change(it.to(dtype)) for it in given)
    with reproducible("fixed"):
        y = aten.convolution(x, weight, bias, *options)
    grad = change(normal(4, *y.shape).to(dtype))
    with reproducible("fixed"):
        return y, *aten.convolution_backward(grad, x, weight, None, *options, [1, 1, 0])[:2]


@pytest.mark.parametrize("name", CASES)
def test_every_layout_has_the_cpus_bits(name):
    wanted = results(name, torch.float32, lambda x: x)
    for change in torch.Tensor.cuda, among_nans, lambda x: last(x).cuda():
        assert list(map(same, results(name, torch.float32, change), wanted)) == [True] * 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_so_do_narrow_types_in_small_pieces(dtype, monkeypatch):
    wanted = results("a stem", dtype, lambda x: x)
    monkeypatch.setitem(windows.WORKSPACE, "cuda", 50_000)
    assert all(map(same, results("a stem", dtype, among_nans), wanted))
