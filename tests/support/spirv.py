"""The SPIR-V that Slang makes of a kernel, by way of SPIRV-Tools, which come with lavapipe."""

import ctypes
import functools
import importlib.util
import os
import re
import subprocess
import tempfile
from pathlib import Path

from anygemm.backends.vulkan import compiler, library


def validated(backend, source):
    """The disassembly, once `spirv-val` has passed it. No pipeline is run."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"dump_intermediates": True, "dump_intermediates_prefix": f"{folder}/"}
        session = backend._device.create_slang_session(library.compiler_options() | options)
        # No cache has this source, so its code is made.
        program = compiler.build(session, f"{source}// {folder}\n")
        backend._device.create_compute_pipeline(program)
        (path,) = Path(folder).glob("*.spv")
        return _checked(path)


def shared_bytes(assembly):
    """The workgroup memory that it declares."""
    defined = dict(re.findall(r"^ *(%\S+) = (.*)", assembly, re.M))

    def size(name):
        kind, *rest = defined[name].split()
        if kind == "OpTypePointer":
            return size(rest[1])
        if kind == "OpTypeArray":
            return size(rest[0]) * int(defined[rest[1]].split()[-1])
        return size(rest[0]) * int(rest[1]) if kind == "OpTypeVector" else int(rest[0]) // 8

    return sum(map(size, re.findall(r"OpVariable (%\S+) Workgroup", assembly)))


@functools.cache
def _slang():
    folder = Path(importlib.util.find_spec("slangpy").origin).parent
    slang = ctypes.CDLL(str(next(folder.glob("*slang-compiler*"))))
    for name in "spCreateSession", "spCreateCompileRequest":
        getattr(slang, name).restype = ctypes.c_void_p
    slang.spGetDiagnosticOutput.restype = ctypes.c_char_p
    return slang, ctypes.c_void_p(slang.spCreateSession(None))


def compiled(source):
    """As `validated`, for shapes that no driver here has. SlangPy cannot compile without one."""
    slang, session = _slang()
    request = ctypes.c_void_p(slang.spCreateCompileRequest(session))
    with tempfile.TemporaryDirectory() as folder:
        text, code = Path(folder, "kernel.slang"), Path(folder, "kernel.spv")
        text.write_text(source)
        words = [text, "-target", "spirv", "-profile", "spirv_1_6", "-entry", "main", "-O3"]
        arguments = (ctypes.c_char_p * len(words))(*map(os.fsencode, words))
        slang.spProcessCommandLineArguments(request, arguments, len(words))
        assert slang.spCompile(request) >= 0, slang.spGetDiagnosticOutput(request).decode()
        blob = ctypes.POINTER(ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)))()
        slang.spGetTargetCodeBlob(request, 0, ctypes.byref(blob))
        # Its fourth and fifth methods give its address and its size.
        code.write_bytes(ctypes.string_at(blob[0][3](blob), blob[0][4](blob)))
        slang.spDestroyCompileRequest(request)
        return _checked(code)


def _checked(path):
    subprocess.run(["spirv-val", "--target-env", "vulkan1.3", path], check=True)
    return subprocess.check_output(["spirv-dis", path], text=True)
