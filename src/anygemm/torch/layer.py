"""`PackedLinear`: a layer whose only copy of its weight is a `Packed`.

PyTorch moves, casts and saves tensors, and a Packed is none. So each of those goes by way of the
weight's stored form, and packs that again.
"""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

from .. import api
from ..array import Packed
from ..core.quantised import ENCODINGS
from ..runtime.stored import is_stored, vector
from . import products, sharing, stored
from .packed import linear, register

#: The key of each format in a state_dict. The size of a block would not tell all of GGUF's apart.
_KEYS = {None: "weight"} | {name: f"weight_{name}" for name in ENCODINGS}


class PackedLinear(torch.nn.Module):  # type: ignore[misc]
    """`x @ packed + bias`, in x's type and in the mode that the weight was packed for.

    Args:
        packed: A K x N weight from `anygemm.pack`, quantised or not. It gets no gradient.
        bias: N values, as a tensor or an array. A Parameter on the weight's device is shared.
    """

    __module__ = "anygemm.torch"

    def __init__(self, packed: Packed, bias: Any = None) -> None:
        super().__init__()
        if not isinstance(packed, Packed):
            raise TypeError(
                f"packed must be an ag.Packed, not {type(packed).__name__}; "
                "for an nn.Linear, pass ag.pack(linear.weight.detach().T)"
            )
        self._hold(packed)
        self.in_features, self.out_features = packed.shape
        self.register_parameter("bias", None if bias is None else _parameter(bias, packed))

    @property
    def packed(self) -> Packed:
        """The weight. Moving, casting or loading the layer puts a new one in its place."""
        return self._packed

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return linear(x, self.bias, self._number, self._mode)

    def extra_repr(self) -> str:
        packed = self._packed
        kind = f"format={packed.format!r}" if packed.format else f"dtype={packed.dtype}"
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, {kind}, mode={packed.mode!r}, "
            f"device={packed.device.id!r}"
        )

    def _hold(self, packed: Packed) -> None:
        self._packed, self._number, self._mode = packed, register(packed), packed.mode

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`to`, `cuda`, `half` and their like come here, with what they would do to a tensor."""
        packed = self._packed
        before = _likeness(packed)
        after = fn(before)
        moves = after.device != before.device
        casts = after.dtype != before.dtype and not packed.format
        if moves or casts:
            backend = sharing.backend(after.device) if moves else packed._tensor.backend
            weight = stored.save(packed).to(after.dtype if casts else None)
            self._hold(stored.restore(weight, packed.format, packed.mode, backend))
        super()._apply(fn, recurse)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[prefix + _KEYS[self._packed.format]] = stored.save(self._packed)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        found = [format for format, key in _KEYS.items() if prefix + key in state_dict]
        if found:
            key = prefix + _KEYS[found[0]]
            assign = local_metadata.get("assign_to_params_buffers", False)
            try:
                # PyTorch hands each module a dict of its own. What stays in it is unexpected.
                self._load(state_dict.pop(key), found[0], assign)
            except (TypeError, ValueError) as error:
                error_msgs.append(f"cannot load {key}: {error}")
        elif strict:
            missing_keys.append(prefix + _KEYS[self._packed.format])
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _load(self, weight: Any, format: str | None, assign: bool) -> None:
        packed, shape = self._packed, [self.out_features, self.in_features]
        if not isinstance(weight, torch.Tensor) or weight.is_meta:
            raise TypeError("it is not a tensor that holds values")
        if format:
            count, rest = divmod(self.in_features, ENCODINGS[format].depth)
            if rest:
                raise ValueError(f"the layer's {self.in_features} inputs do not fill its blocks")
            shape[1:] = count, ENCODINGS[format].nbytes
        typed = weight.dtype == torch.uint8 if format else weight.is_floating_point()
        if not typed or list(weight.shape) != shape:
            raise ValueError(
                f"it is {weight.dtype} of shape {list(weight.shape)}, "
                f"but the layer takes {'torch.uint8' if format else 'floats'} of shape {shape}"
            )
        if not (format or packed.format or assign):
            weight = weight.to(_likeness(packed).dtype)
        self._hold(stored.restore(weight, format, packed.mode, packed._tensor.backend))

    def __getstate__(self) -> dict[str, Any]:
        # The likeness says where the layer lies, in a way that `map_location` can change.
        packed = self._packed
        saved = stored.save(packed), packed.format, packed.mode, _likeness(packed)
        return {**super().__getstate__(), "_packed": saved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        weight, format, mode, likeness = state["_packed"]
        self._hold(stored.restore(weight, format, mode, sharing.backend(likeness.device)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A Packed never changes, so copies share it."""
        memo[id(self)] = clone = object.__new__(type(self))
        memo[id(self._packed)] = self._packed
        torch.nn.Module.__setstate__(clone, copy.deepcopy(super().__getstate__(), memo))
        return clone


def _parameter(bias: Any, packed: Packed) -> torch.nn.Parameter:
    if not isinstance(bias, torch.Tensor):
        values = api.asarray(vector(bias) if is_stored(bias) else bias, device="cpu").numpy()
        bias = stored.tensor(np.array(values))
    if not bias.is_floating_point():
        raise TypeError(f"bias must hold floats, not {bias.dtype}")
    if bias.shape != packed.shape[1:]:
        raise ValueError(
            f"bias is {tuple(bias.shape)}, but a weight of {packed.shape} needs {packed.shape[1:]}"
        )
    place = products.place(packed)
    if isinstance(bias, torch.nn.Parameter) and bias.device == place:
        return bias
    return torch.nn.Parameter(bias.detach().to(place, copy=True), bias.requires_grad)


def _likeness(packed: Packed) -> torch.Tensor:
    """An empty tensor of its type, on its device."""
    return torch.empty(0, dtype=getattr(torch, packed.dtype.name), device=products.place(packed))
