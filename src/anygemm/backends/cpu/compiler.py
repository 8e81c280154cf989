"""Turns the kernel templates into machine code, and keeps fused float32 out of the exact bits."""

import ctypes
import os
import re
import struct
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import jinja2
import llvmlite.binding as llvm

from ...core import dtypes, interrupts, templates
from ...core.errors import DeviceError
from ...core.quantised import MAGNITUDES, Encoding
from ...formulas.series import ERFC
from ...spec import attention
from ...spec.tensor import SEGMENT
from . import blocking, fixed_blocking, tensor_blocking
from .job import CODES, CURVES, DTYPES, INT24, AttentionJob, Job
from .targets import Target

# (job, scratch, first block, last block, start of k, stop of k): see kernels/entry.ll.
Kernel = Callable[[bytes, int, int, int, int, int], None]

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, *[ctypes.c_int64] * 4)
_FUSED = re.compile(
    r"""^\s+( v4?fc?n?m(?:add|sub)\w*                # x86
            | b?fc?n?m(?:add|sub|la|ls|ad|sb)\w*     # Arm, with NEON and SVE
            | (?:callq?|jmpq?|movabsq|bl?)\s+\$?_?fmaf?  # the C library's, where there is none
            )\b
        (?<![ps]d) (?!\s+(?:d\d|v\d+\.2d)|\.2d)  # float64 holds only integers, and never rounds
    """,
    re.MULTILINE | re.VERBOSE,
)

#: The fields of the record that each kernel is given.
_FIELDS = {
    "fast": Job._fields + blocking.Loops._fields,
    "exact": Job._fields + blocking.Loops._fields,
    "fixed": Job._fields + fixed_blocking.FixedLoops._fields,
    "tensor": Job._fields + tensor_blocking.TensorLoops._fields,
    "attention": AttentionJob._fields,
}

# Each kernel is kept with the engine that owns its memory.
_compiled: dict[tuple[Target, Hashable], tuple[Any, Any]] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A fork waits for a compilation, or the child would inherit locks that nobody will release.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def kernel(target: Target, mode: str) -> Kernel:
    """A mode's kernel for a target that this process can run, compiled on first use."""
    return function(target, mode, lambda: source(target, mode), _SIGNATURE, mode == "fast")  # type: ignore[no-any-return]


def loader(target: Target, encoding: Encoding) -> int:
    """The address of an encoding's loader. It is small, and serves the kernel of every mode."""
    return function(target, encoding, lambda: loader_source(target, encoding), int)  # type: ignore[no-any-return]


def row_tile(target: Target, encoding: Encoding) -> int:
    """The address of an encoding's own tile for one row of `fast`."""

    def ir() -> str:
        template = _environment(target, "fast").get_template("nibbles.ll")
        return template.render(encoding=encoding, table=_table(encoding))

    return function(target, (encoding, "row"), ir, int, fused=True)  # type: ignore[no-any-return]


def function(
    target: Target, name: Hashable, ir: Callable[[], str], signature: Any, fused: bool = False
) -> Any:
    """The function @anygemm of a module, compiled once for each name."""
    return load((target, name), lambda: _engine(ir(), target, fused), signature)


def _engine(ir: str, target: Target, fused: bool) -> Any:
    return llvm.create_mcjit_compiler(*build(ir, target, fused))


def load(key: tuple[Target, Hashable], make_engine: Callable[[], Any], signature: Any) -> Any:
    """The function @anygemm of an engine, which is made once for each key."""
    if key not in _compiled:
        with interrupts.shield, _lock:
            if key not in _compiled:
                engine = make_engine()
                engine.finalize_object()
                _compiled[key] = signature(engine.get_function_address("anygemm")), engine
    return _compiled[key][0]


def source(target: Target, mode: str) -> str:
    """The LLVM IR of a mode's kernel. Shapes, strides and types are all run-time values."""
    name = "floats" if mode in ("fast", "exact") else mode
    return _environment(target, mode).get_template(f"{name}.ll").render()


def loader_source(target: Target, encoding: Encoding) -> str:
    template = _environment(target, "exact").get_template("unpack.ll")
    return template.render(encoding=encoding, lookup=target.lookup, table=_table(encoding))


def _table(encoding: Encoding) -> list[int]:
    """What the first 16 codes stand for."""
    if encoding.scaling == "power":
        return [sign * magnitude for sign in (1, -1) for magnitude in MAGNITUDES]
    return [code - encoding.zero for code in range(16)]


@cache
def _environment(target: Target, mode: str) -> jinja2.Environment:
    tile, fixed = target.tile, mode == "fixed"
    width = tile.fixed_cols if fixed else tile.width
    sizes = {dtype.name: dtype.itemsize for dtype in DTYPES}
    environment = templates.environment("cpu")
    environment.globals.update(
        fused=mode == "fast",
        arm=target.arm,
        converts_float16=target.converts_float16,
        width=width,
        tile_rows=tile.rows,
        tile_vectors=tile.vectors,
        gemv_rows=tile.gemv_rows,
        floats=f"<{width} x float>",
        doubles=f"<{width} x double>",
        words=f"<{width} x i32>",
        mask=f"<{width} x i1>",
        dtypes=sizes,
        sources={**sizes, "int24": INT24.itemsize} if fixed else sizes,
        codes={dtype.name: CODES[dtype] for dtype in DTYPES} | {"int24": CODES[INT24]},
        job_fields=_FIELDS[mode],
        methods={method.name: method.value for method in fixed_blocking.Method},
        stage=fixed_blocking.STAGE,
        segment=SEGMENT,
        attention=attention,
        curves=CURVES,
        erfc=ERFC,
        float32=_spell,
    )
    return environment


def _spell(value: float) -> str:
    """The nearest float32, as LLVM wants it written: as the bits of a double."""
    return "0x" + struct.pack(">d", dtypes.nearest_float32(value)).hex()


def machine_for(target: Target, opt: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=opt, jit=True
    )


def build(ir: str, target: Target, fused: bool = False) -> tuple[Any, Any]:
    """The optimised module and LLVM's machine for it. Unless `fused`, its code is checked."""
    machine = machine_for(target, opt=2)
    module = llvm.parse_assembly(ir, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()

    # The templates do their own vectorising.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)

    # Generating code rewrites a module, so the check works on a copy of what will run.
    if not fused and (found := _FUSED.search(machine.emit_assembly(module.clone()))):
        raise DeviceError(
            f"LLVM put a fused multiply-add ({' '.join(found[1].split())}) in the kernel for "
            f"{target.cpu}, which would change the bits; please report it with llvmlite's version"
        )
    return module, machine
