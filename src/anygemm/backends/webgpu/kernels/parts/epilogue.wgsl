{# activation(alpha * sums + beta * c + bias), and the store. #}
{% if activation %}
// Comparisons are made on the bits, since a WGSL compiler may assume that there is no NaN.
fn at_most(y: vec4f, negative: f32) -> vec4<bool> {
    let bits = bitcast<vec4u>(y);
    return (bits >= vec4u(bitcast<u32>(abs(negative)) | 0x80000000u)) & (bits <= vec4u(0xff800000u));
}

fn activate(y: vec4f) -> vec4f {
  {% if activation == "relu" %}
    return select(y, vec4f(), at_most(y, 0.0));
  {% elif activation == "relu6" %}
    let bits = bitcast<vec4u>(y);
    let over = (bits > vec4u(0x40c00000u)) & (bits <= vec4u(0x7f800000u));
    return select(select(y, vec4f(6.0), over), vec4f(), at_most(y, 0.0));
  {% else %}
    // The gate is open or shut long before these bounds, which keep exp from overflowing.
    let x = clamp(y, vec4f(-80.0), vec4f(80.0));
    {% if activation == "gelu" %}
    // erfc to a relative 1.2e-7 (Press et al., Numerical Recipes, 6.2).
    let z = abs(x) * 0.70710678;
    let t = 1.0 / (1.0 + 0.5 * z);
    let series = -1.26551223 + t * (1.00002368 + t * (0.37409196 + t * (0.09678418
        + t * (-0.18628806 + t * (0.27886807 + t * (-1.13520398 + t * (1.48851587
        + t * (-0.82215223 + t * 0.17087277))))))));
    let tail = 0.5 * t * exp(series - z * z);
    let gate = select(1.0 - tail, tail, x < vec4f());
    {% elif activation == "gelu_tanh" %}
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    let gate = 1.0 / (1.0 + exp(min(-1.59576912 * x * (1.0 + 0.044715 * x * x), vec4f(80.0))));
    {% else %}
    let gate = 1.0 / (1.0 + exp(-x));
    {% endif %}
    // A mask of -Inf gives 0.
    return select(y * gate, vec4f(), at_most(y, -80.0));
  {% endif %}
}

{% endif %}
// Finishes up to `width` neighbouring outputs of a row. Those outside the matrix are dropped.
fn finish(task: Task, row: u32, col: u32, sums: vec4f, width: u32) {
    if row >= p.m || col >= p.n {
        return;
    }
    let count = min(p.n - col, width);
    var y = p.alpha * sums;
{% if "c" in operands %}
    y += p.beta * c_quad(task.c + c_at(row, col), count);
{% endif %}
{% if "bias" in operands %}
    y += bias_quad(task.bias + bias_at(row, col), count);
{% endif %}
    store(task.out + out_at(row, col), {{ "activate(y)" if activation else "y" }}, count);
}
