{# The loader of the quantised operand `role`, from its `encoding`. gpu/groups.py says how it lies. #}
{% set scaling, scales = encoding.scaling, encoding.scales %}
{% set has_least = scaling in ("halves", "sixes") %}
// The weight is {{ encoding.name }}. A block has DEPTH values of k, in parts of 16, and 16 blocks of
// neighbouring columns are interleaved in a group. Each lane of a vector is one of four columns.
const DEPTH = {{ encoding.depth }}u;
@group(0) @binding({{ bindings[role] }}) var<storage, read> {{ role }}: array<vec4u>;

// Strides count blocks. `col` must be a multiple of four.
fn {{ role }}_at(k: u32, col: u32) -> u32 {
    return k / DEPTH * p.{{ role }}_row + col / 16u * p.{{ role }}_col + col % 16u;
}

// Where in a part the code in a byte of a quarter belongs.
fn k_of(quarter: u32, byte: u32) -> u32 {
    return 2u * quarter + byte % 2u * 8u + byte / 2u;
}

// The word that starts at that byte of a block.
fn word_of(at: u32, start: u32) -> vec4u {
    return {{ role }}[at / 16u * {{ encoding.nbytes }}u + at % 16u / 4u + start];
}

// Four codes, each in the low bits of a byte{{ ", and other bits above them" if encoding.bits == 4 }}.
fn codes_of(at: u32, part: u32, quarter: u32) -> vec4u {
{% for plane in encoding.planes %}
  {% set name, parts = ("low", "high")[loop.index0], plane.run // 16 %}
  {% if parts %}
    let {{ name }}_start = {{ plane.start }}u + part / {{ parts * 8 // plane.bits }}u * {{ plane.run }}u + part % {{ parts }}u * 16u;
    let {{ name }} = word_of(at, {{ name }}_start + 4u * quarter) >> vec4u(part / {{ parts }}u * {{ plane.bits }}u % 8u);
  {% else %}
    // The product spreads bits 0, 8, 1 and 9 over the bytes.
    let high = ((word_of(at, {{ plane.start }}u) >> vec4u(16u * part + 2u * quarter)) & vec4u(0x303u)) * 0x8001u;
  {% endif %}
{% endfor %}
{% if encoding.planes | length == 2 %}
    return (low & vec4u(0x0f0f0f0fu)) | ((high << vec4u(4u)) & vec4u({{ "%#x" % ((2 ** encoding.bits - 16) * 0x01010101) }}u));
{% else %}
    return low{{ " ^ vec4u(0x80808080u)" if encoding.bits == 8 }};
{% endif %}
}

{% if scaling != "power" %}
// The low halves, as the bits of float32 values. The built-in function may lose subnormals.
fn widen_scales(halves: vec4u) -> vec4u {
    let size = halves & vec4u(0x7fffu);
    let normal = size * 0x2000u + select(vec4u(0x38000000u), vec4u(0x70000000u), size >= vec4u(0x7c00u));
    let subnormal = bitcast<vec4u>(vec4f(size) * 0x1p-24f);
    return ((halves & vec4u(0x8000u)) * 0x10000u) | select(normal, subnormal, size < vec4u(0x400u));
}

{% endif %}
{% if scaling in ("half", "bytes") %}
fn lone_scales(at: u32, start: u32) -> vec4u {
    let eight = {{ role }}[at / 16u * {{ encoding.nbytes }}u + at % 16u / 8u + start];
    let four = select(eight.xy, eight.zw, at % 8u == 4u);
    return widen_scales(vec4u(four.x, four.x >> 16u, four.y, four.y >> 16u));
}

{% endif %}
{% if scaling != "power" %}
// Each product here is exact in float32, whatever the device's rounding. But WGSL promises nothing
// of Inf and NaN, so the reproducible modes make those from the bits.
fn times(bits: vec4u, whole: vec4f) -> vec4u {
    let product = bitcast<vec4u>(bitcast<vec4f>(bits) * whole);
  {% if arithmetic == "fused" %}
    return product;
  {% else %}
    let special = select(bits ^ (bitcast<vec4u>(whole) & vec4u(0x80000000u)), vec4u(0x7fc00000u), whole == vec4f());
    return select(product, special, (bits & vec4u(0x7f800000u)) == vec4u(0x7f800000u));
  {% endif %}
}

{% endif %}
// What the codes of a part share.
struct Factors {
    // {{ "The exponent." if scaling == "power" else "The bits of float32 values." }}
    scale: vec4u,
{% if has_least %}
    least: vec4u,
{% endif %}
}

// What SPAN values of k share, from a multiple of that on.
const SPAN = {{ {"sixes": 128, "bytes": 64}.get(scaling, 32) }}u;
struct Header {
    factors: Factors,
{% if scaling in ("sixes", "bytes") %}
    // The integers that multiply those, each in a byte.
    scales: vec4u,
{% endif %}
{% if scaling == "sixes" %}
    leasts: vec4u,
{% endif %}
}

fn header_of(at: u32, part: u32) -> Header {
    var header: Header;
{% if scaling == "half" %}
    header.factors.scale = lone_scales(at, 0u);
{% elif scaling == "bytes" %}
    header.factors.scale = lone_scales(at, {{ scales + 16 }}u);
    header.scales = word_of(at, {{ scales }}u + part / 4u * 4u);
{% elif scaling == "power" %}
    let four = {{ role }}[at / 16u * {{ encoding.nbytes }}u][at % 16u / 4u];
    header.factors.scale = (vec4u(four) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u);
{% else %}
    let halves = word_of(at, 0u);
    header.factors.scale = widen_scales(halves);
    header.factors.least = widen_scales({{ "(halves >> vec4u(16u)) ^ vec4u(0x8000u)" if scaling == "sixes" else "halves >> vec4u(16u)" }});
  {% if scaling == "sixes" %}
    let late = word_of(at, 12u);
    {% for name in "scales", "leasts" %}
    let {{ name }} = word_of(at, {{ 4 * loop.index }}u);
    let late_{{ name }} = ((late >> vec4u({{ 4 * loop.index0 }}u)) & vec4u(0x0f0f0f0fu)) | (({{ name }} >> vec4u(2u)) & vec4u(0x30303030u));
    header.{{ name }} = select(late_{{ name }}, {{ name }} & vec4u(0x3f3f3f3fu), part < 8u);
    {% endfor %}
  {% endif %}
{% endif %}
    return header;
}

fn factors_in(header: Header, part: u32) -> Factors {
    var factors = header.factors;
{% if scaling == "bytes" %}
    let upper = header.scales << vec4u(24u - part % 4u * 8u);
    factors.scale = times(factors.scale, vec4f(bitcast<vec4i>(upper) >> vec4u(24u)));
{% elif scaling == "sixes" %}
  {% for name in "scale", "least" %}
    factors.{{ name }} = times(factors.{{ name }}, vec4f((header.{{ name }}s >> vec4u(part / 2u % 4u * 8u)) & vec4u(255u)));
  {% endfor %}
{% endif %}
    return factors;
}

fn factors_of(at: u32, part: u32) -> Factors {
    return factors_in(header_of(at, part), part);
}

{% if scaling == "power" %}
// The size that a code stands for.
fn magnitude(code: vec4u) -> vec4u {
    return (vec4u(0xc8643210u) >> ((code & vec4u(7u)) * 4u)) & vec4u(15u);
}
{% else %}
{% set mask, zero = 2 ** encoding.bits - 1, 128 if encoding.bits == 8 else encoding.zero %}
// The code in a byte, less its zero.
fn whole_number(codes: vec4u, byte: u32) -> vec4f {
  {% if arithmetic != "fused" %}
    return vec4f(bitcast<vec4i>((codes >> vec4u(8u * byte)) & vec4u({{ mask }}u)) - {{ zero }});
  {% else %}
    // It becomes the last digits of a power of two, where it lies.
    let shift = byte % 2u * 8u;
    let power = (150u - shift) << 23u;
    // One instruction can mask and insert, but it takes only one constant.
    let unknown_zero = p.splits >> 31u;
    let digits = ((codes >> vec4u(byte / 2u * 16u)) & vec4u({{ mask }}u << shift)) | vec4u(power + unknown_zero);
    return bitcast<vec4f>(digits) - bitcast<f32>(power | ({{ zero }}u << shift));
  {% endif %}
}
{% endif %}

// The bits that gguf.dequantize gives, but for the sign of a zero. The reproducible modes need
// softfloat.wgsl for it.
fn values_of(codes: vec4u, byte: u32, factors: Factors) -> vec4u {
  {% if scaling == "power" %}
    let code = codes >> vec4u(8u * byte);
    let size = magnitude(code);
    let normal = min(bitcast<vec4u>(vec4f(size)) + (factors.scale << vec4u(23u)) - 0x40000000u, vec4u(0x7f800000u));
    // Up to 2^-125, a float's bits are in proportion to it.
    let small = size << min(factors.scale, vec4u(4u));
    return ((code & vec4u(8u)) << vec4u(28u)) | select(normal, small << vec4u(21u), small <= vec4u(8u));
  {% elif has_least and arithmetic == "fused" %}
    return bitcast<vec4u>(fma(whole_number(codes, byte), bitcast<vec4f>(factors.scale), bitcast<vec4f>(factors.least)));
  {% elif has_least %}
    return exact_add(times(factors.scale, whole_number(codes, byte)), factors.least);
  {% else %}
    return times(factors.scale, whole_number(codes, byte));
  {% endif %}
}
