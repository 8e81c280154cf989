{# What a kernel that walks over matrices starts with: its operands, and the place of its tile. #}
{% import "include/access.wgsl" as access with context %}
// Offsets and strides count elements. Element (i, j) of x, in batch entry (e, f), lies at
// x_offset + e * x_outer + f * x_inner + i * x_row + j * x_col, where f < inner.
// K is cut into `splits` parts of `part` values. `tiles` counts over all parts and entries.
// alpha and beta are the bits of float32 values.
{% include "include/launch.wgsl" %}
const TILE_M = {{ config.tile[0] }}u;
const TILE_N = {{ config.tile[1] }}u;

// One tile's work: its first output, its range of k, and where its matrices start.
struct Task {
    row: u32,
    col: u32,
    k: u32,
    k_end: u32,
    entry: u32,
{% for role in operands %}
    {{ role }}: u32,
{% endfor %}
}

fn locate(index: u32) -> Task {
{% for name, size, tile in ("down", "p.m", "TILE_M"), ("across", "p.n", "TILE_N") %}
  {% set block = operands.out.format.block[loop.index0] %}
    let {{ name }} = ({{ size if block == 1 else "(%s + %du) / %du * %du" % (size, block - 1, block, block) }} + {{ tile }} - 1u) / {{ tile }};
{% endfor %}
    let layer = index / (down * across);
    let tile = index - layer * down * across;
    let entry = layer / p.splits;
    let split = layer - entry * p.splits;
    let outer = entry / p.inner;
    let inner = entry - outer * p.inner;

    var task: Task;
{% if config.tiles_per_group == 1 %}
    // Tiles run down bands of eight, so that those in flight share their operands in the cache.
    let top = tile / (8u * across) * 8u;
    let height = min(down - top, 8u);
    task.row = (top + (tile - top * across) % height) * TILE_M;
    task.col = (tile - top * across) / height * TILE_N;
{% else %}
    task.row = tile / across * TILE_M;
    task.col = tile % across * TILE_N;
{% endif %}
    task.entry = entry;
    task.k = split * p.part;
    task.k_end = min(task.k + p.part, p.k);
{% for role in operands if role != "bias" %}
    task.{{ role }} = p.{{ role }}_offset + outer * p.{{ role }}_outer + inner * p.{{ role }}_inner;
{% endfor %}
{% if "bias" in operands %}
    task.bias = p.bias_offset;
{% endif %}
    task.out += split * p.m * p.out_row;
    return task;
}

// The first `count` values, then zeros. Both factors need it: zero times a stray NaN is not zero.
fn keep(values: vec4u, count: u32) -> vec4u {
    return select(vec4u(), values, vec4u(0u, 1u, 2u, 3u) < vec4u(count));
}
{% if operands.values() | selectattr("dtype", "eq", "float16") | list %}

{{ access.widen_float16() }}
{%- endif %}
{% for role, x in operands.items() %}

  {% if x.format.encoding %}
    {% set encoding = x.format.encoding %}
    {% include "include/quantised.wgsl" %}
  {% else %}
{{ access.position(role, x) }}
{{ access.writer(x) if role == "out" else access.reader(role, x) }}
  {%- endif %}
{% endfor %}
