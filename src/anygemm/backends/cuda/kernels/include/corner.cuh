{# The epilogue for a thread that has many outputs. #}
// Given an `if`, the compiler moves all the work for each output behind a branch of its own, where
// it waits for its loads alone.
template <class Value>
INLINE void store_if(bool condition, u64 to, const Value& value) {
    #define STORE(TYPE, VALUES, ...) asm volatile("{ .reg .pred p;\n setp.ne.b32 p, %1, 0;\n @p st.global" TYPE " [%0], " VALUES "; }" \
                                                  :: "l"(to), "r"(int(condition)), __VA_ARGS__)
    const u32* words = reinterpret_cast<const u32*>(&value);
    if constexpr (sizeof value == 2) STORE(".b16", "%2", "h"(reinterpret_cast<const u16&>(value)));
    if constexpr (sizeof value == 4) STORE(".b32", "%2", "r"(words[0]));
    if constexpr (sizeof value == 8) STORE(".v2.b32", "{ %2, %3 }", "r"(words[0]), "r"(words[1]));
    if constexpr (sizeof value >= 16) {
        UNROLL for (int at = 0; at < sizeof value / 4; at += 4, to += 16) {
            STORE(".v4.b32", "{ %2, %3, %4, %5 }", "r"(words[at]), "r"(words[at + 1]), "r"(words[at + 2]), "r"(words[at + 3]));
        }
    }
    #undef STORE
}

{% if sieve %}
// A sieve stores too little for its addresses to matter.
struct Corner {
    const Parameters& p;
    const Task& task;
    const i64 row, col;
    const int rows = before(p.m, row, 1 << 16), cols = before(p.n, col, 1 << 16);

    INLINE Corner(const Parameters& p, const Task& task, i64 row, i64 col) : p(p), task(task), row(row), col(col) {}

    template <int N>
    INLINE void finish(int down, int across, Run<Real, N> sums) const { ::finish(p, task, row + down, col + across, sums); }
};
{% else %}
// A thread's first output. Its others lie a few rows and columns on, and take little arithmetic in 64
// bits to check or to find. With a short K, that would be most of a kernel's time.
struct Corner {
    const Parameters& p;
    const int rows, cols;
    const u64 row_bytes = p.out.offset(1, 0) * sizeof(Out::Element), col_bytes = p.out.offset(0, 1) * sizeof(Out::Element);
{% for role in ("out", "c", "bias") if role in operands %}
    {{ role | capitalize }}::Element* const {{ role }};
{% endfor %}

    INLINE Corner(const Parameters& p, const Task& task, i64 row, i64 col)
        : p(p), rows(before(p.m, row, 1 << 16)), cols(before(p.n, col, 1 << 16))
          {%- for role in ("out", "c", "bias") if role in operands %}, {{ role }}(task.{{ role }}.at(row, col)){% endfor %} {}

    // As `finish`, for the outputs that lie so far down and across from the corner.
    template <int N>
    INLINE void finish(int down, int across, Run<Real, N> sums) const {
        const bool inside = down < rows && across < cols;
        Run<Real, N> c_terms = {}, bias_terms = {};
{% for role in ("c", "bias") if role in operands %}
        if (inside) {{ role }}_terms = p.{{ role }}.load<N>({{ role }} + p.{{ role }}.offset(down, across), cols - across);
{% endfor %}
        UNROLL for (int j = 0; j < N; ++j) sums[j] = combine(p, sums[j], c_terms[j], bias_terms[j]);
        Run<Out::Element, N> y;
        UNROLL for (int j = 0; j < N; ++j) narrow(y[j], sums[j]);
        const u64 to = u64(out) + u32(down) * row_bytes + u32(across) * col_bytes;
        if constexpr (Out::vector && N == 4) {
{% if operands.out.dtype in ptx_types %}
            store_if(inside, to, Run<u32, 2>{narrow_pair<Out::Element>(sums[0], sums[1]), narrow_pair<Out::Element>(sums[2], sums[3])});
{% else %}
            store_if(inside, to, y);
{% endif %}
        } else {
            UNROLL for (int j = 0; j < N; ++j) store_if(inside && across + j < cols, to + j * col_bytes, y[j]);
        }
    }
};
{% endif %}

// How far to unroll a loop over outputs. A long epilogue would swamp the code.
constexpr int UNROLLED = {{ 4 if activation in ("gelu", "gelu_tanh", "silu") else 32 }};
