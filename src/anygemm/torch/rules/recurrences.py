"""Recurrent layers, step by step as PyTorch's plain code for the CPU has them.

PyTorch itself would choose among cuDNN, oneDNN and fused cells, which all round differently.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import dropout, linear

from .table import composed, rule

State: TypeAlias = Sequence[Tensor]
#: From the products of the input and the state, and that state, to the next. The output is first.
Cell: TypeAlias = Callable[..., State]


def _lstm(outer: Tensor, inner: Tensor, _: Tensor, memory: Tensor) -> State:
    admit, keep, new, show = (inner + outer).chunk(4, 1)
    memory = keep.sigmoid() * memory + admit.sigmoid() * new.tanh()
    return show.sigmoid() * memory.tanh(), memory


def _gru(outer: Tensor, inner: Tensor, old: Tensor) -> State:
    outers, inners = outer.chunk(3, 1), inner.chunk(3, 1)
    reset, keep = ((inners[at] + outers[at]).sigmoid() for at in (0, 1))
    new = (outers[2] + inners[2] * reset).tanh()
    return [(old - new) * keep + new]


def _states(given: Tensor | State, batch: int) -> State:
    states = [given] if isinstance(given, Tensor) else given
    if any(x.ndim < 2 or x.shape[-2] != batch for x in states):
        raise RuntimeError(f"a batch of {batch} does not fit states of {[x.shape for x in states]}")
    return states


def _step(
    cell: Cell, x: Tensor, given: Any, of_x: Tensor, of_state: Tensor, *biases: Tensor | None
) -> Any:
    state = _states(given, len(x))
    found = cell(linear(x, of_x, *biases[:1]), linear(state[0], of_state, *biases[1:]), *state)
    return found[0] if isinstance(given, Tensor) else tuple(found)


def _sweep(
    cell: Cell, x: Tensor, sizes: list[int], state: State, weights: State, way: int
) -> tuple[Tensor, ...]:
    """One layer in one direction. x has `sizes` rows for each step, of the longest sequences."""
    # A projection comes last, after two biases or none.
    (of_x, of_state, *biases), projects = weights[: len(weights) // 2 * 2], len(weights) % 2
    outputs = []
    for outer in linear(x, of_x, *biases[:1]).split(sizes)[::way]:
        live = [it[: len(outer)] for it in state]
        y, *rest = cell(outer, linear(live[0], of_state, *biases[1:]), *live)
        outputs.append(linear(y, weights[-1]) if projects else y)
        pairs = zip((outputs[-1], *rest), state, strict=True)
        state = [
            torch.cat([new, old[len(new) :]]) if len(new) < len(old) else new for new, old in pairs
        ]
    return torch.cat(outputs[::way]), *state


def _packed(
    cell: Cell, x: Tensor, sizes: Any, given: Any, weights: State, *options: Any
) -> tuple[Tensor, ...]:
    _, layers, chance, training, both_ways = options
    sizes, ways = sizes.tolist() if isinstance(sizes, Tensor) else sizes, (1, -1)[: 1 + both_ways]
    if not sizes:
        raise RuntimeError("a sequence must have at least one step")
    states, each, ends = _states(given, sizes[0]), len(weights) // (layers * len(ways)), []
    for layer in range(layers):
        x, outputs = dropout(x, chance) if layer and training and chance else x, []
        for at, way in enumerate(ways, layer * len(ways)):
            own = weights[at * each : (at + 1) * each]
            y, *state = _sweep(cell, x, sizes, [it[at] for it in states], own, way)
            outputs.append(y)
            ends.append(state)
        x = torch.cat(outputs, 1)
    return x, *map(torch.stack, zip(*ends, strict=True))


def _padded(cell: Cell, x: Tensor, *others: Any) -> tuple[Tensor, ...]:
    *others, batch_first = others  # type: ignore[assignment]
    x = x.transpose(0, 1) if batch_first else x
    y, *states = _packed(cell, x.flatten(0, 1), [x.shape[1]] * len(x), *others)
    y = y.unflatten(0, x.shape[:2])
    return y.transpose(0, 1) if batch_first else y, *states


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda outer, inner, _: [(inner + outer).tanh()],
    "rnn_relu": lambda outer, inner, _: [(inner + outer).relu()],
}
for _name, _cell in _CELLS.items():
    composed(f"{_name}_cell")(partial(_step, _cell))
    composed(f"{_name}.input")(partial(_padded, _cell))
    composed(f"{_name}.data")(partial(_packed, _cell))
# A layer that moves to a card asks whether to lay out its weights for cuDNN.
rule("_use_cudnn_rnn_flatten_weight")(lambda: False)
