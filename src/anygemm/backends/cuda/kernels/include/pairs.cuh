{# A quantised b as the tensor cores' operand with 16 lines, decoded in registers, and their sums. #}
{% set type, encoding = operands.a.dtype, operands.b.format.encoding %}
{% set scaling = encoding.scaling %}
{% set narrow = type == "float16" and scaling == "half" %}
{% set brain = scaling == "power" or (type == "bfloat16" and scaling == "half" and encoding.bits < 8) %}
{% if narrow or brain %}
INLINE u32 fma_pair(u32 x, u32 y, u32 z = 0x80008000) {
    asm("fma.rn.{{ "f16" if narrow else "bf16" }}x2 %0, %0, %1, %2; // decodes" : "+r"(x) : "r"(y), "r"(z));
    return x;
}

INLINE u32 twice_upper(float x) { return __byte_perm(__float_as_uint(x), 0, 0x3232); }

{% endif %}
// The values of bytes `byte` and `byte` + 2, which are neighbours in k, rounded to a's type. Where
// that gives the same bits, both are made at once in 16-bit arithmetic.
template <bool SHORT, class Pair>
INLINE u32 decode_pair(const Pair& blocks, int j, int step, int byte) {
{% if narrow or brain %}
    const u32 codes = blocks.codes(j, step) >> 8 * byte, mask = Pair::MASK * 0x10001;
{% endif %}
{% if narrow %}
    // A code becomes the last digits of 1024.
    const u32 whole = fma_pair(insert(codes, mask, 0x64006400), 0x3c003c00, (0xe400 + Pair::ZERO) * 0x10001u);
    return fma_pair(whole, __byte_perm(blocks.half.pairs[0], 0, j ? 0x3232 : 0x1010));
{% elif brain and scaling == "power" %}
    // The bits of a code are those of a tiny bfloat16, and that type holds every value.
    const u32 tiny = (codes & mask) * 0x1040 & 0x81c081c0;
    const u32 pair = SHORT ? fma_pair(tiny, (blocks.exponent(j) + 126) * 0x800080)
                           : fma_pair(fma_pair(tiny, 0x7f007f00), twice_upper(blocks.scale(j, step)));
    return {{ "pair" if type == "bfloat16" else "round_pair<A::Element>(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000))" }};
{% elif brain %}
    // A code becomes the last digits of 128. The scale has three bits more than a bfloat16. Their
    // product with the code is exact, so the whole is rounded once. They stay finite for Inf.
    const u32 whole = fma_pair(insert(codes, mask, 0x43004300), 0x3f803f80, (0xc300 + Pair::ZERO) * 0x10001u);
    const float scale = blocks.scale(j, step);
    const float rest = times(__uint_as_float(__float_as_uint(scale) & 0xffff0000), -1, scale);
    return fma_pair(whole, twice_upper(scale), fma_pair(whole, twice_upper(SHORT ? rest : fmaxf(rest, -1024))));
{% else %}
    return round_pair<A::Element>(blocks.template value<SHORT>(j, step, byte), blocks.template value<SHORT>(j, step, byte + 2));
{% endif %}
}

// Of a warp's 16 columns, lane 4g + t has 2g and 2g + 1, and of each step quarter t.
template <bool SHORT = MODEST>
INLINE void decode_step(u32 (&x)[4], const Quarter<2>& blocks, int step) {
    UNROLL for (int at = 0; at < 4; ++at) x[at] = decode_pair<SHORT>(blocks, at % 2, step, at / 2);
}

// A warp's 16 columns by SLAB values of k: the groups as they lie in memory, and then in registers.
constexpr int SLAB = 256, PANEL_BYTES = SLAB / DEPTH * GROUP_BYTES;

struct Panel {
    Quarter<2> blocks[SLAB / DEPTH];

    INLINE Panel(const char* groups) {
        const int lane = threadIdx.x % 32;
        UNROLL for (int i = 0; i < SLAB / DEPTH; ++i) blocks[i].fetch({groups + i * GROUP_BYTES, lane / 4 * 2}, lane % 4);
    }

    // The operand for the 16 values from k on.
    INLINE void decode(u32 (&x)[4], int k) const {
        decode_step(x, blocks[k / DEPTH], k % DEPTH / 16);
    }
};

constexpr int EIGHTS = (TILE_M + 7) / 8;

// Finishes a warp's outputs. Of each eight rows, lane 4g + t has 2t and 2t + 1 in each of its
// columns. It trades with the lane beside it for four columns of one row.
INLINE void finish_panel(const Parameters& p, const Task& task, i64 col, const float (&sums)[4 * EIGHTS]) {
    const int lane = threadIdx.x % 32;
    const bool odd = lane & 4;
    UNROLL for (int i = 0; i < EIGHTS; ++i) {
        Quad quad;
        UNROLL for (int j = 0; j < 2; ++j) {
            const float upper = sums[4 * i + 2 * j], lower = sums[4 * i + 2 * j + 1];
            const float traded = __shfl_xor_sync(~0u, odd ? upper : lower, 4);
            quad[j] = odd ? traded : upper;
            quad[j + 2] = odd ? lower : traded;
        }
        const int row = 8 * i + lane % 4 * 2 + odd;
        if (row < TILE_M) finish(p, task, task.row + row, col + lane / 8 * 4, quad);
    }
}
