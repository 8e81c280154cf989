"""Runs a formula on the host, and shares its rows among the cores."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import llvmlite.binding as llvm

from ...core import cache, templates
from ...core.layout import ceil_div, round_up
from ...formulas.program import Program
from ...formulas.rows import Rows, Words
from ...formulas.trace import STORED
from . import compiler, targets, threads
from .targets import Target

_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_char_p] * 2, *[ctypes.c_int64] * 2)
#: The elements in a vector. It is several registers wide, so that steps do not wait for each other.
_WIDTH = 16
#: Enough elements to be worth waking a thread for.
_ELEMENTS_IN_A_CALL = 1 << 17


def source(program: Program, across: bool, target: Target) -> str:
    settings = {"across": across, "width": _WIDTH, "stored": STORED, "target": target}
    settings["has_fma"] = target.arm or "+fma" in target.features.split(",")
    return templates.render("cpu", "rows.ll", program=program, arm=target.arm, **settings)


def machine(target: Target) -> Any:
    return compiler.machine_for(target, opt=1)


def module(text: str, target: Target) -> Any:
    """It is left unoptimised, since LLVM's passes treble the time and gain nothing here."""
    parsed = llvm.parse_assembly(text, llvm.create_context())
    parsed.triple = target.triple
    parsed.verify()
    return parsed


@lru_cache(4096)
def _kernel(program: Program, across: bool, target: Target) -> Any:
    text = source(program, across, target)
    return compiler.load((target, text), lambda: _engine(text, target), _SIGNATURE)


def _engine(text: str, target: Target) -> Any:
    maker, key = machine(target), (llvm.llvm_version_info, target, text)
    code = cache.built("cpu", key, lambda: maker.emit_object(module(text, target)))
    engine = llvm.create_mcjit_compiler(module("", target), maker)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    return engine


def prepare(rows: Rows) -> Callable[..., None]:
    kernel, words = _kernel(rows.program, rows.across, targets.host()), Words(rows.program)
    sizes = [place.itemsize for place in rows.program.places]
    fields = [len(rows.outer), rows.length]
    for size, strides in rows.outer[::-1] + rows.inner[::-1]:
        fields += size, *map(int.__mul__, strides, sizes)
    walk, count = struct.pack(f"{len(fields)}q", *fields), rows.height
    step = round_up(ceil_div(_ELEMENTS_IN_A_CALL, max(rows.length, 1)), _WIDTH**rows.across)
    pack, pick, calls = words.layout.pack, words.pick, ceil_div(count, step)

    def run(*values: Any) -> None:
        try:
            given = pack(*pick(values))
        except (OverflowError, struct.error):
            given = pack(*words.in_range(values))
        if calls == 1:
            return kernel(given, walk, 0, count)  # type: ignore[no-any-return]

        def work(call: int) -> Iterator[None]:
            kernel(given, walk, call * step, min(count, (call + 1) * step))
            yield

        threads.share(work, calls, threads.available())

    return run
