{# activation(alpha * sums + beta * c + bias), and the store. #}
{% if activation %}
// Comparisons are made on the bits, since a WGSL compiler may assume that there is no NaN.
fn between(bits: vec4u, low: u32, high: u32) -> vec4<bool> {
    return bits - low <= vec4u(high - low);
}

fn activate(bits: vec4u) -> vec4u {
  {% if activation in ("relu", "relu6") %}
    let positive = select(bits, vec4u(), between(bits, 0x80000000u, 0xff800000u));
    return {{ "positive" if activation == "relu" else "select(positive, vec4u(0x40c00000u), between(bits, 0x40c00000u, 0x7f800000u))" }};
  {% else %}
    let y = bitcast<vec4f>(bits);
    // The gate is open or shut long before these bounds, which keep exp from overflowing.
    let x = clamp(y, vec4f(-80.0), vec4f(80.0));
    {% if activation == "gelu" %}
    // By erfc, to a relative 1.2e-7.
    let z = abs(x) * 0.70710678;
    let t = 1.0 / (1.0 + 0.5 * z);
    var series = vec4f({{ erfc[-1] }});
      {% for term in erfc[-2::-1] %}
    series = {{ term }} + t * series;
      {% endfor %}
    let tail = 0.5 * t * exp(series - z * z);
    let gate = select(1.0 - tail, tail, x < vec4f());
    {% elif activation == "gelu_tanh" %}
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    let gate = 1.0 / (1.0 + exp(min(-1.59576912 * x * (1.0 + 0.044715 * x * x), vec4f(80.0))));
    {% else %}
    let gate = 1.0 / (1.0 + exp(-x));
    {% endif %}
    // From -80 down to a mask of -Inf, the answer is 0.
    return select(bitcast<vec4u>(y * gate), vec4u(), between(bits, 0xc2a00000u, 0xff800000u));
  {% endif %}
}

{% endif %}
{% if sieve %}
{% include "include/sieve.wgsl" %}
{% endif %}
{% set sums = "vec4u" if arithmetic == "integer" else "vec4f" %}
// Finishes `count` neighbouring outputs of a row, which must lie inside the matrix.
fn complete(task: Task, row: u32, col: u32, sums: {{ sums }}, count: u32) {
{# A vector load takes the whole aligned quad, of which a lone output may be any lane. #}
{% macro term(role) -%}
  {% set quad = "%s_quad(task.%s + %s_at(row, col), count)" % (role, role, role) %}
  {{- "vec4u(%s[col %% 4u])" % quad if singly is defined and singly and operands[role].vector else quad }}
{%- endmacro %}
{% set c, bias = term("c") if "c" in operands else "", term("bias") if "bias" in operands else "" %}
{% if scales and arithmetic == "fused" %}
    let y = bitcast<vec4u>(sums * bitcast<vec4f>({{ c }}) * bitcast<vec4f>({{ bias }}));
{% elif scales %}
    let y = exact_mul(exact_mul(bitcast<vec4u>(sums), {{ c }}), {{ bias }});
{% elif arithmetic == "fused" %}
    var total = bitcast<f32>(p.alpha) * sums;
  {% if "c" in operands %}
    total += bitcast<f32>(p.beta) * bitcast<vec4f>({{ c }});
  {% endif %}
  {% if "bias" in operands %}
    total += bitcast<vec4f>({{ bias }});
  {% endif %}
    let y = bitcast<vec4u>(total);
{% else %}
    // The guard says nothing of these steps, so they are always made with integers.
    var y = bitcast<vec4u>(sums);
    if p.alpha != 0x3f800000u {
        y = exact_mul(vec4u(p.alpha), y);
    }
  {% if "c" in operands %}
    y = exact_add(y, exact_mul(vec4u(p.beta), {{ c }}));
  {% endif %}
  {% if "bias" in operands %}
    y = exact_add(y, {{ bias }});
  {% endif %}
    y = select(y, vec4u(), y == vec4u(0x80000000u));
{% endif %}
{% if sieve %}
    if !mark(task.out + out_at(row, col), row, bitcast<vec4f>({{ "activate(y)" if activation else "y" }}), count) {
        return;
    }
{% endif %}
    store(task.out + out_at(row, col), {{ "activate(y)" if activation else "y" }}, count);
}

// The same for up to `width` of them. Those outside the matrix are dropped.
fn finish(task: Task, row: u32, col: u32, sums: {{ sums }}, width: u32) {
    if row >= p.m || col >= p.n {
        return;
    }
    complete(task, row, col, sums, min(p.n - col, width));
}
