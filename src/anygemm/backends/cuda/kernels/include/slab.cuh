{# The tiled kernel's loader. #}
// Moves one operand, seen as LINES x K, to a ring of slabs in shared memory that each lie as
// [k][line]. A line is a row of a or a column of b.
//
// A thread moves ITEMS of WIDTH elements. They go by asynchronous copy, several slabs ahead,
// unless they must be widened or scattered over four values of k. Those wait in registers.
template <class Operand, int LINES>
struct Slabs {
    using T = typename Operand::Element;
    static constexpr bool ALONG_K = Operand::by_rows;
    static constexpr int WIDTH = Operand::vector ? 4 : 1;
    static constexpr bool SCATTERS = ALONG_K && WIDTH > 1;
    static constexpr bool ASYNC = ASYNC_COPIES && !SCATTERS && sizeof(T) == sizeof(Real) && sizeof(T) * WIDTH <= 16;
    static constexpr int AHEAD = ASYNC ? STAGES - 1 : 1;
    static constexpr int COUNT = LINES * BK / WIDTH, ITEMS = (COUNT + THREADS - 1) / THREADS;
    // Each item has a pointer while those are few. Beyond that, the items of one line share one.
    static constexpr int OWN_LINES = (LINES * (ALONG_K ? 8 : 1) / WIDTH + THREADS - 1) / THREADS;
    static constexpr int POINTERS = ITEMS > 4 ? OWN_LINES : ITEMS;
    // The values of k from one item of a pointer to the next.
    static constexpr int HOP = BK * POINTERS / ITEMS;
    // The padding spreads eight values of k over the banks.
    static constexpr int PITCH = LINES + 4, SLAB_BYTES = BK * PITCH * sizeof(Real);
    static constexpr int SIZE = (AHEAD + 1) * BK * PITCH;

    // Where an item lies in its slab. Along K, a warp takes eight values from each of its lines.
    // All sizes are powers of two, so these are additive over the thread and the item's number.
    static constexpr __device__ int k_of(u32 item) {
        return ALONG_K ? item * WIDTH % 8 + item * WIDTH / (8 * LINES) * 8 : item * WIDTH / LINES;
    }
    static constexpr __device__ int line_of(u32 item) {
        return ALONG_K ? item * WIDTH / 8 % LINES : item * WIDTH % LINES;
    }
    static constexpr __device__ int place(u32 item) { return k_of(item) * PITCH + line_of(item); }

    // This thread's first places in the ring's first slab.
    const Real* const reader;
    Real* const writer;
    const Operand matrix;
    // The last line that an item may start at.
    const int last;
    const T* from[POINTERS];
    Raw<T, WIDTH> held[ITEMS];
    // The slabs that are being read and written, in bytes from the first. All threads agree on
    // them, so the hardware adds them to an address for free.
    int reading = 0, writing = 0;

    // Starts on the first slab, of which only `head` values of k count. The rest become zeros.
    INLINE Slabs(Real* ring, int team, int line, Operand matrix, i64 first, i64 lines, i64 k, int head)
        : reader(ring + team * PITCH + line), writer(ring + place(threadIdx.x)), matrix(matrix),
          last(before(lines, first, LINES) - 1 & (ALONG_K ? ~0 : -WIDTH)) {
        const T* const corner = matrix.at(first, k + k_of(threadIdx.x));
        UNROLL for (int i = 0; i < ITEMS; ++i) {
            const u32 item = threadIdx.x + i * THREADS;
            if (i < POINTERS) from[i] = corner + matrix.offset(u32(min(line_of(item), last)), k_of(i * THREADS));
            held[i] = {};
            if (has_items() && k_of(item) < head) {
                fetch_item(i);
            } else if (has_items() && ASYNC) {
                stash_item(i);
            }
            from[i % POINTERS] += matrix.offset(0, i < ITEMS - POINTERS ? HOP : head + HOP - BK);
        }
        if (ASYNC) writing = next(writing);
    }

    // Asks for the slab that is AHEAD of the one being read, if there is one.
    INLINE void fetch(bool exists) {
        UNROLL for (int i = 0; i < ITEMS; ++i) {
            if (exists && has_items()) fetch_item(i);
            from[i % POINTERS] += matrix.offset(0, HOP);
            // Or the compiler turns these additions into multiplications.
            if (POINTERS < ITEMS && !SCATTERS) asm volatile("" : "+l"(from[i % POINTERS]));
        }
        if (ASYNC) writing = next(writing);
    }

    // Stores what waits in registers.
    INLINE void stash() {
        if (ASYNC) return;
        UNROLL for (int i = 0; i < ITEMS; ++i) if (has_items()) stash_item(i);
        writing = next(writing);
    }

    INLINE void turn() { reading = next(reading); }

    // The thread's N lines at one k: runs of up to four, spread over the tile from `line` on.
    template <int N>
    INLINE void read(Real (&values)[N], int k) const {
        constexpr int RUN = N < 4 ? N : 4;
        UNROLL for (int i = 0; i < N; i += RUN) {
            const Real* at = moved(reader, reading) + (k * PITCH + i * (LINES / N));
            const auto run = *reinterpret_cast<const Run<Real, RUN>*>(at);
            UNROLL for (int j = 0; j < RUN; ++j) values[i + j] = run[j];
        }
    }

private:
    static INLINE bool has_items() { return COUNT >= THREADS || threadIdx.x < COUNT; }
    static INLINE Real* moved(const Real* at, int bytes) { return (Real*)((char*)at + bytes); }
    INLINE Real* target(int i) const { return moved(writer, writing) + place(i * THREADS); }

    static INLINE int next(int at) {
        return AHEAD == 1 ? at ^ SLAB_BYTES : at == AHEAD * SLAB_BYTES ? 0 : at + SLAB_BYTES;
    }

    INLINE void fetch_item(int i) {
        const T* source = from[i % POINTERS];
        if constexpr (ASYNC) {
            // Copies of one address go one at a time, and what lies past the edge is not stored anyway.
            if (!ALONG_K && WIDTH == 1 && line_of(threadIdx.x + i * THREADS) > last) return;
            copy_async<sizeof(T) * WIDTH>(shared_address(target(i)), source);
        } else {
            held[i] = *reinterpret_cast<const Raw<T, WIDTH>*>(source);
        }
    }

    INLINE void stash_item(int i) {
        Run<Real, WIDTH> values;
        UNROLL for (int j = 0; j < WIDTH; ++j) values[j] = held[i][j];
        if constexpr (SCATTERS) {
            UNROLL for (int j = 0; j < WIDTH; ++j) target(i)[j * PITCH] = values[j];
        } else {
            *reinterpret_cast<Run<Real, WIDTH>*>(target(i)) = values;
        }
    }
};
