"""The SPIR-V that Slang makes of a kernel, by way of SPIRV-Tools, which come with lavapipe."""

import re
import subprocess

from anygemm.backends.vulkan import compiler


def compiled(source):
    """The disassembly, once `spirv-val` has passed it. No driver sees it."""
    code = compiler.build(source)
    subprocess.run(["spirv-val", "--target-env", "vulkan1.3", "-"], input=code, check=True)
    assembly = subprocess.check_output(["spirv-dis", "-"], input=code).decode()
    for name, at in re.findall(r"OpDecorate %(\w+) Binding (\d+)", assembly):
        assert compiler.roles(source)[int(at)] == re.sub(r"_\d+$", "", name)
    return assembly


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
