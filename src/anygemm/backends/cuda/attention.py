"""Plans and queues the launches of fused attention. No choice here changes a bit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...core.attention import Attention, Strides
from ...core.layout import ceil_div, round_up
from ...spec.attention import BLOCK, SEGMENT, factors
from ..gpu.families.attention import BUFFERS, COLUMNS, OPERANDS, ByRows, ByTiles, Order, Part, Spans
from ..gpu.launch import Boxes, Kernel, Launch, Plan
from . import guest
from .device import Cuda
from .driver import Card
from .graphs import Workspace

#: A thread has no registers for a longer head of the query.
_DEEPEST = 576
#: With so many queries or fewer, each may have tiles of its own, one for each segment.
_FEW = 16
#: The bytes of keys and values that the tiles in flight should share in the cache.
_CACHED = 32 << 20
_SPAN_BYTES = 16


def prepare(
    gpu: Cuda, p: Attention, stream: Callable[[], int], workspace: Workspace
) -> Callable[..., None]:
    """A function of the addresses of query, key, value, the mask or 0, and the result."""

    def planned() -> Plan:
        return plan(p, choose(p, gpu.card) if gpu.is_native(p.dtype) else None)

    return guest.prepare(gpu, planned, (*OPERANDS, "out"), stream, workspace, overlaps=True)


def choose(p: Attention, card: Card) -> ByTiles | None:
    """For a card whose tensor cores pass the probe. None leaves all to the replay."""
    if card.capability < 90 or not p.has_aligned_rows or not 0 < p.depth <= _DEEPEST:
        return None
    depth, width = round_up(p.depth, 16), 64 if p.width <= 64 else COLUMNS
    lines = p.batch * p.heads * p.queries * ceil_div(p.width, width)
    few = p.queries == 1 or (p.queries <= _FEW and lines < 32 * card.multiprocessors)
    wgmma = card.capability == 90 and depth <= 256
    config = ByTiles(p.dtype, p.mask_dtype, depth, width, 64, 2, few, wgmma)
    # Where blocks share a multiprocessor, one's start and end hide behind another's work.
    if few:
        tasks = _stacks(p, config) * p.queries * ceil_div(p.keys, SEGMENT)
        wanted = [(64, 3, 2), (64, 2, 2)] * (tasks > card.multiprocessors) + [(64, 6, 1)]
    else:
        # Tall tiles read the keys less often, but a sliding window hides more of those.
        long = p.keys >= 4096 and not p.mask_dtype
        wanted = (
            [(64, 3, 3)] * (depth <= 64) + [(64, 2, 2)] * (not long) + [(128, 4, 1), (128, 3, 1)]
        )
    for rows, stages, resident in [*wanted, (64, 4, 1), (64, 3, 1), (64, 2, 1)]:
        config = replace(config, rows=rows, stages=stages, resident=resident)
        # The driver keeps 1 KiB for each block.
        if resident * (config.shared_bytes + 1024) <= card.shared_bytes + 1024:
            return config
    return None


def plan(p: Attention, config: ByTiles | None) -> Plan:
    """Its buffers are those of OPERANDS, but the mask only if there is one, and "out"."""
    if max(p.keys, p.batch * p.heads * p.queries * ceil_div(p.width, 64)) >= 1 << 29:
        raise ValueError("attention on CUDA takes fewer than 2^29 keys and rows of the result")
    mask_heads = p.heads if p.mask.head else 1
    matrices, rows = (p.batch if p.mask.batch else 1) * mask_heads, p.batch * p.heads * p.queries
    parameters: dict[str, Any] = p._asdict() | {"causal": p.is_causal}
    for name in OPERANDS:
        parameters |= {f"{name}_{axis}": x for axis, x in getattr(p, name)._asdict().items()}
    parameters |= {
        "matrix_batch": mask_heads * bool(p.mask.batch),
        "matrix_head": bool(p.mask.head),
    }
    parameters["rate"], parameters["unscale"] = factors(p.scale)

    kinds, row_tasks = (p.dtype, p.mask_dtype), rows * ceil_div(p.width, COLUMNS)
    grids: dict[Part, int] = {}
    sizes = {}
    if p.mask_dtype:
        grids[Spans(*kinds)] = matrices * p.queries
        sizes["spans"] = matrices * p.queries * _SPAN_BYTES
    if config is None:
        grids[ByRows(*kinds, joins=False)] = row_tasks
    else:
        parameters |= (grid := _grid(p, config))
        parameters["key_map"] = _boxes(p, p.key, p.depth)
        parameters["value_map"] = _boxes(p, p.value, p.width)
        if p.mask_dtype and not config.few:
            grids[Order(*kinds)] = matrices
            sizes["order"] = matrices * grid["room"] * _SPAN_BYTES
        grids[config] = grid["stacks"] * grid["tiles"]
        if grid["segments"] > 1:
            grids[ByRows(*kinds, joins=True)] = row_tasks
            sizes["parts"] = 4 * rows * grid["segments"] * (p.width + 4)

    # A buffer that does not exist is never read, so any other can stand for it.
    present = {*OPERANDS[: 3 + bool(p.mask_dtype)], *sizes}
    buffers = {name: name if name in present else "out" for name in BUFFERS}
    work = 2 * rows * p.keys * (p.depth + p.width) * (1 if config else 32)

    def launch(part: Part, tasks: int) -> Launch:
        kernel = Kernel(part, mapped=("key", "value") * (part is config))
        heavy = part is config or config is None
        return Launch(kernel, tasks, buffers, parameters, work if heavy else 64 * tasks)

    return Plan(tuple(launch(*item) for item in grids.items()), tuple(sizes.items()))


def _pack(p: Attention, config: ByTiles) -> int:
    """The heads of a tile."""
    most = 1 if p.mask.head else config.rows // 2 if config.few else 16
    return max(count for count in range(1, most + 1) if p.group % count == 0)


def _stacks(p: Attention, config: ByTiles) -> int:
    return p.batch * p.heads // _pack(p, config) * ceil_div(p.width, config.width)


def _grid(p: Attention, config: ByTiles) -> dict[str, int]:
    pack, stacks = _pack(p, config), _stacks(p, config)
    positions = 1 if config.few else config.rows // pack
    segments = ceil_div(p.keys, SEGMENT) if config.few else 1
    tiles = ceil_div(p.queries, positions)
    cached = max(_CACHED // (2 * p.keys * (p.depth + p.width)), 1)
    return {
        "pack": pack,
        "positions": positions,
        "segments": segments,
        "room": 1 + (tiles + BLOCK + 1) * positions,
        "stacks": stacks,
        "tiles": tiles * segments,
        "band": min(cached * (p.group // pack) * ceil_div(p.width, config.width), stacks),
    }


def _boxes(p: Attention, x: Strides, size: int) -> Boxes:
    axes = (p.keys, x.row), (p.heads // p.group, x.head), (p.batch, x.batch)
    # A broadcast axis has one entry, and any stride will do for one entry.
    sizes = (count if stride else 1 for count, stride in axes)
    return Boxes(
        2, (size, *sizes), tuple(2 * stride or 16 for _, stride in axes), (64, BLOCK, 1, 1)
    )
