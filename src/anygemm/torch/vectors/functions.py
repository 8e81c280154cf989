"""Functions of single elements that are the same in every kind of block, over all their range."""

from functools import partial
from typing import Any

import torch

from .cases import Inputs, vector, vectors

aten = torch.ops.aten
_BOTH, _WIDE = ("float32 exact", "float64 exact"), ("float64 exact",)
#: In the names of ATen.
UNARY = """
    acos acosh angle asin asinh atan atanh cosh digamma erfc erfinv exp2 expm1 frac frexp i0 lgamma
    log10 log1p log2 logit round sinc sinh special_entr special_erfcx special_i0e special_i1
    special_i1e special_log_ndtr special_modified_bessel_i0 special_modified_bessel_i1
    special_ndtri tan
""".split()  # noqa: SIM905
BINARY = """
    atan2 floor_divide fmod hypot ldexp logaddexp logaddexp2 remainder special_xlog1py xlogy
""".split()  # noqa: SIM905
ONLY_WIDE = "cos erf exp gelu log reciprocal rsqrt sigmoid silu sin sqrt tanh".split()  # noqa: SIM905


def _unary(name: str, x: Inputs) -> Any:
    return getattr(aten, name)(x.scales())


def _binary(name: str, x: Inputs) -> Any:
    """The edge cases meet each other."""
    first, second = (torch.cat([it[:-13:16], it[-13:]]) for it in (x.scales(), x.scales()))
    return getattr(aten, name)(*torch.broadcast_tensors(first[:, None], second))


def _complex(x: Inputs) -> Any:
    y, z = (torch.complex(x(99), x(99)) for _ in range(2))
    return y * z.conj(), y * x(99), y * 0.3j, y.add(z, alpha=0.3), y - 1, y.clone().mul_(z)


vectors({name: partial(_unary, name) for name in UNARY}, kinds=_BOTH)
vectors({name: partial(_binary, name) for name in BINARY}, kinds=_BOTH)
vectors({name: partial(_unary, name) for name in ONLY_WIDE}, kinds=_WIDE)
vectors({name: partial(_binary, name) for name in ("div", "pow")}, kinds=_WIDE)
vector("gelu with tanh", kinds=_WIDE)(lambda x: aten.gelu(x(99) * 9, approximate="tanh"))
vectors({name: partial(_unary, name) for name in ("log1p", "erfc")}, kinds=["bfloat16 tensor"])
vectors(
    {
        "polygamma": lambda x: [(x(99) * 9).polygamma_(n) for n in (1, 2)] + [x(9).polygamma(1)],
        "mvlgamma": lambda x: (x(99) + 3).mvlgamma(3),
        "logit with eps": lambda x: x(99).logit(0.1),
        "log_sigmoid": lambda x: torch.nn.functional.logsigmoid(x.scales()),
        "rounded quotients": lambda x: [
            torch.div(x(99) * 9, x(99), rounding_mode=it) for it in ("floor", "trunc")
        ],
        "round to decimals": lambda x: [(x(99) * 99).round(decimals=n) for n in (-1, 2)],
        "complex arithmetic": _complex,
        "complex signs": lambda x: [
            (z := torch.complex(x(99).relu(), x(99).relu())).sgn(),
            z / x(99),
            torch._efficientzerotensor(3, dtype=x.dtype, device=x.device),
        ],
        "relu": lambda x: x.scales().relu(),
        "polar": lambda x: (z := torch.polar(x(99), x(99) * 9), z.angle(), z.abs(), -z),
    },
    kinds=_BOTH,
)
vectors(
    {
        "addcmul": lambda x: x(99).addcmul(x(99), x(99), value=0.3),
        "addcdiv": lambda x: x(99).addcdiv(x(99), x(99), value=0.3),
        "lerp": lambda x: [x(99).lerp(x(99), weight) for weight in (0.1, x(99))],
    },
    kinds=["float32 exact", "bfloat16 tensor"],
)
