"""The element types, which travel through the library by name."""

import importlib
import math
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

#: Those that can be multiplied. An array may also hold indices.
FLOATS = ("float16", "bfloat16", "float32", "float64")
ITEMSIZE = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "int32": 4}


@cache
def _numpy_type(name: str) -> np.dtype[Any]:
    if name not in ITEMSIZE:
        raise KeyError(name)
    if name == "bfloat16":
        # This teaches NumPy the name. It can take most of a second, so it waits until now.
        importlib.import_module("ml_dtypes")
    dtype: np.dtype[Any] = np.dtype(name)
    return dtype


class _NumpyTypes(Mapping[str, np.dtype[Any]]):
    def __getitem__(self, name: str) -> np.dtype[Any]:
        return _numpy_type(name)

    def __iter__(self) -> Iterator[str]:
        return iter(ITEMSIZE)

    def __len__(self) -> int:
        return len(ITEMSIZE)


NUMPY: Mapping[str, np.dtype[Any]] = _NumpyTypes()


def name_of(dtype: np.dtype[Any]) -> str | None:
    """The name of a type in either byte order, if it is one that anygemm multiplies."""
    name = dtype.type.__name__
    return name if name in FLOATS else None


def held_as(dtype: np.dtype[Any]) -> str | None:
    """`name_of`, for any type that an array may have."""
    return "int32" if (dtype.kind, dtype.itemsize) == ("i", 4) else name_of(dtype)


def of_array(array: np.ndarray, role: str) -> str:
    if name := held_as(array.dtype):
        return name
    raise refusal(array.dtype, role)


def refusal(dtype: np.dtype[Any], role: str) -> TypeError:
    cure = f"cast it with {role}.astype(np.float32)"
    if dtype.kind == "c":
        cure = f"work on {role}.real and {role}.imag separately, and combine the results"
    return TypeError(f"{role} is {dtype}, but anygemm works in {', '.join(FLOATS)}; {cure}")


def parse(dtype: Any, role: str, among: Collection[str] = FLOATS) -> str:
    """The name of a type that the caller gave by that name, or in any form that NumPy knows."""
    if isinstance(dtype, str) and dtype in among:
        return dtype
    try:
        name = held_as(np.dtype(dtype))
    except (TypeError, ValueError):
        name = None
    if name is None or name not in among:
        raise TypeError(f"{role} must be one of {', '.join(among)}, not {dtype!r}")
    return name


def wider(first: str, second: str) -> str:
    """The narrowest type that holds both."""
    if first == second:
        return first
    return "float64" if "float64" in (first, second) else "float32"


def nearest_float32(value: float) -> float:
    """IEEE 754's conversion, in exact steps, so that the thread's rounding mode has no say."""
    if abs(value) >= 2.0**128 - 2.0**103:
        return math.copysign(math.inf, value)
    if math.isnan(value):
        return math.nan
    last_place = max(math.frexp(value)[1] - 24, -149)
    return math.ldexp(round(math.ldexp(value, -last_place)), last_place)
