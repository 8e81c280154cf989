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

fn quotient(x: u32, divisor: u32) -> u32 {
{% if few_tasks is defined and few_tasks %}
    // This is exact below 2^20, in a quarter of the code.
    return u32((f32(x) + 0.5) / f32(divisor));
{% else %}
    return x / divisor;
{% endif %}
}

fn locate(index: u32) -> Task {
{% for name, size, tile in ("down", "p.m", "TILE_M"), ("across", "p.n", "TILE_N") %}
  {% set block = operands.out.format.block[loop.index0] %}
    let {{ name }} = ({{ size if block == 1 else "(%s + %du) / %du * %du" % (size, block - 1, block, block) }} + {{ tile }} - 1u) / {{ tile }};
{% endfor %}
    // A workgroup can load nothing until this is done, so divisions are left out where they can be.
    var tile = index;
    var entry = 0u;
    var split = 0u;
    var outer = 0u;
    if index >= down * across {
        let layer = quotient(index, down * across);
        tile -= layer * down * across;
        entry = quotient(layer, p.splits);
        split = layer - entry * p.splits;
        outer = quotient(entry, p.inner);
    }
    let inner = entry - outer * p.inner;

    var task: Task;
    task.row = 0u;
    task.col = tile * TILE_N;
    if down > 1u {
{% if config.tiles_per_group == 1 %}
        // Tiles run down bands of {{ "eight" if band == 8 else band }}, so that those in flight share their operands in the cache.
        let top = quotient(tile, {{ band }}u * across) * {{ band }}u;
        let height = min(down - top, {{ band }}u);
        let column = quotient(tile - top * across, height);
        task.row = (top + tile - top * across - column * height) * TILE_M;
        task.col = column * TILE_N;
{% else %}
        let row = quotient(tile, across);
        task.row = row * TILE_M;
        task.col = (tile - row * across) * TILE_N;
{% endif %}
    }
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
