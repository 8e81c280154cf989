// Joins sorted lists in pairs, where they are too long for shared memory.
//
// A row holds n entries in lists of `each`, and gets `total` in lists of k. The last list of either
// may be short, and one with no partner is copied. A thread finds one entry, by a binary search for
// how many of those before it come from the left list.
{% include "include/entries.cuh" %}

extern "C" __global__ void __launch_bounds__(THREADS) merge(const __grid_constant__ Parameters p) {
    const i64 index = i64(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= p.tiles) return;
    const i64 row = index / p.total, at = index % p.total, rank = at % p.k, begin = at / p.k * 2 * p.each;
    const i64 lefts = min(p.each, p.n - begin), rights = min(p.each, p.n - begin - lefts);
    const i64 left = p.start + row * p.row + begin, right = left + lefts;
    const auto fetch = [&](i64 from) { return entry_of(p, p.scores[from], p.places[from]); };

    i64 low = max(rank, rights) - rights, high = min(rank, lefts);
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (fetch(right + rank - middle - 1).beats(fetch(left + middle))) high = middle;
        else low = middle + 1;
    }
    const Entry x = low < lefts ? fetch(left + low) : Entry{}, y = rank - low < rights ? fetch(right + rank - low) : Entry{};
    put(p, p.out_start + row * p.out_row + at, y.beats(x) ? y : x);
}
