"""The public functions that keep the best of many values."""

from typing import Any

from .array import Array
from .core.backend import Tensor
from .device import Device
from .runtime.search import ranked
from .runtime.selections import Found
from .runtime.topk import topk as run_topk


def search(
    queries: Any,
    corpus: Any,
    k: int,
    *,
    metric: str = "dot",
    mode: str | None = None,
    device: str | Device | None = None,
) -> tuple[Any, Any]:
    """Return the float32 scores and the int32 indices of each query's k best rows of the corpus.

    They come best first. Of equal scores the first row wins, and NaN ranks last. The best are kept
    as the product goes, so the scores of all pairs are never held at once.

    NumPy operands give NumPy arrays. If either is an `Array` or another library's tensor, the
    results are `Array`s, and the call does not wait for them.

    Args:
        queries: (Q, D), or one vector, or any stack of them. The results have k in place of D.
        corpus: (N, D), which may be a memory map larger than the device, or a `Packed` of D x N.
        metric: "dot" or "cosine", for which more is better, or "l2", the squared distance.
        mode: As for `matmul`. In a reproducible mode, a query gets the same scores and the same
            order on every device and in any batch.
        device: By default the operands' device, then ANYGEMM_DEVICE, then the best for the job.
    """
    return _wrapped(ranked(queries, corpus, k, metric, mode, device))


def topk(x: Any, k: int, *, largest: bool = True) -> tuple[Any, Any]:
    """Return the k largest values along the last axis, or the k least, and their int32 indices.

    They come best first. Of equal values the first wins, and NaN counts as the largest. It runs
    where x is: NumPy gives NumPy, and an `Array` gives `Array`s without a wait.
    """
    return _wrapped(run_topk(x, k, largest))


def _wrapped(found: Found) -> tuple[Any, Any]:
    """Indices that are known to be in range can take rows with no wait for a check."""
    values, indices, choices = found
    if type(values) is not Tensor:
        return values, indices
    return Array._of(values), Array._of(indices, range(choices))
