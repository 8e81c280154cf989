{# What every kernel of attention starts with: its parameters, and which keys a row sees. #}
{% include "include/types.cuh" %}

constexpr int THREADS = {{ config.threads }}, BLOCK = {{ spec.BLOCK }}, SEGMENT = {{ spec.SEGMENT }};
// Beyond every key.
constexpr int FAR = 1 << 30;
#define KERNEL(BLOCKS) extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
#define MINUS_INF __uint_as_float(0xff800000)

using Element = {{ config.dtype }};
using Mask = {{ config.mask if config.mask not in (None, "bool") else "unsigned char" }};

// A query sees no key before `first` and none from `end` on. If it is `plain`, it sees all between,
// and the mask adds nothing to them.
struct alignas(16) Span {
    int query, first, end, plain;
};

// families/attention.py says what each of them is.
struct Parameters {
{% for field in config.signature %}
  {% if field.pointer %}
    {{ field.type }}* {{ field.name }};
  {% else %}
    alignas(8) {{ "float" if field.type == "float32" else "i64" if "_" in field.name else "int" }} {{ field.name }};
  {% endif %}
{% endfor %}
};

// A kernel may start while the one before it runs, and calls this before it touches memory.
INLINE void follow_last_kernel() {
{% if capability >= 90 %}
    asm volatile("griddepcontrol.launch_dependents;\n griddepcontrol.wait;" ::: "memory");
{% endif %}
}

// What the mask adds to a score, or -Inf if it hides the key. Only those give -Inf.
INLINE float bias(const Parameters& p, Mask x) {
{% if config.mask in (None, "bool") %}
    return x ? 0 : MINUS_INF;
{% else %}
    return widen(x) <= {{ spec.HIDING }}f ? MINUS_INF : __fmul_rz(widen(x), p.unscale);
{% endif %}
}

INLINE const Mask* mask_row(const Parameters& p, int batch, int head, int query) {
    return p.mask + batch * p.mask_batch + head * p.mask_head + query * p.mask_row;
}

// Which of the mask's matrices a head has.
INLINE i64 matrix_of(const Parameters& p, int batch, int head) {
    return batch * p.matrix_batch + head * p.matrix_head;
}

INLINE int keys_before(const Parameters& p, int query) { return p.causal ? min(p.keys, query + 1) : p.keys; }

INLINE Span span_of(const Parameters& p, int batch, int head, int query) {
{% if config.mask %}
    return p.spans[matrix_of(p, batch, head) * p.queries + query];
{% else %}
    return {query, 0, keys_before(p, query), true};
{% endif %}
}

// The number of a row of the result.
INLINE i64 row_of(const Parameters& p, int batch, int head, int query) {
    return (i64(batch) * p.queries + query) * p.heads + head;
}
