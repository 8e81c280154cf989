{# Rounding to 16 bits. The portable way to float16 takes longer than a short K's products. #}
{% if operands.out.dtype == "float16" or (quantised and dtype == "float16") %}
// Asks that float16 be rounded to nearest even, with subnormals.
fn keep_halves() {
    spirv_asm {
        OpExtension "SPV_KHR_float_controls";
        OpCapability RoundingModeRTE;
        OpExecutionMode __entryPoint RoundingModeRTE 16;
  {% if config.unit.subnormals %}
        OpCapability DenormPreserve;
        OpExecutionMode __entryPoint DenormPreserve 16;
  {% endif %}
    };
}

fn halves_of(bits: vec4u) -> vec2u {
    keep_halves();
    let values = bitcast<vec4f>(bits);
    return vec2u(bitcast<u32>(half2(values.xy)), bitcast<u32>(half2(values.zw)));
}

{% endif %}
{% if quantised %}
// Four of a weight's values in a's type.
fn rounded(bits: vec4u) -> vec2u {
  {% if dtype == "float16" %}
    return halves_of(bits);
  {% else %}
    let nearest = select(bits + 0x7fffu + ((bits >> 16u) & 1u), vec4u(0x7fc00000u), bits * 2u > 0xff000000u);
    return (nearest.xz >> 16u) | (nearest.yw & 0xffff0000u);
  {% endif %}
}

{% endif %}
{% if operands.out.dtype == "float16" %}
fn store_halves(at: u32, values: vec4u, count: u32) {
    var pairs = halves_of(values);
  {% if arithmetic != "fused" %}
    // The mode has one NaN.
    let nan = values * 2u > 0xff000000u;
    if any(nan) {
        let bits = narrow(values);
        pairs = bits.xz | (bits.yw << 16u);
    }
  {% endif %}
  {% if operands.out.vector %}
    out[at / 4u] = pairs;
  {% else %}
    if count < 4u || p.out_col != 1u {
        store(at, values, count);
    } else if at % 2u == 0u {
        atomicStore(&out[at / 2u], pairs.x);
        atomicStore(&out[at / 2u + 1u], pairs.y);
    } else {
        store_half(at, pairs.x & 0xffffu);
        atomicStore(&out[at / 2u + 1u], (pairs.x >> 16u) | (pairs.y << 16u));
        store_half(at + 3u, pairs.y >> 16u);
    }
  {% endif %}
}
#define store store_halves

{% endif %}
