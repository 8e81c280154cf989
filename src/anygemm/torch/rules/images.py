"""What the rules for tensors of (batch, channels, *positions) share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.layout import Shape

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def memory_format(*tensors: Tensor) -> torch.memory_format:
    """That of a result: its channels come last if those of any of these do."""
    form = _CHANNELS_LAST.get(tensors[0].ndim)
    for x in tensors:
        if form and not x.is_contiguous() and x.is_contiguous(memory_format=form):
            return form
    return torch.contiguous_format


def each_axis(option: Any, dims: int) -> tuple[int, ...]:
    """PyTorch lets one number stand for all the axes."""
    values = tuple(option) if isinstance(option, Sequence) else (option,)
    return values * dims if len(values) == 1 else values


def shape_of(op: Any, x: Shape, others: Sequence[Shape | None], *options: Any) -> Shape:
    """The shape of an op's result. On a batch of none, PyTorch's checks run and its sums do not."""
    with torch._C._DisableTorchDispatch(), torch.no_grad():
        shapes = (0, *x[1:]), *others
        blanks = (
            it if it is None else torch.empty(it, dtype=torch.float32, device="cpu")
            for it in shapes
        )
        return (x[0], *op(*blanks, *options).shape[1:])


def check_gradient(grad: Tensor, shape: Shape) -> None:
    if grad.shape != shape:
        raise RuntimeError(f"the gradient has the shape {tuple(grad.shape)}, not {tuple(shape)}")
