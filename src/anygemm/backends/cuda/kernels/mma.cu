// 16-bit operands on the tensor cores of any card from sm_80 on, summed in float32.
//
// A block computes {{ tile[0] }} x {{ tile[1] }} outputs, {{ config.wm }} x {{ config.wn }} a warp, in slabs of {{ config.step }} values of k. Asynchronous
// copies fill a ring of {{ config.stages }} slabs in shared memory, where each operand lies the way it does in memory,
// with 16 bytes of padding a row. ldmatrix transposes those that do not run along K.
//
{% if config.shifts %}
// The rows of both operands, as they are stored, must be dense. Those that do not start on multiples
// of 16 bytes go by way of registers.
{% else %}
// The rows of both operands, as they are stored, must be dense and start on multiples of 16 bytes.
{% endif %}
// What lies past an edge is read as zeros. K must not be 0.
{% include "include/product.cuh" %}

{% include "include/async.cuh" %}

{% include "include/fragments.cuh" %}

constexpr int BK = {{ config.step }}, WM = {{ config.wm }}, WN = {{ config.wn }}, STAGES = {{ config.stages }}, COPIERS = THREADS;

{% include "include/blocks.cuh" %}

{% set loader = {True: "Slabs", False: "ShiftedSlabs" if config.shifts else "Slabs"} %}
{% if config.shifts %}
{% include "include/shifted.cuh" %}

{% endif %}
KERNEL({{ resident }}) mma(const __grid_constant__ Parameters p) {
    extern __shared__ Sheet sheets[];
    const Task task = locate(p, blockIdx.x);
    const int warp = threadIdx.x / 32, row = warp / (TILE_N / WN) * WM, col = warp % (TILE_N / WN) * WN;
    {{ loader[operands.a.vector] }}<A, TILE_M> a(shared_address(sheets), task.a, task.row, p.m, task);
    {{ loader[operands.b.vector] }}<decltype(task.b.transposed()), TILE_N> b(a.ring + STAGES * a.BYTES, task.b.transposed(), task.col, p.n, task);

    float sums[WM / 16][WN / 2] = {};
    u32 x[2][WM / 16][4], y[2][WN / 16][4];
    const auto fetch = [&](int slab) {
        a.fetch(slab, u32(slab) % STAGES);
        b.fetch(slab, u32(slab) % STAGES);
        commit_copies();
    };
    const auto stash = [&](int slab) {
        a.stash(slab, u32(slab) % STAGES);
        b.stash(slab, u32(slab) % STAGES);
    };
    const auto read = [&](int set, u32 slab, int k) {
        UNROLL for (int i = 0; i < WM / 16; ++i) a.read(x[set][i], slab % STAGES, row + i * 16, k);
        UNROLL for (int j = 0; j < WN / 16; ++j) b.read(y[set][j], slab % STAGES, col + j * 16, k);
    };
    UNROLL for (int slab = 0; slab < STAGES - 1; ++slab) {
        fetch(slab);
        stash(slab);
    }
    await_copies<STAGES - 2>();
    __syncthreads();
    read(0, 0, 0);

    // The operands of each step are read during the one before, across the barrier too.
    _Pragma("unroll 1") for (int slab = 0; slab * BK < a.length; ++slab) {
        const bool more = {{ "(slab + STAGES - 1) * BK < a.length" if config.shifts else "true" }};
        more ? fetch(slab + STAGES - 1) : commit_copies();
        UNROLL for (int step = 0; step < BK / 16; ++step) {
            const bool last = step == BK / 16 - 1;
            if (last) {
                if (more) stash(slab + STAGES - 1);
                await_copies<STAGES - 2>();
                __syncthreads();
            }
            read(~step & 1, slab + last, last ? 0 : (step + 1) * 16);
            UNROLL for (int i = 0; i < WM / 16; ++i) {
                UNROLL for (int j = 0; j < WN / 8; ++j) {
                    const u32 (&block)[4] = y[step & 1][j / 2];
                    multiply_blocks(sums[i] + 4 * j, x[step & 1][i], block[j % 2], block[j % 2 + 2]);
                }
            }
        }
    }

    // The sheets lie over the ring.
    await_copies<0>();
    __syncthreads();
    UNROLL for (int i = 0; i < WM / 16; ++i) {
        finish_fragments<WN>(p, task, task.row + row + i * 16, task.col + col, sums[i], sheets[warp]);
    }
}
