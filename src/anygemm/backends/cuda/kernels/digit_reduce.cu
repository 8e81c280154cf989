// The end of a split K in `fixed`: adds the parts' 64-bit sums into 96 bits, and rounds once.
//
// carry is [entry, part, m, low or high, n rounded up to 4], and k is the number of parts.
// Of a and b, only the peaks are read. A thread finishes four outputs.
{% include "parts/product.cuh" %}

{% include "parts/digit_sums.cuh" %}

KERNEL(1) digit_reduce(const __grid_constant__ Parameters p) {
    if (thread_index() >= p.tiles) return;
    const Task task = locate(p, thread_index());
    const i64 pitch = p.n + 3 & ~3;
    i64 low[4] = {}, high[4] = {};
    for (i64 part = 0; part < p.k; ++part) {
        const float* words = p.carry + ((task.entry * p.k + part) * p.m + task.row) * 2 * pitch + task.col;
        const auto lower = *reinterpret_cast<const Run<u32, 4>*>(words);
        const auto upper = *reinterpret_cast<const Run<int, 4>*>(words + pitch);
        UNROLL for (int j = 0; j < 4; ++j) {
            low[j] += lower[j];
            high[j] += upper[j];
        }
    }
    UNROLL for (int j = 0; j < 4; ++j) {
        const i64 top = high[j] + (low[j] >> 32), rest = u32(low[j]);
        // Of a sum that outgrows 64 bits, the low word is only needed to break a tie.
        const bool fits = top == int(top);
        finish_integer(p, task, task.row, task.col + j, fits ? top << 32 | rest : top * 2 + (rest != 0), fits ? 0 : 31);
    }
}
