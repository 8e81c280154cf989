"""The public holders of data on a device: Array and Packed."""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from .core import dlpack, dtypes
from .core.backend import Tensor
from .core.layout import Layout, Shape
from .device import Device
from .runtime import arithmetic, indexing, weights
from .runtime.arithmetic import elementwise, reduction
from .runtime.discovery import HOST
from .runtime.operands import Resident
from .runtime.operations import perform
from .runtime.shortcuts import product

#: NumPy's limit, which an Array must keep in order to reach the host.
_MOST_AXES = 64
Axes = int | tuple[int, ...] | None


def wrap(result: Any) -> Any:
    """What `product` returned, as the user sees it."""
    return Array._of(result) if type(result) is Tensor else result


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[..., "Array"]:
    def method(*operands: Any) -> "Array":
        given = operands[::-1] if reflected else operands
        return Array._of(perform(elementwise, ufunc, *given, None))

    return method


def _in_place(ufunc: np.ufunc) -> Callable[["Array", Any], "Array"]:
    def method(self: "Array", other: Any) -> "Array":
        self._may_change()
        perform(elementwise, ufunc, self, other, self, writes=True)
        return self

    return method


class _OnDevice(Resident):
    #: `_bounds` is a list that views share. Until one of them may have been written, it has the
    #: range of the integers that they hold, so that indexing with them need not wait to check.
    __slots__ = ("_bounds",)
    _bounds: list[range] | None

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make an Array with ag.asarray and a Packed with ag.pack")

    @classmethod
    def _of(cls, tensor: Tensor, bounds: range | None = None) -> Self:
        self = object.__new__(cls)
        self._tensor = tensor
        # NumPy can write to the host's memory unseen, but there a check costs no wait.
        self._bounds = None if bounds is None or tensor.backend is HOST else [bounds]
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
        is_known = ufunc is np.matmul or (ufunc in arithmetic.UFUNCS and type(self) is Array)
        if not is_known or method != "__call__" or keywords:
            name = f"np.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
            self._refuse(name + "".join(f" with {key}=" for key in keywords))
        if ufunc is np.matmul:
            return wrap(product(inputs[0], inputs[1], out=out))
        if type(out) is Array:
            out._may_change()
        result = perform(elementwise, ufunc, *inputs, out, writes=out is not None)
        return wrap(result) if out is None else out

    def __array_function__(self, function: Any, _: object, given: Any, keywords: Any) -> Any:
        if function is np.linalg.matmul:
            return np.matmul(*given)
        if function in (np.shape, np.ndim, np.size):
            hollow = np.broadcast_to(False, self.shape)
            return function(hollow, *given[1:], **{k: v for k, v in keywords.items() if k != "a"})
        if function in (np.matrix_transpose, np.linalg.matrix_transpose) and type(self) is Array:
            return self.mT
        if hasattr(type(self), name := function.__name__):
            raise TypeError(f"np.{name} does not take an ag.Array; use x.{name}(), or x.numpy()")
        self._refuse(f"np.{name}")

    def __reduce__(self) -> NoReturn:
        self._refuse("pickle or copy")

    def _refuse(self, what: str) -> NoReturn:
        raise NotImplementedError


class Array(_OnDevice):
    """An array on a device. What is made of Arrays stays there, and no call waits for it."""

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

    def transpose(self, *axes: Any) -> "Array":
        """A view with the axes in that order, or else reversed."""
        order = axes[0] if len(axes) == 1 else axes or None
        if order is None:
            return self.T
        if len(order := normalize_axis_tuple(order, self.ndim, "axes")) != self.ndim:
            raise ValueError(f"the axes {order} are not all of those of the shape {self.shape}")
        return self._view(self._tensor.layout.permute(order))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> "Array":
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if indexing.is_array(first):
            table = self._tensor.view(self._tensor.layout.select((slice(None), *rest)))
            taken = indexing.take(table, first, first._range() if type(first) is Array else None)
            _check_axes(taken.layout.shape)
            return Array._of(taken, self._range())
        layout = self._tensor.layout.select(key)
        _check_axes(layout.shape)
        return self._view(layout)

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self._tensor.view(self._tensor.layout.select(key))
        self._may_change()
        indexing.assign(target, value)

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
        return self.copy().reshape(sizes)

    def copy(self) -> "Array":
        """A new row-major array on the same device."""
        return Array._of(self._tensor.copy(), self._range())

    def astype(self, dtype: DTypeLike) -> "Array":
        """`copy`, in that type. Floats become int32 by truncation, and saturate."""
        name = dtypes.parse(dtype, "dtype", dtypes.ITEMSIZE)
        bounds = self._range() if name == "int32" else None
        return Array._of(arithmetic.converted(self._tensor, name), bounds)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> "Array":
        return Array._of(perform(reduction, "sum", self, axis, keepdims))

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> "Array":
        return Array._of(perform(reduction, "mean", self, axis, keepdims))

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> "Array":
        return Array._of(perform(reduction, "max", self, axis, keepdims))

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> "Array":
        return Array._of(perform(reduction, "min", self, axis, keepdims))

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> "Array":
        """The int32 index of the first greatest value, or of the first NaN."""
        return self._places("argmax", axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> "Array":
        """The int32 index of the first least value, or of the first NaN."""
        return self._places("argmin", axis, keepdims)

    def __float__(self) -> float:
        if self._tensor.layout.size != 1:
            raise TypeError(
                f"float() takes one value, but the shape is {self.shape}; for more, use .numpy()"
            )
        return float(self.numpy().item())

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
        self._may_change()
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
        view = Array._of(self._tensor.view(layout))
        view._bounds = self._bounds
        return view

    def _places(self, name: str, axis: int | None, keepdims: bool) -> "Array":
        indices = perform(reduction, name, self, axis, keepdims)
        count = self._tensor.layout.size if axis is None else self.shape[axis]
        return Array._of(indices, range(count))

    def _range(self) -> range | None:
        return next(iter(self._bounds or ()), None)

    def _may_change(self) -> None:
        if self._bounds:
            self._bounds.clear()

    def _refuse(self, what: str) -> NoReturn:
        raise TypeError(
            f"an ag.Array has only what is needed between products, so {what} does not take it; "
            "bring it to the host with .numpy()"
        )

    if not TYPE_CHECKING:  # A checker would take it to allow any attribute.

        def __getattr__(self, name: str) -> NoReturn:
            advice = "; bring it to the host with .numpy()" * hasattr(np.ndarray, name)
            raise AttributeError(f"an ag.Array has no attribute {name!r}{advice}")

    def _no_operator(self, *_: object) -> NoReturn:
        self._refuse("this operator")

    __neg__, __abs__ = _operator(np.negative), _operator(np.absolute)
    __add__, __radd__ = _operator(np.add), _operator(np.add, reflected=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, reflected=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, reflected=True)
    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)

    __floordiv__ = __mod__ = __pow__ = __rfloordiv__ = __rmod__ = __rpow__ = _no_operator
    __pos__ = __bool__ = __int__ = __index__ = __reversed__ = _no_operator
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _no_operator
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __divmod__ = __invert__ = _no_operator
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rdivmod__ = _no_operator
    __complex__ = __round__ = __iter__ = __contains__ = _no_operator
    __hash__ = object.__hash__


class Packed(_OnDevice):
    """A K x N weight laid out for one device and mode by `ag.pack`, as matmul's b or a corpus."""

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
            f"an ag.Packed can only be matmul's b or a corpus, so {what} does not take it; "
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
