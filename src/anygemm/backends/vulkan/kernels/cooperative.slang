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

fn join(inout Sums sums[1]) {}

fn leave(task: Task, row: u32, col: u32, words: array<vec4u, 1>) {
{% if arithmetic == "fused" %}
    finish(task, row, col, bitcast<vec4f>(words[0]), 4u);
{% else %}
    // A subnormal sum is read as zero, and the mode has one NaN.
    let size = words[0] & ~SIGN;
    finish(task, row, col, select(select(words[0], NAN, size > INF), vec4u(), size < 0x800000u), 4u);
{% endif %}
}

{% include "include/product.slang" %}
