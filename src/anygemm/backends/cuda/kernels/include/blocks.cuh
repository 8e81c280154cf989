{# mma.sync, and the ring of slabs that feeds it. The kernel defines BK, and how many of its first threads are COPIERS. #}
// One operand, seen as LINES x K. A line is a row of a or a column of b.
template <class Operand, int LINES>
struct Slabs {
    static constexpr bool ALONG_K = Operand::by_rows;
    // A slab as it is stored, in cells of eight elements.
    static constexpr int ROWS = ALONG_K ? LINES : BK, CELLS = (ALONG_K ? BK : LINES) / 8;
    // An odd number of cells spreads eight rows over the banks.
    static constexpr int PITCH = (CELLS | 1) * 16, BYTES = ROWS * PITCH;

    const u32 ring;
    const Operand matrix;
    const typename Operand::Element* const corner;
    const int lines, length;

    INLINE Slabs(u32 ring, Operand matrix, i64 first, i64 end, const Task& task)
        : ring(ring), matrix(matrix), corner(matrix.at(first, task.k)),
          lines(before(end, first, LINES)), length(task.k_end - task.k) {}

    INLINE void fetch(int slab, int stage) const {
        UNROLL for (int first = 0; first < ROWS; first += COPIERS / CELLS) {
            const int row = first + threadIdx.x / CELLS, cell = threadIdx.x % CELLS;
            const int line = ALONG_K ? row : cell * 8, k = slab * BK + (ALONG_K ? cell * 8 : row);
            const bool inside = line < lines && k < length;
            const int valid = inside ? 2 * min(ALONG_K ? length - k : lines - line, 8) : 0;
            if (ROWS * CELLS >= COPIERS || row < ROWS) {
                const auto* from = inside ? corner + matrix.offset(line, k) : corner;
                copy_async<16>(ring + stage * BYTES + row * PITCH + cell * 16, from, valid);
            }
        }
    }

    // Nothing waits in registers.
    INLINE void stash(int, int) const {}

    // Four 8 x 8 blocks with the lines varying first: 16 lines by 16 values of k, or 8 by 32.
    template <int READ_LINES = 16>
    INLINE void read(u32 (&x)[4], int stage, int line, int k) const {
        const int lane = threadIdx.x % 32;
        line += lane / 8 * 8 % READ_LINES;
        k += lane / READ_LINES * 8;
        if constexpr (ALONG_K) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 { %0, %1, %2, %3 }, [%4];"
                         : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                         : "r"(ring + stage * BYTES + (line + lane % 8) * PITCH + k * 2) : "memory");
        } else {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 { %0, %1, %2, %3 }, [%4];"
                         : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                         : "r"(ring + stage * BYTES + (k + lane % 8) * PITCH + line * 2) : "memory");
        }
    }
};

// Adds (16 x 16) @ (16 x 8) to four sums a lane.
INLINE void multiply_blocks(float* sums, const u32 (&x)[4], u32 low, u32 high) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.{{ ptx_types[operands.a.dtype] }}.{{ ptx_types[operands.b.dtype] }}.f32 "
        "{ %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(low), "r"(high));
}
