"""Products inside a block: which mode each takes, and the weights that are packed for them."""

from contextlib import suppress
from typing import Any
from weakref import WeakSet

import torch

from ..array import Packed
from . import products
from .running import running


class Weights:
    """A weight is a Parameter or a view of one."""

    def __init__(self, mode: str, grad: bool) -> None:
        self.mode, self._grad = mode, grad
        #: By the address of their memory. Holding them keeps the address from being reused.
        self._parameters: dict[int, torch.Tensor] = {}
        #: By that address, then by the view: the Parameter's version, its snapshot, and its memory.
        self._packed: dict[int, dict[tuple[Any, ...], tuple[int, Packed, Any]]] = {}
        self._lent: WeakSet[Any] = WeakSet()

    @property
    def has_copies(self) -> bool:
        return bool(self._packed)

    def notice(self, parameter: torch.Tensor) -> None:
        """Views that are made below autograd do not know their base, so it is noted here."""
        self._parameters[_memory(parameter)] = parameter

    def forget(self, written: torch.Tensor) -> None:
        """Nor do those views share their base's version."""
        # A sparse tensor, or one that wraps others, has no memory of its own.
        with suppress(RuntimeError):
            self._packed.pop(_memory(written), None)

    def lend(self, x: torch.Tensor) -> None:
        """Memory is detached on its way to NumPy or to `ag.matmul`, whose writes no mode sees."""
        with suppress(RuntimeError):
            self._lent.add(x.untyped_storage())
        self.forget(x)

    def is_weight(self, b: torch.Tensor) -> bool:
        return self._owner(b) is not None

    def multiply(
        self,
        a: torch.Tensor,
        b: torch.Tensor,
        *,
        is_weight: bool = False,
        transposed: bool = False,
        **epilogue: Any,
    ) -> torch.Tensor:
        """Two activations multiply in `exact`, since padding would move the shifts of `fixed` and
        the steps of `tensor`."""
        if self.mode == "tensor":
            # It takes only two of one 16-bit type, and reads a weight where it lies.
            narrow = a.dtype is b.dtype is not torch.float32
            mode = "tensor" if narrow and (is_weight or self.is_weight(b)) else "exact"
            return products.multiply(a, b, mode, transposed=transposed, **epilogue)
        if transposed:
            if isinstance(b, torch.nn.Parameter):
                self.notice(b)
            b = b.t()
        owner = self._owner(b)
        if owner is None or not self._may_pack(b, owner):
            mode = self.mode if is_weight or owner is not None else "exact"
            return products.multiply(a, b, mode, **epilogue)
        dtype = epilogue.pop("out_dtype", None) or products.result_dtype(a, b)
        return products.multiply(a, self._pack(b, owner), self.mode, dtype, **epilogue)

    def _may_pack(self, b: torch.Tensor, owner: torch.Tensor) -> bool:
        # A tensor that was made in inference mode has no version to watch. A weight that is being
        # trained changes at each step, and a compiled graph would outlive its snapshot.
        if owner.is_inference() or (self._grad and owner.requires_grad) or running.recorder:
            return False
        return bool(b.numel()) and not self._is_on_loan(b, owner)

    def _owner(self, b: torch.Tensor) -> torch.Tensor | None:
        if b.ndim != 2:
            return None
        for x in (b, b._base):
            if isinstance(x, torch.nn.Parameter):
                return x
        memory = _memory(b)
        owner = self._parameters.get(memory)
        return owner if owner is not None and _memory(owner) == memory else None

    def _is_on_loan(self, b: torch.Tensor, owner: torch.Tensor) -> bool:
        """Whether it was lent, and has a holder besides b, the Parameter and `storage` itself."""
        storage = b.untyped_storage()
        ours = 2 if b is owner else 3
        return storage in self._lent and torch._C._storage_Use_Count(storage._cdata) > ours

    def _pack(self, b: torch.Tensor, owner: torch.Tensor) -> Packed:
        views = self._packed.setdefault(_memory(b), {})
        key = b.storage_offset(), b.shape, b.stride(), b.dtype
        if key not in views or views[key][0] != owner._version:
            views[key] = owner._version, products.pack(b, self.mode), b.untyped_storage()
        return views[key][1]


def _memory(x: torch.Tensor) -> int:
    return int(x.untyped_storage().data_ptr())
