// float64 on the tensor cores of the cards that have them for it. They round as fma does.
//
// A block computes {{ tile[0] }} x {{ tile[1] }} outputs, {{ config.wm }} x {{ config.wn }} a warp, in slabs of {{ config.step }} values of k. Asynchronous
// copies fill a ring of {{ config.stages }} slabs in shared memory, where each operand lies the way it does in memory.
//
// What lies past an edge is read as zeros. K must not be 0. Any strides work.
{% include "include/product.cuh" %}

{% include "include/async.cuh" %}

constexpr int BK = {{ config.step }}, WM = {{ config.wm }}, WN = {{ config.wn }}, STAGES = {{ config.stages }};
// The values of k in one instruction, in fours.
constexpr int FOURS = {{ 2 if capability >= 90 else 1 }}, STEPS = BK / 4 / FOURS;

// One operand, seen as LINES x K. A line is a row of a or a column of b.
template <class Operand, int LINES>
struct Slabs {
    static constexpr bool ALONG_K = Operand::by_rows;
    static constexpr int ROWS = ALONG_K ? LINES : BK, COLS = ALONG_K ? BK : LINES;
    // Half a warp reads four neighbours in each of four rows, and the padding gives each its own banks.
    static constexpr int PITCH = COLS + 4, SIZE = ROWS * PITCH;
    // The elements in one copy, and the threads that copy a row side by side.
    static constexpr int WIDTH = Operand::vector ? 2 : 1, ABREAST = COLS / WIDTH < THREADS ? COLS / WIDTH : THREADS;

    const Operand matrix;
    // The place in a slab of this thread's first copy, and what lies between it and the edges.
    const int row = threadIdx.x / ABREAST, col = threadIdx.x % ABREAST * WIDTH;
    const int lines;
    int length;
    const double* from;
    const u32 writer;
    const double* const reader;

    // The warp reads the lines from `line` on.
    INLINE Slabs(double* ring, int line, Operand matrix, i64 first, i64 end, const Task& task)
        : matrix(matrix), lines(before(end, first, LINES) - (ALONG_K ? row : col)),
          length(task.k_end - task.k - (ALONG_K ? col : row)),
          from(matrix.at(first + (ALONG_K ? row : col), task.k + (ALONG_K ? col : row))),
          writer(shared_address(ring + row * PITCH + col)),
          reader(ring + place(line + threadIdx.x % 32 / 4, threadIdx.x % 4)) {}

    static INLINE int place(int line, int k) { return ALONG_K ? line * PITCH + k : k * PITCH + line; }

    // One of the STEPS shares of the next slab, so that the copies are spread among the products.
    INLINE void fetch(int stage, int share) {
        constexpr int ITEMS = ROWS * COLS / WIDTH / THREADS, IN_ROW = COLS / WIDTH / ABREAST;
        UNROLL for (int item = share * ITEMS / STEPS; item < (share + 1) * ITEMS / STEPS; ++item) {
            const int down = item / IN_ROW * (THREADS / ABREAST), across = item % IN_ROW * ABREAST * WIDTH;
            const int line = ALONG_K ? down : across, k = ALONG_K ? across : down;
            const int valid = line < lines && k < length ? 8 * min(ALONG_K ? length - k : lines - line, WIDTH) : 0;
            copy_async<8 * WIDTH>(writer + 8 * (stage * SIZE + place(line, k)), from + matrix.offset(line, k), valid);
        }
        if (share == STEPS - 1) {
            from += matrix.offset(0, BK);
            length -= BK;
        }
    }

    // Blocks of 8 lines by 4 values of k. Of each, lane 4g + t gets line g at value t.
    template <int BLOCKS>
    INLINE void read(double (&x)[BLOCKS][FOURS], int stage, int step) const {
        const double* slab = reader + stage * SIZE;
        UNROLL for (int at = 0; at < BLOCKS * FOURS; ++at) {
            x[at / FOURS][at % FOURS] = slab[place(at / FOURS * 8, (step * FOURS + at % FOURS) * 4)];
        }
    }
};

// Adds the products of two blocks of a, one above the other, with one of b. Of each 8 x 8 sums,
// lane 4g + t has columns 2t and 2t + 1 of row g.
using Pair = Run<double, 2>;
INLINE void multiply_blocks(Pair& top, Pair& bottom, const double* upper, const double* lower, const double* y) {
{% if capability >= 90 %}
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 { %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
        : "+d"(top[0]), "+d"(top[1]), "+d"(bottom[0]), "+d"(bottom[1])
        : "d"(upper[0]), "d"(lower[0]), "d"(upper[1]), "d"(lower[1]), "d"(y[0]), "d"(y[1]));
{% else %}
  {% for sums, x in ("top", "upper"), ("bottom", "lower") %}
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 { %0, %1 }, { %2 }, { %3 }, { %0, %1 };"
        : "+d"({{ sums }}[0]), "+d"({{ sums }}[1]) : "d"(*{{ x }}), "d"(*y));
  {% endfor %}
{% endif %}
}

KERNEL(1) dmma(const __grid_constant__ Parameters p) {
    extern __shared__ __align__(16) double rings[];
    const Task task = locate(p, blockIdx.x);
    const int warp = threadIdx.x / 32, row = warp / (TILE_N / WN) * WM, col = warp % (TILE_N / WN) * WN;
    Slabs<A, TILE_M> a(rings, row, task.a, task.row, p.m, task);
    Slabs<decltype(task.b.transposed()), TILE_N> b(rings + STAGES * a.SIZE, col, task.b.transposed(), task.col, p.n, task);

    Pair sums[WM / 8][WN / 8] = {};
    double x[2][WM / 8][FOURS], y[2][WN / 8][FOURS];
    const auto fetch = [&](int stage, int share) {
        a.fetch(stage, share);
        b.fetch(stage, share);
        if (share == STEPS - 1) commit_copies();
    };
    const auto read = [&](int stage, int step) {
        a.read(x[step & 1], stage, step);
        b.read(y[step & 1], stage, step);
    };
    UNROLL for (int at = 0; at < (STAGES - 1) * STEPS; ++at) fetch(at / STEPS, at % STEPS);
    await_copies<STAGES - 2>();
    __syncthreads();
    read(0, 0);

    // The operands of each step are read during the one before, across the barrier too.
    int reading = 0, writing = STAGES - 1;
    _Pragma("unroll 1") for (int left = task.k_end - task.k; left > 0; left -= BK) {
        UNROLL for (int step = 0; step < STEPS; ++step) {
            fetch(writing, step);
            if (step == STEPS - 1) {
                await_copies<STAGES - 2>();
                __syncthreads();
                writing = reading;
                reading = reading == STAGES - 1 ? 0 : reading + 1;
            }
            read(reading, (step + 1) % STEPS);
            UNROLL for (int i = 0; i < WM / 8; i += 2) {
                UNROLL for (int j = 0; j < WN / 8; ++j) {
                    multiply_blocks(sums[i][j], sums[i + 1][j], x[step & 1][i], x[step & 1][i + 1], y[step & 1][j]);
                }
            }
        }
    }

    const int lane = threadIdx.x % 32;
    const Corner corner(p, task, task.row + (row + lane / 4), task.col + (col + lane % 4 * 2));
    UNROLL for (int i = 0; i < WM / 8; ++i) {
        UNROLL for (int j = 0; j < WN / 8; ++j) corner.finish(i * 8, j * 8, sums[i][j]);
    }
}
