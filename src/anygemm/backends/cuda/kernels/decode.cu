// Few rows of any type times a quantised weight, which is decoded in registers.
//
// A block computes {{ tile[0] }} x {{ tile[1] }} outputs. A thread takes {{ config.cols }} of the columns, and one in every {{ config.depth }} of their
// spans, in order. Where several threads share K, their sums meet in shared memory.
//
// Rows and columns past the edge repeat the last one and are not stored. Any strides of a work.
{% include "include/product.cuh" %}

constexpr int COLS = {{ config.cols }}, WIDTH = {{ config.width }}, SHARERS = {{ config.depth }};
// The spans that a thread asks for before it uses the first.
constexpr int BLOCKS = ({{ config.span }} + SPAN - 1) / SPAN;

INLINE float as_in_contract(float value) {
{% if arithmetic == "fused" %}
    return value;
{% else %}
    A::Element rounded;
    narrow(rounded, value);
    return widen(rounded);
{% endif %}
}

KERNEL(1) decode(const __grid_constant__ Parameters p) {
    const Task task = locate(p, blockIdx.x);
    const i64 col = task.col + threadIdx.x % WIDTH * COLS;
    const A::Element* a[TILE_M];
    UNROLL for (int i = 0; i < TILE_M; ++i) a[i] = task.a.at(min(task.row + i, p.m - 1), 0);

    Run<float, COLS> sums[TILE_M] = {};
    const auto fetch = [&](Quarter<COLS, SPAN> (&block)[4], i64 k) {
        const Slot at = task.b.at(k, min(col, p.n - 1 & -COLS));
        UNROLL for (int quarter = 0; quarter < 4; ++quarter) block[quarter].fetch(at, quarter, k);
    };
    const auto accumulate = [&](const Quarter<COLS, SPAN> (&block)[4], i64 first) {
        UNROLL for (int k = 0; k < SPAN; k += 4) {
            Quad x[TILE_M];
            UNROLL for (int i = 0; i < TILE_M; ++i) x[i] = task.a.load(a[i] + task.a.offset(0, first) + task.a.offset(0, k));
            UNROLL for (int at = 0; at < 4; ++at) {
                UNROLL for (int j = 0; j < COLS; ++j) {
                    const float y = as_in_contract(block[(k + at) % 8 / 2].value(j, k / 16, at % 2 * 2 + k % 16 / 8));
                    UNROLL for (int i = 0; i < TILE_M; ++i) sums[i][j] = multiply_add(x[i][at], y, sums[i][j]);
                }
            }
        }
    };
    constexpr int STRIDE = SHARERS * SPAN;
    Quarter<COLS, SPAN> blocks[BLOCKS][4];
    i64 k = task.k + threadIdx.x / WIDTH * SPAN;
    _Pragma("unroll 1") for (; k + (BLOCKS - 1) * STRIDE < task.k_end; k += BLOCKS * STRIDE) {
        UNROLL for (int u = 0; u < BLOCKS; ++u) fetch(blocks[u], k + u * STRIDE);
        UNROLL for (int u = 0; u < BLOCKS; ++u) accumulate(blocks[u], k + u * STRIDE);
    }
    _Pragma("unroll 1") for (; BLOCKS > 1 && k < task.k_end; k += STRIDE) {
        fetch(blocks[0], k);
        accumulate(blocks[0], k);
    }

    if constexpr (SHARERS == 1) {
        UNROLL for (int i = 0; i < TILE_M; ++i) finish(p, task, task.row + i, col, sums[i]);
    } else {
        __shared__ Run<float, COLS> parts[TILE_M][THREADS];
        UNROLL for (int i = 0; i < TILE_M; ++i) parts[i][threadIdx.x] = sums[i];
        __syncthreads();
        for (int at = threadIdx.x; at < TILE_M * TILE_N; at += THREADS) {
            const int i = at / TILE_N, j = at % TILE_N;
            float sum = 0;
            UNROLL for (int level = 0; level < SHARERS; ++level) sum += parts[i][level * WIDTH + j / COLS][j % COLS];
            finish(p, task, task.row + i, task.col + j, sum);
        }
    }
}
