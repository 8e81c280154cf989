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

{% if sieve %}
// What a thread must know of its two rows. It is best made before the products, which hide the wait.
struct Bars {
    float bar[2], term[2] = {};

    INLINE Bars() {}
    INLINE Bars(const Parameters& p, const Task& task, i64 row) {
        UNROLL for (int i = 0; i < 2; ++i) {
            const i64 own = row + threadIdx.x % 32 / 4 + 8 * i;
            // No score reaches NaN.
            bar[i] = own < p.m ? bar_of(p, own) : __uint_as_float(0x7fc00000);
  {% if "c" in operands %}
            term[i] = *task.c.at(min(own, p.m - 1), 0);
  {% endif %}
        }
    }
};

// Sifts a warp's 16 x COLS outputs in its registers. Only a rare 32 columns go on through the sheet.
template <int COLS>
INLINE void sift_fragments(const Parameters& p, const Task& task, i64 row, i64 col,
                           const float (&sums)[COLS / 2], Sheet& sheet, const Bars& bars) {
    const int lane = threadIdx.x % 32;
    u32 reached = 0;
    UNROLL for (int part = 0; part < COLS / 32; ++part) {
  {% if "bias" in operands %}
        const float terms = *task.bias.at(0, min(col + 32 * part + lane, p.n - 1));
  {% endif %}
        bool any = false;
        UNROLL for (int at = 0; at < 16; ++at) {
            const int i = at / 2 % 2;
  {% if "bias" in operands %}
            const float term = __shfl_sync(~0u, terms, at / 4 * 8 + lane % 4 * 2 + at % 2);
            any |= reaches(combine(p, sums[16 * part + at], bars.term[i], term), bars.bar[i]);
  {% else %}
            any |= reaches(sums[16 * part + at], bars.bar[i]);
  {% endif %}
        }
        reached |= u32(any) << part;
    }
    for (reached = __reduce_or_sync(~0u, reached); reached; reached &= reached - 1) {
        const int part = __ffs(reached) - 1;
        __syncwarp();
        // Sums with an index that is not constant would leave the registers.
        UNROLL for (int each = 0; each < COLS / 32; ++each) if (each == part) sheet.fill(sums + 16 * each);
        __syncwarp();
        UNROLL for (int top = 0; top < 16; top += 4) {
            const Quad four = *reinterpret_cast<Quad*>(sheet.value(top + lane / 8, lane % 8 * 4));
            finish(p, task, row + (top + lane / 8), col + (32 * part + lane % 8 * 4), four);
        }
    }
}

{% endif %}
// Finishes a warp's 16 x COLS outputs, for any layout of out, c and bias.
template <int COLS>
INLINE void finish_fragments(const Parameters& p, const Task& task, i64 row, i64 col,
                             const float (&sums)[COLS / 2], Sheet& sheet) {
{% if sieve %}
    sift_fragments<COLS>(p, task, row, col, sums, sheet, Bars(p, task, row));
{% else %}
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
{% endif %}
}
