"""The element types, which travel through the library by name."""

from typing import Any

import ml_dtypes
import numpy as np

NUMPY: dict[str, np.dtype[Any]] = {
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
}
ITEMSIZE = {name: dtype.itemsize for name, dtype in NUMPY.items()}
_NAMES = {dtype.type: name for name, dtype in NUMPY.items()}


def of_array(array: np.ndarray, role: str) -> str:
    """The name of an array's type, in either byte order."""
    name = _NAMES.get(array.dtype.type)
    if name is None:
        raise TypeError(
            f"{role} is {array.dtype}, but anygemm multiplies {', '.join(NUMPY)}; "
            f"cast it with {role}.astype(np.float32)"
        )
    return name


def parse(dtype: Any, role: str) -> str:
    """The name of a type that the caller gave in any form that NumPy knows."""
    try:
        return _NAMES[np.dtype(dtype).type]
    except (TypeError, KeyError):
        raise TypeError(f"{role} must be one of {', '.join(NUMPY)}, not {dtype!r}") from None


def wider(first: str, second: str) -> str:
    """The narrowest type that holds both."""
    if first == second:
        return first
    return "float64" if "float64" in (first, second) else "float32"
