"""Plans and queues a product in `fixed` whose operands are windows of arrays.

Its sums are exact, so the terms may come in whatever order suits the memory.
"""

from collections.abc import Callable, Iterator

from ...core.dtypes import ITEMSIZE
from ...core.formats import DIGITS
from ...core.layout import Layout, ceil_div
from ...core.problem import Numerics, Problem, describe
from ...core.windows import Side, Windows
from ..gpu.families.window_digits import ROLES, WindowDigits
from ..gpu.launch import Kernel, Launch, Plan
from . import guest
from .device import Cuda
from .graphs import Workspace
from .teams import divisor

#: The blocks that keep a multiprocessor busy, and the most parts whose peaks a block should read.
_BUSY, _MOST_PARTS = 8, 256
_NAMES = ("a source", "b source", "out", "c")


def prepare(
    gpu: Cuda,
    operands: tuple[Windows, Windows],
    out: Layout,
    c: Layout | None,
    stream: Callable[[], int],
    workspace: Workspace,
) -> Callable[..., None]:
    """A function of the addresses of the two arrays, of out, and of c or 0."""

    def planned() -> Plan:
        digits, problem = plan(operands, out, c, gpu.card.multiprocessors)
        return Plan.join([digits, gpu.plan(problem)])

    return guest.prepare(gpu, planned, _NAMES, stream, workspace)


def plan(
    operands: tuple[Windows, Windows], out: Layout, c: Layout | None, multiprocessors: int
) -> tuple[Plan, Problem]:
    """What makes the digits "a" and "b", and then their product.

    `out` is (entries, groups, m, n). Lines that differ from entry to entry have the entry slowest.
    """
    first = operands[0]
    config = WindowDigits(first.dtype, len(first.sizes), tuple(map(_is_along_k, operands)))
    entries, groups, *sides = out.shape
    (rows, _), k = config.tile, first.terms.length
    temporaries, layouts, shares = {}, [], []
    for role, x, lines in zip(ROLES, operands, sides, strict=True):
        whole, temporaries[role] = Layout.dense(x.dtype, (groups, x.lines.length, k)).packed(DIGITS)
        group, pitch, _ = whole.strides
        strides = lines * pitch * (x.lines.length > lines), group, pitch, 1
        layouts.append(whole._replace(shape=(entries, groups, lines, k), strides=strides))
        tiles, steps = ceil_div(x.lines.length, rows), ceil_div(k, config.step)
        wanted = min(_BUSY * multiprocessors // (groups * tiles), _MOST_PARTS, steps // 2)
        part = ceil_div(steps, max(wanted, 1))
        shares.append((tiles, ceil_div(steps, part), part * config.step))
        temporaries[f"{role} peaks"] = 4 * groups * tiles * rows * shares[-1][1]

    launches, buffers = [], {it.name: it.name for it in config.signature if it.pointer}
    for scans in True, False:
        parameters, tasks = {"scans": int(scans)}, 0
        for role, x, digits, (tiles, parts, part) in zip(
            ROLES, operands, layouts, shares, strict=True
        ):
            blocks = 0 if scans and parts == 1 else groups * tiles * parts
            words = (
                x.group,
                digits.strides[2],
                blocks,
                part,
                *x.sizes,
                *divisor(tiles),
                *divisor(parts),
            )
            words += (*_side(x.lines), *_side(x.terms))
            parameters |= {f"{role} {at}": word for at, word in enumerate(words)}
            parameters[f"{role}_offset"] = digits.offset
            tasks += blocks
        if tasks:
            work = 64 * groups * k * sum(x.lines.length for x in operands)
            launches.append(Launch(Kernel(config), tasks, buffers, parameters, work))
    a, b = layouts[0], layouts[1].permute((0, 1, 3, 2))
    problem = describe(a, b, out, c, None, Numerics("fixed"), False)
    return Plan(tuple(launches), tuple(temporaries.items())), problem


def _is_along_k(x: Windows) -> bool:
    """Whether a warp's loads then touch fewer lines of the cache."""

    def touched(lines: range, terms: range) -> int:
        offsets = (x.lines.offset_of(i) + x.terms.offset_of(j) for i in lines for j in terms)
        return len({offset * ITEMSIZE[x.dtype] // 128 for offset in offsets})

    return touched(range(1), range(0, 128, 4)) <= touched(range(16), range(0, 32, 16))


def _side(side: Side) -> Iterator[int]:
    yield from (side.length, side.offset, *side.at)
    for size, stride, steps in side.axes[::-1]:
        yield from (*divisor(size), stride, *steps)
