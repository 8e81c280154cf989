"""Checks the arguments of a product. Nothing here touches a device or writes to `out`."""

import math
import numbers
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import dtypes, host
from .backend import Backend, Tensor
from .discovery import HOST, Needs
from .layout import Layout, Shape
from .operands import Operand, is_untyped, take
from .problem import ACTIVATIONS, DEFINED_ACTIVATIONS, MODES, Numerics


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
    *,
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
    second = "x" if gemv else "b"
    if is_untyped(a) and not is_untyped(b):
        right = take(b, second)
        left = take(a, "a", right.tensor.layout.dtype)
    else:
        left = take(a, "a")
        right = take(b, second, left.tensor.layout.dtype)
    wide = dtypes.wider(left.tensor.layout.dtype, right.tensor.layout.dtype)
    sums = dtypes.wider(wide, "float32")

    given = {"a": left, "b": right}
    if bias is not None:
        given["bias"] = take(bias, "bias", sums)
    if c is not None:
        given["c"] = take(c, "c", sums)
    if out is not None:
        given["out"] = given["c"] if out is c else take(out, "out")
        _check_out(out, given["out"])
    for role, operand in given.items():
        if operand.packed_for and (role != "b" or gemv):
            name = second if role == "b" else role
            raise TypeError(f"{name} is an ag.Packed, which can only be matmul's b")

    numerics = _numerics(
        _mode(mode, right.packed_for),
        _real(alpha, "alpha"),
        _real(beta, "beta"),
        _choice(activation, "activation", (None, *ACTIVATIONS)),
        gemv,
        sums,
    )
    result, needs = _result(
        tuple((role, x.tensor.layout) for role, x in given.items()),
        None if out_dtype is None else dtypes.parse(out_dtype, "out_dtype"),
        numerics.mode,
        gemv,
    )
    home = _home(given)
    target = given.pop("out").tensor if out is not None else None
    if isinstance(out, np.ndarray) and not host.is_plain(out):
        target = None
    if numerics.beta == 0:
        given.pop("c", None)
    inputs = {role: x.tensor for role, x in given.items()}
    packed = right.packed_for is not None
    wants_numpy = not (left.placed or (right.placed and not packed))
    return Call(inputs, target, result, numerics, home, needs, packed, wants_numpy)


def check_mode(mode: Any, types: Iterable[tuple[str, str]] = ()) -> None:
    """`types` are pairs of a role and its dtype, all of which the mode must take."""
    _choice(mode, "mode", MODES)
    for role, dtype in types:
        if dtype == "float64" and mode != "fast":
            cure = "ask for float32" if role == "out_dtype" else f"use {role}.astype(np.float32)"
            raise TypeError(
                f'{role} is float64, but {mode} mode is defined in float32; {cure}, or mode="fast"'
            )


def _choice(value: Any, name: str, known: tuple[str | None, ...]) -> str | None:
    if not (value is None or isinstance(value, str)) or value not in known:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, not {value!r}")
    return value


def _mode(mode: str | None, packed_for: str | None) -> str:
    if mode is None:
        return packed_for or "fast"
    check_mode(mode)
    if packed_for not in (None, mode):
        raise ValueError(
            f"mode is {mode!r}, but b was packed for {packed_for!r}; "
            f"leave mode out, or use ag.pack(b, mode={mode!r})"
        )
    return mode


def _real(value: Any, name: str) -> float:
    if type(value) is float:
        return value
    scalar = isinstance(value, np.ndarray | np.generic) and value.ndim == 0
    if isinstance(value, numbers.Real) or (scalar and np.can_cast(value.dtype, np.float64)):
        return float(value)
    raise TypeError(f"{name} must be a real number, not {type(value).__name__}")


@lru_cache(maxsize=256)
def _numerics(
    mode: str, alpha: float, beta: float, activation: str | None, gemv: bool, sums: str
) -> Numerics:
    with np.errstate(over="ignore", under="ignore"):
        alpha, beta = np.array([alpha, beta]).astype(sums).tolist()
    if mode != "fast":
        if activation not in (None, *DEFINED_ACTIVATIONS):
            raise ValueError(
                f"{mode} mode has no {activation!r}, whose bits differ between devices; "
                f'use {" or ".join(map(repr, DEFINED_ACTIVATIONS))}, or mode="fast"'
            )
        alpha, beta = (0.0 if abs(x) < 2.0**-126 else x for x in (alpha, beta))
    return Numerics(mode, alpha, beta, activation, gemv)


def _check_out(out: Any, operand: Operand) -> None:
    tensor = operand.tensor
    if not (operand.placed or isinstance(out, np.ndarray)):
        raise TypeError(f"out must be a NumPy array or an ag.Array, not {type(out).__name__}")
    if not (
        out.flags.writeable if isinstance(out, np.ndarray) else tensor.backend.writable(tensor)
    ):
        raise ValueError("out is read-only; pass an array that can be written")
    if tensor.layout.form == "strided" and tensor.layout.repeats():
        raise ValueError("out is a broadcast or overlapping view; its elements must be distinct")


def _home(given: dict[str, Operand]) -> Backend | None:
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
    check_mode(mode, [*((role, x.dtype) for role, x in operands), ("out_dtype", out_dtype or "")])
    dtype = _result_dtype({role: x.dtype for role, x in operands}, out_dtype)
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
    batch = _broadcast(a[:-2], b[:-2])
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
    if _broadcast(shapes.get("c", ()), shape) != shape:
        raise ValueError(f"c is {shapes['c']}, which does not broadcast to the result, {shape}")
    if shapes.get("out", shape) != shape:
        raise ValueError(f"out is {shapes['out']} but the result is {shape}")
    return shape


def _broadcast(first: Shape, second: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        return None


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
