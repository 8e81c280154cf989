"""What stands in for a few of PyTorch's Python functions on a thread that is inside a block.

Their ops would not show a block enough. They choose their way by the device or change it between
releases, compute with the platform's `pow` or `erf`, or touch a generator with no op at all.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor

from ..formulas import random
from . import adam, seeds
from .derivatives import as_rule
from .rules.random import fill
from .threads import open_block

#: Optimizers that take one tensor at a time on the CPU, and lists, with other roundings, on CUDA.
_OPTIMIZERS = "adadelta adagrad adamax asgd nadam radam rmsprop rprop sgd"


def _one_at_a_time(usual: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    usual(*args, **kwargs | {form: False for form in ("foreach", "fused") if form in kwargs})


def _adam(usual: Callable[..., None], *lists: Any, **settings: Any) -> None:
    if settings.get("differentiable") or settings.get("found_inf") is not None:
        # Their ops follow the block's rules, or are refused.
        usual(*lists, **settings | {"foreach": False})
    else:
        as_rule(adam.step, *lists, **settings)


def _truncated_normal(usual: Any, x: Tensor, *numbers: float, generator: Any = None) -> Tensor:
    mean, std, low, high = map(float, numbers)
    if not (x.is_floating_point() and std > 0 and low <= high):
        raise ValueError(
            f"trunc_normal_ needs floats, std > 0 and a <= b, but got {x.dtype}, "
            f"std={std}, a={low} and b={high}"
        )
    if max(low - mean, mean - high) > 25 * std:
        raise ValueError(f"trunc_normal_ needs [{low}, {high}] within 25 std of the mean, {mean}")
    values = torch.empty_like(x)
    as_rule(fill, random.truncated_normal, values, generator, mean, std, low, high)
    with torch.no_grad():
        return x.copy_(values)


def _get_state(usual: Callable[[], Tensor]) -> Tensor:
    return seeds.save(usual())


def _set_state(usual: Callable[[Tensor], None], new_state: Tensor) -> None:
    usual(new_state)
    seeds.restore(new_state)


_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    **{(f"torch.optim.{name}", name): _one_at_a_time for name in _OPTIMIZERS.split()},
    **{(f"torch.optim.{module}", "adam"): _adam for module in ("adam", "adamw")},
    # The fused path is one op, which each device computes in its own way.
    ("torch.backends.mha", "get_fastpath_enabled"): lambda usual: False,
    ("torch.nn.init", "_no_grad_trunc_normal_"): _truncated_normal,
    **{(module, "get_rng_state"): _get_state for module in ("torch", "torch.random")},
    **{(module, "set_rng_state"): _set_state for module in ("torch", "torch.random")},
}


@cache
def _switch(usual: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(usual)
    def either(*args: Any, **kwargs: Any) -> Any:
        return ours(usual, *args, **kwargs) if open_block() else usual(*args, **kwargs)

    return either


@contextmanager
def standing_in() -> Iterator[None]:
    """For the whole process, but other threads are passed on to the usual functions."""
    places = [
        (vars(sys.modules[module]), name, ours) for (module, name), ours in _STAND_INS.items()
    ]
    usual = [names[name] for names, name, _ in places]
    try:
        for names, name, ours in places:
            names[name] = _switch(names[name], ours)
        yield
    finally:
        for (names, name, _), function in zip(places, usual, strict=True):
            names[name] = function
