{% from "include/warpgroup.cuh" import instruction %}
// `fixed` on Hopper's int8 tensor cores.
//
// A block stays on its multiprocessor and computes one tile of 128 x 64 outputs after another. Nine
// products of digits go into five sums, one for each power of 256, which hold up to 32768 values of
// k. Those take 160 registers a thread, which is what keeps the tile so small.
//
// One thread has the copy engine fill a ring of three stages, each a slab of 128 values of k, as
// [upper half of a, lower half of a, b][plane][64 lines] with the 128-byte swizzle. Two warpgroups
// take 64 rows each. They hold a's digits in registers, since shared memory could not feed both
// operands of nine products. `full` ends when a stage has landed, and `empty` when it has been read.
//
// What lies past an edge is read as zeros.
{% include "include/digit_sums.cuh" %}

{% include "include/barriers.cuh" %}

{% include "include/tma.cuh" %}

{% include "include/warpgroup.cuh" %}

{% include "include/digit_fragments.cuh" %}

constexpr int BK = 128, STAGES = 3, PLANE = 64 * BK;

// Starts (64 x 32) @ (32 x 64), added to the sums.
{{ instruction("multiply_blocks", "m64n64k32.s32.s8.s8", 32, type="int", held=True) }}
struct Shared {
    alignas(1024) char stages[STAGES][3][3][PLANE];
    Barrier full[STAGES], empty[STAGES];
};

// Calls `work` with each of this block's tiles, and its values of k.
template <class Work>
INLINE void for_each_tile(const Parameters& p, Work work) {
    for (i64 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
        const Task task = locate(p, index);
        work(task, int(task.k_end - task.k));
    }
}

INLINE void produce(const Parameters& p, Shared& shared, const TensorMap& a, const TensorMap& b) {
    Cursor<STAGES> at;
    for_each_tile(p, [&](const Task& task, int length) {
        for (int k = task.k; k < task.k + length; k += BK, at.advance()) {
            Barrier& full = shared.full[at.stage];
            const u32 stage = __cvta_generic_to_shared(shared.stages[at.stage]);
            shared.empty[at.stage].await(at.parity ^ 1);
            full.arrive_expecting(9 * PLANE);
            // A map has one matrix along an axis that is broadcast.
            for (int half = 0; half < 2; ++half) {
                a.load_planes(stage + half * 3 * PLANE, full, k, task.row + half * 64,
                              p.a.inner ? task.inner : 0, p.a.outer ? task.outer : 0);
            }
            b.load_planes(stage + 6 * PLANE, full, k, task.col, p.b.inner ? task.inner : 0, p.b.outer ? task.outer : 0);
        }
    });
}

INLINE void consume(const Parameters& p, Shared& shared, int warp) {
    const int lane = threadIdx.x % 32, line = warp % 4 * 16 + lane % 16;
    Cursor<STAGES> at;
    for_each_tile(p, [&](const Task& task, int length) {
        const DigitFragments<64> outputs(p, task, task.row + warp * 16, task.col);
        int sums[5][32] = {};
        _Pragma("unroll 1") for (int k = 0; k < length; k += BK, at.advance()) {
            const u32 stage = __cvta_generic_to_shared(shared.stages[at.stage]);
            const u32 own = stage + warp / 4 * 3 * PLANE + line * BK;
            const u64 b = describe(stage + 6 * PLANE, 16);
            shared.full[at.stage].await(at.parity);
            // While this warpgroup waits for its registers, the other keeps the tensor cores busy.
            UNROLL for (int half = 0; half < 2; ++half) {
                if (k + half * 64 >= length) break;
                u32 x[2][3][4];
                UNROLL for (int i = 0; i < 6; ++i) {
                    const int cell = half * 4 + i / 3 * 2 + lane / 16;
                    load_fragment(x[i / 3][i % 3], own + i % 3 * PLANE + (cell ^ line % 8) * 16);
                }
                begin_products();
                UNROLL for (int i = 0; i < 18; ++i) {
                    const int step = i / 9, u = i / 3 % 3, v = i % 3;
                    multiply_blocks(sums[u + v], x[step][u], b + (v * PLANE + half * 64 + step * 32) / 16);
                }
                commit_products();
                await_products<0>();
            }
            if (lane == 0) shared.empty[at.stage].arrive();
        }
        // The compiler does not know that the wait changes the sums.
        UNROLL for (int i = 0; i < 160; ++i) asm volatile("" : "+r"(sums[i / 32][i % 32]) :: "memory");
        outputs.finish(p, task, sums);
    });
}

KERNEL(1) digit_wgmma(
    const __grid_constant__ Parameters p,
    const __grid_constant__ TensorMap a,
    const __grid_constant__ TensorMap b
) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    static_assert(sizeof(Shared) == {{ config.shared_bytes }});
    // The shuffle tells the compiler that a warp's threads agree on this.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

    if (threadIdx.x == 0) {
        a.prefetch();
        b.prefetch();
        UNROLL for (int stage = 0; stage < STAGES; ++stage) {
            shared.full[stage].start(1);
            shared.empty[stage].start(8);
        }
        publish_barriers();
    }
    __syncthreads();

    if (warp < 4) {
        give_up_registers<40>();
        if (threadIdx.x == 0) produce(p, shared, a, b);
    } else {
        take_registers<232>();
        consume(p, shared, warp - 4);
    }
}
