"""Random ops. Each is one draw, which a formula turns into numbers of its distribution."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ...formulas import random
from ...formulas.trace import Formula, Value, fold_max, typed
from .. import dropped_attention, rows, seeds
from .table import composed, rule

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_SPARE = torch.Generator("cpu")


def fill(formula: Formula, out: Tensor, generator: Any, *arguments: Any) -> Tensor:
    if out.dtype not in _FLOATS + _INTEGERS:
        return NotImplemented
    if any(size > 1 and not step for size, step in zip(out.shape, out.stride(), strict=True)):
        raise RuntimeError("cannot fill an expanded tensor, whose elements share memory; clone it")
    if not out.is_meta:
        key, number, axes = seeds.draw(out.shape, out.device, generator)
        rows.apply(formula, key, number, *arguments, out=out, axes=axes)
    return out


def _check(op: Any, x: Tensor, *arguments: Any) -> None:
    """Lets PyTorch judge the type and the parameters, in its own words."""
    with torch._C._DisableTorchDispatch():
        op(torch.empty(1, dtype=x.dtype, device="cpu"), *arguments, generator=_SPARE)


def _require(condition: Tensor, message: str) -> None:
    """On CUDA this does not wait, and fails as an assertion on the device, as PyTorch's does."""
    torch._assert_async(condition.all(), message)


def _parts(x: Tensor) -> Tensor:
    return torch.view_as_real(x) if x.is_complex() else x


@cache
def _uniform_of(dtype: torch.dtype) -> Formula:
    name = str(dtype).removeprefix("torch.")
    return typed(lambda key, number, low, high: random.uniform(key, number, low, high, name))


@rule("uniform_")
def _uniform(x: Tensor, low: float = 0, high: float = 1, *, generator: Any = None) -> Tensor:
    _check(Tensor.uniform_, x, low, high)
    fill(_uniform_of(x.dtype.to_real()), _parts(x), generator, float(low), float(high))
    return x


@rule("normal_")
def _normal(x: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
    _check(Tensor.normal_, x, mean, std)
    std = std / math.sqrt(2) if x.is_complex() else std
    fill(random.normal, _parts(x), generator, float(mean), float(std))
    return x


@rule("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
@rule("normal.Tensor_float_out", "normal.float_Tensor_out", "normal.Tensor_Tensor_out")
def _normal_about(mean: Any, std: Any = 1.0, *, generator: Any = None) -> Tensor:
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if tensors[0].dtype not in _FLOATS or tensors[-1].is_complex():
        return NotImplemented
    if isinstance(std, Tensor):
        _require(std >= 0, "normal expects all elements of std >= 0.0")
    else:
        _check(Tensor.normal_, mean, 0, std)
    out = tensors[0].new_empty(torch.broadcast_shapes(*(x.shape for x in tensors)))
    return fill(random.normal, out, generator, mean, std)


def _plain(
    op: Any,
    formula: Formula,
    usual: tuple[float, ...],
    x: Tensor,
    *given: float,
    generator: Any = None,
) -> Tensor:
    _check(op, x, *given)
    return fill(formula, x, generator, *map(float, given + usual[len(given) :]))


rule("exponential_")(partial(_plain, Tensor.exponential_, random.exponential, (1,)))
rule("log_normal_")(partial(_plain, Tensor.log_normal_, random.log_normal, (1, 2)))
rule("cauchy_")(partial(_plain, Tensor.cauchy_, random.cauchy, (0, 1)))
rule("geometric_")(partial(_plain, Tensor.geometric_, random.geometric, ()))
rule("bernoulli_.float")(partial(_plain, Tensor.bernoulli_, random.bernoulli, (0.5,)))


@rule("bernoulli_.Tensor")
def _bernoulli(x: Tensor, p: Tensor, *, generator: Any = None) -> Tensor:
    if not p.is_floating_point():
        raise RuntimeError(f"bernoulli needs probabilities of a floating type, not {p.dtype}")
    _require((p >= 0) & (p <= 1), "bernoulli expects all probabilities to be from 0 to 1")
    return fill(random.bernoulli, x, generator, p.to(x.device).expand_as(x))


@composed("bernoulli")
def _new_bernoulli(x: Tensor, p: Any = None, *, generator: Any = None) -> Tensor:
    return x.new_empty(x.shape).bernoulli_(x if p is None else p, generator=generator)


@rule("random_")
def _integers(x: Tensor, *bounds: int | None, generator: Any = None) -> Tensor:
    _check(Tensor.random_, x, *bounds)
    low, high = bounds if len(bounds) == 2 else (0, *bounds, None)[:2]
    if x.is_floating_point():
        # Up to here the type holds every integer, so that none is rounded up to `high`.
        last = round(2 / torch.finfo(x.dtype).eps)
        if (low or 0) < -last or (high or 0) > last + 1:
            return NotImplemented
    else:
        last = 1 if x.dtype == torch.bool else torch.iinfo(x.dtype).max
    most = (last if high is None else high - 1) - (low or 0)
    return fill(random.integers, x, generator, low, seeds.signed(most))


def _new(
    method: str, size: Sequence[int], *given: Any, generator: Any = None, **options: Any
) -> Any:
    return getattr(torch.empty(size, **options), method)(*given, generator=generator)


def _like(method: str, x: Tensor, *given: Any, generator: Any = None, **options: Any) -> Any:
    given = tuple(int(z) if isinstance(z, Tensor) else z for z in given)
    return getattr(torch.empty_like(x, **options), method)(*given, generator=generator)


@composed("randint")
def _randint(*given: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    return _new("random_", given[-1], *given[:-1], dtype=dtype or torch.int64, **options)


@composed("normal.float_float", "normal.float_float_out")
def _new_normal(mean: float, std: float, size: Sequence[int], **options: Any) -> Any:
    return _new("normal_", size, mean, std, **options)


composed("rand")(partial(_new, "uniform_"))
composed("randn")(partial(_new, "normal_"))
composed("rand_like")(partial(_like, "uniform_"))
composed("randn_like")(partial(_like, "normal_"))
composed("randint_like")(partial(_like, "random_"))


@rule("randperm")
def _permutation(n: int, *, generator: Any = None, dtype: Any = None, **options: Any) -> Tensor:
    stream = seeds.open_stream()
    if generator is None and stream and not isinstance(stream.seed, int):
        raise ValueError("randperm has no rows for a list of seeds; sort the rows of torch.rand")
    dtype = dtype or torch.int64
    if n < 0 or torch.tensor(max(n - 1, 0), device="cpu").to(dtype).item() != max(n - 1, 0):
        raise RuntimeError(f"cannot make a permutation of {n} in {dtype}")
    u = fill(random.fraction, torch.empty(n, dtype=torch.float64, **options), generator)
    return u.argsort(stable=True).to(dtype)


@typed
def _shares(p: Value) -> Value:
    """Integers in proportion to a row, 2^24 of which add up in an int64."""
    p = p.to("float64")
    return (p / fold_max(p) * 2.0**38).to("int64")


@rule("multinomial")
def _multinomial(p: Tensor, count: int, replacement: bool = False, *, generator: Any = None) -> Any:
    if p.dtype not in _FLOATS or p.ndim not in (1, 2) or not 0 < p.shape[-1] <= 1 << 24:
        raise RuntimeError(
            "multinomial takes a vector or a matrix of floats with 1 to 2^24 categories, "
            f"not {p.dtype} of shape {tuple(p.shape)}"
        )
    if count < 1 or (count > p.shape[-1] and not replacement):
        raise RuntimeError(f"multinomial cannot draw {count} of {p.shape[-1]} categories")
    stream = seeds.open_stream()
    if p.ndim == 1 and generator is None and stream and not isinstance(stream.seed, int):
        raise ValueError("with a list of seeds, multinomial needs a row for each seed")
    least, most = p.aminmax(dim=-1)
    _require(
        (least >= 0) & (most > 0) & (most < math.inf),
        "multinomial needs probabilities that are finite, not negative and not all 0",
    )
    if replacement and count > 1:
        ends = rows.apply(_shares, p, dtype=torch.int64).cumsum(-1)
        points = ends.new_empty(*p.shape[:-1], count)
        fill(random.integers, points, generator, 0, ends[..., -1:] - 1)
        return torch.searchsorted(ends, points, right=True)
    scores = fill(random.race, p.new_empty(p.shape, dtype=torch.float64), generator, p)
    if count == 1:
        return scores.argmax(-1, keepdim=True)
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count].contiguous()


@composed("dropout")
def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    """PyTorch's own has one way for the CPU and another for CUDA."""
    seeds.dropout_rate(p)
    return torch.native_dropout(x, p, True)[0] if train and p else x


@rule("native_dropout")
def _dropout_with_mask(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False or x.is_meta:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if x.dtype not in _FLOATS:
        return NotImplemented
    rate, dtypes = seeds.dropout_rate(p), (x.dtype, torch.bool)
    key, number, axes = seeds.draw(x.shape, x.device)
    return rows.apply(random.dropout, key, number, x, *rate, dtype=dtypes, axes=axes)


@rule("scaled_dot_product_attention")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if not p or not dropped_attention.takes(query, key, value):
        return NotImplemented
    call = dropped_attention.prepare(query, key, value, mask, is_causal, **options)
    return dropped_attention.attend(call, dropped_attention.draw(call, p))


composed("scaled_dot_product_attention")(dropped_attention.in_float64)


@composed("rrelu_with_noise")
def _leaky_at_random(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Tensor:
    if not training:
        return torch.where(x > 0, x, x * ((lower + upper) / 2))
    return x * noise.uniform_(lower, upper, generator=generator).masked_fill_(x > 0, 1)
