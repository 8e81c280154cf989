"""float64 becomes float16 by way of float32. PyTorch does so on x86 and CUDA, but not on Arm."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}
#: From here on both ways give Inf, and PyTorch may want to refuse the number as it was given.
_OVERFLOW = 65520

#: Ops that convert to a type that they are given, or else to that of their first argument.
_CONVERTING = frozenset(
    """
    _to_copy cat constant_pad_nd copy fill full full_like hardtanh index_fill masked_fill new_full
    scalar_tensor scatter select_scatter slice_scatter stack to type_as
    """.split()  # noqa: SIM905
)
#: Ops that convert to the common type of their arguments.
_PROMOTING = frozenset(
    "clamp clamp_max clamp_min eq ge gt isin le lt max maximum min minimum ne where".split()  # noqa: SIM905
)
CASTING = _CONVERTING | _PROMOTING


def toward(dtype: torch.dtype | None, x: Any) -> Any:
    """A tensor, a number or a list of them, ready to be converted to `dtype`."""
    if dtype != torch.float16:
        return x
    if isinstance(x, Tensor):
        return x.to(_NARROWER[x.dtype]) if x.dtype in _NARROWER else x
    if isinstance(x, list | tuple):
        return [toward(dtype, item) for item in x]
    return float(np.float32(x)) if isinstance(x, float) and abs(x) < _OVERFLOW else x


def prepare(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments of an op in `CASTING`, ready for the conversion that it makes."""
    dtype = _common(args) if name in _PROMOTING else _destination(name, args, kwargs)
    return tuple(toward(dtype, args)) if dtype == torch.float16 else args


def _common(args: tuple[Any, ...]) -> torch.dtype | None:
    """None if the floats differ. A tensor with no axis counts only where no other has one."""
    floats = [
        x for x in args if isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())
    ]
    types = {x.dtype for x in floats if x.ndim} or {x.dtype for x in floats}
    return None if len(types) > 1 else next(iter(types), torch.get_default_dtype())


def _destination(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.dtype | None:
    given = (kwargs.get("dtype"), kwargs.get("out")) if kwargs else ()
    for x in (*given, *args[1:], args[0]) if name in ("to", "type_as") else (*given, args[0]):
        if type(x) is torch.dtype:
            return x
        if isinstance(x, Tensor):
            return x.dtype
    return None if name in ("cat", "stack") else torch.get_default_dtype()
