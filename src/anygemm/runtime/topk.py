"""`topk`: checks its arguments, and takes the array in parts that a kernel can reach."""

from typing import Any

import numpy as np

from ..core.selection import Order, Selection, listed_as
from . import operands, selections
from .selections import Bands, Found
from .strips import Strips, columns, matrix, transposed


def topk(x: Any, k: int, largest: bool) -> Found:
    return selections.repeated(_topk, (x,), (k, largest))


def _topk(x: Any, k: int, largest: bool, whole: list[Selection]) -> Found:
    (tensor, placed, _), k = operands.hold(x, "x"), selections.count(k)
    backend, (dtype, shape) = tensor.backend, tensor.layout[:2]
    if not shape:
        raise ValueError("topk works along the last axis, but x has no axes")
    selections.check_count(k, shape[-1], f"the last axis of x, which is {shape}, has")
    if not isinstance(largest, int | np.bool_):
        raise TypeError(f"largest must be True or False, not {largest!r}")
    order = Order(bool(largest), nan_first=bool(largest))

    def bands(budget: int) -> Bands:
        rows = Strips(backend, transposed(matrix(tensor)), budget)
        for top, bottom in rows.cuts(selections.most_rows(backend, k, budget)):
            found, buffers = selections.new_lists(backend, bottom - top, k, listed_as(dtype))
            band = Strips(backend, transposed(columns(rows.whole, top, bottom)), budget)
            for start, _, part in band.each(shape[-1]):
                selection = Selection(
                    part.layout, k, order, start, selections.workspace(backend, budget)
                )
                backend.select(selection, buffers | {"a": part.buffer})
                is_all = part.buffer is tensor.buffer and part.layout.size == tensor.layout.size
                if is_all and selection.dtype == dtype:
                    whole.append(selection)
            yield top, bottom, *found

    return *selections.gather(backend, bands, (*shape[:-1], k), dtype, not placed, False), shape[-1]
