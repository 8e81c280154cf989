"""Checks the arguments of a product. Nothing here touches a device or writes to `out`."""

import math
import numbers
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes, host
from ..core.backend import Backend, Tensor
from ..core.layout import Layout, Shape, joint_shape
from ..core.modes import MODES
from ..core.problem import ACTIVATIONS, DEFINED_ACTIVATIONS, Numerics
from .discovery import HOST, Needs
from .operands import Operand, is_lazy, is_untyped, take, unpacked

#: The roles of the operands that are multiplied, in any function.
_FACTORS = ("a", "b", "x", "dtype", "queries", "corpus")


class Call(NamedTuple):
    """A product that is known to be valid."""

    #: a and b, then c and bias if they count.
    inputs: dict[str, Tensor]
    #: Where the result goes, if the caller gave a place that a Tensor can describe.
    out: Tensor | None
    #: The result's type and shape, row-major.
    result: Layout
    numerics: Numerics
    #: The device that the operands are on, unless they are all NumPy arrays.
    home: Backend | None
    needs: Needs
    packed: bool
    wants_numpy: bool


def check(
    a: Any,
    b: Any,
    c: Any = None,
    alpha: Any = 1.0,
    beta: Any = 1.0,
    bias: Any = None,
    activation: str | None = None,
    mode: str | None = None,
    out_dtype: Any = None,
    out: Any = None,
    gemv: bool = False,
) -> Call:
    """Every call pays for this, so all that needs no data is worked out in cached functions."""
    second = "x" if gemv else "b"
    left, right = factors(a, b, second=second)
    sums = "float32"
    if left.tensor.layout.dtype == "float64" or right.tensor.layout.dtype == "float64":
        sums = "float64"

    given = {"a": left, "b": right}
    if bias is not None:
        given["bias"] = take(bias, "bias", sums)
    if c is not None:
        given["c"] = take(c, "c", sums)
    if out is not None:
        given["out"] = given["c"] if out is c else take(out, "out")
        check_out(out, given["out"])

    tensors, layouts = {}, []
    home: Backend | None = None
    for role, (tensor, placed, packed_for) in given.items():
        if packed_for and (role != "b" or gemv):
            unpacked(given[role], second if role == "b" else role)
        if placed and tensor.backend is not home:
            home = tensor.backend if home is None else home_of(given)
        tensors[role] = tensor
        layouts.append((role, tensor.layout))

    if mode is not None:
        check_mode(mode)
    if activation is not None:
        check_choice(activation, "activation", ACTIVATIONS)
    if type(alpha) is not float or type(beta) is not float:
        alpha, beta = real(alpha, "alpha"), real(beta, "beta")
    if out_dtype is not None:
        out_dtype = dtypes.parse(out_dtype, "out_dtype")
    numerics = _numerics(mode, right.packed_for, alpha, beta, activation, gemv, sums)
    result, needs = _result(tuple(layouts), out_dtype, numerics.mode, gemv)

    target = tensors.pop("out", None)
    if isinstance(out, np.ndarray) and not host.is_plain(out):
        target = None
    if numerics.beta == 0:
        tensors.pop("c", None)
    packed = right.packed_for is not None
    wants_numpy = not (left.placed or (right.placed and not packed))
    return Call(tensors, target, result, numerics, home, needs, packed, wants_numpy)


def factors(a: Any, b: Any, first: str = "a", second: str = "b") -> tuple[Operand, Operand]:
    """Python's numbers, and a quantised weight, take the type of the other operand."""
    if is_untyped(a):
        right = take(b, second)
        left = take(a, first, right.tensor.layout.dtype)
    else:
        left = take(a, first)
        right = take(b, second, left.tensor.layout.dtype)
    if right.packed_for and (weight := right.tensor).layout.format.encoding:
        rounded = weight.layout._replace(dtype=left.tensor.layout.dtype)
        right = Operand(weight.view(rounded), True, right.packed_for)
    return left, right


def check_mode(mode: Any, types: Iterable[tuple[str, str]] = ()) -> None:
    """`types` are pairs of a role and its dtype, all of which the mode must take."""
    check_choice(mode, "mode", MODES)
    given, takes = dict(types), MODES[mode].dtypes
    factors = {role: given[role] for role in _FACTORS if role in given}
    if MODES[mode].one_type and not any(set(factors.values()) <= {dtype} for dtype in takes):
        found = " and ".join(f"{role} is {dtype}" for role, dtype in factors.items())
        raise TypeError(
            f"{found}, but {mode} mode takes operands that are both {' or both '.join(takes)}; "
            'use one of those types, or mode="exact"'
        )
    for role, dtype in given.items():
        if dtype == "float64" and dtype not in takes:
            cure = "ask for float32" if role == "out_dtype" else f"use {role}.astype(np.float32)"
            raise TypeError(
                f'{role} is float64, but {mode} mode is defined in float32; {cure}, or mode="fast"'
            )


def check_choice(value: Any, name: str, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, not {value!r}")


def real(value: Any, name: str) -> float:
    scalar = isinstance(value, np.ndarray | np.generic) and value.ndim == 0
    if not (isinstance(value, numbers.Real) or (scalar and np.can_cast(value.dtype, np.float64))):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None


@lru_cache(maxsize=256)
def _numerics(
    mode: str | None,
    packed_for: str | None,
    alpha: float,
    beta: float,
    activation: str | None,
    gemv: bool,
    sums: str,
) -> Numerics:
    mode = mode or packed_for or "fast"
    if packed_for not in (None, mode):
        raise ValueError(
            f"mode is {mode!r}, but b was packed for {packed_for!r}; "
            f"leave mode out, or use ag.pack(b, mode={mode!r})"
        )
    if sums == "float32":
        alpha, beta = dtypes.nearest_float32(alpha), dtypes.nearest_float32(beta)
    if MODES[mode].reproducible:
        if activation not in (None, *DEFINED_ACTIVATIONS):
            raise ValueError(
                f"{mode} mode has no {activation!r}, whose bits differ between devices; "
                f'use {" or ".join(map(repr, DEFINED_ACTIVATIONS))}, or mode="fast"'
            )
        alpha, beta = (0.0 if abs(x) < 2.0**-126 else x for x in (alpha, beta))
    # The caches cannot tell -0.0 from 0.0, so a result would depend on which came first.
    return Numerics(mode, alpha or 0.0, beta or 0.0, activation, gemv)


def check_out(out: Any, operand: Operand) -> None:
    tensor = operand.tensor
    if isinstance(out, np.ndarray):
        writable = out.flags.writeable
    elif is_lazy(out):
        raise ValueError("out is a lazily negated or zero tensor; pass one that holds its values")
    elif operand.placed:
        writable = tensor.backend.writable(tensor)
    else:
        raise TypeError(f"out must be a NumPy array or an ag.Array, not {type(out).__name__}")
    if not writable:
        raise ValueError("out is read-only; pass an array that can be written")


def home_of(given: dict[str, Operand]) -> Backend | None:
    """A GPU that holds an operand, else the host if the caller put an operand there."""
    home, first = None, ""
    for role, (tensor, placed, _) in given.items():
        if not placed or tensor.backend is home:
            continue
        if home is None or home is HOST:
            home, first = tensor.backend, role
        elif tensor.backend is not HOST:
            raise ValueError(
                f"{first} is on {home.id} and {role} is on {tensor.backend.id}; "
                "move one with ag.asarray(x, device=...)"
            )
    return home


@lru_cache(maxsize=4096)
def _result(
    operands: tuple[tuple[str, Layout], ...], out_dtype: str | None, mode: str, gemv: bool
) -> tuple[Layout, Needs]:
    given = dict(operands)
    shape = _result_shape({role: x.shape for role, x in operands}, gemv)
    named = [("x" if gemv and role == "b" else role, x.dtype) for role, x in operands]
    if given["b"].format.encoding:
        del named[1]  # It has a's type.
    check_mode(mode, [*named, ("out_dtype", out_dtype or "")])
    dtype = _result_dtype({role: x.dtype for role, x in operands}, out_dtype)
    if "out" in given and given["out"].repeats():
        raise ValueError("out is a broadcast or overlapping view; its elements must be distinct")
    result = Layout.dense(dtype, shape)
    types = tuple({dtype, *(x.dtype for x in given.values())})

    sizes = [result.nbytes, *(x.compact().footprint() for role, x in operands if role != "out")]
    return result, Needs(types, max(sizes), sum(sizes), 2 * math.prod(shape) * given["a"].shape[-1])


def _result_shape(shapes: dict[str, Shape], gemv: bool) -> Shape:
    a, b = shapes["a"], shapes["b"]
    both = f"a is {a} and {'x' if gemv else 'b'} is {b}"
    if gemv and (len(a), len(b)) != (2, 1):
        raise ValueError(f"gemv takes a matrix and a vector, but {both}; use matmul for the rest")
    if not a or not b:
        raise ValueError(f"matmul takes no scalars, but {both}; scale with alpha=")
    if a[-1] != b[-2:][0]:
        raise ValueError(f"{both}: the inner sizes, {a[-1]} and {b[-2:][0]}, must be equal")
    batch = joint_shape(a[:-2], b[:-2])
    if batch is None:
        raise ValueError(f"{both}: the batch axes, {a[:-2]} and {b[:-2]}, do not broadcast")
    shape = batch + a[-2:-1] + b[1:][-1:]

    columns = shape if gemv else b[1:][-1:] or (1,)
    if shapes.get("bias", columns) != columns:
        each = "output" if gemv else "column of the result"
        raise ValueError(
            f"bias is {shapes['bias']} but must be {columns}, one value for each {each}; "
            "pass any other term as c="
        )
    if joint_shape(shapes.get("c", ()), shape) != shape:
        raise ValueError(f"c is {shapes['c']}, which does not broadcast to the result, {shape}")
    if shapes.get("out", shape) != shape:
        raise ValueError(f"out is {shapes['out']} but the result is {shape}")
    return shape


def _result_dtype(types: dict[str, str], out_dtype: str | None) -> str:
    wide = dtypes.wider(types["a"], types["b"])
    for role in ("c", "bias"):
        if types.get(role) == "float64" and wide != "float64":
            raise TypeError(
                f"{role} is float64 but the operands are {wide}; "
                f"cast it with {role}.astype(np.float32)"
            )
    if out_dtype and types.get("out", out_dtype) != out_dtype:
        raise TypeError(
            f"out is {types['out']} but out_dtype is {out_dtype}; leave one of them out"
        )
    return out_dtype or types.get("out", wide)
