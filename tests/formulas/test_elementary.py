"""The functions of `elementary`, `special` and `mixtures`, against PyTorch's in float64."""

import math

import mpmath
import numpy as np
import pytest

from anygemm.torch import reproducible
from anygemm.torch.vectors.cases import Inputs
from anygemm.torch.vectors.functions import BINARY, ONLY_WIDE, UNARY
from tests.support.torch_helpers import everywhere, seeded, torch

aten = torch.ops.aten


def exactly(function, at_infinities, largest=1e3):
    """By mpmath, which comes with PyTorch. Beyond the largest argument it takes the limits."""

    def one(x):
        if not abs(x) < largest:
            return x if math.isnan(x) else at_infinities[x > 0]
        with mpmath.workdps(30):
            return float(function(mpmath.mpf(x)))

    return lambda x: x.clone().apply_(one)


def where_small(exact, name):
    return lambda x: torch.where(
        (x.abs() < 99) & (x != x.round()), exact(x), getattr(aten, name)(x)
    )


def bessel(order):
    return exactly(lambda x: mpmath.besseli(order, x), (math.inf * (-1) ** order, math.inf))


def by_numpy(function):
    def call(x, y):
        with np.errstate(all="ignore"):
            return torch.from_numpy(function(x.numpy(), y.numpy()))

    return call


_MENDED = {
    "digamma": lambda x: mpmath.digamma(x) if x % 1 else 0,
    "special_erfcx": lambda x: mpmath.erfc(x) * mpmath.exp(x * x),
    "special_log_ndtr": lambda x: (
        mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x))
    ),
    "gelu": lambda x: x * mpmath.ncdf(x),
}
#: Where PyTorch's own cancels, overflows on the way, or has no value at an infinity.
TRUE = {
    **{name: where_small(exactly(it, (0, 0)), name) for name, it in _MENDED.items()},
    **dict.fromkeys(["i0", "special_modified_bessel_i0"], bessel(0)),
    **dict.fromkeys(["special_i1", "special_modified_bessel_i1"], bessel(1)),
    "gelu": lambda x: torch.where(x > 99, x, exactly(_MENDED["gelu"], (0, 0))(x)),
    "silu": lambda x: x.clamp(min=-1e3) * x.sigmoid(),
    "logit": lambda x: torch.where((x - 0.5).abs() < 0.25, 2 * (2 * x - 1).atanh(), x.logit()),
    "ldexp": lambda x, k: torch.where(
        k.isfinite() & ((x == 0) | x.isinf()), x, x * (k / 2).exp2() * (k / 2).exp2()
    ),
    "fmod": by_numpy(np.fmod),
    "remainder": by_numpy(np.remainder),
}
#: These cancel near their zeros, so there the error is not relative.
ABSOLUTE = {"lgamma": 2e-14, "digamma": 2e-14}
ABSOLUTE |= dict.fromkeys(["sinc", "logaddexp", "logaddexp2", "sin", "cos"], 1e-15)


def arguments(name, dtype):
    x = Inputs(torch.float32, "cpu").scales()
    near = torch.cat([1 + x[:256] * 1e-3, x[256:] * 3, seeded((999,), 1) * 0.5 + 0.5])
    x = torch.cat([near, x]).to(dtype)
    if dtype == torch.float64:
        x = torch.cat([x * (1 + 2**-30), x[-1024:-768] ** 8, x[-13:]])
    if name in (*BINARY, "pow", "div"):
        some = torch.cat([x[::23], x[-13:]])
        return torch.broadcast_tensors(some[:, None], some)
    return [x]


def check(name, dtype, place):
    given = arguments(name, dtype)
    with reproducible():
        found = getattr(aten, name)(*(x.to(place) for x in given)).cpu()
    assert found.dtype == dtype
    true = TRUE.get(name, getattr(aten, name))(*(x.double() for x in given))
    rtol = 2**-24 * 1.002 if dtype == torch.float32 else 1e-14
    atol = max(ABSOLUTE.get(name, 0), torch.finfo(dtype).tiny * 2**-23)
    if name == "tan":  # The error is that of a huge angle.
        atol = 1e-15 * (1 + true * true).nan_to_num(0) * (given[0].abs() > 2**48)
    right = (found == true.to(dtype)) | (found.isnan() & true.isnan())
    right |= (found - true).abs() <= rtol * true.abs().nan_to_num(0, 0) + atol
    wrong = torch.stack([*given, found, true], -1)[~right]
    assert not len(wrong), f"{len(wrong)} wrong: {wrong[:: len(wrong) // 4 + 1].tolist()}"


@everywhere
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", [it for it in (*UNARY, *BINARY) if it != "frexp"])
def test_a_function_is_accurate(name, dtype, place):
    check(name, dtype, place)


@everywhere
@pytest.mark.parametrize("name", [*ONLY_WIDE, "pow", "div"])
def test_a_function_is_accurate_in_float64(name, place):
    check(name, torch.float64, place)
