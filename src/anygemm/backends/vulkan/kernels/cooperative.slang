{% set dtype = operands.a.dtype %}
{% set quantised = operands.b.format.encoding %}
{% set along_k = dict(a=operands.a.by_rows, b=not (quantised or operands.b.by_rows)) %}
{% import "include/loader.slang" as loader with context %}
// A product of two {{ dtype }} operands on cooperative matrices, with float32 sums.
//
// A workgroup computes {{ config.bm }} x {{ config.bn }} outputs, {{ config.wm }} x {{ config.wn }} a subgroup, in slabs of {{ config.bk }} values of k, which
// lie in workgroup memory as their operands do. Each sum takes its steps in order from the start of
// its part of K, and the last is filled with zeros, as `tensor` needs. K must not be 0. The rows
// or the columns of an operand must be dense, start on multiples of 16 bytes, and run forwards.
{# The operands are bound as words, so that a load moves a whole cell. A decoder reads its tape. #}
{% with operands = dict(operands, a=operands.a._replace(dtype="float32"), b=operands.b._replace(dtype="float32")) %}
  {% filter replace(" b[", " tape[" if quantised else " b[") %}
    {% include "include/prelude.wgsl" %}
  {% endfilter %}
{% endwith %}

{% if arithmetic != "fused" %}
{% include "include/softfloat.wgsl" %}

{% endif %}
{% include "include/halves.slang" %}
{% include "include/epilogue.wgsl" %}

{% include "include/units.slang" %}

{{ loader.dense("a", 8) }}
{% if quantised %}
{% include "include/decoder.slang" %}
{% else %}
{{ loader.dense("b", 8) }}
{% endif %}

{% set out = operands.out.dtype %}
// A sum is ordinary if twice its bits lie in this range. Outside it are NaN, and zeros and subnormals.
const LEAST = {{ "0u" if arithmetic == "fused" else "0x1000000u" }};
const MOST = {{ "0xffffffffu" if arithmetic == "fused" and out != "bfloat16" else "0xff000000u" }};

{% if out == "float32" %}
fn ordinary(sums: vec4u) -> vec4u {
    return sums;
{% elif out == "float16" %}
fn ordinary(sums: vec4u) -> vec2u {
    return halves_of(sums);
{% else %}
// Vulkan does not promise that its own conversion rounds to the nearest.
fn ordinary(sums: vec4u) -> vec2u {
    let nearest = sums + 0x7fffu + ((sums >> 16u) & 1u);
    return (nearest.xz >> 16u) | (nearest.yw & 0xffff0000u);
{% endif %}
}

fn join(inout Sums sums[1]) {}

fn leave(task: Task, row: u32, col: u32, words: array<vec4u, 1>) {
{% if arithmetic == "fused" %}
    finish(task, row, col, bitcast<vec4f>(words[0]), 4u);
{% else %}
    var sums = words[0];
  {% if dtype == "bfloat16" %}
    // A subnormal sum is read as zero. Products of float16 are too large to make one.
    sums = select(sums, vec4u(), (sums & INF) == 0u);
  {% endif %}
  {% if operands.out.dtype == "float32" %}
    // The mode has one NaN, which the rounding to 16 bits gives anyway.
    sums = select(sums, NAN, (sums & ~SIGN) > INF);
  {% endif %}
    finish(task, row, col, sums, 4u);
{% endif %}
}

{% include "include/product.slang" %}
