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

    def notice(self, parameter: torch.Tensor) -> None:
        """Views that are made below autograd do not know their base, so it is noted here."""
        self._parameters[_memory(parameter)] = parameter

    def forget(self, written: torch.Tensor) -> None:
        """Nor do those views share their base's version."""
        if self._packed:
            # A sparse tensor, or one that wraps others, has no memory of its own.
            with suppress(RuntimeError):
                self._packed.pop(_memory(written), None)

    def lend(self, x: torch.Tensor) -> None:
        """Memory is detached on its way to NumPy or to `ag.matmul`, whose writes no mode sees."""
        with suppress(RuntimeError):
            self._lent.add(x.untyped_storage())
        self.forget(x)

    def multiply(
        self, a: torch.Tensor, b: torch.Tensor, *, is_weight: bool = False, **epilogue: Any
    ) -> torch.Tensor:
        """Two activations multiply in `exact`, since `fixed` would let padding move a shift."""
        owner = self._owner(b) if b.ndim == 2 else None
        mode = self.mode if is_weight or owner is not None else "exact"
        if mode == "tensor":
            # Its kernels read a weight where it lies, and it takes only two of one 16-bit type.
            narrow = a.dtype == b.dtype != torch.float32
            return products.multiply(a, b, mode if narrow else "exact", **epilogue)
        # A tensor that was made in inference mode has no version to watch.
        packs = owner is not None and b.numel() and not owner.is_inference()
        # A weight that is being trained changes at each step, and a graph outlives any snapshot.
        lasts = packs and not (self._grad and owner.requires_grad) and running.recorder is None
        if lasts and not self._is_on_loan(b, owner):
            dtype = epilogue.pop("out_dtype", None) or products.result_dtype(a, b)
            return products.multiply(a, self._pack(b, owner), mode, dtype, **epilogue)
        return products.multiply(a, b, mode, **epilogue)

    def _owner(self, b: torch.Tensor) -> torch.Tensor | None:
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
