{% from "include/warpgroup.cuh" import instruction %}
{% set boxes = "out" in mapped %}
// 16-bit operands on Hopper's tensor cores, summed in float32.
//
// A block stays on its multiprocessor and computes one tile of {{ config.bm }} x {{ config.bn }} outputs after another.
// One thread, the producer, has the copy engine fill a ring of {{ config.stages }} stages, each a slab of 64 values
// of k. It runs ahead into the next tile while the consumers finish the last. Each consumer is a
// warpgroup that multiplies {{ config.bm // config.consumers }} of the rows straight from shared memory. A stage has two barriers:
// `full` ends when its bytes have landed, and `empty` when every warp that reads it is done.
{% if config.cluster > 1 %}
//
// The {{ config.cluster }} blocks of a cluster take tiles one above the other. Each fetches a share of b for all.
{% endif %}
//
// In shared memory an operand lies the way it does in memory, in blocks of 64 lines by 64 values
// of k with the 128-byte swizzle. A line is a row of a or a column of b.
//
// The rows of both operands, as they are stored, must be dense and start on multiples of 16 bytes.
// What lies past an edge is read as zeros. K must not be 0.
{% include "include/product.cuh" %}

{% include "include/barriers.cuh" %}

{% include "include/tma.cuh" %}

{% include "include/warpgroup.cuh" %}

{% include "include/fragments.cuh" %}

{% if boxes %}
{% include "include/boxes.cuh" %}

{% endif %}
constexpr int BM = {{ config.bm }}, BN = {{ config.bn }}, BK = 64, STAGES = {{ config.stages }};
constexpr int CLUSTER = {{ config.cluster }}, CONSUMERS = {{ config.consumers }};
// The blocks of 64 rows that a consumer has.
constexpr int BLOCKS = BM / 64 / CONSUMERS;

{% set types = "%s.%s" % (ptx_types[operands.a.dtype], ptx_types[operands.b.dtype]) %}
{% set transposes = ", 1, 1, %d, %d" % (not operands.a.by_rows, operands.b.by_rows) %}
// Starts (64 x 16) @ (16 x BN), added to the sums if `keep`.
{{ instruction("multiply_blocks", "m64n%dk16.f32.%s" % (config.bn, types), config.bn // 2, transposes) }}
// One operand's part of a stage, of which each of SHARERS blocks fetches a share.
template <int LINES, bool ALONG_K, int SHARERS>
struct alignas(1024) Slab {
    static constexpr int ROW = 128, BLOCK = 64 * ROW;
    char bytes[LINES * ROW];

    INLINE void fetch(const TensorMap& map, Barrier& landed, int line, int k, int inner, int outer) {
        const u32 to = __cvta_generic_to_shared(bytes);
        const int share = (SHARERS > 1 ? cluster_rank() : 0) * ((ALONG_K ? LINES : BK) / SHARERS);
        if constexpr (ALONG_K) {
            map.load<SHARERS>(to + share * ROW, landed, k, line + share, inner, outer);
        } else {
            UNROLL for (int i = 0; i < LINES / 64; ++i) {
                map.load<SHARERS>(to + i * BLOCK + share * ROW, landed, line + i * 64, k + share, inner, outer);
            }
        }
    }

    // The lines from a block on, at 16 values from k on.
    INLINE u64 at(int block, int k) const {
        return describe(__cvta_generic_to_shared(bytes) + block * BLOCK, BLOCK) + k * (ALONG_K ? 2 : ROW) / 16;
    }
};

struct Shared {
    struct Stage {
        Slab<BM, A::by_rows, 1> a;
        Slab<BN, !B::by_rows, CLUSTER> b;
    } stages[STAGES];
    Sheet sheets[CONSUMERS * 4][2];
    Barrier full[STAGES], empty[STAGES];
};

// Calls `work` with each of this block's tiles, and the number of slabs that it has.
template <class Work>
INLINE void for_each_tile(const Parameters& p, Work work) {
    for (i64 index = blockIdx.x / CLUSTER; index < p.tiles; index += gridDim.x / CLUSTER) {
        Task task = locate(p, index);
        if (CLUSTER > 1) task.row += cluster_rank() * BM;
        work(task, (int(task.k_end - task.k) + BK - 1) / BK);
    }
}

INLINE void produce(const Parameters& p, Shared& shared, const TensorMap& a, const TensorMap& b) {
    Cursor<STAGES> at;
    for_each_tile(p, [&](const Task& task, int slabs) {
        for (int slab = 0; slab < slabs; ++slab, at.advance()) {
            Shared::Stage& stage = shared.stages[at.stage];
            Barrier& full = shared.full[at.stage];
            const int k = task.k + slab * BK;
            shared.empty[at.stage].await(at.parity ^ 1);
            full.arrive_expecting(sizeof stage);
            // A map has one matrix along an axis that is broadcast.
            stage.a.fetch(a, full, task.row, k, p.a.inner ? task.inner : 0, p.a.outer ? task.outer : 0);
            stage.b.fetch(b, full, task.col, k, p.b.inner ? task.inner : 0, p.b.outer ? task.outer : 0);
        }
    });
}

INLINE void consume(const Parameters& p, Shared& shared, int warp{{ ", const TensorMap& out" if boxes }}) {
    const int lane = threadIdx.x % 32, first_block = warp / 4 * BLOCKS;
    const auto release = [&](int stage) {
        if (CLUSTER == 1 && lane == 0) shared.empty[stage].arrive();
        if (CLUSTER > 1 && lane < CLUSTER) shared.empty[stage].arrive_in(lane);
    };
    Cursor<STAGES> at;
    float sums[BLOCKS][BN / 2];
{% if boxes %}
    BoxWriter<BN> writer{shared.sheets[warp]};
{% endif %}
    for_each_tile(p, [&](const Task& task, int slabs) {
{% if boxes %}
        writer.prefetch(p, task);
{% elif sieve %}
        Bars bars[BLOCKS];
        UNROLL for (int i = 0; i < BLOCKS; ++i) bars[i] = Bars(p, task, task.row + (first_block + i) * 64 + warp % 4 * 16);
{% endif %}
        int last = 0;
        _Pragma("unroll 1") for (int slab = 0; slab < slabs; ++slab, at.advance()) {
            const Shared::Stage& stage = shared.stages[at.stage];
            shared.full[at.stage].await(at.parity);
            begin_products();
            UNROLL for (int k = 0; k < BK; k += 16) {
                UNROLL for (int i = 0; i < BLOCKS; ++i) {
                    multiply_blocks(sums[i], stage.a.at(first_block + i, k), stage.b.at(0, k), slab + k > 0);
                }
            }
            commit_products();
            // This slab's products are queued before the last one's are awaited, so there is no gap.
            await_products<1>();
            if (slab > 0) release(last);
            last = at.stage;
        }
        await_products<0>();
        release(last);

        UNROLL for (int i = 0; i < BLOCKS; ++i) {
            pin(sums[i]);
            const i64 row = task.row + (first_block + i) * 64 + warp % 4 * 16;
            if (row >= p.m) break;
{% if boxes %}
            writer.finish(p, task, out, row, sums[i]);
{% elif sieve %}
            sift_fragments<BN>(p, task, row, task.col, sums[i], shared.sheets[warp][0], bars[i]);
{% else %}
            finish_fragments<BN>(p, task, row, task.col, sums[i], shared.sheets[warp][0]);
{% endif %}
        }
    });
{% if boxes %}
    if (elected()) await_stores<0>();
{% endif %}
}

KERNEL(1) {{ "__cluster_dims__(CLUSTER, 1, 1) " if config.cluster > 1 }}wgmma(
    const __grid_constant__ Parameters p,
    const __grid_constant__ TensorMap a,
    const __grid_constant__ TensorMap b{{ ",\n    const __grid_constant__ TensorMap out" if boxes }}
) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    static_assert(sizeof(Shared) == {{ config.shared_bytes }});
    // The shuffle tells the compiler that a warp's threads agree on this.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

    if (threadIdx.x == 0) {
        a.prefetch();
        b.prefetch();
{% if boxes %}
        out.prefetch();
{% endif %}
        UNROLL for (int stage = 0; stage < STAGES; ++stage) {
            shared.full[stage].start(1);
            shared.empty[stage].start(CLUSTER * CONSUMERS * 4);
        }
        publish_barriers();
    }
    __syncthreads();
    if (CLUSTER > 1) sync_cluster();

    if (warp < 4) {
        if constexpr (CONSUMERS > 1) give_up_registers<40>();
        if (warp == 0 && elected()) produce(p, shared, a, b);
    } else {
        if constexpr (CONSUMERS > 1) take_registers<232>();
        consume(p, shared, warp - 4{{ ", out" if boxes }});
    }
    // No block may leave while another can still arrive at its barriers.
    if (CLUSTER > 1) sync_cluster();
}
