{# Slabs for an operand whose rows start anywhere, which asynchronous copies cannot take. #}
// A thread loads the two aligned cells that hold each of its own, and shifts them together once they
// have arrived. It touches no aligned cell that lies wholly outside the operand.
template <class Operand, int LINES>
struct ShiftedSlabs : Slabs<Operand, LINES> {
    using Base = Slabs<Operand, LINES>;
    using Base::Base, Base::ALONG_K, Base::ROWS, Base::CELLS, Base::length, Base::lines, Base::matrix;
    // A thread has one cell in each of ITEMS rows.
    static constexpr int APART = COPIERS / CELLS, ITEMS = (ROWS + APART - 1) / APART;

    const int row = threadIdx.x / CELLS, col = threadIdx.x % CELLS * 8;
    const i64 pitch = 2 * (ALONG_K ? matrix.row : matrix.col);
    const u64 first = u64(this->corner + col) + row * pitch;
    uint4 low[ITEMS], high[ITEMS];

    INLINE void fetch(int slab, int) {
        const u64 start = first + slab * BK * (ALONG_K ? 2 : pitch);
        const int rows = min(ALONG_K ? lines : length - slab * BK, ROWS) - row;
        UNROLL for (int i = 0; i < ITEMS; ++i) {
            const uint4* from = reinterpret_cast<const uint4*>(start + i * APART * pitch & ~15ull);
            const bool exists = i * APART < rows && valid(slab) > 0;
            low[i] = high[i] = {};
            if (exists) low[i] = __ldg(from);
            if (exists && skip(i) + valid(slab) > 8) high[i] = __ldg(from + 1);
        }
    }

    INLINE void stash(int slab, int stage) const {
        UNROLL for (int i = 0; i < ITEMS; ++i) {
            u32 x[8] = {low[i].x, low[i].y, low[i].z, low[i].w, high[i].x, high[i].y, high[i].z, high[i].w};
            UNROLL for (int j = 0; j < 6; ++j) x[j] = skip(i) & 4 ? x[j + 2] : x[j];
            UNROLL for (int j = 0; j < 5; ++j) x[j] = skip(i) & 2 ? x[j + 1] : x[j];
            UNROLL for (int j = 0; j < 4; ++j) {
                x[j] = __funnelshift_r(x[j], x[j + 1], skip(i) * 16);
                // What follows the last line reaches no output, but what follows the last k would.
                if (ALONG_K) x[j] &= valid(slab) > 2 * j + 1 ? ~0u : valid(slab) > 2 * j ? 0xffffu : 0;
            }
            if (ROWS >= APART || row < ROWS) {
                asm volatile("st.shared.v4.u32 [%0], { %1, %2, %3, %4 };"
                             :: "r"(this->ring + stage * Base::BYTES + (i * APART + row) * Base::PITCH + 2 * col),
                                "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");
            }
        }
    }

private:
    // How many of a cell's eight elements exist, and how many come before them in the aligned cell.
    INLINE int valid(int slab) const { return min((ALONG_K ? length - slab * BK : lines) - col, 8); }
    INLINE int skip(int item) const { return u32(first + item * APART % 8 * pitch) / 2 % 8; }
};
