"""What Dynamo calls. It keeps a program for each signature of a graph's inputs."""

import sys
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from ..block import check_thread, reproducible
from ..running import running
from .fusion import fuse
from .recording import Recorder, is_number, is_plain
from .replay import Program

_MOST_PROGRAMS = 256


def backend(
    graph: Any, examples: Sequence[Any], *, mode: Any = None, options: Mapping[str, Any] = {}
) -> Callable[..., Any]:
    """`options` may hold the `mode` and `strict` of `reproducible`."""
    dynamic = any(isinstance(x, torch.SymInt) for x in examples)
    # Dynamo would wrap an error that is raised here in one of its own, or hide it.
    return _Compiled(graph, dict(options), mode, dynamic).run


class _Compiled:
    def __init__(self, graph: Any, options: dict[str, Any], mode: Any, dynamic: bool) -> None:
        self._graph, self._options, self._mode, self._dynamic = graph, options, mode, dynamic
        why = graph.compile_subgraph_reason
        self._break = why.graph_break and f"at a graph break: {why.reason}"
        self._programs: dict[Hashable, Callable[[Sequence[Any]], Any]] = {}

    def run(self, *inputs: Any) -> Any:
        if running.graphs is not None:
            running.graphs += 1
        check_thread()
        if gap := self._break or _skipped():
            object_to_gap(gap, self._options)
        if torch._C._is_any_autocast_enabled():
            raise NotImplementedError(
                "autocast picks other types on each device; call the compiled function outside it"
            )
        key = _signature(inputs)
        if program := self._programs.get(key):
            return program(inputs)
        self._check()
        if key is None:
            return self._in_block(inputs)
        if len(self._programs) >= _MOST_PROGRAMS:
            self._programs.clear()
        if self._dynamic and key not in self._programs:
            # A size that grows, as a cache's does, never comes again.
            self._programs[key] = None  # type: ignore[assignment]
            return self._in_block(inputs)
        return self._record(key, inputs)

    def _record(self, key: Hashable, inputs: Sequence[Any]) -> Any:
        recorder = Recorder(inputs)
        try:
            running.recorder = recorder
            with recorder:
                outputs = self._in_block(inputs)
        finally:
            running.recorder = None
        graph = recorder.graph(outputs)
        self._programs[key] = Program(fuse(graph)) if recorder.repeatable else self._in_block
        return outputs

    def _in_block(self, inputs: Sequence[Any]) -> Any:
        with reproducible(**self._options):
            return self._graph(*inputs)

    def _check(self) -> None:
        if self._mode is not None:
            raise ValueError(
                f"the anygemm back end has no mode={self._mode!r}; "
                "pass the block's mode as options={'mode': 'tensor'}"
            )
        if unknown := self._options.keys() - {"mode", "strict"}:
            raise ValueError(f"options may hold 'mode' and 'strict', not {sorted(unknown)}")


def object_to_gap(why: str, options: Mapping[str, Any]) -> None:
    message = f"PyTorch would run ops of this function by itself, {why}"
    if options.get("strict", True):
        raise NotImplementedError(
            f"{message}\nCompile a part that has no graph break, call the function in a "
            "reproducible() block, or pass options={'strict': False}"
        )
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _skipped() -> str | None:
    """Where Dynamo has broken or given up a function of the user's that calls this graph's own."""
    frame: Any = sys._getframe()
    theirs = []
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "compile_wrapper" and module == "torch._dynamo.eval_frame":
            break
        if module.partition(".")[0] not in ("torch", "anygemm", "contextlib", "functools"):
            theirs.append(f"{frame.f_code.co_name} ({frame.f_code.co_filename}:{frame.f_lineno})")
        frame = frame.f_back
    return f"at a graph break in {theirs[1]}" if theirs[1:] else None


def _signature(inputs: Sequence[Any]) -> Hashable:
    """All that a block's steps depend on, or None if that is more than layouts and numbers."""
    signs: list[Any] = [torch.get_default_dtype()]
    firsts: dict[int, tuple[int, int]] = {}
    for at, x in enumerate(inputs):
        if isinstance(x, torch.Tensor):
            if not is_plain(x):
                return None
            # The first input that has this memory, and where that lies in it.
            start = x.storage_offset() * x.itemsize
            first, there = firsts.setdefault(torch._C._storage_address(x), (at, start))
            weight = isinstance(x if x._base is None else x._base, torch.nn.Parameter)
            signs.append((x.dtype, x.shape, x.stride(), x.device, first, start - there, weight))
            if is_number(x):
                signs.append(x.item().hex())
        elif type(x) in (int, bool, float):
            signs.append(repr(x))
        else:
            return None
    return tuple(signs)
