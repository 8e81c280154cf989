{% from "include/warpgroup.cuh" import instruction %}
// 16-bit rows times a quantised weight, on Hopper's tensor cores.
//
// A block stays on its multiprocessor and computes one tile of {{ tile[0] }} x {{ tile[1] }} outputs after another. The
// instruction's side of 64 goes to the columns of b, since that operand may come from registers.
// So each warp of a consumer decodes its own 16 columns, once, while the tensor cores work on what
// it decoded before, and K stays in one piece and in order.
//
// Two producer warps have the copy engine fill a ring each. One holds slabs of 256 values of k of
// b, as they lie in memory. The other holds chunks of {{ config.chunk }} values of a, with the 128-byte swizzle.
//
// The rows of a must be dense and start on multiples of 16 bytes, and each 16 columns of b must lie
// together. What lies past the end of K is read as zeros. K must not be 0.
{% include "include/product.cuh" %}

{% include "include/barriers.cuh" %}

{% include "include/tma.cuh" %}

{% include "include/warpgroup.cuh" %}

{% include "include/pairs.cuh" %}

constexpr int WARPS = TILE_N / 16, CHUNK = {{ config.chunk }}, BURST = {{ config.burst }}, BOX_BYTES = TILE_M * 128;

{% set count, type = tile[0] // 2, ptx_types[operands.a.dtype] %}
// Starts (64 x 16) @ (16 x TILE_M), added to the sums.
{{ instruction("multiply_blocks", "m64n%dk16.f32.%s.%s" % (tile[0], type, type), count, ", 1, 1, 0", held=True) }}
// A stage's `full` ends when its bytes have landed, and `empty` when every warp is done with it.
template <int STAGES>
struct Ring {
    using Place = Cursor<STAGES>;
    Barrier full[STAGES], empty[STAGES];

    INLINE void start(int lane) {
        if (lane < STAGES) {
            full[lane].start(1);
            empty[lane].start(WARPS);
        }
    }
};

struct Shared {
    // A narrower format gets more stages of the same memory.
    static constexpr int A_STAGES = {{ config.stages }}, B_STAGES = {{ config.b_bytes }} / (WARPS * PANEL_BYTES);

    alignas(1024) char a[A_STAGES][CHUNK / 64][BOX_BYTES];
    char b[B_STAGES][WARPS][PANEL_BYTES];
    Ring<A_STAGES> a_ring;
    Ring<B_STAGES> b_ring;
};

// Calls `work` with each of this block's tiles, and its length in k.
template <class Work>
INLINE void for_each_tile(const Parameters& p, Work work) {
    for (i64 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Task task = locate(p, index);
        work(task, int(task.k_end - task.k));
    }
}

INLINE void produce_a(const Parameters& p, Shared& shared, const TensorMap& a) {
    decltype(shared.a_ring)::Place at;
    for_each_tile(p, [&](const Task& task, int length) {
        for (int k = 0; k < (length + SLAB - 1) / SLAB * SLAB; k += CHUNK, at.advance()) {
            Barrier& full = shared.a_ring.full[at.stage];
            shared.a_ring.empty[at.stage].await(at.parity ^ 1);
            full.arrive_expecting(CHUNK / 64 * BOX_BYTES);
            UNROLL for (int box = 0; box < CHUNK / 64; ++box) {
                // A map has one matrix along an axis that is broadcast.
                a.load<1>(__cvta_generic_to_shared(shared.a[at.stage][box]), full, task.k + k + 64 * box,
                          task.row, p.a.inner ? task.inner : 0, p.a.outer ? task.outer : 0);
            }
        }
    });
}

INLINE void produce_b(const Parameters& p, Shared& shared) {
    decltype(shared.b_ring)::Place at;
    for_each_tile(p, [&](const Task& task, int length) {
        const int panels = (before(p.n, task.col, TILE_N) + 15) / 16;
        const char* groups = task.b.at(task.k, task.col).group;
        for (int k = 0; k < length; k += SLAB, groups += PANEL_BYTES, at.advance()) {
            const int bytes = min(length - k, SLAB) / DEPTH * GROUP_BYTES;
            Barrier& full = shared.b_ring.full[at.stage];
            shared.b_ring.empty[at.stage].await(at.parity ^ 1);
            if (bytes < PANEL_BYTES) {
                // Zero times a stale NaN would not be zero.
                for (int panel = 0; panel < panels; ++panel) {
                    for (int i = bytes + threadIdx.x % 32 * 16; i < PANEL_BYTES; i += 512) {
                        *reinterpret_cast<uint4*>(shared.b[at.stage][panel] + i) = {};
                    }
                }
                publish_writes();
                __syncwarp();
            }
            if (elected()) {
                full.arrive_expecting(panels * bytes);
                for (int panel = 0; panel < panels; ++panel) {
                    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                                 :: "r"(u32(__cvta_generic_to_shared(shared.b[at.stage][panel]))),
                                    "l"(groups + panel * (p.b.col / 16 * GROUP_BYTES)), "r"(bytes), "r"(full.address())
                                 : "memory");
                }
            }
        }
    });
}

INLINE void consume(const Parameters& p, Shared& shared, int warp) {
    const bool leader = threadIdx.x % 32 == 0;
    decltype(shared.a_ring)::Place a;
    decltype(shared.b_ring)::Place b;
    const u64 first_rows = describe(__cvta_generic_to_shared(shared.a), 0);
    for_each_tile(p, [&](const Task& task, int length) {
        float sums[TILE_M / 2] = {};
        pin(sums);
        int last = 0;
        _Pragma("unroll 1") for (int slab = 0; slab < length; slab += SLAB, b.advance()) {
            shared.b_ring.full[b.stage].await(b.parity);
            const Panel panel(shared.b[b.stage][warp]);
            UNROLL for (int k = 0; k < SLAB; k += 16 * BURST) {
                u32 x[BURST][4];
                UNROLL for (int step = 0; step < BURST; ++step) panel.decode(x[step], k + 16 * step);
                UNROLL for (int at = 0; at < 4 * BURST; ++at) asm volatile("" : "+r"(x[at / 4][at % 4]) :: "memory");
                if (k % CHUNK == 0) shared.a_ring.full[a.stage].await(a.parity);
                const u64 rows = first_rows + (a.stage * CHUNK / 64 + k % CHUNK / 64) * (BOX_BYTES / 16) + k % 64 / 8;
                begin_products();
                UNROLL for (int step = 0; step < BURST; ++step) multiply_blocks(sums, x[step], rows + 2 * step);
                commit_products();
                // These products are queued before the last ones are awaited, so there is no gap.
                await_products<1>();
                if (k % CHUNK == 0 && slab + k > 0 && leader) shared.a_ring.empty[last].arrive();
                if ((k + 16 * BURST) % CHUNK == 0) {
                    last = a.stage;
                    a.advance();
                }
            }
            if (leader) shared.b_ring.empty[b.stage].arrive();
        }
        await_products<0>();
        if (leader) shared.a_ring.empty[last].arrive();
        pin(sums);
        finish_panel(p, task, task.col + 16 * warp, sums);
    });
}

KERNEL({{ config.resident }}) decode_wgmma(const __grid_constant__ Parameters p, const __grid_constant__ TensorMap a) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    static_assert(sizeof(Shared) <= {{ config.shared_bytes }} && Shared::B_STAGES <= 32);
    // The shuffle tells the compiler that a warp's threads agree on this.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

    if (warp == WARPS) {
        a.prefetch();
        shared.a_ring.start(threadIdx.x % 32);
        shared.b_ring.start(threadIdx.x % 32);
        publish_barriers();
    }
    __syncthreads();

    if (warp >= WARPS) {
{% if config.trades_registers %}
        give_up_registers<40>();
{% endif %}
        if (warp == WARPS) produce_b(p, shared);
        if (warp == WARPS + 1 && elected()) produce_a(p, shared, a);
    } else {
{% if config.trades_registers %}
        take_registers<232>();
{% endif %}
        consume(p, shared, warp);
    }
}
