{# The epilogue for sums as tensor cores leave them, whichever instruction made them. #}
// A warp holds 16 rows of sums in blocks of 8 columns. Of each block, lane 4g + t has four values:
// columns 2t and 2t + 1 of row g, and then the same of row g + 8.
//
// They leave through a sheet of shared memory that is the warp's own: 16 rows of 128 bytes, with
// the 16-byte cells of a row permuted by the row's number. That spreads every access over all the
// banks, and is also the copy engine's 128-byte swizzle.
struct Sheet {
    uint4 cells[16][8];

    INLINE uint4* cell(int row, int at) { return &cells[row][at ^ row % 8]; }
    INLINE float* value(int row, int col) { return reinterpret_cast<float*>(cell(row, col / 4)) + col % 4; }

    // Takes 32 columns of float32.
    INLINE void fill(const float* sums) {
        const int lane = threadIdx.x % 32;
        UNROLL for (int at = 0; at < 16; at += 2) {
            float* to = value(lane / 4 + at % 4 * 4, at / 4 * 8 + lane % 4 * 2);
            *reinterpret_cast<float2*>(to) = {sums[at], sums[at + 1]};
        }
    }
};

// Finishes a warp's 16 x COLS outputs, for any layout of out, c and bias.
template <int COLS>
INLINE void finish_fragments(const Parameters& p, const Task& task, i64 row, i64 col,
                             const float (&sums)[COLS / 2], Sheet& sheet) {
    // Neighbouring lanes take neighbouring outputs, in fours if they can be stored so.
    constexpr int N = Out::vector ? 4 : 1;
    const int lane = threadIdx.x % 32, j = lane * N % 32;
    const Corner corner(p, task, row + lane * N / 32, col + j);
    const int cols = before(p.n, col, COLS);
    UNROLL for (int first = 0; first < COLS; first += 32) {
        if (first >= cols || row >= p.m) break;
        __syncwarp();
        sheet.fill(sums + first / 2);
        __syncwarp();
        _Pragma("unroll UNROLLED") for (int top = 0; top < 16; top += N) {
            corner.finish(top, first, *reinterpret_cast<Run<float, N>*>(sheet.value(top + lane * N / 32, j)));
        }
    }
}
