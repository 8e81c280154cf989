{# Where spans share their words, a lane has no registers for whole spans. #}
{% set any_order = arithmetic == "fused" and operands.b.format.encoding.planes[1:] | selectattr("run", "gt", 1) | list == [] %}
// 16-bit rows times a quantised weight, on the tensor cores of any card from sm_80 on.
//
// A block computes {{ tile[0] }} x {{ tile[1] }} outputs. The instruction's side of 16 goes to the columns of b, so a
// warp loads its own 16 columns straight into registers and decodes them there, once. It takes one
// in every {{ config.depth }} slabs of 256 values of k, and asks the cache for the next while it works. Where
// several warps share K, their sums meet in shared memory. Asynchronous copies bring the rows of a
// there too, for all the block's warps, in a ring of {{ config.stages }} stages.
//
// The rows of a must be dense and start on multiples of 16 bytes, and each 16 columns of b must lie
// together. K must not be 0.
{% include "include/product.cuh" %}

{% include "include/async.cuh" %}

{% include "include/pairs.cuh" %}

constexpr int PANELS = TILE_N / 16, SHARERS = {{ config.depth }}, STAGES = {{ config.stages }};
constexpr int BK = SHARERS * SLAB, COPIERS = THREADS;
// In a row of a stage, a cell of padding after each 64 values spreads the lanes over the banks.
INLINE constexpr int place(int k) { return 2 * k + k / 64 * 16; }
constexpr int PITCH = place(BK) / 128 * 128 + {{ 192 if any_order else 144 }};

{% include "include/blocks.cuh" %}

template <bool VALUE>
struct Is { static constexpr bool value = VALUE; };

// Calls `work` with whether a warp's slab is modest. Most are, even in a weight with outliers.
template <class Blocks, int COUNT, class Work>
INLINE void by_scales(const Blocks (&blocks)[COUNT], Work work) {
    bool modest = true;
    UNROLL for (int at = 0; at < COUNT; ++at) modest &= blocks[at].is_modest(0) & blocks[at].is_modest(1);
    if (MODEST || __all_sync(~0u, modest)) work(Is<true>());
    else work(Is<false>());
}

KERNEL({{ config.resident }}) decode_mma(const __grid_constant__ Parameters p) {
    extern __shared__ uint4 ring[];
    const Task task = locate(p, blockIdx.x);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, level = warp / PANELS;
    const i64 col = task.col + warp % PANELS * 16;
    const int rows = before(p.m, task.row, TILE_M), length = task.k_end - task.k;
    const char* groups = task.b.at(task.k + level * SLAB, min(col, p.n - 1 & -16)).group;

    // Starts all that a trip needs on its way, so many trips before the one at `groups`.
    const auto fetch = [&](int trip, int ahead) {
        const int k = trip * BK + level * SLAB, bytes = min(length - k, SLAB) / DEPTH * GROUP_BYTES;
        const char* const next = groups + ahead * SHARERS * PANEL_BYTES;
{% if capability >= 90 %}
        if (lane == 0 && bytes > 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(next), "r"(bytes));
{% else %}
        UNROLL for (int first = 0; first < PANEL_BYTES; first += 32 * 128) {
            const int at = first + 128 * lane;
            if (at < bytes) asm volatile("prefetch.global.L2 [%0];" :: "l"(next + at));
        }
{% endif %}
        // Rows past the edge are left as they are, since their sums are dropped.
        const u32 to = shared_address(ring) + u32(trip) % STAGES * TILE_M * PITCH + place(level * SLAB + 8 * lane);
        UNROLL for (int first = 0; first < TILE_M; first += PANELS) {
            const int row = first + warp % PANELS;
            if (row < rows && k + 8 * lane < length) {
                copy_async<16>(to + row * PITCH, task.a.at(task.row + row, task.k + k + 8 * lane));
            }
        }
        commit_copies();
    };
    UNROLL for (int trip = 0; trip < STAGES - 1; ++trip) fetch(trip, trip);

    float sums[4 * EIGHTS] = {};
    // 32 values of k in order, from a step of a block on and from that address of a's rows.
    const auto accumulate = [&](auto modest, const Quarter<2>& blocks, int step, u32 from) {
        from += lane % 8 % TILE_M * PITCH + lane / 8 * 16;
        u32 x[4], early[4], late[4];
        decode_step<decltype(modest)::value>(early, blocks, step);
        decode_step<decltype(modest)::value>(late, blocks, step + 1);
        UNROLL for (int i = 0; i < EIGHTS; ++i) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 { %0, %1, %2, %3 }, [%4];"
                         : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(from + 8 * i * PITCH) : "memory");
            multiply_blocks(sums + 4 * i, early, x[0], x[1]);
            multiply_blocks(sums + 4 * i, late, x[2], x[3]);
        }
    };
    const auto meet = [&](int trip) {
        await_copies<STAGES - 2>();
        if constexpr (PANELS == 1) __syncwarp();
        else if constexpr (SHARERS == 1) __syncthreads();
        else asm volatile("bar.sync %0, %1;" :: "r"(1 + level), "n"(32 * PANELS) : "memory");
        fetch(trip + STAGES - 1, STAGES - 1);
        return shared_address(ring) + u32(trip) % STAGES * TILE_M * PITCH + level * place(SLAB);
    };
    int trip = 0, left = length - level * SLAB;
    _Pragma("unroll 1") for (; left >= SLAB; ++trip, left -= BK, groups += SHARERS * PANEL_BYTES) {
{% if any_order %}
        // In any order, lane 4g + t can take all of the slab's t-th 64 values, and only their scales.
        Quarter<2, SPAN> spans[256 / SPAN];
        UNROLL for (int at = 0; at < 256 / SPAN; ++at) {
            const u32 k = threadIdx.x % 4 * 64 + at / 4 * SPAN;
            spans[at].fetch({groups + k / DEPTH * GROUP_BYTES, lane / 4 * 2}, at % 4, k);
        }
        const u32 from = meet(trip) + lane / 4 % TILE_M * PITCH + lane % 4 * place(64);
        by_scales(spans, [&](auto modest) {
            UNROLL for (int k = 0; k < 64; k += 8) {
                u32 y[2][4], x[4];
                UNROLL for (int at = 0; at < 8; ++at) {
                    y[at / 4][at % 4] = decode_pair<decltype(modest)::value>(spans[k / SPAN * 4 + at / 2], at % 2, k % SPAN / 16, k / 8 % 2);
                }
                UNROLL for (int i = 0; i < EIGHTS; ++i) {
                    asm volatile("ld.shared.v4.b32 { %0, %1, %2, %3 }, [%4];"
                                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(from + 8 * i * PITCH + 2 * k) : "memory");
                    multiply_blocks(sums + 4 * i, y[0], x[0], x[1]);
                    multiply_blocks(sums + 4 * i, y[1], x[2], x[3]);
                }
            }
        });
{% else %}
        const Panel panel(groups);
        const u32 from = meet(trip);
        by_scales(panel.blocks, [&](auto modest) {
            UNROLL for (int k = 0; k < SLAB; k += 32) accumulate(modest, panel.blocks[k / DEPTH], k % DEPTH / 16, from + place(k));
        });
{% endif %}
    }
    if (DEPTH < SLAB && left > 0) {
        const u32 from = meet(trip);
        _Pragma("unroll 1") for (int k = 0; k < left; k += DEPTH, groups += GROUP_BYTES) {
            Quarter<2> blocks;
            blocks.fetch({groups, lane / 4 * 2}, lane % 4);
            accumulate(Is<MODEST>(), blocks, 0, from + place(k));
        }
    }

    if constexpr (SHARERS > 1) {
        // They lie over the ring.
        auto* parts = reinterpret_cast<float (*)[THREADS]>(ring);
        __syncthreads();
        UNROLL for (int at = 0; at < 4 * EIGHTS; ++at) parts[at][threadIdx.x] = sums[at];
        __syncthreads();
        if (level > 0) return;
        UNROLL for (int other = 1; other < SHARERS; ++other) {
            UNROLL for (int at = 0; at < 4 * EIGHTS; ++at) sums[at] += parts[at][other * 32 * PANELS + threadIdx.x];
        }
    }
    finish_panel(p, task, col, sums);
}
