"""Gradients and forms of ops that the survey's float32 samples do not reach."""

import math
from functools import partial

import pytest

from anygemm.torch import reproducible
from tests.support.torch_helpers import everywhere, seeded, torch
from tests.support.torch_images import close, same

F = torch.nn.functional
GRADIENTS = {
    **{
        f"cdist {p}": lambda x, p=p: torch.cdist(x[:5], x[3:].view(3, 2, -1), p)
        for p in (0, 0.5, 1, 2, 3, math.inf)
    },
    "pdist": F.pdist,
    "spectrogram": lambda x: torch.stft(x, 16, 4, window=x[0, :16], return_complex=True).abs(),
    "phase": lambda x: torch.complex(x[0], x[1]).angle(),
    "sgn": lambda x: x.sgn() * x,
}


@everywhere
@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient_is_close_to_pytorchs_and_the_same_on_each_device(name, place):
    def gradient(x):
        y = GRADIENTS[name](x.requires_grad_())
        return torch.autograd.grad(y, x, seeded(tuple(y.shape), 1, x.device).to(y.dtype))[0]

    with reproducible(grad=True):
        found, on_cpu = (gradient(seeded((9, 32), 0, it)) for it in (place, "cpu"))
    assert same(found, on_cpu)
    assert close(found, gradient(seeded((9, 32), 0).double()), 1e-5)


@everywhere
@pytest.mark.parametrize("name", ["sum", "nansum", "prod", "cumsum", "cumprod"])
def test_a_wider_out_gives_the_type_to_compute_in(name, place):
    op, x = partial(getattr(torch, name), dim=1), seeded((3, 20), 0, place)
    with reproducible():
        assert same(op(x, out=x.new_empty(0).double()), op(x.double()))


@everywhere
@pytest.mark.parametrize("op", [torch.softmax, torch.log_softmax])
def test_a_softmax_goes_into_out(op, place):
    x = seeded((3, 20), 0, place)
    with reproducible():
        assert same(op(x, 0, out=torch.empty_like(x)), op(x, 0))


@everywhere
def test_targets_may_be_bytes(place):
    def both_ways(target):
        x = seeded((3, 200), 0, place).requires_grad_()
        return (y := F.cross_entropy(x, target)), *torch.autograd.grad(y, x)

    # As a byte, 156 is the default ignore_index of -100.
    target = torch.tensor([0, 156, 199], device=place)
    with reproducible(grad=True):
        assert all(map(same, both_ways(target.byte()), both_ways(target)))
