{# The end of a product in `fixed`: from an exact integer sum to an output. #}
{% include "parts/digits.cuh" %}

// Finishes one output whose sum is `sum` times two to the `power`.
INLINE void finish_integer(const Parameters& p, const Task& task, i64 row, i64 col, i64 sum, int power = 0) {
    if (row >= p.m || col >= p.n) return;
{% if operands.out.form == "wide" %}
    // K is split, so the sums are stored as they are: a row's low words, then its high words.
    u32* const words = line_of(task.out, row) + col;
    words[0] = sum;
    words[p.n + 3 & ~3] = sum >> 32;
{% else %}
    const u32 a_peak = *line_of(task.a, row), b_peak = *line_of(task.b.transposed(), col);
    // The conversion is the one rounding. The scale may be beyond a float, so it is an integer's work.
    const u32 bits = __float_as_uint(__ll2float_rn(sum));
    const int exponent = int(bits >> 23 & 255) + power - shift_of(a_peak) - shift_of(b_peak);
    const u32 size = !sum || exponent < 1 ? 0 : exponent > 254 ? 0x7f800000 : exponent << 23 | bits & 0x7fffff;
    const bool finite = max(a_peak, b_peak) < 0x7f800000;
    finish(p, task, row, col, __uint_as_float(finite ? bits & 0x80000000 | size : 0x7fc00000));
{% endif %}
}
