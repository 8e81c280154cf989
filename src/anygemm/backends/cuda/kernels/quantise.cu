// Quantising for `fixed`, in three passes: clear the peaks, scan for them, write the digits.
// This is the pass "{{ config.stage }}".
//
// The {{ "rows" if config.along_k else "columns" }} of c are the lines, and `part` is their length. A thread takes 16 values of k
// of {{ "one line" if config.along_k else "four lines" }}.
{% include "parts/prelude.cuh" %}

{% include "parts/arithmetic.cuh" %}

{% include "parts/digits.cuh" %}

constexpr bool ALONG_K = {{ config.along_k | lower }};
constexpr int LINES = ALONG_K ? 1 : 4;

// A value as three balanced digits in the low bytes. A line with Inf or NaN gets nonsense.
INLINE u32 digits_of(float x, int shift) {
    // The scale may be beyond a float, so it comes in halves. What underflows would round to 0.
    const auto power = [](int exponent) { return __uint_as_float(127 + exponent << 23); };
    const int whole = __float2int_rn(multiply(multiply(x, power(shift / 2)), power(shift - shift / 2)));
    // Adding 128 to each digit makes them plain bytes, and the xor takes it off again.
    return u32(whole) + 0x808080 ^ 0x808080;
}

KERNEL(1) quantise(const __grid_constant__ Parameters p) {
    if (thread_index() >= p.tiles) return;
    const Task task = locate(p, thread_index());
    const i64 first = ALONG_K ? task.row : task.col, k = ALONG_K ? task.col : task.row;
    const int count = before(ALONG_K ? p.m : p.n, first, LINES);

    float x[LINES][16] = {};
{% if config.stage != "clear" %}
    UNROLL for (int at = 0; at < 16; at += ALONG_K ? 4 : 1) {
        if (k + at >= p.part) break;
        const Quad values = ALONG_K ? task.c.load_padded(task.c.at(first, k + at), before(p.part, k + at))
                                    : task.c.load(task.c.at(k + at, first), count);
        UNROLL for (int j = 0; j < 4; ++j) x[ALONG_K ? 0 : j][ALONG_K ? at + j : at] = values[j];
    }
{% endif %}

    UNROLL for (int i = 0; i < LINES; ++i) {
        if (i >= count) break;
        u32* const line = line_of(task.out, first + i);
{% if config.stage == "clear" %}
        *line = 0;
{% elif config.stage == "scan" %}
        u32 peak = 0;
        UNROLL for (int at = 0; at < 16; ++at) peak = max(peak, __float_as_uint(x[i][at]) & 0x7fffffff);
        // Most threads have nothing to add, and a load is much cheaper than a contested update.
        if (peak > *static_cast<volatile u32*>(line)) atomicMax(line, peak);
{% else %}
        const int shift = shift_of(*line);
        Run<u32, 4> planes[3] = {};
        UNROLL for (int at = 0; at < 16; ++at) {
            const u32 digits = digits_of(x[i][at], shift);
            UNROLL for (int d = 0; d < 3; ++d) planes[d][at / 4] |= (digits >> 8 * d & 255) << at % 4 * 8;
        }
        UNROLL for (int d = 0; d < 3; ++d) {
            *reinterpret_cast<Run<u32, 4>*>(line + HEADER + d * plane_words(p.part) + k / 4) = planes[d];
        }
{% endif %}
    }
}
