import random
from types import SimpleNamespace

import pytest

from anygemm.torch import linear, reproducible, windows
from tests.support.torch_helpers import torch
from tests.support.torch_images import DEVICES, close, last, normal, same

aten, F = torch.ops.aten, torch.nn.functional


def case(seed):
    """x, the weight, the bias, and the other arguments of `aten.convolution`."""
    rng = random.Random(seed)
    dims, groups, transposed = rng.randint(1, 3), rng.choice([1, 1, 2, 3]), rng.random() < 0.4
    taps, stride, dilation = ([rng.randint(1, most) for _ in range(dims)] for most in (4, 3, 3))
    reach = [(t - 1) * d for t, d in zip(taps, dilation, strict=True)]
    padding = [rng.randint(0, 3) for _ in range(dims)]
    extra = [rng.randrange(max(pair)) * transposed for pair in zip(stride, dilation, strict=True)]
    least = [2 * p if transposed else r - 2 * p for p, r in zip(padding, reach, strict=True)]
    sizes = [max(it, 0) + rng.randint(1, (70, 9, 3)[dims - 1]) for it in least]
    inputs, outputs = rng.choice([1, 2, 9]), rng.choice([1, 3, 8])
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    x, weight = (
        normal(seed, rng.randint(1, 3), groups * inputs, *sizes),
        normal(1, *channels, *taps),
    )
    bias = normal(2, groups * outputs) if rng.random() < 0.5 else None
    return x, weight, bias, (stride, padding, dilation, transposed, extra, groups)


def both_ways(x, weight, bias, options, change=lambda x: x):
    """The result, and the gradients of x, the weight and the bias."""
    x, weight, bias = (z if z is None else change(z) for z in (x, weight, bias))
    y = aten.convolution(x, weight, bias, *options)
    grad = change(normal(3, *y.shape))
    return y, *aten.convolution_backward(grad, x, weight, [y.shape[1]], *options, [True] * 3)


@pytest.mark.parametrize("mode", ["exact", "fixed"])
@pytest.mark.parametrize("seed", range(24))
def test_random_convolutions_are_right_and_keep_their_bits(seed, mode, monkeypatch):
    x, weight, bias, options = given = case(seed)
    truths = both_ways(*given, lambda z: z.double())
    with reproducible(mode):
        results = both_ways(*given)
        assert all(map(close, results, truths))
        assert same(aten.convolution(x[-1:], weight, bias, *options), results[0][-1:])
        assert all(map(same, both_ways(*given, last), results))
        for device in DEVICES[1:] if seed < 8 else ():
            assert all(map(same, both_ways(*given, lambda z, to=device: z.to(to)), results))
        with monkeypatch.context() as patch:
            patch.setitem(windows.THIN, "cpu", 4)
            assert all(map(same, both_ways(*given), results))
        monkeypatch.setitem(windows.WORKSPACE, "cpu", results[0].numel() * (seed % 3 + 1) // 3)
        assert all(map(same, both_ways(*given), results))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("mode", "dtype"),
    [("exact", torch.float32), ("fixed", torch.float32), ("tensor", torch.bfloat16)],
)
def test_a_convolution_is_a_linear_layer_over_its_windows(mode, dtype, device):
    # Neighbours of very different sizes show which values share a scale.
    x = (normal(0, 2, 5, 9, 11) * 2.0 ** (normal(1, 2, 5, 9, 11) * 3).round()).to(dtype)
    weight, bias, grad = (normal(2, *it).to(dtype) for it in [(7, 5, 3, 2), (7,), (2, 7, 9, 12)])
    rows = F.unfold(x.float(), (3, 2), padding=1).mT.to(dtype)
    expected = linear(rows, weight.flatten(1), bias, mode=mode).mT.reshape(grad.shape)
    lines = grad.transpose(0, 1).flatten(1)
    of_weight = linear(lines, rows.flatten(0, 1).T, mode=mode).view(weight.shape)
    x, weight, bias, grad = (z.to(device) for z in (x, weight, bias, grad))
    with reproducible(mode):
        assert same(F.conv2d(x, weight, bias, padding=1), expected)
        options = [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [False, True, False]
        assert same(aten.convolution_backward(grad, x, weight, None, *options)[1], of_weight)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_thin_convolution_has_the_bits_of_fixed_at_every_scale(dtype, device, monkeypatch):
    monkeypatch.setitem(windows.THIN, "cpu", 4)
    least, most = (-26, 14) if dtype == torch.float16 else (-152, 126)

    def scaled(seed, *shape):
        """Each index of axis 0 has a scale of its own."""
        powers = torch.linspace(least, most, shape[0]).round().view(-1, *[1] * (len(shape) - 1))
        return (normal(seed, *shape).double() * 2.0 ** powers.double()).to(dtype)

    x, weight = scaled(0, 140, 2, 40), scaled(1, 141, 2, 5)
    x[3], x[50, 0, 7], x[60, 1, 20], weight[70, 0, 0] = 0, torch.inf, torch.nan, -torch.inf
    lines = x.unfold(2, 5, 1).transpose(1, 2).flatten(2)
    for bias in None, scaled(2, 141), scaled(2, 141).flip(0):
        wanted = linear(lines, weight.flatten(1), bias, mode="fixed").mT
        given = (it if it is None else it.to(device) for it in (x.repeat(1, 47, 1), weight, bias))
        with reproducible("fixed"):
            assert same(F.conv1d(*given, groups=47), wanted)


def test_a_transposed_convolution_sums_the_taps_that_reach_an_output_in_the_inputs_order():
    x, weight = normal(0, 1, 6, 20), normal(1, 6, 4, 5)
    with reproducible("fixed"):
        y = F.conv_transpose1d(x, weight, stride=2)
        for phase in 0, 1:
            taps = weight[..., phase::2].flip(2).transpose(0, 1)
            assert same(y[..., phase::2], F.conv1d(x, taps, padding=taps.shape[2] - 1))


@pytest.mark.parametrize("padding_mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_every_padding_and_an_input_with_no_batch(padding_mode):
    layer = torch.nn.Conv2d(3, 4, (4, 3), padding="same", padding_mode=padding_mode)
    x = normal(0, 3, 8, 9)
    with reproducible():
        y = layer(x)
    assert close(y, layer.double()(x.double()))


@pytest.mark.parametrize("mode", ["exact", "fixed"])
def test_a_nan_reaches_only_the_windows_that_hold_it(mode):
    x, weight = normal(0, 2, 4, 9, 9), normal(1, 4, 2, 3, 3)
    x[1, 0, 4, 5] = torch.nan
    for run in F.conv2d, F.conv_transpose2d:
        with reproducible(mode):
            y = run(x, weight, stride=2, groups=2)
        assert torch.equal(y.isnan(), run(x.double(), weight.double(), stride=2, groups=2).isnan())


def test_the_result_keeps_the_memory_format_and_a_batch_may_be_empty():
    x, weight = normal(0, 2, 4, 5, 5), normal(1, 6, 2, 3, 3)
    with reproducible():
        assert F.conv2d(x, weight, groups=2).is_contiguous()
        assert F.conv2d(last(x), weight, groups=2).is_contiguous(memory_format=torch.channels_last)
        y, of_x, of_weight, of_bias = both_ways(x[:0], weight, None, ([1], [0], [1], False, [0], 2))
    assert y.shape == (0, 6, 3, 3)
    assert of_x.shape == (0, 4, 5, 5)
    assert same(of_weight, torch.zeros(6, 2, 3, 3))
    assert same(of_bias, torch.zeros(6))


def test_no_piece_is_larger_than_the_workspace(monkeypatch):
    sizes = []

    def multiply(a, b, **_):
        sizes.append(b.numel())
        return a @ b

    monkeypatch.setitem(windows.WORKSPACE, "cpu", 2000)
    weights = SimpleNamespace(mode="exact", multiply=multiply)
    x, axes = normal(0, 2, 1, 3, 30, 30), (windows.Axis(28, 3, 0, 1, 1),) * 2
    y = windows.correlate(weights, x, normal(1, 1, 2, 3, 3, 3), None, axes, False)
    windows.weight_gradient(weights, x, y, axes)
    assert max(sizes) <= 2000
    assert sum(sizes) == 2 * 27 * 2 * 28 * 28


def test_bad_arguments_are_named():
    x, weight = normal(0, 1, 4, 5), normal(1, 2, 4, 3)
    with reproducible():
        for message, call in {
            "4 channels": lambda: F.conv1d(x[:, :3], weight),
            "Kernel size": lambda: F.conv1d(x[..., :2], weight),
            "dilation": lambda: F.conv1d(x, weight, dilation=0),
            "bias": lambda: F.conv1d(x, weight, x[0, 0]),
            "float16": lambda: F.conv1d(x, weight.half()),
            "output padding": lambda: F.conv_transpose1d(x[:, :2], weight, output_padding=1),
        }.items():
            with pytest.raises(RuntimeError, match=message):
                call()
