{# activation(alpha * sums + beta * c + bias), and the store. #}
{% if activation in ("gelu", "gelu_tanh", "silu") %}
  {% if real == "float64" %}
INLINE double logistic(double x) { return 1 / (1 + exp(-x)); }
INLINE double normal_cdf(double x) { return normcdf(x); }
  {% else %}
// The hardware's own functions, good to two units in the last place, at one instruction each.
INLINE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float exponential(float x) {
    x *= 1.44269504f;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float logistic(float x) { return reciprocal(1 + exponential(-x)); }

// By erfc, to a relative 1.2e-7.
INLINE float normal_cdf(float x) {
    const float z = fabsf(x) * 0.70710678f, t = reciprocal(1 + 0.5f * z);
    float series = {{ erfc[-1] }}f;
    {% for term in erfc[-2::-1] %}
    series = {{ term }}f + t * series;
    {% endfor %}
    const float tail = 0.5f * t * exponential(series - z * z);
    return x < 0 ? tail : 1 - tail;
}
  {% endif %}

{% endif %}
INLINE Real activate(Real y) {
{% if activation == "relu" %}
    return y <= 0 ? 0 : y;
{% elif activation == "relu6" %}
    return y <= 0 ? 0 : y > 6 ? 6 : y;
{% elif activation %}
  {% if activation == "gelu" %}
    const Real gate = normal_cdf(y);
  {% elif activation == "gelu_tanh" %}
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    const Real gate = logistic(Real(1.5957691216057308) * y * (1 + Real(0.044715) * y * y));
  {% else %}
    const Real gate = logistic(y);
  {% endif %}
    // A mask of -Inf gives 0, where the product would be NaN.
    return gate == 0 ? 0 : y * gate;
{% else %}
    return y;
{% endif %}
}

// One output, from its sum and those of the other terms that the product has.
INLINE Real combine(const Parameters& p, Real sum, Real c, Real bias) {
{% if scales %}
    Real y = multiply(multiply(sum, c), bias);
{% else %}
    Real y = multiply(p.alpha, sum);
  {% if "c" in operands %}
    y = multiply_add(p.beta, c, y);
  {% endif %}
  {% if "bias" in operands %}
    y = add(y, bias);
  {% endif %}
{% endif %}
{% if arithmetic == "fused" %}
    return activate(y);
{% elif "16" in operands.out.dtype %}
    // There is one zero. The one NaN comes with the rounding.
    return activate(add(y, 0));
{% else %}
    // There is one zero and one NaN.
    return y != y ? __uint_as_float(0x7fc00000) : activate(add(y, 0));
{% endif %}
}

{% if sieve %}
{% include "include/sieve.cuh" %}

{% endif %}
// Finishes N neighbouring outputs of a row. Those outside the matrix are dropped.
template <int N>
INLINE void finish(const Parameters& p, const Task& task, i64 row, i64 col, Run<Real, N> sums) {
    if (row >= p.m || col >= p.n) return;
    const int count = before(p.n, col, N);
{% for role in ("c", "bias") %}
    const Run<Real, N> {{ role }} = {{ "task.%s.load<N>(task.%s.at(row, col), count)" % (role, role) if role in operands else "{}" }};
{% endfor %}
    UNROLL for (int j = 0; j < N; ++j) sums[j] = combine(p, sums[j], c[j], bias[j]);
{% if sieve %}
    if (!mark(p, row, col, sums, count)) return;
{% endif %}
    task.out.store(task.out.at(row, col), sums, count);
}

INLINE void finish(const Parameters& p, const Task& task, i64 row, i64 col, Real sum) {
    finish(p, task, row, col, Run<Real, 1>{sum});
}

{% include "include/corner.cuh" %}
