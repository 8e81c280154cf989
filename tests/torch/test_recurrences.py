"""Recurrent layers, and the other rules that speech models and rotary positions need."""

import copy

import pytest

from anygemm.torch import reproducible
from tests.support.torch_helpers import everywhere, seeded, torch
from tests.support.torch_images import close, same

nn = torch.nn
LAYERS = {
    "lstm": lambda: nn.LSTM(4, 6, 2, bidirectional=True, proj_size=3),
    "gru": lambda: nn.GRU(4, 6, 2, bias=False, bidirectional=True),
    "rnn": lambda: nn.RNN(4, 6, nonlinearity="relu"),
}


def run(layer, x):
    """The outputs of sequences of three lengths, and the weights' gradients."""
    packed = nn.utils.rnn.pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False)
    y = nn.utils.rnn.pad_packed_sequence(layer(packed)[0])[0]
    return y, *torch.autograd.grad(y.square().sum(), list(layer.parameters()))


@everywhere
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_close_to_pytorchs_and_a_sequence_keeps_its_bits(name, place):
    torch.manual_seed(0)
    layer, x = LAYERS[name](), seeded((5, 3, 4), 0)
    truths = run(copy.deepcopy(layer).double(), x.double())
    with reproducible("fixed", grad=True):
        on_cpu = run(layer, x)
        found = run(layer.to(place), x.to(place))
    assert all(map(same, found, on_cpu))
    assert all(close(*pair, 1e-5) for pair in zip(found, truths, strict=True))
    with reproducible("fixed"):
        assert same(layer(x[:3, 2].to(place))[0], found[0][:3, 2])


def test_a_state_of_another_batch_is_refused():
    with reproducible(), pytest.raises(RuntimeError, match="a batch of 3 does not fit"):
        nn.GRUCell(4, 6)(torch.ones(3, 4), torch.ones(1, 6))


@everywhere
@pytest.mark.parametrize("dim", [0, 1, 2, None])
def test_weight_norm_and_its_gradients_are_close_to_pytorchs(dim, place):
    def both_ways(layer, x):
        return (y := layer(x)), *torch.autograd.grad(y.square().sum(), list(layer.parameters()))

    torch.manual_seed(0)
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 5), dim=dim)
    x = seeded((2, 3, 9), 0)
    truths = both_ways(copy.deepcopy(layer).double(), x.double())
    with reproducible(grad=True):
        assert all(map(close, both_ways(layer.to(place), x.to(place)), truths))


@everywhere
def test_complex_arithmetic_is_that_of_its_parts_in_float64(place):
    a, b, c, d = seeded((4, 999), 0, place)
    x, y = torch.complex(a, b), torch.complex(c, d)
    a, b, c, d = (part.double() for part in (a, b, c, d))
    with reproducible():
        found = x * y, x.conj() * c.float(), x.sub(y, alpha=2), 1j + x
    wanted = (a * c - b * d, a * d + b * c), (a * c, -b * c), (a - 2 * c, b - 2 * d), (a, b + 1)
    for z, parts in zip(found, wanted, strict=True):
        assert z.equal(torch.complex(*parts).to(torch.complex64))
