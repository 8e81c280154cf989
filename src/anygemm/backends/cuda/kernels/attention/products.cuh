{# The two products of attention, for a warp's 16 rows and one block of keys. Their left operands are
   in registers. Their right ones are in shared memory, in sheets of BLOCK keys by 64 values with the
   128-byte swizzle. wgmma and mma.sync lay out registers alike, and give the same bits. #}
{% set types = "%s.%s" % (ptx_types[config.dtype], ptx_types[config.dtype]) %}
constexpr int SHEET = BLOCK * 128;
constexpr u32 ONES = {{ "0x3c003c00" if config.dtype == "float16" else "0x3f803f80" }};

{% if config.wgmma %}
{% from "include/warpgroup.cuh" import instruction %}
{% include "include/warpgroup.cuh" %}

{{ instruction("start_scores", "m64n64k16.f32." ~ types, 32, ", 1, 1, 0", held=True, adds=False) }}
{{ instruction("add_scores", "m64n64k16.f32." ~ types, 32, ", 1, 1, 0", held=True) }}
{{ instruction("add_values", "m64n%dk16.f32.%s" % (config.width, types), config.width // 2, ", 1, 1, 1", held=True) }}
{{ instruction("add_ones", "m64n8k16.f32." ~ types, 4, ", 1, 1, 0", held=True) }}
INLINE void score(float (&scores)[BLOCK / 2], const u32 (&query)[STEPS][4], u32 keys) {
    const u64 first = describe(keys, SHEET);
    start_scores(scores, query[0], first);
    UNROLL for (int i = 1; i < STEPS; ++i) add_scores(scores, query[i], first + (i / 4 * SHEET + i % 4 * 32) / 16);
    commit_products();
}

INLINE void weigh(float (&sums)[WIDTH / 2], float (&counts)[4], const u32 (&weights)[BLOCK / 16][4], u32 values, u32 ones) {
    const u64 first = describe(values, SHEET);
    UNROLL for (int i = 0; i < BLOCK / 16; ++i) add_values(sums, weights[i], first + i * 128);
    UNROLL for (int i = 0; i < BLOCK / 16; ++i) add_ones(counts, weights[i], describe(ones, SHEET));
    commit_products();
}
{% else %}
// These products have ended when they return.
INLINE void begin_products() {}
template <int PENDING>
INLINE void await_products() {}
INLINE void pin(const float*) {}

INLINE void multiply(float* sums, const u32 (&a)[4], u32 early, u32 late) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.{{ types }}.f32 "
        "{ %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(early), "r"(late));
}

  {% for name, suffix in ("multiply_across", ""), ("multiply_down", ".trans") %}
// Adds to 16 columns of sums. Each lane names one key's cell of eight values.
INLINE void {{ name }}(float* sums, const u32 (&a)[4], u32 sheets, int key, int cell) {
    u32 b[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4{{ suffix }}.shared.b16 { %0, %1, %2, %3 }, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                 : "r"(sheets + cell / 8 * SHEET + key * 128 + (cell ^ key) % 8 * 16)
                 : "memory");
    multiply(sums, a, b[0], b[1]);
    multiply(sums + 4, a, b[2], b[3]);
}

  {% endfor %}
INLINE void score(float (&scores)[BLOCK / 2], const u32 (&query)[STEPS][4], u32 keys) {
    const u32 lane = threadIdx.x % 32;
    UNROLL for (int at = 0; at < BLOCK / 2; ++at) scores[at] = 0;
    UNROLL for (int i = 0; i < STEPS; ++i) {
        UNROLL for (int j = 0; j < BLOCK / 16; ++j) {
            multiply_across(scores + 8 * j, query[i], keys, 16 * j + lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2);
        }
    }
}

INLINE void weigh(float (&sums)[WIDTH / 2], float (&counts)[4], const u32 (&weights)[BLOCK / 16][4], u32 values, u32) {
    const u32 lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < BLOCK / 16; ++i) {
        UNROLL for (int j = 0; j < WIDTH / 16; ++j) {
            multiply_down(sums + 8 * j, weights[i], values, 16 * i + lane % 16, 2 * j + lane / 16);
        }
        multiply(counts, weights[i], ONES, ONES);
    }
}
{% endif %}
