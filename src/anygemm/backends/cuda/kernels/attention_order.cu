// Sorts the queries of a mask's matrix into tiles of `positions`, with a block for each matrix.
//
// Queries can share a tile only if their blocks of keys start at the same places. So they are sorted
// by their first key modulo BLOCK, and those that see none come last. Within such a class the later
// queries come first, since they mostly see more keys.
//
// A matrix has `room` Spans in `order`. The first holds the number of tiles as its query, and the
// tiles follow. A place that is left over in a tile has the query -1.
{% include "attention/prelude.cuh" %}

constexpr int WARPS = THREADS / 32, CLASSES = BLOCK + 1;

KERNEL(1) attention_order(const __grid_constant__ Parameters p) {
    __shared__ int places[WARPS][CLASSES], sizes[CLASSES];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, share = (p.queries + THREADS - 1) / THREADS * 32;
    const Span* spans = p.spans + i64(blockIdx.x) * p.queries;
    Span* order = p.order + i64(blockIdx.x) * p.room + 1;

    // Each warp has a run of queries, and gives each the next of its own places in that class.
    const auto deal = [&](auto put) {
        _Pragma("unroll 4") for (int done = 0; done < share; done += 32) {
            const int query = p.queries - 1 - (warp * share + done + lane);
            const Span span = spans[max(query, 0)];
            const int kind = query < 0 ? -1 : span.end ? span.first % BLOCK : BLOCK;
            const u32 peers = __match_any_sync(~0u, kind), before = __popc(peers & ~(~0u << lane));
            int place = 0;
            if (query >= 0 && !before) place = atomicAdd(&places[warp][kind], __popc(peers));
            place = __shfl_sync(~0u, place, __ffs(peers) - 1) + before;
            if (query >= 0) put(place, span);
        }
    };

    for (int kind = lane; kind < CLASSES; kind += 32) places[warp][kind] = 0;
    __syncwarp();
    follow_last_kernel();
    deal([](int, Span) {});
    __syncthreads();
    const int kind = threadIdx.x;
    int size = 0;
    if (kind < CLASSES) {
        UNROLL for (int other = 0; other < WARPS; ++other) size += places[other][kind];
        sizes[kind] = (size + p.positions - 1) / p.positions * p.positions;
    }
    __syncthreads();
    if (kind < CLASSES) {
        int start = 0;
        UNROLL for (int other = 0; other < CLASSES; ++other) start += other < kind ? sizes[other] : 0;
        if (kind == CLASSES - 1) order[-1].query = (start + sizes[kind]) / p.positions;
        for (int at = size; at < sizes[kind]; ++at) order[start + at] = {-1, FAR, 0, true};
        UNROLL for (int other = 0; other < WARPS; ++other) {
            const int count = places[other][kind];
            places[other][kind] = start;
            start += count;
        }
    }
    __syncthreads();
    deal([&](int place, Span span) { order[place] = span; });
}
