{# The epilogue for sums of digit products as tensor cores leave them. #}
// A warp holds 16 x COLS outputs in blocks of 8 columns, once for each power of 256. Of each block,
// lane 4g + t has columns 2t and 2t + 1 of row g, and then the same of row g + 8.
template <int COLS>
struct DigitFragments {
    const i64 row, col;
    // Those of rows g and g + 8, and of columns lane, lane + 32, and so on.
    int row_scales[2], col_scales[COLS / 32];

    // To be made before the products, which hide the wait for the scales.
    INLINE DigitFragments(const Parameters& p, const Task& task, i64 row, i64 col) : row(row), col(col) {
        const int lane = threadIdx.x % 32;
        UNROLL for (int i = 0; i < 2; ++i) row_scales[i] = scale_of(line_of_a(p, task, row + lane / 4 + 8 * i));
        UNROLL for (int j = 0; j < COLS / 32; ++j) col_scales[j] = scale_of(line_of_b(p, task, col + lane + 32 * j));
    }

    INLINE void finish(const Parameters& p, const Task& task, const int (&sums)[5][COLS / 2]) const {
        const int lane = threadIdx.x % 32, t = lane % 4;
        if (row >= p.m) return;
{% if operands.out.format.name != "wide" %}
        const bool lower = t % 2;
        const Corner corner(p, task, row + (lane / 4 + lower * 8), col + t / 2 * 4);
{% endif %}
        UNROLL for (int block = 0; block < COLS / 8; ++block) {
            i64 exact[4];
            UNROLL for (int at = 0; at < 4; ++at) {
                const int i = 4 * block + at;
                exact[at] = joined(sums[0][i], sums[1][i], sums[2][i], sums[3][i], sums[4][i]);
            }
{% if operands.out.format.name == "wide" %}
            UNROLL for (int at = 0; at < 4; ++at) {
                store_wide(p, task, row + lane / 4 + at / 2 * 8, col + 8 * block + 2 * t + at % 2, exact[at]);
            }
{% else %}
            float y[4];
            UNROLL for (int j = 0; j < 2; ++j) {
                const int scale = __shfl_sync(~0u, col_scales[block / 4], block % 4 * 8 + 2 * t + j);
                y[j] = scaled(exact[j], row_scales[0] + scale);
                y[j + 2] = scaled(exact[j + 2], row_scales[1] + scale);
            }
            // Neighbouring lanes swap pairs, so that each has four outputs of one row.
            const float first = __shfl_xor_sync(~0u, lower ? y[0] : y[2], 1);
            const float second = __shfl_xor_sync(~0u, lower ? y[1] : y[3], 1);
            const Quad four = lower ? Quad{first, second, y[2], y[3]} : Quad{y[0], y[1], first, second};
            corner.finish(0, 8 * block, four);
{% endif %}
        }
    }
};

// The 16 x 32 bytes from each lane's `address` on, which is a row for each of four 8 x 16 blocks.
INLINE void load_fragment(u32 (&x)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 { %0, %1, %2, %3 }, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(address) : "memory");
}
