// The seeded generator: fills n elements, four a thread. `k` is the seed.
{% include "parts/prelude.cuh" %}

KERNEL(1) random(const __grid_constant__ Parameters p) {
    if (thread_index() >= p.tiles) return;
    const u32 seed = p.k;
    Quad values;
    UNROLL for (int j = 0; j < 4; ++j) {
        u32 h = (seed * 0x9e3779b9u + u32(thread_index() * 4 + j)) * 0x85ebca6bu ^ seed;
        h = (h ^ h >> 16) * 0x7feb352du;
        h = (h ^ h >> 15) * 0x846ca68bu;
        h ^= h >> 16;
        // A 24-bit integer times a power of two: no step rounds.
        values[j] = float(int(h >> 8) - 0x800000) * 0x1p-23f;
    }
    p.out.store(p.out.at(0, thread_index() * 4), values);
}
