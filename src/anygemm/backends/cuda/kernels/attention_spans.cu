// Finds the Span of each row of a mask, with a block for each. `spans` is [matrix, query].
//
// A dense row is read in aligned cells of 16 bytes, of which the first and last may pass its ends.
{% include "attention/prelude.cuh" %}

constexpr int CELL = 16 / sizeof(Mask), WARPS = THREADS / 32;

KERNEL(1) attention_spans(const __grid_constant__ Parameters p) {
    __shared__ int3 found[WARPS];
    const u32 query = blockIdx.x % p.queries, matrix = blockIdx.x / p.queries, heads = p.mask_head ? p.heads : 1;
    const Mask* row = mask_row(p, matrix / heads, matrix % heads, query);
    const int keys = keys_before(p, query);
    follow_last_kernel();

    int first = FAR, end = 0, unchanged = 0;
    // Bit i of each word is for key `key` + i.
    const auto note = [&](int key, u32 seen, u32 zero) {
        if (!seen) return;
        first = min(first, key + __ffs(seen) - 1);
        end = key + 32 - __clz(seen);
        unchanged += __popc(seen & zero);
    };
    if (p.mask_col == 1) {
        const int before = u64(row) % 16 / sizeof(Mask);
        _Pragma("unroll 4") for (int key = threadIdx.x * CELL - before; key < keys; key += THREADS * CELL) {
            const uint4 bytes = *reinterpret_cast<const uint4*>(row + key);
            Mask cell[CELL];
            memcpy(cell, &bytes, sizeof cell);
            u32 seen = 0, zero = 0;
            UNROLL for (int i = 0; i < CELL; ++i) {
                seen |= (bias(p, cell[i]) != MINUS_INF) << i;
                zero |= (bias(p, cell[i]) == 0) << i;
            }
            note(key, seen & ~0u << max(-key, 0) & ~(~0u << min(keys - key, CELL)), zero);
        }
    } else {
        _Pragma("unroll 4") for (int key = threadIdx.x; key < keys; key += THREADS) {
            const float added = bias(p, row[key * p.mask_col]);
            note(key, added != MINUS_INF, added == 0);
        }
    }

    const auto merge = [&](int3 other) {
        first = min(first, other.x);
        end = max(end, other.y);
        unchanged += other.z;
    };
    UNROLL for (int lanes = 1; lanes < 32; lanes *= 2) {
        const auto swapped = [=](int x) { return __shfl_xor_sync(~0u, x, lanes); };
        merge({swapped(first), swapped(end), swapped(unchanged)});
    }
    if (threadIdx.x % 32 == 0) found[threadIdx.x / 32] = {first, end, unchanged};
    __syncthreads();
    if (threadIdx.x == 0) {
        UNROLL for (int warp = 1; warp < WARPS; ++warp) merge(found[warp]);
        p.spans[blockIdx.x] = {int(query), first, end, unchanged >= end - first};
    }
}
