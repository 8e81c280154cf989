"""Where each random op gets its key: from a block's seed, or from one of PyTorch's generators."""

import math
import operator
import os
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .running import running
from .threads import thread

#: The attribute under which a state of PyTorch's generator carries that of a seeded block.
_ATTRIBUTE = "anygemm_stream"


class Draw(NamedTuple):
    """What a formula needs to fill one tensor."""

    #: A tensor holds one key for each index of axis 0.
    key: int | Tensor
    number: int
    #: Those over which an element's place is counted.
    axes: tuple[int, ...]


class Stream:
    """The draws of one entry to a block with a seed."""

    def __init__(self, seed: Any) -> None:
        is_list = isinstance(seed, list | tuple | range) or getattr(seed, "ndim", 0) > 0
        self.seed = tuple(map(_checked, seed)) if is_list else _checked(seed)
        if self.seed == ():
            raise ValueError("seed is an empty list; give one seed for each index of axis 0")
        self.count, self.process = 0, os.getpid()
        #: The backward pass in which the stream was last set, or -1.
        self.task = torch._C._current_graph_task_id()

    def draw(self, shape: Sequence[int], device: torch.device) -> Draw:
        if torch._C._current_graph_task_id() not in (-1, self.task):
            raise RuntimeError(
                "a random op in a backward pass would not repeat the numbers that it drew from "
                "seed= in the forward pass; checkpoint with preserve_rng_state=True, or use "
                "torch.manual_seed in place of seed="
            )
        axes = tuple(range(len(shape)))
        if isinstance(self.seed, int):
            key: int | Tensor = signed(self.seed)
        elif tuple(shape[:1]) == (len(self.seed),):
            keys = torch.tensor([signed(x) for x in self.seed], dtype=torch.int64, device=device)
            key, axes = keys.view(-1, *[1] * len(axes[1:])), axes[1:]
        else:
            raise ValueError(
                f"seed is a list of {len(self.seed)}, one for each index of axis 0, "
                f"but a random op fills a shape of {tuple(shape)}"
            )
        self.count += 1
        return Draw(key, self.count - 1, axes)


def signed(x: int) -> int:
    """The int64 that has an integer's low 64 bits."""
    return (x + (1 << 63)) % (1 << 64) - (1 << 63)


def _checked(seed: Any) -> int:
    try:
        if isinstance(seed, bool):
            raise TypeError
        number = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or a list of integers, not {seed!r}") from None
    if not 0 <= number < 1 << 64:
        raise ValueError(f"a seed must be from 0 to 2^64 - 1, not {number}")
    return number


def open_stream() -> Stream | None:
    """That of this thread's latest block with a seed, unless the block began before a fork.

    A DataLoader's workers would all draw the same numbers from their copies of it.
    """
    stream = next((block.stream for block in reversed(thread.scopes) if block.stream), None)
    return stream if stream and stream.process == os.getpid() else None


def draw(shape: Sequence[int], device: torch.device, generator: Any = None) -> Draw:
    if running.recorder is not None:
        raise NotImplementedError(
            "a compiled graph cannot draw random numbers; draw them outside, or call model.eval()"
        )
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a random op in reproducible() cannot be captured in a CUDA graph, since each replay "
            "would repeat its numbers; draw them outside the graph"
        )
    if generator is None and (stream := open_stream()):
        return stream.draw(shape, device)
    if generator is None or generator.device.type == "cpu":
        key = _keys(generator, 1)
    else:
        key = _key_from_card(generator)
    return Draw(key, 0, tuple(range(len(shape))))


def _keys(generator: Any, count: int) -> int:
    """The last of so many. Each is two words of a Mersenne Twister, the same on any machine."""
    with torch._C._DisableTorchDispatch():
        keys = torch.empty(count, dtype=torch.int64, device="cpu")
        return int(keys.random_(-(1 << 63), None, generator=generator)[-1])


@lru_cache(64)
def _twins(seed: int) -> dict[int, Any]:
    """At most one generator on the CPU with this seed, by the number of keys that it has given."""
    return {}


def _key_from_card(generator: Any) -> int:
    """The key that a CPU generator with its seed would give. Its offset counts keys in fours."""
    seed, wanted = generator.initial_seed(), generator.get_offset() // 4
    twins = _twins(seed)
    twin = twins.pop(wanted, None)
    if twin is None:
        twin = torch.Generator("cpu").manual_seed(seed)
        for done in range(0, wanted, 1 << 20):
            _keys(twin, min(wanted - done, 1 << 20))
    key = _keys(twin, 1)
    twins.clear()
    twins[wanted + 1] = twin
    generator.set_offset(4 * (wanted + 1))
    return key


def dropout_rate(p: float) -> tuple[int, float]:
    """A chance of dropping as the formulas take it, and the factor of what is kept."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    return math.ceil(p * 2**53), 1 / (1 - p) if p < 1 else 0.0


def save(state: Tensor) -> Tensor:
    """Adds the open stream to a state of PyTorch's generator."""
    if stream := open_stream():
        setattr(state, _ATTRIBUTE, (stream.seed, stream.count))
    return state


def restore(state: Tensor) -> None:
    """Takes the open stream back to where `save` found it, as activation checkpointing asks."""
    seed, count = getattr(state, _ATTRIBUTE, (None, 0))
    stream, task = open_stream(), torch._C._current_graph_task_id()
    if stream and stream.seed == seed:
        stream.count, stream.task = count, task
    elif seed is not None and task != -1:
        raise RuntimeError(
            f"this checkpoint was made with seed={seed}, so its backward pass needs that seed too"
        )
    elif stream:
        warnings.warn(
            f"this state does not move the stream of seed={stream.seed}; only the very tensor "
            "that get_rng_state() gave in a block with that seed does",
            RuntimeWarning,
            stacklevel=4,
        )
