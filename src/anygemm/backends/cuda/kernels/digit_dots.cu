// A product in `fixed`, straight from the digits. With few rows it runs at the speed of memory.
//
// A block computes {{ tile[0] }} x {{ tile[1] }} outputs. Each team of {{ config.lanes }} threads takes {{ config.cols }} of the columns, 16 values
// of k a thread. Nine packed dot products go into five sums, one for each power of 256, which hold
// up to 32768 values of k. Rows and columns past the edge repeat the last one and are not stored.
{% include "parts/product.cuh" %}

{% include "parts/digit_sums.cuh" %}

constexpr int ROWS = TILE_M, COLS = {{ config.cols }}, LANES = {{ config.lanes }};
static_assert(LANES <= 32, "a team's sums meet by shuffles");

// 16 values of k of one line.
struct Digits {
    Run<int, 4> planes[3];

    INLINE void load(const u32* line, i64 k, i64 plane) {
        UNROLL for (int d = 0; d < 3; ++d) {
            planes[d] = *reinterpret_cast<const Run<int, 4>*>(line + HEADER + d * plane + k / 4);
        }
    }
};

KERNEL(1) digit_dots(const __grid_constant__ Parameters p) {
    const Task task = locate(p, blockIdx.x);
    const int lane = threadIdx.x % LANES;
    const i64 col = task.col + threadIdx.x / LANES * COLS, plane = plane_words(p.k);
    const u32 *a[ROWS], *b[COLS];
    UNROLL for (int i = 0; i < ROWS; ++i) a[i] = line_of(task.a, min(task.row + i, p.m - 1));
    UNROLL for (int j = 0; j < COLS; ++j) b[j] = line_of(task.b.transposed(), min(col + j, p.n - 1));

    int sums[ROWS * COLS][5] = {};
    for (i64 k = task.k + lane * 16; k < task.k_end; k += LANES * 16) {
        Digits x[ROWS], y[COLS];
        UNROLL for (int j = 0; j < COLS; ++j) y[j].load(b[j], k, plane);
        UNROLL for (int i = 0; i < ROWS; ++i) x[i].load(a[i], k, plane);
        UNROLL for (int at = 0; at < ROWS * COLS; ++at) {
            UNROLL for (int pair = 0; pair < 9; ++pair) {
                const auto &u = x[at / COLS].planes[pair / 3], &v = y[at % COLS].planes[pair % 3];
                int& sum = sums[at][pair / 3 + pair % 3];
                UNROLL for (int word = 0; word < 4; ++word) sum = __dp4a(u[word], v[word], sum);
            }
        }
    }

    UNROLL for (int at = 0; at < ROWS * COLS; ++at) {
        i64 sum = 0;
        UNROLL for (int power = 4; power >= 0; --power) sum = sum * 256 + sums[at][power];
        UNROLL for (int apart = LANES / 2; apart; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
        if (lane == at % LANES) finish_integer(p, task, task.row + at / COLS, col + at % COLS, sum);
    }
}
