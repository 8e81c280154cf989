"""WGSL as Slang, so that no kernel is written twice.

Slang has `let`, `var x: T` and `func f(x: T) -> T`, so little but the spelling differs. The rules
here change declarations and statements, and `include/wgsl.slang` defines WGSL's types and
functions. They cover the WGSL of our templates, and what they miss fails to compile. Text that is
Slang already passes through, so a cooperative kernel can include the portable loaders.
"""

import re
from collections.abc import Callable

_BARRIER = "workgroupBarrier();"
_BUILT_IN = {
    "workgroup_id": "SV_GroupID",
    "local_invocation_index": "SV_GroupIndex",
    "local_invocation_id": "SV_GroupThreadID",
    "global_invocation_id": "SV_DispatchThreadID",
}


def _entry(match: re.Match[str]) -> str:
    """The parameters come as push constants, which SlangPy can set only as an entry's argument."""
    arguments, start = ["uniform Parameters given"], ["p = given;"]
    for value, name, kind in re.findall(r"@builtin\((\w+)\) (\w+): (\w+)", match[2]):
        if value == "num_workgroups":
            start.append(f"let {name} = WorkgroupCount();")
        else:
            arguments.append(f"{kind} {name} : {_BUILT_IN[value]}")
    head = f'[shader("compute")] [numthreads({match[1]}, 1, 1)]'
    return f"{head}\nvoid main({', '.join(arguments)}) {{\n    {' '.join(start)}"


def _struct(match: re.Match[str]) -> str:
    return re.sub(r"^(\s*)(\w+: .*),$", r"\1var \2;", match[0], flags=re.M)


_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r" *//.*", ""),
    # Declarations. WGSL's variables start as zeros.
    (r"^@group.*var<storage, read> (\w+): array<(.*)>;", r"StructuredBuffer<\2> \1;"),
    (r"^@group.*var<storage, read_write> (\w+): array<(.*)>;", r"RWStructuredBuffer<\2> \1;"),
    (r"^var<workgroup> (\w+): (.*);", r"groupshared \2 \1;"),
    (r"^var<immediate> (\w+): (.*);", r"static \2 \1;"),
    (r"^var<private>", "static var"),
    (r"\bvar (\w+: [^;=]+);", r"var \1 = {};"),
    (r"\bconst (\w+(?:: \w+)?) =", r"static const var \1 ="),
    (r"^alias (\w+) = array<.*", r"type\g<0>\n#define \1(...) {__VA_ARGS__}"),
    (r"^alias\b", "typealias"),
    (r"^struct \w+ \{[^}]*\}", _struct),
    (r"^fn (?!main)", "func "),
    # Statements and expressions.
    (r"\b(if|while|switch) ([^{};]+) \{", r"\1 (\2) {"),
    (r"\bloop \{", "for (;;) {"),
    (r"(let \w+ =) workgroupUniformLoad\(&(\w+)\);", rf"{_BARRIER} \1 \2; {_BARRIER}"),
    (r",(\s*\))", r"\1"),
    (r"\b(vec[234][fiu]|[fiu]32)\(\)", r"\1(0)"),
    (r"= ([A-Z][a-z]+)\(\);", r"= (\1)0;"),
    (r"\barray(?:<[^()]*>)?\(", "wgsl_array("),
    (r"\bvec([234])<(\w+)>", r"vector<\2, \1>"),
    (r"\bbitcast<", "bit_cast<"),
    (r"\b(atomic\w+)\(&", r"\1("),
    # Names that mean something else in Slang.
    (r"\b(select|round)\(", r"wgsl_\1("),
    (r"\b(indices|line|linear|point|sample|shared|triangle)\b", r"\1_"),
    (r"@compute @workgroup_size\((\w+)\)\s*fn main\(([^{]*)\) \{", _entry),
]


def respell(wgsl: str) -> str:
    for pattern, replacement in _RULES:
        wgsl = re.sub(pattern, replacement, wgsl, flags=re.M)
    return wgsl
