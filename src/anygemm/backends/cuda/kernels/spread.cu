// A small product, whose time is that of one thread's instructions and of a load or two. So the
// code is short, and the terms are spread over as many threads as can take them.
//
// A team of {{ config.lanes }} threads shares K for {{ tile[0] }} x 1 outputs. A block has {{ config.width }} teams, which follow each other
// across the batch. A team's sums meet in shared memory, four at a time.
//
// There are at most 2^20 tiles. Any strides work.
{% include "include/product.cuh" %}

constexpr int ROWS = TILE_M, LANES = {{ config.lanes }}, WIDTH = {{ config.width }}, LOADS = {{ config.unroll }};
// Neighbouring threads read neighbouring values, so this parts the threads of a team.
constexpr int APART = B::by_rows ? WIDTH : 1;

KERNEL(1) spread(const __grid_constant__ Parameters p) {
    const int lane = threadIdx.x / APART % LANES;
    // Spare threads repeat the last tile, since all must reach the barriers.
    const u32 index = blockIdx.x * WIDTH + (B::by_rows ? threadIdx.x % WIDTH : threadIdx.x / LANES);
    const Task task = locate(p, min(index, u32(p.tiles) - 1));
    const Corner corner(p, task, task.row, task.col);
    const A::Element* a = task.a.at(task.row, task.k + lane);
    const B::Element* b = task.b.at(task.k + lane, task.col);

    Real sums[ROWS] = {};
    _Pragma("unroll 1") for (int left = task.k_end - task.k - lane; left > 0; left -= LOADS * LANES) {
        // All loads are asked for before the first is used.
        A::Element x[LOADS][ROWS] = {};
        B::Element y[LOADS] = {};
        UNROLL for (int u = 0; u < LOADS; ++u, a += p.a.col * LANES, b += p.b.row * LANES) {
            if (u * LANES < left) y[u] = *b;
            UNROLL for (int i = 0; i < ROWS; ++i) if (u * LANES < left && (i == 0 || i < corner.rows)) x[u][i] = a[i * p.a.row];
        }
        UNROLL for (int at = 0; at < LOADS * ROWS; ++at) {
            sums[at % ROWS] = multiply_add(widen(x[at / ROWS][at % ROWS]), widen(y[at / ROWS]), sums[at % ROWS]);
        }
    }

    if constexpr (LANES > 1) {
        __shared__ Real parts[ROWS][THREADS];
        UNROLL for (int left = LANES / 4; left > 0; left /= 4) {
            UNROLL for (int i = 0; i < ROWS; ++i) if (lane >= left && lane < 4 * left) parts[i][threadIdx.x] = sums[i];
            __syncthreads();
            UNROLL for (int at = 0; at < 3 * ROWS; ++at) {
                if (lane < left) sums[at / 3] += parts[at / 3][threadIdx.x + (at % 3 + 1) * left * APART];
            }
        }
    }
    if (lane > 0 || index >= p.tiles) return;
    UNROLL for (int i = 0; i < ROWS; ++i) corner.finish(i, 0, Run<Real, 1>{sums[i]});
}
