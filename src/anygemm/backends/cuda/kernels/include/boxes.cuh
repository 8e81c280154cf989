{# The epilogue in which the copy engine stores the outputs, while the warp goes on to its next tile. #}
{% set narrow = operands.out.dtype != "float32" %}
// Finishes a warp's 16 x COLS outputs in its registers, and hands them over a Sheet at a time.
// There is no c, and the bias is the same for every row.
template <int COLS>
struct BoxWriter {
    static constexpr int BOX = 128 / sizeof(Out::Element);

    Sheet (&sheets)[2];
    int turn = 0;
    // Lane l has columns l, l + 32, and so on.
    float bias[COLS / 32] = {};

    // To be called before a tile's products, which hide the wait.
    INLINE void prefetch(const Parameters& p, const Task& task) {
{% if "bias" in operands %}
        UNROLL for (int j = 0; j < COLS / 32; ++j) {
            bias[j] = widen(*task.bias.at(0, min(task.col + j * 32 + threadIdx.x % 32, p.n - 1)));
        }
{% endif %}
    }

    INLINE void finish(const Parameters& p, const Task& task, const TensorMap& map, i64 row,
                       const float (&sums)[COLS / 2]) {
        const int lane = threadIdx.x % 32;
        UNROLL for (int first = 0; first < COLS; first += BOX) {
            float y[BOX / 2];
            UNROLL for (int at = 0; at < BOX / 2; at += 4) {
                UNROLL for (int j = 0; j < 2; ++j) {
                    const int col = first + 2 * at + j;
                    const float term = {{ "__shfl_sync(~0u, bias[col / 32], col % 32 + lane % 4 * 2)" if "bias" in operands else "0" }};
                    y[at + j] = combine(p, sums[first / 2 + at + j], 0, term);
                    y[at + j + 2] = combine(p, sums[first / 2 + at + j + 2], 0, term);
                }
            }
            Sheet& sheet = sheets[turn ^= 1];
            if (elected()) await_stores<1>();
            __syncwarp();
{% if narrow %}
            UNROLL for (int at = 0; at < BOX / 2; at += 8) {
                const u32 to = __cvta_generic_to_shared(sheet.cell(lane % 16, at / 4 + lane / 16));
                asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], { %1, %2, %3, %4 };"
                             :: "r"(to), "r"(pair(y + at)), "r"(pair(y + at + 2)),
                                "r"(pair(y + at + 4)), "r"(pair(y + at + 6)) : "memory");
            }
{% else %}
            sheet.fill(y);
{% endif %}
            publish_writes();
            __syncwarp();
            if (elected()) map.store(&sheet, task.col + first, row, task.split, task.inner, task.outer);
        }
    }
{% if narrow %}

    static INLINE u32 pair(const float* y) {
        return {{ "round" if arithmetic == "fused" else "narrow" }}_pair<Out::Element>(y[0], y[1]);
    }
{% endif %}
};
