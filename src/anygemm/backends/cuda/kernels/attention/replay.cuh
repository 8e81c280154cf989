{# The whole definition for one row, by one warp, with no tensor core. It is right for any data and
   any strides. A lane has two keys of a block, and up to four columns of the result. #}
constexpr int TILE_M = 1, TILE_N = 1, COLUMNS = {{ columns }};
{% with operands = {"a": config} %}
  {% include "include/steps.cuh" %}
{% endwith %}

// One step of `tensor`, on the values of two functions of k.
template <class Left, class Right>
INLINE float step(float t, Left left, Right right) {
    Run<u32, 4> a[4], b[4];
    _Pragma("unroll 4") for (int k = 0; k < 16; ++k) {
        a[k / 4][k % 4] = __float_as_uint(left(k));
        b[k / 4][k % 4] = __float_as_uint(right(k));
    }
    return __uint_as_float(careful_step(__float_as_uint(t), a, b));
}

// Writes the columns from `column` on, but no more than COLUMNS.
INLINE void replay_row(const Parameters& p, int batch, int head, int query, int column) {
    constexpr int MOST = COLUMNS / 32;
    const int lane = threadIdx.x % 32, own = min(MOST, (p.width - column + 31) / 32);
    const Span span = span_of(p, batch, head, query);
    const Element* q = p.query + batch * p.query_batch + head * p.query_head + query * p.query_row;
    const Element* keys = p.key + batch * p.key_batch + head / p.group * p.key_head;
    const Element* values = p.value + batch * p.value_batch + head / p.group * p.value_head;
    const Mask* mask = mask_row(p, batch, head, query);

    // The denominator follows the numerators.
    float whole[MOST + 1] = {}, whole_level = LOWEST;
    _Pragma("unroll 1") for (int start = span.first; start < span.end; start += SEGMENT) {
        float sums[MOST + 1] = {}, level = LOWEST;
        _Pragma("unroll 1") for (int block = start; block < min(start + SEGMENT, span.end); block += BLOCK) {
            float scores[BLOCK / 32], top = MINUS_INF;
            u32 seen[BLOCK / 32];
            _Pragma("unroll 1") for (int i = 0; i < BLOCK / 32; ++i) {
                const int key = block + 32 * i + lane;
                const float added = key >= span.end ? MINUS_INF : span.plain ? 0 : bias(p, mask[key * p.mask_col]);
                float t = 0;
                _Pragma("unroll 1") for (int at = 0; at < p.depth && added != MINUS_INF; at += 16) {
                    const auto read = [&](const Element* x, i64 stride) {
                        return [=, &p](int k) { return at + k < p.depth ? widen(x[(at + k) * stride]) : 0; };
                    };
                    t = step(t, read(q, p.query_col), read(keys + key * p.key_row, p.key_col));
                }
                seen[i] = __ballot_sync(~0u, added != MINUS_INF);
                top = larger(top, scores[i] = __fadd_rz(t, added));
            }
            UNROLL for (int other = 1; other < 32; other *= 2) top = larger(top, __shfl_xor_sync(~0u, top, other));
            const float before = level;
            if (outgrows(p, top, level)) level = larger(level, top);

            _Pragma("unroll 1") for (int j = 0; j <= own; ++j) {
                const int col = min(column + 32 * j + lane, p.width - 1);
                float t = __fmul_rz(sums[j], factor(p, before, level));
                _Pragma("unroll 1") for (int at = 0; at < BLOCK && block + at < span.end; at += 16) {
                    Element weight;
                    narrow(weight, power(logarithm(p, scores[at / 32], level)));
                    const auto weights = [&](int k) { return __shfl_sync(~0u, widen(weight), at + k); };
                    t = step(t, weights, [&](int k) {
                        if (j == own) return 1.f;
                        const Element* value = values + (block + at + k) * p.value_row + col * p.value_col;
                        return seen[at / 32] >> (at + k) % 32 & 1 ? widen(*value) : 0;
                    });
                }
                sums[j] = t;
            }
        }
        const Joint join(p, whole_level, level);
        whole_level = join.level;
        _Pragma("unroll 1") for (int j = 0; j <= own; ++j) whole[j] = join(whole[j], sums[j]);
    }

    const Quotient divide(whole_level, whole[own]);
    Element* out = p.out + row_of(p, batch, head, query) * p.width;
    _Pragma("unroll 1") for (int j = 0, col = column + lane; j < own && col < p.width; ++j, col += 32) {
        narrow(out[col], divide(whole[j]));
    }
}
