"""Formulas whose every result is exact, and layouts that reach each way of sharing rows."""

from anygemm.formulas import trace


@trace.typed
def flat(x, y, n):
    return x * y + n.to("float32"), trace.row() * 3 + trace.column()


@trace.typed
def folding(x, y, each):
    """Three passes, with results for each element and for each row."""
    peak = trace.fold_max(x * y)
    count = trace.fold_small((peak - x).to("int32")) + trace.fold_add(
        trace.column() * x.to("int64")
    )
    return x + (count & 15).to("float32") + each, count + trace.row(), peak


@trace.typed
def summing(x):
    return trace.fold_add(x.to("float64"))


#: Shapes, and the axes of a row.
FOLDS = [
    *(((5, length), (1,)) for length in (1, 7, 33)),
    ((300, 128), (1,)),
    ((1, 4096), (1,)),
    ((70, 1001), (1,)),
    ((600, 1792), (1,)),
    ((270, 8209), (1,)),
    ((2, 50257), (1,)),
    ((1 << 19,), (0,)),
    ((3, 20), (0,)),
    ((3, 2048), (0,)),
    ((100, 72), (0,)),
    ((4099, 200), (0,)),
    ((900, 3), (1,)),
    ((6, 5, 7, 7), (0, 2, 3)),
    ((9, 3, 64, 64), (0, 2, 3)),
    ((3, 40, 5, 16), (1,)),
]
