{% set marked = config.source == "marks" %}
// The best k of a segment of a row, as a sorted list.
//
// Each row of n scores is cut into `lists` segments, one a block. Entries that beat the bar are
// gathered in shared memory. When that is full it is sorted, the best k stay, and the last of them
// is the new bar. So nearly all of a long segment is only read and compared.
//
// If it `resumes`, it starts from the list that it is to write. k must be at most ROOM / 2, unless
// a whole segment fits.
{% if marked %}
// An item is a word of marks, with a bit for each of 32 scores. It is cleared as it is taken. Rows
// and segments start on whole words.
{% endif %}
{% include "include/entries.cuh" %}

constexpr u32 ROOM = {{ config.room }}, ITEMS = {{ items }}, SPAN = {{ 32 if marked else 1 }};
__shared__ Entry held[ROOM];
// It counts those that found no room too.
__shared__ u32 count;
__shared__ Key peaks[THREADS];

// A first bar with no sort. Each of k groups of threads has an entry as good as the least of their peaks.
INLINE Entry first_bar(const Entry (&seen)[ITEMS], u32 k) {
    Key peak = 0, least = ~Key(0);
    UNROLL for (u32 at = 0; at < ITEMS; ++at) peak = max(peak, seen[at].key);
    atomicMax(&peaks[threadIdx.x * k / THREADS], peak);
    __syncthreads();
    for (u32 group = 0; group < k; ++group) least = min(least, peaks[group]);
    return {least, 0};
}

// A bitonic sort of the first n, after which it fills up to k with empty places.
INLINE void sort_held(u32 n, u32 k) {
    const u32 size = 1 << 32 - __clz(max(n, 2u) - 1);
    for (u32 at = n + threadIdx.x; at < max(size, k); at += THREADS) held[at] = {};
    __syncthreads();
    for (u32 run = 2; run <= size; run *= 2) {
        for (u32 gap = run / 2; gap; gap /= 2) {
            for (u32 pair = threadIdx.x; pair < size / 2; pair += THREADS) {
                const u32 at = 2 * pair - (pair & gap - 1);
                const Entry x = held[at], y = held[at + gap];
                if (y.beats(x) == !(at & run)) held[at] = y, held[at + gap] = x;
            }
            __syncthreads();
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) select(const __grid_constant__ Parameters p) {
    const u32 row = blockIdx.x / u32(p.lists), list = blockIdx.x % u32(p.lists), k = p.k;
    const i64 start = p.start + row * p.row, to = p.out_start + row * p.out_row + i64(list) * k;
    const u32 begin = list * u32(p.segment) / SPAN, end = min(begin + u32(p.segment) / SPAN, u32(p.n + SPAN - 1) / SPAN);
    const u32 trips = (end - begin + ITEMS * THREADS - 1) / (ITEMS * THREADS), kept = p.resumes * k;

    for (u32 at = threadIdx.x; at < kept; at += THREADS) held[at] = entry_of(p, p.best_scores[to + at], p.best_places[to + at]);
    if (threadIdx.x == 0) count = kept;
    peaks[threadIdx.x] = 0;
    __syncthreads();
    Entry bar = kept ? held[k - 1] : Entry{};

    const auto fetch = [&](u32 column) {
        const i64 at = start + column * p.col;
        return entry_of(p, {{ "p.scores[at]" if dtype == "int32" else "widen(p.scores[at])" }}, {{ "p.places[at]" if config.source == "lists" else "p.first + column" }});
    };
    // Whether a column is done with, which it is not if it needs room and there is none.
    const auto offer = [&](u32 column) {
        const Entry entry = fetch(column);
        if (!entry.beats(bar)) return true;
        const u32 slot = atomicAdd(&count, 1);
        if (slot < ROOM) held[slot] = entry;
        return slot < ROOM;
    };
{% if marked %}
    u32* const marks = reinterpret_cast<u32*>(p.marks) + start / 32;
    const auto take = [&](u32 item) {
        u32 left = marks[item];
        while (left && offer(item * 32 + __ffs(left) - 1)) left &= left - 1;
        return (marks[item] = left) == 0;
    };
{% else %}
    const auto take = offer;
{% endif %}

    for (u32 trip = 0; trip < trips; ++trip) {
        // From both ends in turn, so that sorted scores soon raise the bar.
        const u32 first = begin + (trip % 2 ? trips - 1 - trip / 2 : trip / 2) * ITEMS * THREADS + threadIdx.x;
        // A bit for each of the thread's items that is worth taking. No load waits for another.
        u32 pending = 0;
{% if marked %}
        UNROLL for (u32 at = 0; at < ITEMS; ++at) {
            const u32 item = first + at * THREADS;
            pending |= u32(marks[min(item, end - 1)] != 0 & item < end) << at;
        }
{% else %}
        Entry seen[ITEMS];
        UNROLL for (u32 at = 0; at < ITEMS; ++at) seen[at] = fetch(min(first + at * THREADS, end - 1));
        UNROLL for (u32 at = 0; at < ITEMS; ++at) if (first + at * THREADS >= end) seen[at] = {};
        if (trip == 0 && !kept && k <= THREADS) bar = first_bar(seen, k);
        UNROLL for (u32 at = 0; at < ITEMS; ++at) pending |= u32(seen[at].beats(bar)) << at;
{% endif %}
        for (;;) {
            while (pending && take(first + (__ffs(pending) - 1) * THREADS)) pending &= pending - 1;
            const bool full = __syncthreads_or(pending);
            // A list that nothing has joined is in order already.
            if (full || (trip == trips - 1 && (count != kept || !kept))) sort_held(min(count, ROOM), k);
            if (!full) break;
            bar = held[k - 1];
            if (threadIdx.x == 0) count = k;
            __syncthreads();
        }
    }

    for (u32 at = threadIdx.x; at < k; at += THREADS) put(p, to + at, held[at]);
{% if config.sieves %}
    // A sieve lets through what is at least the float after the last score, once signs are turned
    // so that more is better. After NaN that is -Inf.
    if (threadIdx.x == 0) {
        const u32 key = min(max(held[k - 1].key + 1, 0x007fffffu), 0xff800000u);
        p.new_bars[row] = __uint_as_float(key >= SIGN ? key ^ SIGN : ~key);
    }
    for (u32 at = threadIdx.x; at < p.stale; at += THREADS) p.marks[row * p.stale + at] = 0;
{% endif %}
}
