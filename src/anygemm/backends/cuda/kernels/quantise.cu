{% set stage, along_k = config.stage, config.along_k %}
// Quantising for `fixed`. The passes are: clear the peaks, scan for them, write the digits. Where
// one team of threads can take whole lines, "all" does without the first and joins the others.
// This is "{{ stage }}".
//
// The {{ "rows" if along_k else "columns" }} of c are the lines, and k is their length. A team is {{ config.lanes }} threads. Each takes
// 16 values of k at a time, of {{ "the team's line" if along_k else "four of the team's 32 lines" }}, and stores 16 bytes to each plane.
{% include "include/prelude.cuh" %}

{% include "include/digits.cuh" %}

{% include "include/digit_words.cuh" %}

constexpr bool ALONG_K = {{ along_k | lower }}, WHOLE = {{ (stage == "all") | lower }};
constexpr int LANES = {{ config.lanes }}, LINES = ALONG_K ? 1 : 4;
// The threads of a team that share a line are DEPTH, and lie APART from each other.
constexpr int APART = ALONG_K ? 1 : 8, DEPTH = LANES / APART;
{% if stage != "clear" %}

// Zeros past the end of K.
INLINE void fetch(float (&x)[LINES][16], const Parameters& p, const Task& task, i64 line, i64 k) {
    const auto load = [&](bool all_exist) {
        UNROLL for (int at = 0; at < 16; at += 4 / LINES) {
            Quad four = {};
            if (all_exist || k + at < p.k) {
                four = ALONG_K ? task.c.load_padded(task.c.at(line, k + at), all_exist ? 4 : before(p.k, k + at))
                               : task.c.load(task.c.at(k + at, line), before(p.n, line));
            }
            UNROLL for (int j = 0; j < 4; ++j) (ALONG_K ? x[0][(at + j) % 16] : x[j % LINES][at]) = four[j];
        }
    };
    // With no branch between them, the loads are all in flight at once.
    k + 16 <= p.k ? load(true) : load(false);
}

INLINE void write_digits(char* to, i64 plane, const float (&x)[16], u32 peak) {
    const Scale scale(peak);
    Run<u32, 4> words[3];
    UNROLL for (int at = 0; at < 4; ++at) scale.to_digits(x + 4 * at, words[0][at], words[1][at], words[2][at]);
    UNROLL for (int digit = 0; digit < 3; ++digit) *reinterpret_cast<Run<u32, 4>*>(to + digit * plane) = words[digit];
}

INLINE u32 team_peak(u32 peak) {
    UNROLL for (int apart = APART; apart < LANES && apart < 32; apart *= 2) peak = max(peak, __shfl_xor_sync(~0u, peak, apart));
    if constexpr (LANES > 32) {
        __shared__ u32 peaks[THREADS / 32];
        if (threadIdx.x % 32 == 0) peaks[threadIdx.x / 32] = peak;
        __syncthreads();
        UNROLL for (int warp = 0; warp < LANES / 32; ++warp) peak = max(peak, peaks[warp]);
    }
    return peak;
}
{% endif %}

KERNEL(2) quantise(const __grid_constant__ Parameters p) {
    // Spare threads repeat the last tile with no lines, since all must join the shuffles.
    const i64 index = thread_index() / LANES;
    const Task task = locate(p, min(index, p.tiles - 1));
    const int lane = threadIdx.x % LANES;
    const i64 line = ALONG_K ? task.row : task.col + lane % APART * 4;
    const int count = index < p.tiles ? before(ALONG_K ? p.m : p.n, line, LINES) : 0;
    const auto header = [&](int j) { return reinterpret_cast<u32*>(task.out.first + (line + j) * p.out.row); };
{% if stage == "clear" %}
    UNROLL for (int j = 0; j < LINES; ++j) if (j < count && lane < APART) *header(j) = 0;
{% else %}
    const i64 plane = plane_bytes(p.k), start = (ALONG_K ? task.col : task.row) + lane / APART * 16;
    const i64 end = count <= 0 ? 0 : WHOLE ? plane : min(plane, start + 1);
    float x[LINES][16];
    u32 peaks[LINES] = {};
  {% if stage == "write" %}
    UNROLL for (int j = 0; j < LINES; ++j) if (j < count) peaks[j] = *header(j);
  {% else %}
    for (i64 k = start; k < end; k += 16 * DEPTH) {
        fetch(x, p, task, line, k);
        UNROLL for (int at = 0; at < 16 * LINES; ++at) {
            peaks[at / 16] = max(peaks[at / 16], __float_as_uint(x[at / 16][at % 16]) & 0x7fffffff);
        }
    }
    UNROLL for (int j = 0; j < LINES; ++j) {
        peaks[j] = team_peak(peaks[j]);
        if (j < count && lane < APART) {{ "*header(j) = peaks[j]" if stage == "all" else "atomicMax(header(j), peaks[j])" }};
    }
  {% endif %}
  {% if stage != "scan" %}
    for (i64 k = start; k < end; k += 16 * DEPTH) {
        // A short line is still in the registers, and a longer one in the cache.
        if (!WHOLE || plane > 16 * DEPTH) fetch(x, p, task, line, k);
        UNROLL for (int j = 0; j < LINES; ++j) {
            if (j < count) write_digits(reinterpret_cast<char*>(header(j)) + HEADER + k, plane, x[j], peaks[j]);
        }
    }
  {% endif %}
{% endif %}
}
