"""The WGSL kernels in Slang: the rules, the built-in functions, and every template."""

import math
from pathlib import Path

import numpy as np
import pytest

import anygemm as ag
from anygemm.backends import wgsl
from anygemm.backends.gpu import copies, groups
from anygemm.backends.gpu.families.direct import Direct
from anygemm.backends.gpu.families.lanes import Lanes
from anygemm.backends.gpu.families.select import Merge, Select
from anygemm.backends.gpu.launch import Kernel
from anygemm.backends.gpu.mode import Choice, Target
from anygemm.backends.gpu.planner import plan_product
from anygemm.backends.vulkan import compiler
from anygemm.backends.vulkan.respell import respell
from anygemm.backends.wgsl import formulas, profiles, shaders
from anygemm.core.layout import Layout
from anygemm.core.problem import Numerics, describe
from anygemm.core.quantised import ENCODINGS
from anygemm.formulas import arrays
from anygemm.runtime import rows
from tests.support import spirv
from tests.support.adapters import unopened

RULES = {
    "var<workgroup> x: array<vec4f, 2u * N>;": "groupshared array<vec4f, 2u * N> x;",
    "var<private> seen: vec4u;": "static var seen: vec4u = {};",
    "    var task: Task;": "    var task: Task = {};",
    "const N = 4u; // if so {": "static const var N = 4u;",
    "struct S {\n    y: array<u32, 4>,\n}": "struct S {\n    var y: array<u32, 4>;\n}",
    "} else if a < b && (c || d) {": "} else if (a < b && (c || d)) {",
    "f(\n    vec4u(),\n)": "f(\n    vec4u(0)\n)",
    "atomicMax(&out[at], line & x);": "atomicMax(out[at], line_ & x);",
}


@pytest.mark.parametrize("text", RULES)
def test_a_rule(text):
    assert respell(text) == RULES[text]


def test_slang_passes_through():
    text = "static const int N = 4;\nif (x) y();\n[ForceUnroll] for (int i = 0; i < N; i++) {}\n"
    assert respell(text) == text


#: Each is a vec4u, of `x`, which is one too, and of `w`, a word of it.
EXPRESSIONS = [
    "select(x, ~x, x > vec4u(9u))",
    "select(x, ~x, w > 9u)",
    "countLeadingZeros(x)",
    "firstLeadingBit(x)",
    "firstTrailingBit(x)",
    "countOneBits(x)",
    "vec4u(extractBits(vec4i(x), 8u, 8u))",
    "extractBits(x, 28u, 4u)",
    "insertBits(x, ~x, 3u, 7u)",
    "vec4u(vec4i(x) >> vec4u(9u))",
    "vec4u(vec4i(round(vec4f(x % vec4u(16u)) * 0x1p-1f - 4.0)))",
    "vec4u(vec4i(vec4f(x % vec4u(16u)) * -0.3))",
    "vec4u((x > vec4u(9u)) & (x < vec4u(0x80000000u)))",
    "vec4u(u32(dot4I8Packed(w, x.y)))",
    "vec4u(dot(x, x.wzyx))",
    "bitcast<vec2u>(unpack2x16float(w & 0xbbffbbffu | 0x04000400u)).xyxy",
    "vec4u(pack2x16float(vec2f(x.xy % vec2u(999u))))",
    "unpack4xU8(w)",
    "vec4u(unpack4xI8(w))",
]


def test_built_in_functions_give_what_they_do_in_wgsl(vulkan, monkeypatch):
    """WebGPU is the judge. The text takes the place of the generator's last line."""
    source, count = shaders.source, len(EXPRESSIONS)
    cases = "".join(
        f"if index % {count}u == {at}u {{ y = {it}; }}\n" for at, it in enumerate(EXPRESSIONS)
    )
    last = f"""
        let corners = vec4u(0u, 1u, 0x80000000u, 0xffffffffu);
        let x = select(h >> (h.yzwx % vec4u(32u)), corners, index < {count}u);
        let w = x.w; var y: vec4u;
        {cases} out[index] = y;\n}}"""  # fmt: skip

    def spoilt(kernel, immediates):
        text = source(kernel, immediates).replace("array<vec4f>", "array<vec4u>")
        return text[: text.index("    out[index]")] + last

    monkeypatch.setattr(shaders, "source", spoilt)
    ours, theirs = (
        ag.random((50, count, 4), 1, device=ag.Device(unopened(kind))).numpy().view(np.uint32)
        for kind in ("vulkan", "webgpu")
    )
    for at, expression in enumerate(EXPRESSIONS):
        assert np.array_equal(ours[:, at], theirs[:, at]), expression
        assert len(np.unique(ours[:, at])) > 1, expression


def kernels(config, mode, encoding=None, splits=1, arithmetic="flushing"):
    dtype = "bfloat16" if mode == "tensor" else "float32"
    m, k, n = 8, 1024, 1 if isinstance(config, Lanes) else 64
    a, b, out = (Layout.dense(dtype, shape) for shape in ((m, k), (k, n), (m, n)))
    b = groups.layout_of(k, n, encoding) if encoding else b
    problem = describe(a, b, out, None, None, Numerics(mode, gemv=n == 1), False)
    if config.decodes and not config.takes(problem):
        return []
    plan = plan_product(problem, Target(lambda _: Choice(config, splits), arithmetic))
    return [launch.kernel for launch in plan.launches]


def chosen_by_tables():
    """Each config of each table, with the kernels that run round it."""
    copy = copies.plan_copy(Layout.dense("float32", (9,)), Layout.dense("float16", (9,)))
    found = [plan.launches[0].kernel for plan in (copies.plan_random(9, 1), copy)]
    found += kernels(Direct(1), "fast", splits=2)
    for profile in profiles.H100, profiles.DISCRETE, profiles.MOBILE:
        for key, costs in profile.costs.items():
            mode, _, quantised = key.partition(", ")
            for config in costs:
                found += kernels(config, mode, ENCODINGS["q4_0"] if quantised else None)
            if mode == "fixed":
                found += kernels(min(costs, key=lambda it: math.prod(it.tile)), mode, splits=2)
    found += kernels(Direct(1), "fast", ENCODINGS["q4_0"])
    return list(dict.fromkeys(found))


def between_products():
    x, line = Layout.dense("float32", (8, 4096)), Layout.dense("float32", (4096,))
    signs = x, float, float, line, line, x
    norm = formulas.plan(rows._job(arrays.norm(True, True, True), signs, (1,), frozenset()))
    take = copies.plan_take(x, Layout.dense("int32", (8,)), x)
    selects = [Select("float32", 512, 256, it, True) for it in ("matrix", "marks", "lists")]
    found = [plan.launches[0].kernel for plan in (norm, take)]
    return found + [Kernel(config) for config in (*selects, Merge("float32"))]


KERNELS = chosen_by_tables() + between_products()


def test_no_template_is_left_out():
    templates = Path(wgsl.__file__).with_name("kernels").glob("*.wgsl")
    assert {kernel.config.family for kernel in KERNELS} == {path.stem for path in templates}


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda it: str(it.config).replace(" ", ","))
def test_it_is_valid_and_keeps_to_the_memory_that_its_config_states(vulkan, kernel):
    assembly = spirv.compiled(compiler.source(kernel))
    # The check of a launch's limits rests on these two.
    assert spirv.shared_bytes(assembly) <= kernel.config.shared_bytes
    assert f"LocalSize {kernel.config.threads} 1 1" in assembly
    if getattr(kernel.config, "scatter", False):
        # A store of the whole vector would race with the threads that hold its other components.
        assert "OpTypePointer Workgroup %float" in assembly
