"""The ops that are not products: their error, their recorded bits, and their edge cases."""

import json
import math

import numpy as np
import pytest

from anygemm.formulas import definitions as formulas
from anygemm.formulas import trace
from anygemm.torch import reproducible, rows
from tests.support.paths import ROOT
from tests.support.torch_helpers import digest, everywhere, seeded, torch

F = torch.nn.functional
VECTORS = json.loads((ROOT / "tests" / "fixtures" / "definitions.json").read_text())
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.5, 1e-45, -3e38, math.inf, -math.inf, math.nan]

UNARY = {
    name: getattr(torch, name)
    for name in (
        "exp",
        "log",
        "tanh",
        "erf",
        "sigmoid",
        "sqrt",
        "rsqrt",
        "reciprocal",
        "sin",
        "cos",
    )
} | {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "cube": lambda x: x**3,
    "pow_1.7": lambda x: x**1.7,
    "div_7": lambda x: x / 7,
}
#: In float64, without the cancellation of PyTorch's forms, and with their limits at -Inf.
TRUE = {
    "silu": lambda x: x.clamp(min=-1e3) * x.sigmoid(),
    "gelu": lambda x: x.clamp(min=-1e3) * torch.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: (
        x.clamp(min=-1e3) * (math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)).sigmoid()
    ),
}
ROWS = {
    "sum": lambda x: x.sum(-1),
    "mean": lambda x: x.mean(-1),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:], eps=1e-5),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-6),
}
#: The errors of a tensor block that docs/formulas.md gives, in units in the last place.
UNITS = {"exp": 1.1, "log": 1, "tanh": 2.6, "erf": 1.1, "sigmoid": 2.5, "silu": 3.5, "gelu": 7}
UNITS |= {"gelu_tanh": 3.7, "sin": 1.6, "cos": 1.6, "rsqrt": 1.5, "cube": 1.3, "pow": 1.6}
UNITS |= {"softmax": 3.5, "log_softmax": 2, "layer_norm": 4.5, "rms_norm": 4}
both = pytest.mark.parametrize("mode", ["exact", "tensor"])


def every_scale():
    patterns = np.arange(0, 2**32, 65521, dtype=np.int64).astype(np.uint32).view(np.float32)
    # The last is the float32 that is nearest to a multiple of pi / 2.
    special = torch.tensor([*SPECIAL, math.pi, 16367173 * 2.0**72])
    return torch.cat([torch.from_numpy(patterns), seeded((2**16,), 1) * 16, special])


def assert_rounded(y, true, slack=0.0, units=0.501):
    """Within so many units in the last place, and the same where it is not finite."""
    y, rounded = y.cpu(), true.float()
    finite = rounded.isfinite()
    torch.testing.assert_close(y[~finite], rounded[~finite], rtol=0, atol=0, equal_nan=True)
    unit = torch.exp2((true.abs().log2().floor() - 23).clamp(min=-149))
    assert (((y - true).abs() - slack) / unit)[finite].max() <= units


@everywhere
@pytest.mark.parametrize("name", UNARY)
def test_a_function_is_accurate_and_has_its_recorded_bits(name, place):
    x = every_scale()
    with reproducible():
        y = UNARY[name](x.to(place))
    assert_rounded(y, TRUE.get(name, UNARY[name])(x.double()))
    assert digest(y) == VECTORS["functions"][name]


@everywhere
@pytest.mark.parametrize("name", ROWS)
def test_a_row_op_is_accurate_and_has_its_recorded_bits(name, place):
    results = []
    for length in (1, 15, 16, 33, 768, 5000):
        x = seeded((7, length), length) * 16
        with reproducible():
            results.append(ROWS[name](x.to(place)).flatten())
        slack = {"sum": length * 2**-41, "mean": 2**-41, "log_softmax": length * 2**-45 + 1e-10}
        assert_rounded(results[-1], ROWS[name](x.double()).flatten(), slack.get(name, 0))
    assert digest(torch.cat(results)) == VECTORS["rows"][name]


@everywhere
@pytest.mark.parametrize("name", [name for name in UNARY if name not in ("pow_1.7", "div_7")])
def test_a_function_in_float32_is_accurate(name, place):
    x = every_scale()
    with reproducible("tensor"):
        y = UNARY[name](x.to(place))
    true = TRUE.get(name, UNARY[name])(x.double())
    assert_rounded(y, true, units=UNITS.get(name, 0.501))
    assert torch.equal(y.cpu().signbit() & ~true.isnan(), true.signbit() & ~true.isnan())


@everywhere
def test_a_power_in_float32_is_accurate_over_its_whole_range(place):
    x = torch.cat([every_scale().abs(), seeded((2**15,), 2) / 2 + 1])
    y = seeded(x.shape, 3) * 105 / x.log()
    with reproducible("tensor"):
        z = x.to(place) ** y.to(place)
    assert_rounded(z, x.double() ** y.double(), units=UNITS["pow"])


@everywhere
@pytest.mark.parametrize("name", ROWS)
def test_a_row_op_in_float32_is_accurate_at_any_scale(name, place):
    sizes = torch.tensor([[1], [16], [1e30], [1e-30], [1e-41], [3e38], [1]])
    for length in (3, 33, 768, 5000):
        x = seeded((7, length), length) * sizes
        x[-1] += 1000
        with reproducible("tensor"):
            y = ROWS[name](x.to(place))
        grid = x.abs().amax(-1).double() * 2**-44
        slack = {"sum": length * grid, "mean": grid, "log_softmax": length * 2**-44}
        assert_rounded(y, ROWS[name](x.double()), slack.get(name, 0), UNITS.get(name, 0.501))


@everywhere
@both
@pytest.mark.parametrize("op", [torch.pow, torch.div])
def test_special_pairs_follow_c(op, mode, place):
    x = torch.tensor(SPECIAL)
    with reproducible(mode):
        y = op(x.to(place)[:, None], x.to(place)).cpu()
    true = op(x.double()[:, None], x.double())
    assert_rounded(y, true, units=UNITS.get(op.__name__, 0.501) if mode == "tensor" else 0.501)
    assert torch.equal(y.signbit() & ~y.isnan(), true.signbit() & ~true.isnan())


@everywhere
@both
def test_sums_ignore_order_and_padding(mode, place):
    x = seeded((4, 301), 1, place) * seeded((4, 301), 2, place) * 40
    with reproducible(mode):
        for before, after in [(1, 0), (7, 30), (0, 5000)]:
            assert torch.equal(F.pad(x.flip(-1), (before, after)).sum(-1), x.sum(-1))
            for mask in (-math.inf, torch.finfo(x.dtype).min):
                padded = F.pad(x, (before, after), value=mask)
                for op in (torch.softmax, torch.log_softmax):
                    assert torch.equal(op(padded, -1)[:, before : before + 301], op(x, -1))


@everywhere
@both
@pytest.mark.parametrize("name", ["sum", "mean", "softmax", "log_softmax"])
def test_rows_that_are_not_finite(name, mode, place):
    inf = math.inf
    x = torch.tensor([[1, inf], [-inf, 2], [inf, -inf], [math.nan, 1], [-inf, -inf], [0, 0]])
    with reproducible(mode):
        y = ROWS[name](x.to(place))
    assert_rounded(y, ROWS[name](x.double()))


@everywhere
def test_norms_in_float32_of_rows_that_are_constant_or_not_finite(place):
    x = torch.tensor([[1, math.inf], [-math.inf, 2], [math.nan, 1], [0, 0], [3e38, 3e38]])
    for name in "rms_norm", "layer_norm":
        with reproducible("tensor"):
            y = ROWS[name](x.to(place))
        wide, eps = x.double(), 1e-6 if name == "rms_norm" else 1e-5
        wide = wide if name == "rms_norm" else wide - wide.mean(-1, keepdim=True)
        true = wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()
        assert_rounded(y, true, units=UNITS[name])


@everywhere
def test_in_place_forms_give_the_same_bits_even_where_operands_overlap(place):
    x = seeded((6, 40), 1, place).bfloat16()
    for name in "add", "mul", "div", "pow":
        for other in lambda y: 0.3, lambda y: x[0], lambda y: y[0], lambda y: y.flip(0).float():
            y = x.clone()
            with reproducible():
                expected = getattr(y, name)(other(y)).to(y.dtype)
                assert getattr(y, f"{name}_")(other(y)) is y
            torch.testing.assert_close(y, expected, rtol=0, atol=0, equal_nan=True)
    with pytest.raises(RuntimeError), reproducible():
        x[0].div_(x)


def test_a_result_lies_as_pytorchs_does():
    x = seeded((2, 3, 4, 5), 1).bfloat16().permute(0, 2, 3, 1)
    for op in torch.exp, lambda x: x[:, :, ::2] * 0.1, lambda x: 2 / x, lambda x: x.softmax(1):
        with reproducible():
            y = op(x)
        assert y.stride() == op(x).stride()


@everywhere
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_widen_and_convert_once(dtype, place):
    x = (seeded((5, 77), 1, place) * 4).to(dtype)
    scalars = [lambda x: x * 0.1, lambda x: x + 0.1, lambda x: 0.1 - x, lambda x: x / 0.1]
    with reproducible():
        for op in (F.gelu, torch.tanh, *ROWS.values(), *scalars):
            assert digest(op(x)) == digest(op(x.float().cpu()).to(dtype))


@everywhere
def test_any_layout_and_axis(place):
    x = seeded((2, 3, 4, 5, 6), 1, place)
    ops = [
        lambda x: x.permute(4, 2, 0, 3, 1).exp(),
        lambda x: x[..., ::2] / x[:, :1, :, :1, 1::2],
        lambda x: x / x[:1, :, :1, :, :1],
        lambda x: x[..., :1].expand(2, 3, 4, 5, 9).sum(-1),
        lambda x: x[..., :1].expand(2, 3, 4, 5, 9).tanh(),
        lambda x: x.sum((0, -2), keepdim=True),
        lambda x: x.mean(),
        lambda x: x.softmax(1),
        lambda x: x[0, 0, 0, 0, 0].exp().sum().softmax(0),
        lambda x: x[:0].exp(),
        lambda x: x[..., :0].sum(-1),
        lambda x: x / torch.tensor(3.0),
        lambda x: 2**x,
        lambda x: F.layer_norm(x, (5, 6), x[0, 0, 0], x[1, 1, 1]),
    ]
    for op in ops:
        with reproducible():
            y = op(x)
        torch.testing.assert_close(y.cpu(), op(x.cpu().double()).float(), rtol=2e-7, atol=1e-9)


def test_a_kernel_is_its_formula_step_by_step():
    """The last bits of the float64 are brought into view, where one fused step would show."""
    x = seeded((1000,), 1)

    def tail(y):
        return y * 2.0**30 - trace.nearest(y * 2.0**30)

    y = rows.apply(lambda x: tail(formulas.exp(x)), x)
    wide = x.double().numpy()
    k = np.rint(wide * 1.4426950408889634)
    r = wide - k * 0.6931471805599453
    q = r * np.polyval([1 / math.factorial(n) for n in range(9, 0, -1)], r)
    expected = np.ldexp(q + 1, k.astype(int) + 30)
    np.testing.assert_array_equal(y.numpy(), (expected - np.rint(expected)).astype(np.float32))
