"""The public holders of data on a device: Array and Packed."""

import math
import operator
from typing import Any, NoReturn, Self

import numpy as np

from .core import dlpack, dtypes
from .core.backend import Tensor
from .core.layout import Layout, Shape
from .device import Device
from .runtime import weights
from .runtime.discovery import HOST
from .runtime.operands import Resident
from .runtime.shortcuts import product

#: NumPy's limit, which an Array must keep in order to reach the host.
_MOST_AXES = 64


def wrap(result: Any) -> Any:
    """What `product` returned, as the user sees it."""
    return Array._of(result) if type(result) is Tensor else result


class _OnDevice(Resident):
    __slots__ = ()

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make an Array with ag.asarray and a Packed with ag.pack")

    @classmethod
    def _of(cls, tensor: Tensor) -> Self:
        self = object.__new__(cls)
        self._tensor = tensor
        return self

    @property
    def shape(self) -> Shape:
        return self._tensor.layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes.NUMPY[self._tensor.layout.dtype]

    @property
    def device(self) -> Device:
        return Device(self._tensor.backend)

    def __rmatmul__(self, other: Any) -> Any:
        return wrap(product(other, self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        (out, *_) = keywords.pop("out", (None,))
        if ufunc is not np.matmul or method != "__call__" or keywords:
            self._refuse(f"np.{ufunc.__name__}" + "".join(f" with {key}=" for key in keywords))
        a, b = inputs
        return wrap(product(a, b, out=out))

    def __array_function__(self, function: Any, _: object, given: Any, keywords: Any) -> Any:
        if function is np.linalg.matmul:
            return np.matmul(*given)
        if function in (np.shape, np.ndim, np.size):
            hollow = np.broadcast_to(False, self.shape)
            return function(hollow, *given[1:], **{k: v for k, v in keywords.items() if k != "a"})
        if function in (np.matrix_transpose, np.linalg.matrix_transpose) and type(self) is Array:
            return self.mT
        self._refuse(f"np.{function.__name__}")

    def __reduce__(self) -> NoReturn:
        self._refuse("pickle or copy")

    def _refuse(self, what: str) -> NoReturn:
        raise NotImplementedError


class Array(_OnDevice):
    """An array on a device. Products of Arrays stay there, and do not wait for the result."""

    __module__ = "anygemm"
    __slots__ = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Array":
        """A view with the axes reversed."""
        return self._view(self._tensor.layout.permute(range(self.ndim)[::-1]))

    @property
    def mT(self) -> "Array":
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"mT needs two or more axes, but the shape is {self.shape}")
        return self._view(self._tensor.layout.permute([*range(self.ndim - 2), -1, -2]))

    def __getitem__(self, key: Any) -> "Array":
        layout = self._tensor.layout.select(key)
        _check_axes(layout.shape)
        return self._view(layout)

    def reshape(self, *shape: Any) -> "Array":
        """The same elements in another shape, of which one size may be -1. A view if it can be."""
        wanted = parse_shape(shape[0] if len(shape) == 1 else shape)
        size, known = self._tensor.layout.size, -math.prod(wanted)
        sizes = wanted
        if wanted.count(-1) == 1 and known > 0:
            sizes = tuple(size // known if side == -1 else side for side in wanted)
        if math.prod(sizes) != size or any(side < 0 for side in sizes):
            raise ValueError(f"cannot reshape an array of shape {self.shape} to {wanted}")
        if (layout := self._tensor.layout.reshape(sizes)) is not None:
            return self._view(layout)
        return Array._of(self._tensor.copy()).reshape(sizes)

    def numpy(self) -> np.ndarray:
        """The values on the host, after waiting for them. On the CPU this is a view."""
        return self._tensor.backend.download(self._tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._tensor.backend is HOST:
            return np.array(self.numpy(), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"an array on {self.device} cannot reach the host without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        if (place := self._tensor.backend.dlpack_device) is None:
            raise BufferError(f"{self.device} cannot share its memory; copy with .numpy()")
        return place

    def __dlpack__(
        self, *, dl_device: tuple[int, int] | None = None, copy: bool | None = None, **keywords: Any
    ) -> Any:
        tensor, place = self._tensor, self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != place:
            if copy is False or tuple(dl_device) != HOST.dlpack_device:
                raise BufferError(f"an array on {self.device} cannot be shared as {dl_device}")
            tensor = tensor.to(HOST)
        elif copy:
            tensor = tensor.copy()
        # PyTorch ends the process if it is handed a negative stride.
        layout = tensor.layout
        axes = zip(layout.shape, layout.strides, strict=True)
        if layout.size and any(size > 1 and stride < 0 for size, stride in axes):
            if copy is False:
                raise BufferError("a reversed view cannot be shared without a copy")
            tensor = tensor.copy()
        else:
            tensor = tensor.view(layout._replace(strides=tuple(map(abs, layout.strides))))
        capsule = tensor.backend.lend(tensor, **keywords)
        if tensor.buffer is not self._tensor.buffer:
            dlpack.mark_as_copy(capsule)
        return capsule

    def __matmul__(self, other: Any) -> "Array":
        return Array._of(product(self, other))

    def __repr__(self) -> str:
        return f"anygemm.Array(shape={self.shape}, dtype={self.dtype}, device={self.device.id!r})"

    def _view(self, layout: Layout) -> "Array":
        return Array._of(self._tensor.view(layout))

    def _refuse(self, what: str) -> NoReturn:
        raise TypeError(
            f"an ag.Array only multiplies with @ and gives views, so {what} does not take it; "
            "bring it to the host with .numpy()"
        )

    def _no_operator(self, *_: object) -> NoReturn:
        self._refuse("this operator")

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _no_operator
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _no_operator
    __rpow__ = __neg__ = __pos__ = __abs__ = __bool__ = __float__ = __int__ = _no_operator
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __setitem__ = _no_operator
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __divmod__ = __invert__ = _no_operator
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rdivmod__ = _no_operator
    __complex__ = __round__ = __iter__ = __contains__ = _no_operator
    __hash__ = object.__hash__


class Packed(_OnDevice):
    """A K x N weight laid out for one device and mode by `ag.pack`, to be used as matmul's b."""

    __module__ = "anygemm"
    __slots__ = ("_mode",)

    @classmethod
    def _made(cls, tensor: Tensor, mode: str) -> Self:
        self = cls._of(tensor)
        self._mode = mode
        return self

    @property
    def mode(self) -> str:
        return str(self._mode)

    @property
    def format(self) -> str | None:
        """How it is quantised, such as "q4_0", or None if it is not."""
        encoding = self._tensor.layout.format.encoding
        return encoding.name if encoding else None

    @property
    def nbytes(self) -> int:
        """The memory that it takes on its device."""
        return self._tensor.backend.packed_bytes(self._tensor)

    def numpy(self) -> np.ndarray:
        """A copy of its K x N values on the host. `fixed` does not keep them."""
        return weights.unpack(self._tensor, self.mode)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        self._refuse("NumPy")

    def __repr__(self) -> str:
        format = f"format={self.format!r}, " if self.format else ""
        return (
            f"anygemm.Packed(shape={self.shape}, dtype={self.dtype}, mode={self.mode!r}, "
            f"{format}device={self.device.id!r})"
        )

    def _refuse(self, what: str) -> NoReturn:
        raise TypeError(
            f"an ag.Packed can only be matmul's b, so {what} does not take it; "
            "use its .numpy(), or the weight that it was made from"
        )


def parse_shape(shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise TypeError(f"a shape is an integer or a tuple of them, not {shape!r}") from None
    _check_axes(sizes)
    return sizes


def _check_axes(shape: Shape) -> None:
    if len(shape) > _MOST_AXES:
        raise ValueError(f"an array can have at most {_MOST_AXES} axes, not {len(shape)}")
