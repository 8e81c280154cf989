{# Loads and stores of one operand in its own type, four elements at a time.

   Values travel as the bits of a float32, since WGSL makes no promise about a NaN in an f32.
   Buffers are bound as 32-bit words, so 16-bit types need no `shader-f16`. A vector load may
   reach up to three elements past a row's end; buffers are padded, and callers drop those. #}

{% macro word(x) -%}
{{ "u32" if not x.vector else "vec4u" if x.dtype == "float32" else "vec2u" }}
{%- endmacro %}

{% macro widen_float16() %}
fn widen_float16(pair: u32) -> vec2u {
{% if arithmetic == "fused" or converts_halves | default(false) %}
    return bitcast<vec2u>(unpack2x16float(pair));
{% else %}
    // The built-in function is allowed to lose subnormals, Inf and NaN.
    let halves = vec2u(pair, pair >> 16u);
    let size = halves & vec2u(0x7fffu);
    let normal = size * 0x2000u + select(vec2u(0x38000000u), vec2u(0x70000000u), size >= vec2u(0x7c00u));
    let subnormal = bitcast<vec2u>(vec2f(size) * 0x1p-24f);
    return ((halves & vec2u(0x8000u)) * 0x10000u) | select(normal, subnormal, size < vec2u(0x400u));
{% endif %}
}
{% endmacro %}

{% macro position(name, x) %}
fn {{ name }}_at(row: u32, col: u32) -> u32 {
{% set down, across = x.format.block %}
{% if across > 1 %}
    return row / {{ down }}u * p.{{ name }}_row + col / {{ across }}u * p.{{ name }}_col + row % {{ down }}u * {{ across }}u + col % {{ across }}u;
{% elif x.vector and x.by_rows %}
    return row * p.{{ name }}_row + col;
{% elif x.vector %}
    return row + col * p.{{ name }}_col;
{% else %}
    return row * p.{{ name }}_row + col * p.{{ name }}_col;
{% endif %}
}
{% endmacro %}

{% macro reader(name, x) %}
{% set shares_out = name == "c" and in_place %}
{% set buffer = "out" if shares_out else name %}
{% if not shares_out %}
@group(0) @binding({{ bindings[name] }}) var<storage, read> {{ name }}: array<{{ word(x) }}>;

{% endif %}
// Loading and widening are separate, so that a prefetch does not wait for its data.
fn {{ name }}_load(at: u32) -> {{ word(x) }} {
{% if x.vector %}
    return {{ buffer }}[at / 4u];
{% elif x.dtype == "float32" %}
    return {{ buffer }}[at];
{% elif shares_out %}
    return atomicLoad(&out[at / 2u]) >> (at % 2u * 16u);
{% else %}
    return {{ buffer }}[at / 2u] >> (at % 2u * 16u);
{% endif %}
}

fn {{ name }}_widen(raw: {{ word(x) }}) -> {{ "vec4u" if x.vector else "u32" }} {
{% if x.dtype == "float32" %}
    return raw;
{% elif x.dtype == "float16" %}
    return {{ "vec4u(widen_float16(raw.x), widen_float16(raw.y))" if x.vector else "widen_float16(raw).x" }};
{% elif x.vector %}
    return vec4u(raw.x << 16u, raw.x & 0xffff0000u, raw.y << 16u, raw.y & 0xffff0000u);
{% else %}
    return raw << 16u;
{% endif %}
}

// Four neighbours in a {{ "row" if x.by_rows else "column" }}, of which only the first `count` need exist.
fn {{ name }}_quad(at: u32, count: u32) -> vec4u {
{% if x.vector %}
    return {{ name }}_widen({{ name }}_load(at));
{% else %}
    let each = at + min(vec4u(0u, 1u, 2u, 3u), vec4u(count - 1u)) * p.{{ name }}_{{ "col" if x.by_rows else "row" }};
    return vec4u(
    {% for lane in "xyzw" %}
        {{ name }}_widen({{ name }}_load(each.{{ lane }})),
    {% endfor %}
    );
{% endif %}
}
{% endmacro %}

{% macro writer(x) %}
{% set shared_words = (x.dtype != "float32" or x.format.name == "digits") and not x.vector %}
@group(0) @binding({{ bindings.out }}) var<storage, read_write> out: array<{{ "atomic<u32>" if shared_words else word(x) }}>;

{% set by_device = x.dtype == "float16" and converts_halves | default(false) %}
{% if x.dtype in ("float16", "bfloat16") and not by_device %}
// Rounds to nearest even with integers: WGSL leaves the rounding of its own conversion open.
{% endif %}
fn narrow(bits: vec4u) -> vec4u {
{% if x.dtype == "float32" %}
    return bits;
{% elif x.dtype == "uint16" %}
    return bits >> vec4u(16u);
{% else %}
    let one = vec4u(1u);
    let size = bits & vec4u(0x7fffffffu);
    let nan = size > vec4u(0x7f800000u);
  {% if x.dtype == "bfloat16" %}
    let rounded = (bits + 0x7fffu + ((bits >> vec4u(16u)) & one)) >> vec4u(16u);
    return select(rounded, vec4u(0x7fc0u), nan);
  {% elif by_device %}
    let wide = bitcast<vec4f>(bits);
    return select(vec4u({% for lane in "xyzw" %}pack2x16float(vec2f(wide.{{ lane }}, 0.0)){{ "" if loop.last else ", " }}{% endfor %}), vec4u(0x7e00u), nan);
  {% else %}
    let subnormal = size < vec4u(0x38800000u);
    let digits = select(size - 0x38000000u, (size & vec4u(0x7fffffu)) | vec4u(0x800000u), subnormal);
    let shift = select(vec4u(13u), min(126u - (size >> vec4u(23u)), vec4u(25u)), subnormal);
    let rounded = (digits + (one << (shift - 1u)) - 1u + ((digits >> shift) & one)) >> shift;
    let sign = (bits >> vec4u(16u)) & vec4u(0x8000u);
    return select(sign | min(rounded, vec4u(0x7c00u)), vec4u(0x7e00u), nan);
  {% endif %}
{% endif %}
}

{% if shared_words %}
// The other half of the word belongs to another thread, or lies outside the view.
fn store_half(at: u32, bits: u32) {
    let shift = at % 2u * 16u;
    atomicAnd(&out[at / 2u], 0xffff0000u >> shift);
    atomicOr(&out[at / 2u], bits << shift);
}

{% endif %}
// Stores the first `count` of four neighbours in a row.
fn store(at: u32, values: vec4u, count: u32) {
{% if x.format.name == "quads" %}
    // The output is [N/4, M, 4], with zeros in the lanes past N.
    let bits = narrow(keep(values, count));
{% else %}
    let bits = narrow(values);
{% endif %}
{% if x.vector %}
    out[at / 4u] = {{ "bits" if x.dtype == "float32" else "bits.xz | (bits.yw << vec2u(16u))" }};
{% else %}
  {% for lane in "xyzw" %}
    {% set place = "at + %du * p.out_col" % loop.index0 %}
    if count > {{ loop.index0 }}u { {{ "store_half(%s, bits.%s)" % (place, lane) if shared_words else "out[%s] = bits.%s" % (place, lane) }}; }
  {% endfor %}
{% endif %}
}
{% endmacro %}
