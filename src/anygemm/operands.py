"""Turns whatever a caller passes as an array into a Tensor, with no copy where it can."""

from typing import Any, NamedTuple

import numpy as np

from . import dlpack, dtypes, host
from .backend import Tensor
from .discovery import HOST


class Resident:
    """The base of the public classes that hold data on a device."""

    __slots__ = ("_tensor",)
    _tensor: Tensor
    #: The mode that it was packed for. None for an ordinary array.
    _mode: str | None = None


class Operand(NamedTuple):
    tensor: Tensor
    #: The caller put it on its device, as opposed to passing a NumPy array or a list.
    placed: bool = False
    packed_for: str | None = None


def is_untyped(value: Any) -> bool:
    """Whether it is made of Python numbers, which take their type from the other operands."""
    return type(value) in (list, tuple, float, int)


def take(value: Any, role: str, untyped: str = "float32", cast: str | None = None) -> Operand:
    """`untyped` is the type for Python numbers. `cast` lets in integers, as that type."""
    if isinstance(value, Resident):
        return Operand(value._tensor, True, value._mode)
    placed = False
    if type(value) is not np.ndarray:
        placed = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        if is_untyped(value):
            cast = cast or untyped
        value = _foreign(value, role) if placed else _as_numpy(value, role)
    if cast and (value.dtype.kind in "biuf" or value.dtype in dtypes.NUMPY.values()):
        with np.errstate(over="ignore"):
            value = value.astype(dtypes.NUMPY[cast], copy=False)
    return Operand(Tensor(HOST, *host.flatten(value, role)), placed)


def _foreign(value: Any, role: str) -> np.ndarray:
    if value.__dlpack_device__()[0] != dlpack.CPU:
        raise TypeError(f"{role} is on a device that anygemm cannot share; move it to the CPU")
    return dlpack.to_numpy(value)


def _as_numpy(value: Any, role: str) -> np.ndarray:
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError(f"{role} is a masked array; say what is under the mask with .filled(0)")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{role} is not rectangular: {error}") from None
    if array.dtype.kind in "OSU":
        raise TypeError(
            f"{role} must be an array of numbers, and this {type(value).__name__} is not"
        )
    return array
