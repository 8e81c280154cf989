"""Turns whatever a caller passes as an array into a Tensor, with no copy where it can."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from ..core import dlpack, dtypes, host
from ..core.backend import Backend, Tensor
from ..core.errors import DeviceError
from ..core.layout import Layout
from . import discovery
from .discovery import HOST, Handle, Needs
from .stored import is_stored

_SEQUENCES = (list, tuple)


class Resident:
    """The base of the public classes that hold data on a device."""

    __slots__ = ("__weakref__", "_tensor")
    _tensor: Tensor
    #: The mode that it was packed for. None for an ordinary array.
    _mode: str | None = None


class _View(Resident):
    __slots__ = ("_mode",)


class Operand(NamedTuple):
    tensor: Tensor
    #: The caller put it on its device, as opposed to passing a NumPy array or a list.
    placed: bool = False
    packed_for: str | None = None

    def destination(self, dtype: str, device: str | Handle | None) -> Backend:
        """The device for an array that is to stay on it."""
        home = self.tensor.backend if self.placed else None
        return discovery.choose(device, home, Needs((dtype,)))

    def given(self, layout: Layout | None = None) -> Any:
        """It, or another view of its memory, as something that `take` knows for the same kind."""
        tensor = self.tensor.view(layout) if layout else self.tensor
        if not self.placed:
            return HOST.download(tensor)
        view = _View()
        view._tensor, view._mode = tensor, self.packed_for
        return view


def is_untyped(value: Any) -> bool:
    """Whether it is made of Python numbers, which take their type from the other operands."""
    if type(value) in _SEQUENCES:
        return not getattr(_first(value), "shape", ())
    return type(value) in (float, int)


def take(value: Any, role: str, untyped: str = "float32") -> Operand:
    """An array of floats. `untyped` is the type for Python numbers."""
    operand = as_it_is(value, role, untyped)
    if operand.tensor.layout.dtype == "int32":
        raise dtypes.refusal(dtypes.NUMPY["int32"], role)
    return operand


def as_it_is(value: Any, role: str, untyped: str = "float32") -> Operand:
    """An array of floats or of int32."""
    return _take(value, role, untyped, None, False)


def hold(value: Any, role: str, untyped: str = "float32", cast: str | None = None) -> Operand:
    """`take` for any array that is not packed. Integers become int32, or `cast` if that is given.

    Only an array on the host is sure to be cast.
    """
    return unpacked(_take(value, role, untyped, cast, True), role)


def _take(value: Any, role: str, untyped: str, cast: str | None, integers: bool) -> Operand:
    if isinstance(value, Resident):
        return Operand(value._tensor, True, value._mode)
    placed = False
    if type(value) is not np.ndarray:
        placed = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        if placed and hasattr(value, "detach"):
            # A `reproducible` block cannot see DLPack. This tells it that the memory may change.
            value.detach()
        if is_untyped(value):
            cast = cast or untyped
        value = _foreign(value, role) if placed else as_numpy(value, role)
        if type(value) is Tensor:
            return Operand(value, True)
    name, kind = dtypes.held_as(value.dtype), value.dtype.kind
    if integers and kind in "iu":
        cast = cast or "int32"
    if cast and name != cast and (name or kind in "biuf"):
        if cast == "int32":
            _check_range(value, role)
        value = host.cast(value, cast)
    return Operand(Tensor(HOST, *host.flatten(value, role)), placed)


def _check_range(array: np.ndarray, role: str) -> None:
    for extreme in (array.min(), array.max()) if array.size else ():
        if not -(2**31) <= float(extreme) < 2**31:
            raise ValueError(f"{role} holds {extreme}, which does not fit int32")


def elements(value: Any, role: str) -> np.ndarray:
    """The values on the host, for a caller that only reads them and takes numbers of any type."""
    if hasattr(value, "requires_grad") and hasattr(value, "detach"):
        value = value.detach().cpu()
    if isinstance(value, Resident) or is_untyped(value):
        return _download(value, role)
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return as_numpy(value, role)
    if value.__dlpack_device__()[0] not in dlpack.ON_HOST:
        # Not every library can copy to the host when DLPack asks it to, so floats go our own way.
        with suppress(TypeError):
            return _download(value, role)
    with _shared(role):
        return dlpack.to_numpy(_resolved(value))


def is_lazy(value: Any) -> bool:
    """Whether it is a PyTorch view whose values are its memory's negated or conjugated, or zeros
    with no memory at all, as some gradients are."""
    return hasattr(value, "resolve_neg") and bool(
        value.is_neg() or value.is_conj() or value._is_zerotensor()
    )


def _resolved(value: Any) -> Any:
    """DLPack has no word for a lazy view, and would hand over the memory as it is."""
    return value.clone() if is_lazy(value) else value


def _download(value: Any, role: str) -> np.ndarray:
    tensor = hold(value, role).tensor
    return tensor.backend.download(tensor)


def unpacked(operand: Operand, role: str) -> Operand:
    if operand.packed_for:
        raise TypeError(f"{role} is an ag.Packed, which can only be matmul's b or a corpus")
    return operand


def _first(value: Any) -> Any:
    """The first item of nested sequences. The depth is bounded because a list can hold itself."""
    for _ in range(64):
        if not (isinstance(value, _SEQUENCES) and value):
            break
        value = value[0]
    return value


def _foreign(value: Any, role: str) -> np.ndarray | Tensor:
    place = value.__dlpack_device__()
    backend = None if place[0] in dlpack.ON_HOST else discovery.sharing(place, role)
    with _shared(role):
        value = _resolved(value)
        return backend.borrow(value, role) if backend else dlpack.to_numpy(value)


@contextmanager
def _shared(role: str) -> Iterator[None]:
    try:
        yield
    except DeviceError:
        raise
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{role} cannot be shared through DLPack: {error}") from error


def as_numpy(value: Any, role: str) -> np.ndarray:
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError(f"{role} is a masked array; say what is under the mask with .filled(0)")
    if isinstance(_first(value), Resident):
        raise TypeError(f"{role} is a list of arrays on a device; stack each one's .numpy()")
    if is_stored(value):
        raise TypeError(f"{role} is a GGUF tensor; as matmul's b or a corpus, pass ag.pack({role})")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{role} is not rectangular: {error}") from None
    if array.dtype.kind in "OSU":
        raise TypeError(
            f"{role} must be an array of numbers, and this {type(value).__name__} is not"
        )
    return array
