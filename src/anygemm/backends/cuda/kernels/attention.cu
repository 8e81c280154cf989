// The attention of spec/attention.py on tensor cores, from Hopper on.
//
// A block computes {{ config.width }} columns of a tile of {{ config.rows }} rows: `positions` queries, times `pack` heads that
// share their keys and their mask. The blocks of keys of all those rows must start at the same places,
// which attention_order.cu sees to if there is a mask. Keys before the tile's first and after its
// last are never read.
{% if config.few %}
// Here a tile is one query, and has only one segment of its keys. If a row may have more than one,
// their sums go to `parts`, for attention_rows.cu to join.
{% endif %}
//
// A warp has 16 rows, and keeps their queries, scores, weights and sums in registers. A thread has
// two of those rows, and two neighbours of each eight columns.
{% if not config.few %}
// The sums of earlier segments wait in shared memory.
{% endif %}
//
// The copy engine fills a ring of {{ config.stages }} stages. A stage holds one block's keys and the values of the
// block before, because those two products run side by side while the scores become weights. A stage
// has two barriers: `full` ends when its bytes have landed, and `empty` when every warp is done with it.
//
// Each head of query, key and value must be whole, neighbouring cells of 16 bytes.
{% include "attention/prelude.cuh" %}

{% include "attention/softmax.cuh" %}

{% include "attention/replay.cuh" %}

{% include "include/barriers.cuh" %}

{% include "include/tma.cuh" %}

constexpr int STEPS = {{ config.depth // 16 }}, WIDTH = {{ config.width }}, STAGES = {{ config.stages }}, ROWS = {{ config.rows }};
constexpr bool FEW = {{ config.few | lower }};
// A thread's rows that are in use. One query's heads leave the second empty, which halves its time.
constexpr int OWN = FEW ? 1 : 2;
// How far the copies are ahead. With a stage to spare, no warpgroup need wait for another.
constexpr int AHEAD = STAGES - (ROWS > 64 && STAGES > 2 ? 2 : 1);

{% include "attention/products.cuh" %}

struct alignas(1024) Shared {
    struct Stage {
        char keys[(STEPS + 3) / 4][SHEET], values[WIDTH / 64][SHEET];
    } stages[STAGES];
    u32 ones[256];
{% if not config.few %}
    float2 whole[2][WIDTH / 8][THREADS];
{% endif %}
    Barrier full[STAGES], empty[STAGES];
};

INLINE u32 address(const void* shared) { return __cvta_generic_to_shared(shared); }

// A block's batch entry, first head and first column, and the number of its first tile.
struct Task {
    int batch, head, column, tile;

    // The heads of a band fit the cache together, and their longest tiles start first.
    INLINE Task(const Parameters& p) {
        const u32 slices = (p.width + WIDTH - 1) / WIDTH, packs = u32(p.heads) / p.pack, stride = p.band * p.tiles;
        const u32 top = blockIdx.x / stride * p.band, index = blockIdx.x % stride;
        const u32 height = min(u32(p.band), p.stacks - top), stack = top + index % height;
        tile = index / height;
        column = stack % slices * WIDTH;
        head = stack / slices % packs * p.pack;
        batch = stack / slices / packs;
    }

    INLINE const Span* order(const Parameters& p) const { return p.order + matrix_of(p, batch, head) * p.room; }

    INLINE int tiles(const Parameters& p) const { return {{ "order(p)->query" if config.mask and not config.few else "0" }}; }

    // That of one of the tile's positions. Its query is negative if there is none.
    INLINE Span span(const Parameters& p, int position) const {
{% if config.few %}
        Span span = span_of(p, batch, head, u32(tile) % p.queries);
        span.first += u32(tile) / p.queries * SEGMENT;
        span.end = min(span.end, span.first + SEGMENT);
        return span;
{% elif config.mask %}
        return order(p)[1 + tile * p.positions + position];
{% else %}
        return span_of(p, batch, head, p.queries - 1 - tile * p.positions - position);
{% endif %}
    }
};

// Of a thread's sums or scores, the one in column j of its row r.
INLINE constexpr int at(int r, int j) { return j / 2 * 4 + 2 * r + j % 2; }

// A warp's rows, on their way through the keys.
struct Rows {
    const Parameters& p;
    Shared& shared;
    Span spans[2];
    const Mask* masks[2];
    u32 query[STEPS][4] = {}, weights[BLOCK / 16][4] = {};
    float scores[BLOCK / 2], sums[WIDTH / 2] = {}, counts[4] = {};
    // The level of the scores, and that of the sums, which follows once their product has ended.
    float levels[2] = {LOWEST, LOWEST}, sum_levels[2], whole_levels[2], whole_counts[2];
    // The keys that all the warp's rows see plainly, and a bit for each block of a segment's length
    // at which one of them may start a segment.
    int clear_from = 0, clear_until = FAR;
    u32 segment_starts = 0;

    INLINE Rows(const Parameters& p, Shared& shared) : p(p), shared(shared) {}

    INLINE void load(int r, int batch, int head) {
        const int own = threadIdx.x % 4;
        const Element* row = p.query + batch * p.query_batch + head * p.query_head + spans[r].query * p.query_row;
        UNROLL for (int cell = 0; cell < 2 * STEPS; ++cell) {
            const bool inside = cell < 2 * STEPS - 1 || 8 * cell < p.depth;
            query[cell / 2][cell % 2 * 2 + r] = inside ? reinterpret_cast<const u32*>(row)[4 * cell + own] : 0;
        }
        masks[r] = mask_row(p, batch, head, spans[r].query);
        clear_from = max(clear_from, __reduce_max_sync(~0u, spans[r].plain ? spans[r].first : FAR));
        clear_until = min(clear_until, __reduce_min_sync(~0u, spans[r].end));
        segment_starts |= __reduce_or_sync(~0u, 1u << spans[r].first % SEGMENT / BLOCK);
    }

    INLINE bool starts_segment(int r, int key) const {
        return !FEW && (key - spans[r].first) % SEGMENT == 0 && key > spans[r].first && key < spans[r].end;
    }

    INLINE void hide(int r, int key) {
        const int own = key + threadIdx.x % 4 * 2, length = key < spans[r].first ? 0 : spans[r].end - own;
        if (spans[r].plain || length <= 0) {
            UNROLL for (int j = 0; j < BLOCK / 4; ++j) {
                if (j / 2 * 8 + j % 2 >= length) scores[at(r, j)] = MINUS_INF;
            }
            return;
        }
{% if config.mask %}
        const Mask* mask = masks[r] + own * p.mask_col;
        Mask given[BLOCK / 4];
        UNROLL for (int j = 0; j < BLOCK / 4; ++j) given[j] = mask[min(j / 2 * 8 + j % 2, length - 1) * p.mask_col];
        UNROLL for (int j = 0; j < BLOCK / 4; ++j) {
            const float added = bias(p, given[j]);
            float& score = scores[at(r, j)];
            score = j / 2 * 8 + j % 2 >= length || added == MINUS_INF ? MINUS_INF : {{ "score" if config.mask == "bool" else "__fadd_rz(score, added)" }};
        }
{% endif %}
    }

    INLINE void raise(float& level, float top) const {
        top = larger(top, __shfl_xor_sync(~0u, top, 1));
        top = larger(top, __shfl_xor_sync(~0u, top, 2));
        level = outgrows(p, top, level) ? larger(level, top) : level;
    }

    INLINE float top(int r) const {
        float even = scores[at(r, 0)], odd = scores[at(r, 1)];
        UNROLL for (int j = 2; j < BLOCK / 4; j += 2) {
            even = larger(even, scores[at(r, j)]);
            odd = larger(odd, scores[at(r, j + 1)]);
        }
        return larger(even, odd);
    }

    // Turns a block's scores into its weights, where they lie. Returns whether any of the warp's
    // levels may have changed, which is rare.
    INLINE bool soften(int key) {
        if (key < clear_from || key + BLOCK > clear_until) {
            UNROLL for (int r = 0; r < OWN; ++r) hide(r, key);
        }
        const float upper = top(0), lower = top(OWN - 1);
        const bool outgrown = outgrows(p, upper, levels[0]) | outgrows(p, lower, levels[OWN - 1]);
        const bool changes = __any_sync(~0u, outgrown) | (!FEW && segment_starts >> u32(key) % SEGMENT / BLOCK & 1);
        if (changes) {
            UNROLL for (int r = 0; r < OWN; ++r) {
                sum_levels[r] = levels[r];
                if (starts_segment(r, key)) levels[r] = LOWEST;
                raise(levels[r], r ? lower : upper);
            }
        }
        UNROLL for (int i = 0; i < BLOCK / 2; ++i) {
            if (i / 2 % 2 < OWN) scores[i] = power(logarithm(p, scores[i], levels[i / 2 % 2]));
        }
        pin(scores);
        return changes;
    }

    INLINE void settle() {
        await_products<0>();
        pin(sums);
        pin(counts);
    }

    INLINE void round_weights() {
        UNROLL for (int i = 0; i < BLOCK / 4; ++i) {
            if (i % 2 < OWN) weights[i / 4][i % 4] = round_pair<Element>(scores[2 * i], scores[2 * i + 1]);
        }
    }

    // Gives the sums those of the earlier segments too, and returns their level.
    INLINE float join(int r, float level) {
        const Joint join(p, whole_levels[r], level);
{% if not config.few %}
        UNROLL for (int j = 0; j < WIDTH / 4; j += 2) {
            const float2 whole = shared.whole[r][j / 2][threadIdx.x];
            sums[at(r, j)] = join(whole.x, sums[at(r, j)]);
            sums[at(r, j + 1)] = join(whole.y, sums[at(r, j + 1)]);
        }
{% endif %}
        counts[2 * r] = join(whole_counts[r], counts[2 * r]);
        return join.level;
    }

    // Makes the sums ready for the weights of the block at `key`.
    INLINE void follow(int key) {
        UNROLL for (int r = 0; r < OWN; ++r) {
            if (starts_segment(r, key)) {
                whole_levels[r] = key > spans[r].first + SEGMENT ? join(r, sum_levels[r]) : sum_levels[r];
                whole_counts[r] = counts[2 * r];
{% if not config.few %}
                UNROLL for (int j = 0; j < WIDTH / 4; j += 2) {
                    shared.whole[r][j / 2][threadIdx.x] = {sums[at(r, j)], sums[at(r, j + 1)]};
                }
{% endif %}
                counts[2 * r] = 0;
                UNROLL for (int j = 0; j < WIDTH / 4; ++j) sums[at(r, j)] = 0;
            } else if (levels[r] != sum_levels[r]) {
                const float by = factor(p, sum_levels[r], levels[r]);
                counts[2 * r] = __fmul_rz(counts[2 * r], by);
                UNROLL for (int j = 0; j < WIDTH / 4; ++j) sums[at(r, j)] = __fmul_rz(sums[at(r, j)], by);
            }
        }
        __syncwarp();
    }

    // Writes a row's sums as they are.
    INLINE void leave(int r, float* part, int column) {
        UNROLL for (int j = 0; j < WIDTH / 4; j += 2) {
            const int col = column + 4 * j + threadIdx.x % 4 * 2;
            if (col < p.width) *reinterpret_cast<float2*>(part + col) = {sums[at(r, j)], sums[at(r, j + 1)]};
        }
        *reinterpret_cast<float2*>(part + p.width) = {counts[2 * r], levels[r]};
    }

    // Writes a row's results, and returns whether they must be computed again.
    INLINE bool finish(int r, Element* out, int column) {
        if (!FEW && spans[r].end - spans[r].first > SEGMENT) levels[r] = join(r, levels[r]);
        const Quotient divide(levels[r], counts[2 * r]);
        float any = 0;
        UNROLL for (int j = 0; j < WIDTH / 4; j += 2) {
            const int col = column + 4 * j + threadIdx.x % 4 * 2;
            const float low = sums[at(r, j)], high = sums[at(r, j + 1)];
            any = larger(any, larger(low, high));
            if (col < p.width) *reinterpret_cast<u32*>(out + col) = narrow_pair<Element>(divide(low), divide(high));
        }
        return divide.doubts(any);
    }
};

KERNEL({{ config.resident }}) attention(
    const __grid_constant__ Parameters p,
    const __grid_constant__ TensorMap key_map,
    const __grid_constant__ TensorMap value_map
) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    static_assert(sizeof(Shared) == {{ config.shared_bytes }});
    // The shuffle tells the compiler that a warp's threads agree on this.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;

    if (threadIdx.x == 0) {
        key_map.prefetch();
        value_map.prefetch();
        UNROLL for (int stage = 0; stage < STAGES; ++stage) {
            shared.full[stage].start(1);
            shared.empty[stage].start(THREADS / 32);
        }
    }
    for (int i = threadIdx.x; i < 256; i += THREADS) shared.ones[i] = ONES;
    publish_barriers();
    __syncthreads();

    Task task(p);
    follow_last_kernel();
    Cursor<STAGES> filling, using_;
    do {
        Rows rows(p, shared);
        int low = FAR, high = 0, heads[2];
        UNROLL for (int first = 0; first < (FEW ? 1 : ROWS); first += 32) {
            const Span span = task.span(p, min(first + lane, p.positions - 1));
            if (span.query >= 0) low = min(low, span.first), high = max(high, span.end);
        }
        bool real[2];
        UNROLL for (int r = 0; r < OWN; ++r) {
            const u32 row = 8 * (OWN * warp + r) + lane / 4, position = row / p.pack;
            heads[r] = task.head + row % p.pack;
            rows.spans[r] = task.span(p, min(position, p.positions - 1));
            real[r] = position < p.positions && rows.spans[r].query >= 0;
            if (rows.spans[r].query < 0) rows.spans[r] = {0, FAR, 0, true};
        }
        low = __reduce_min_sync(~0u, low);
        high = __reduce_max_sync(~0u, high);
        if (FEW && p.segments > 1 && low >= high) return;

        // Stages are named by their first key, and the last has only values.
        const int last = low + (high - low + BLOCK - 1) / BLOCK * BLOCK;
        // A map has one matrix along an axis that is broadcast.
        const int head = p.key_head ? task.head / p.group : 0, batch = p.key_batch ? task.batch : 0;
        const int value_head = p.value_head ? task.head / p.group : 0, value_batch = p.value_batch ? task.batch : 0;
        const auto fetch = [&](int key) {
            if (warp != THREADS / 32 - 1 || key > last) return;
            if (elected()) {
                Shared::Stage& stage = shared.stages[filling.stage];
                Barrier& full = shared.full[filling.stage];
                shared.empty[filling.stage].await(filling.parity ^ 1);
                full.arrive_expecting((key < last) * sizeof stage.keys + (key > low) * sizeof stage.values);
                UNROLL for (int i = 0; i < sizeof stage.keys / SHEET && key < last; ++i) {
                    key_map.load<1>(address(stage.keys[i]), full, 64 * i, key, head, batch);
                }
                UNROLL for (int i = 0; i < WIDTH / 64 && key > low; ++i) {
                    value_map.load<1>(address(stage.values[i]), full, task.column + 64 * i, key - BLOCK, value_head, value_batch);
                }
            }
            filling.advance();
            __syncwarp();
        };
        const auto pass = [&](int key, bool has_keys, bool has_values) {
            const Shared::Stage& stage = shared.stages[using_.stage];
            Barrier& empty = shared.empty[using_.stage];
            shared.full[using_.stage].await(using_.parity);
            using_.advance();
            begin_products();
            if (has_keys) score(rows.scores, rows.query, address(stage.keys));
            if (has_values) weigh(rows.sums, rows.counts, rows.weights, address(stage.values), address(shared.ones));
            if (has_keys) {
                fetch(key + AHEAD * BLOCK);
                has_values ? await_products<1>() : await_products<0>();
                pin(rows.scores);
                // This branch also keeps the assembler from lifting the next wait above the weights.
                if (rows.soften(key) && has_values) {
                    rows.settle();
                    rows.follow(key);
                }
            }
            rows.settle();
            if (lane == 0) empty.arrive();
            if (has_keys) rows.round_weights();
        };

        if (low < high) {
            UNROLL for (int r = 0; r < OWN; ++r) rows.load(r, task.batch, heads[r]);
            _Pragma("unroll 1") for (int i = 0; i < AHEAD; ++i) fetch(low + i * BLOCK);
            pass(low, true, false);
            _Pragma("unroll 1") for (int key = low + BLOCK; key < last; key += BLOCK) pass(key, true, true);
            pass(last, false, true);
        }

        bool doubtful[2] = {};
        UNROLL for (int r = 0; r < OWN; ++r) {
            const i64 row = row_of(p, task.batch, heads[r], rows.spans[r].query);
            if (real[r] && FEW && p.segments > 1) {
                rows.leave(r, p.parts + (row * p.segments + task.tile / p.queries) * (p.width + 4), task.column);
            } else if (real[r]) {
                doubtful[r] = rows.finish(r, p.out + row * p.width, task.column);
            }
        }
        __syncwarp();
        // Bit 4g + r stands for row r of the four lanes from 4g on.
        u32 left = 0;
        UNROLL for (int r = 0; r < OWN; ++r) {
            const u32 lanes = __ballot_sync(~0u, doubtful[r]);
            left |= ((lanes | lanes >> 1 | lanes >> 2 | lanes >> 3) & 0x11111111) << r;
        }
        for (; left; left &= left - 1) {
            const int bit = __ffs(left) - 1, row = 8 * (OWN * warp + bit % 4) + bit / 4;
            replay_row(p, task.batch, task.head + row % p.pack, task.span(p, row / p.pack).query, task.column);
        }
    } while ((task.tile += p.tiles) < task.tiles(p));
}
