// A tiled product through shared memory, on the ordinary arithmetic units.
//
// A block computes {{ config.bm }} x {{ config.bn }} outputs, {{ config.tm }} x {{ config.tn }} a thread, in slabs of {{ config.bk }} values of k. A thread's
// rows, and its columns, come in runs of up to four that are spread over the tile, so that
// neighbouring threads read neighbouring vectors.
{% if config.teams > 1 %}
// {{ config.teams }} teams of threads take turns at the values of k, and each has sums for the whole tile.
{% endif %}
//
// Nothing waits for what it has just asked for. Later slabs travel during this one's arithmetic,
// with one barrier a slab, and the operands for the next k are read before this k is multiplied,
// across that barrier too.
//
// The loop checks no edge. Rows and columns past the edge repeat the last one and are not stored,
// and the odd part of K comes first, filled up with zeros. K must not be 0. Any strides work.
{% include "include/product.cuh" %}

{% include "include/async.cuh" %}

{% set scatters = operands.a.vector and operands.a.by_rows and operands.b.vector and not operands.b.by_rows %}
constexpr int BK = {{ config.bk }}, TM = {{ config.tm }}, TN = {{ config.tn }}, STAGES = {{ config.stages }};
constexpr int DOWN = TILE_M / TM, ACROSS = TILE_N / TN, TEAMS = {{ config.teams }}, STEPS = BK / TEAMS;
constexpr int RUN_M = TM < 4 ? TM : 4, RUN_N = TN < 4 ? TN : 4;
// A warp is a block of threads this wide, so that its reads of a and of b are one request each.
constexpr int WIDEST = DOWN < 4 ? 32 / DOWN : 8, WIDE = ACROSS < WIDEST ? ACROSS : WIDEST;
// Any order of a thread's sums is right. This one has the fewest register conflicts, by measurement.
constexpr bool BY_ROWS = {{ "TM > TN" if arithmetic == "fused" else "false" }};
constexpr int INNER = BY_ROWS ? TN : TM;

{% include "include/slab.cuh" %}

KERNEL({{ resident[scatters] }}) tiled(const __grid_constant__ Parameters p) {
    extern __shared__ Quad shared[];
    const Task task = locate(p, blockIdx.x);
    const int team = TEAMS > 1 ? threadIdx.x / (DOWN * ACROSS) : 0, member = threadIdx.x - team * DOWN * ACROSS;
    const int warp = u32(member) / 32, lane = u32(member) % 32;
    const int row = (warp / (ACROSS / WIDE) * (32 / WIDE) + lane / WIDE) * RUN_M;
    const int col = (warp % (ACROSS / WIDE) * WIDE + lane % WIDE) * RUN_N;
    const auto row_of = [](int i) { return i / RUN_M * RUN_M * DOWN + i % RUN_M; };
    const auto col_of = [](int j) { return j / RUN_N * RUN_N * ACROSS + j % RUN_N; };

    const int length = task.k_end - task.k, later = (length - 1) / BK, head = length - later * BK;
    Real* const rings = reinterpret_cast<Real*>(shared);
    Slabs<A, TILE_M> a(rings, team, row, task.a, task.row, p.m, task.k, head);
    const auto columns = task.b.transposed();
    Slabs<decltype(columns), TILE_N> b(rings + a.SIZE, team, col, columns, task.col, p.n, task.k, head);
    commit_copies();
    UNROLL for (int slab = 1; slab < STAGES - 1; ++slab) {
        if (a.ASYNC) a.fetch(slab <= later);
        if (b.ASYNC) b.fetch(slab <= later);
        commit_copies();
    }

    Real sums[TM][TN], x[2][TM], y[2][TN];
    UNROLL for (int i = 0; i < TM; ++i) {
        UNROLL for (int j = 0; j < TN; ++j) sums[i][j] = first_sum(p, task, task.row + row + row_of(i), task.col + col + col_of(j));
    }
    const auto arrive = [&] {
        a.stash();
        b.stash();
        if (a.ASYNC || b.ASYNC) await_copies<STAGES - 2>();
        __syncthreads();
    };
    arrive();
    a.read(x[0], 0);
    b.read(y[0], 0);

    _Pragma("unroll 1") for (int left = later; left >= 0; --left) {
        a.fetch(left >= a.AHEAD);
        b.fetch(left >= b.AHEAD);
        if (a.ASYNC || b.ASYNC) commit_copies();
        UNROLL for (int k = 0; k < STEPS; ++k) {
            if (k == STEPS - 1) {
                arrive();
                a.turn();
                b.turn();
            }
            a.read(x[~k & 1], (k + 1) % STEPS * TEAMS);
            b.read(y[~k & 1], (k + 1) % STEPS * TEAMS);
            // Back and forth, so that each step shares one operand with the last.
            UNROLL for (int at = 0; at < TM * TN; ++at) {
                const int outer = at / INNER, inner = outer % 2 ? INNER - 1 - at % INNER : at % INNER;
                const int i = BY_ROWS ? outer : inner, j = BY_ROWS ? inner : outer;
                sums[i][j] = multiply_add(x[k & 1][i], y[k & 1][j], sums[i][j]);
            }
        }
    }

{% if config.teams > 1 or (config.per_round and not operands.out.vector) %}
    // The sums cross shared memory, a few rows of each thread at a time. There the teams' are added,
    // and neighbouring threads get neighbouring outputs, so that unaligned rows leave in whole lines.
    constexpr int ROWS = {{ config.per_round }}, N = Out::vector ? 4 : 1, SHEET = DOWN * ROWS * TILE_N;
    // All sizes are powers of two, so this is additive over the thread, the trip and the round.
    const auto line_of = [](u32 at, u32 first) {
        const u32 i = first + at / TILE_N % ROWS;
        return (at / (TILE_N * ROWS) + i / RUN_M * DOWN) * RUN_M + i % RUN_M;
    };
    const u32 own = threadIdx.x * N;
    const Corner corner(p, task, task.row + line_of(own, 0), task.col + own % TILE_N);
    UNROLL for (int first = 0; first < TM; first += ROWS) {
        __syncthreads();
        UNROLL for (int i = 0; i < ROWS; ++i) {
            UNROLL for (int j = 0; j < TN; j += 4) {
                const Real* run = sums[first + i] + j;
                const int at = team * SHEET + (row / RUN_M * ROWS + i) * TILE_N + col + j * ACROSS;
                shared[at / 4] = {run[0], run[1], run[2], run[3]};
            }
        }
        __syncthreads();
        if (SHEET < THREADS * N && own >= SHEET) continue;
        _Pragma("unroll UNROLLED") for (u32 at = 0; at < SHEET; at += THREADS * N) {
            auto run = *reinterpret_cast<Run<Real, N>*>(rings + own + at);
            UNROLL for (int other = 1; other < TEAMS; ++other) {
                const auto more = *reinterpret_cast<Run<Real, N>*>(rings + other * SHEET + own + at);
                UNROLL for (int j = 0; j < N; ++j) run[j] += more[j];
            }
            corner.finish(line_of(at, first), at % TILE_N, run);
        }
    }
{% else %}
    const Corner corner(p, task, task.row + row, task.col + col);
  {% set screens = sieve and "c" not in operands %}
  {% if screens %}
    // Nearly every row of sums fails the sieve, and is dropped with one branch and no wait of its own.
    u32 reached = 0;
    UNROLL for (int i = 0; i < TM; ++i) {
        const float bar = bar_of(p, task.row + (row + row_of(i)));
        bool any = false;
        UNROLL for (int j = 0; j < TN; ++j) any |= reaches(sums[i][j], bar);
        reached |= u32(any) << i;
    }
    if (!reached) return;
  {% endif %}
    UNROLL for (int i = 0; i < TM; ++i) {
  {% if screens %}
        if (!(reached >> i & 1)) continue;
  {% endif %}
        UNROLL for (int j = 0; j < TN; j += RUN_N) {
            Run<Real, RUN_N> run;
            UNROLL for (int at = 0; at < RUN_N; ++at) run[at] = sums[i][j + at];
            // With 128 sums a thread, Corner costs the main loop its best registers, and 4% of its speed.
            if constexpr (TM * TN > 64) finish(p, task, task.row + (row + row_of(i)), task.col + (col + col_of(j)), run);
            else corner.finish(row_of(i), col_of(j), run);
        }
    }
{% endif %}
}
