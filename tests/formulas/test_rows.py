"""`apply` on every kind of layout, with guard values round all that it reads and writes."""

import math

import pytest

from anygemm.formulas import definitions, trace
from anygemm.torch import rows
from tests.support import walks
from tests.support.torch_helpers import digest, everywhere, seeded, torch

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")


def small(shape, seed, dtype=torch.float32):
    return (seeded(shape, seed) * 8).round().to(dtype)


def framed(x, place, margin=16, order=None):
    """A copy amid NaN or -1, with its axes in some order in memory, and a check of that frame."""
    order = order or list(range(x.ndim))
    sizes = [x.shape[axis] for axis in order]
    filler = math.nan if x.is_floating_point() else -1
    frame = torch.full((sizes[0] + 2, *sizes[1:]), filler, dtype=x.dtype).flatten()
    frame = torch.nn.functional.pad(frame, (margin, 0), value=filler).to(place)
    start = margin + math.prod(sizes[1:]) // 16 * 16
    view = frame[start : start + x.numel()].view(sizes)
    view = view.permute([order.index(axis) for axis in range(x.ndim)]).copy_(x)

    def is_intact():
        rest = torch.cat([frame[:start], frame[start + x.numel() :]])
        return (rest.isnan() if x.is_floating_point() else rest == -1).all()

    return view, is_intact


def counting(shape, axes):
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return torch.arange(math.prod(sizes)).view(sizes)


@everywhere
@pytest.mark.parametrize(("shape", "axes"), walks.FOLDS, ids=str)
@pytest.mark.parametrize(("dtype", "margin"), [(torch.bfloat16, 16), (torch.float32, 3)], ids=str)
def test_folds_over_any_axes(shape, axes, dtype, margin, place):
    column, row = counting(shape, axes), counting(shape, set(range(len(shape))) - set(axes))
    x, y, each = small(shape, 1, dtype), small(column.shape, 2, dtype), small(row.shape, 3)
    peak = (x * y).float().amax(axes, keepdim=True)
    count = ((peak - x).long() + column * x.long()).sum(axes, keepdim=True)
    expected = (x + (count & 15) + each).to(dtype), count + row, peak

    given = [framed(z, place, margin)[0] for z in (x, y, each)]
    outs, checks = zip(*(framed(torch.zeros_like(z), place, margin) for z in expected), strict=True)
    rows.apply(walks.folding, *given, out=outs, axes=axes)
    for found, wanted, is_intact in zip(outs, expected, checks, strict=True):
        assert torch.equal(found.cpu(), wanted)
        assert is_intact()
    sums = rows.apply(walks.summing, given[0], axes=axes)
    assert torch.equal(sums.cpu(), x.float().sum(axes, keepdim=True))


@everywhere
@pytest.mark.parametrize(
    ("shape", "other", "order"),
    [
        ((7,), (1,), None),
        ((1 << 21,), (1 << 21,), None),
        ((2, 9, 4, 128), (1, 9, 1, 128), [0, 2, 1, 3]),
        ((8, 30, 49), (30, 1), None),
        ((8, 30, 196), (30, 1), None),
        ((64, 80), (64, 80), [1, 0]),
        ((2, 3, 2, 3, 2, 3, 4), (3, 1, 3, 1, 3, 1), [6, 4, 2, 0, 1, 3, 5]),
    ],
    ids=str,
)
def test_elements_in_any_layout(shape, other, order, place):
    x, y, last = small(shape, 1, torch.float16), small(other, 2), len(shape) - 1
    out, is_intact = framed(torch.zeros(shape, dtype=torch.float16), place)
    given = framed(x, place, order=order)[0], framed(y, place)[0], 5
    _, where = rows.apply(walks.flat, *given, out=(out, None), dtype=torch.int64)
    assert torch.equal(out.cpu(), (x * y + 5).half())
    assert torch.equal(where.cpu(), counting(shape, range(last)) * 3 + counting(shape, [last]))
    assert is_intact()


@everywhere
def test_results_may_be_arguments_and_views(place):
    whole = seeded((40, 2, 96), 1, place)
    before, x = whole.clone(), whole[:, 1, ::3]
    expected = rows.apply(definitions.softmax, x)
    assert rows.apply(definitions.softmax, x, out=x) is x
    before[:, 1, ::3] = expected
    assert torch.equal(whole, before)


@everywhere
def test_empty_rows_and_no_rows(place):
    x = torch.empty(3, 0, device=place)
    assert rows.apply(definitions.total, x).tolist() == [[0]] * 3
    assert rows.apply(definitions.total, x, axes=(0,)).shape == (1, 0)
    assert (
        rows.apply(definitions.softmax, x).shape == rows.apply(definitions.exp, x).shape == (3, 0)
    )


@everywhere
def test_a_negated_view_is_read_by_its_values(place):
    x = torch.complex(*seeded((2, 9), 1, place)).conj().imag
    assert torch.equal(rows.apply(definitions.exp, x), rows.apply(definitions.exp, x.clone()))


def test_bad_arguments_are_named():
    x = torch.ones(2, 3)
    for error, message, arguments, options in [
        (RuntimeError, "broadcast", (x, x.T), {}),
        (RuntimeError, "one device", (x, x.to("meta")), {}),
        (RuntimeError, "does not fit", (x, x), {"out": x[0]}),
        (RuntimeError, "in one place", (x, x), {"out": x[0].expand(2, 3)}),
        (TypeError, "complex64", (x, x.cfloat()), {}),
        (TypeError, "not str", (x, "1"), {}),
        (IndexError, "out of range", (x, x), {"axes": (2,)}),
    ]:
        with pytest.raises(error, match=message):
            rows.apply(definitions.divide, *arguments, **options)


@everywhere
@pytest.mark.parametrize("single", [False, True])
def test_bound_formulas_fuse_with_the_bits_of_their_kernels(single, place):
    half, full = ("bfloat16",), ("float32",)
    add, times = trace.typed(lambda x, y: x + y), trace.typed(lambda x, y: x * y)

    def chain(step, x, y, weight, count):
        summed = step(add, half, x, y)
        size = step(definitions.mean, full, step(definitions.square, full, summed), count)
        normed = step(times, half, summed, step(definitions.rsqrt, full, size))
        return summed, step(times, half, normed, weight)

    def fused(formula, types, *values):
        return trace.bound(formula, types, single)(*values)[0]

    def alone(formula, types, *tensors):
        whole = trace.bound(formula, types, single)
        return rows.apply(whole, *tensors, dtype=getattr(torch, types[0]))[0]

    x, y = (seeded((2, 9, 256), 1, place) * 9).bfloat16()
    x[0, 0], x[1, 1] = math.nan, math.inf
    given = x, y, y[0], 256
    outs = torch.empty_like(x), torch.empty_like(x)
    layouts = [(z.dtype, z.shape, z.stride()) for z in (*given[:3], *outs)]
    formula = trace.typed(lambda *values: chain(fused, *values))
    run = rows.prepare(formula, [*layouts[:3], int], layouts[3:], x.device)
    run(*(z.data_ptr() for z in given[:3]), 256, *(z.data_ptr() for z in outs))
    assert [*map(digest, outs)] == [*map(digest, chain(alone, *given))]


@cuda
@pytest.mark.parametrize("shape", [(4, 512), (1, 1 << 20)])
def test_a_graph_captures_it(shape):
    x, graph = seeded(shape, 1, "cuda"), torch.cuda.CUDAGraph()

    def work():
        return rows.apply(definitions.divide, rows.apply(definitions.softmax, x), 3.0)

    work()
    with torch.cuda.graph(graph):
        y = work()
    x.mul_(3)
    graph.replay()
    assert torch.equal(y, work())


@cuda
def test_offsets_beyond_32_bits():
    x = torch.zeros(5, 1 << 30, dtype=torch.uint8, device="cuda")
    x[4, -1], x[0, 0] = 3, 4
    assert rows.apply(walks.summing, x, axes=(0, 1)).item() == 7
    assert rows.apply(walks.summing, x[:, -1024:], axes=(0,))[0, -1] == 3
