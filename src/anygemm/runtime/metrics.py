"""A metric is an epilogue of the product, with a term for each query and each corpus vector."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..backends.cpu import plain
from ..core import dtypes
from ..core.backend import Tensor
from ..core.formats import DIGITS, STRIDED
from ..core.layout import Layout
from ..core.problem import Numerics, describe
from ..core.selection import spans
from ..formulas import lengths
from ..formulas.trace import Formula
from . import rows
from .discovery import HOST
from .streaming import GATHERED
from .strips import Strips, columns


class Metric(NamedTuple):
    largest: bool
    #: The query's term is its c, and the corpus vector's its bias.
    epilogue: Numerics
    term: Formula | None = None


METRICS = {
    "dot": Metric(True, Numerics()),
    "cosine": Metric(True, Numerics(scales=True), lengths.inverse),
    "l2": Metric(False, Numerics(alpha=-2.0, activation="relu"), lengths.squared),
}

#: A packed corpus cannot change, so its terms are kept for as long as it is.
_kept: WeakKeyDictionary[Any, dict[tuple[Formula, str], Tensor]] = WeakKeyDictionary()


class Terms:
    """Gives those of a strip of vectors as one row, or None if the metric has none."""

    def __init__(self, metric: str, packed: Any, corpus: Strips) -> None:
        self._formula, self._packed, self._corpus = METRICS[metric].term, packed, corpus

    def of(self, strip: Tensor) -> Tensor | None:
        return self._formula and _terms(self._formula, strip)

    def of_corpus(self, start: int, stop: int, strip: Tensor) -> Tensor | None:
        if not self._formula or self._packed is None:
            return self.of(strip)
        kept, key = _kept.setdefault(self._packed, {}), (self._formula, strip.layout.dtype)
        if key not in kept:
            kept[key] = self._of_packed(self._formula)
        return self._corpus.near(columns(kept[key], start, stop))

    def _of_packed(self, formula: Formula) -> Tensor:
        corpus, backend = self._corpus, self._corpus.backend
        terms = backend.empty(Layout.dense("float32", (1, corpus.whole.layout.shape[1])))
        for start, stop, strip in corpus.each(max(corpus.fitting(GATHERED), 32)):
            backend.copy(_terms(formula, _values(strip)), columns(terms, start, stop))
        return terms


def _values(strip: Tensor) -> Tensor:
    backend, (dtype, (depth, n), *_, format) = strip.backend, strip.layout
    if not depth:
        return backend.empty(Layout.dense(dtype, (depth, n)))
    if format is not DIGITS:
        return strip if format is STRIDED else backend.expand(strip)
    # Only a product can read digits. Each row of the identity is the one above it, moved on by one.
    values = backend.empty(Layout.dense("float32", (depth, n)))
    line = backend.upload(np.eye(1, 2 * depth, depth, dtypes.NUMPY[dtype]))
    identity = Layout(dtype, (depth, depth), (-1, 1), depth)
    problem = describe(identity, strip.layout, values.layout, None, None, Numerics("fixed"), False)
    backend.run(problem, {"a": line.buffer, "b": strip.buffer, "out": values.buffer})
    return values


def _terms(formula: Formula, strip: Tensor) -> Tensor:
    if strip.backend is not HOST or not plain.is_needed():
        return rows.apply(formula, [strip], "float32", (0,))
    from ..spec import search  # late, because it loads ml_dtypes

    vectors, which = HOST.download(strip).T, int(formula is lengths.inverse)
    parts = [search.lengths(vectors[slice(*it)])[which] for it in spans(len(vectors), 1024)]
    return HOST.upload(np.concatenate(parts)[None])
