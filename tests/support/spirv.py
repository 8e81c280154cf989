"""The SPIR-V that Slang makes of a kernel, by way of SPIRV-Tools, which come with lavapipe."""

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
        subprocess.run(["spirv-val", "--target-env", "vulkan1.3", path], check=True)
        return subprocess.check_output(["spirv-dis", path], text=True)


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
