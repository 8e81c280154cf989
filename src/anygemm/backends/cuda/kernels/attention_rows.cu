// Finishes attention with a warp for each {{ columns }} columns of a row of the result.
//
{% if config.joins %}
// It joins the sums that attention.cu has left in `parts`. For each row and segment, those are the
// numerators, the denominator and the level, in `width` + 4 floats. `width` is a multiple of four.
{% else %}
// It replays the row from the start, and so needs only the mask's spans.
{% endif %}
{% include "attention/prelude.cuh" %}

{% include "attention/softmax.cuh" %}

{% include "attention/replay.cuh" %}

KERNEL(1) attention_rows(const __grid_constant__ Parameters p) {
    const u32 slices = (p.width + COLUMNS - 1) / COLUMNS, row = blockIdx.x / slices;
    const int head = row % p.heads, query = row / p.heads % p.queries, batch = row / p.heads / p.queries;
    const int column = blockIdx.x % slices * COLUMNS;
    follow_last_kernel();
{% if config.joins %}
    constexpr int AT_ONCE = 8;
    const Span span = span_of(p, batch, head, query);
    const int col = min(column + 4 * int(threadIdx.x), p.width - 4), pitch = p.width + 4;
    const int segments = (span.end - span.first + SEGMENT - 1) / SEGMENT;
    const float* parts = p.parts + i64(row) * p.segments * pitch;
    Quad whole = {};
    float denominator = 0, level = LOWEST;
    for (int first = 0; first < p.segments; first += AT_ONCE) {
        // The first loads need not wait for the span. What no segment has written is not used.
        Quad numerators[AT_ONCE];
        float2 rest[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; ++i) {
            const float* part = parts + i64(min(first + i, p.segments - 1)) * pitch;
            numerators[i] = *reinterpret_cast<const Quad*>(part + col);
            rest[i] = *reinterpret_cast<const float2*>(part + p.width);
        }
        UNROLL for (int i = 0; i < AT_ONCE; ++i) {
            const bool used = first + i < segments;
            const Joint join(p, level, used ? rest[i].y : LOWEST);
            level = join.level;
            denominator = join(denominator, used ? rest[i].x : 0);
            UNROLL for (int j = 0; j < 4; ++j) whole[j] = join(whole[j], used ? numerators[i][j] : 0);
        }
        if (first + AT_ONCE >= segments) break;
    }

    const Quotient divide(level, denominator);
    bool doubtful = false;
    UNROLL for (int j = 0; j < 4; ++j) doubtful |= divide.doubts(whole[j]);
    if (!__any_sync(~0u, doubtful)) {
        *reinterpret_cast<uint2*>(p.out + i64(row) * p.width + col) = {
            narrow_pair<Element>(divide(whole[0]), divide(whole[1])),
            narrow_pair<Element>(divide(whole[2]), divide(whole[3])),
        };
        return;
    }
{% endif %}
    replay_row(p, batch, head, query, column);
}
