{# The loader of a quantised weight, from its `encoding`. gpu/groups.py says how it lies. #}
{% set scaling, scales, run = encoding.scaling, encoding.scales, encoding.planes[0].run %}
// The weight is {{ encoding.name }}. A block has DEPTH values of k, and 16 blocks of neighbouring columns
// are interleaved in a group.
constexpr int DEPTH = {{ encoding.depth }}, GROUP_BYTES = 16 * {{ encoding.nbytes }};
// Modest scales allow a shorter way to the same values. This says that all of the weight's are.
constexpr bool MODEST = {{ modest | lower }};

// Where in a step of 16 the code in a byte of a quarter belongs.
INLINE constexpr int k_of(int quarter, int byte) { return 2 * quarter + byte % 2 * 8 + byte / 2; }

struct Slot {
    const char* group;
    int slot;
};

// Strides count blocks. `row` steps along K, and `col` over 16 columns.
struct Quantised {
    const char* first;
    i64 row, col, outer, inner;

    INLINE Quantised entry(i64, i64) const { return *this; }

    INLINE Slot at(i64 k, i64 j) const {
        const u64 block = u64(k) / DEPTH * row + u64(j) / 16 * col + (j & 15);
        return {first + block / 16 * GROUP_BYTES, int(block % 16)};
    }
};

// (x & mask) | bits, which the compiler would make two instructions of.
INLINE u32 insert(u32 x, u32 mask, u32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(bits));
    return x;
}

// These name their rounding and keep subnormals, so every mode may have them.
INLINE float plus(float x, float y) {
    asm("add.rn.f32 %0, %0, %1; // decodes" : "+f"(x) : "f"(y));
    return x;
}

INLINE float times(float x, float y, float and_plus = -0.0f) {
    asm("fma.rn.f32 %0, %0, %1, %2; // decodes" : "+f"(x) : "f"(y), "f"(and_plus));
    return x;
}

// The most of a block that is worth one thread's while, where the threads may share it out.
constexpr int SPAN = DEPTH < 64 ? DEPTH : 64;

// LENGTH values of k of a block in each of COLS neighbouring columns, as they were loaded: the
// scales, and four of the 16 codes of each step. Decoding is apart from fetching, so that a
// prefetch does not wait. The indices of what is decoded must be constants.
template <int COLS, int LENGTH = DEPTH>
struct Quarter {
    using Word = Run<u32, COLS>;
    // Codes of 8 bits have their top bit turned round, which gives them a zero too.
    static constexpr int BITS = {{ encoding.bits }}, ZERO = {{ 128 if encoding.bits == 8 else encoding.zero }};
    static constexpr u32 MASK = (1 << BITS) - 1;

{% for plane in encoding.planes %}
  {% set whole_runs = [plane.run // 16, 1] | max %}
    Word {{ ("low", "high")[loop.index0] }}[LENGTH * {{ plane.bits }} / 128 > {{ whole_runs }} ? LENGTH * {{ plane.bits }} / 128 : {{ whole_runs }}];
{% endfor %}
{% if scaling == "half" or scaling == "bytes" %}
    Raw<float16, COLS> half;
{% elif scaling == "power" %}
    u32 powers;
{% endif %}
{% if scaling != "half" and scaling != "power" %}
    Word header[{{ {"halves": 1, "sixes": 4, "bytes": "LENGTH / 64"}[scaling] }}];
{% endif %}
    // Which quarter it is, and its first step in the block.
    u32 quarter, first;

    // The piece that starts at that byte of a block, of which each column has SIZE bytes.
    template <class T, int SIZE = 4>
    static INLINE T piece(Slot at, int start) {
        return *reinterpret_cast<const T*>(at.group + at.slot * SIZE + 16 * start);
    }

    INLINE void fetch(Slot at, u32 which, u32 k = 0) {
        quarter = which;
        first = k % DEPTH / LENGTH * (LENGTH / 16);
{% for plane in encoding.planes %}
  {% set name = ("low", "high")[loop.index0] %}
  {% if plane.run > 1 %}
        UNROLL for (int i = 0; i < sizeof {{ name }} / sizeof(Word); ++i) {
            {{ name }}[i] = piece<Word>(at, {{ plane.start }} + 16 * (word<{{ plane.bits }}, {{ plane.run }}>(first) + i) + 4 * quarter);
        }
  {% else %}
        {{ name }}[0] = piece<Word>(at, {{ plane.start }});
  {% endif %}
{% endfor %}
{% if scaling == "half" or scaling == "bytes" %}
        half = piece<Raw<float16, COLS>, 2>(at, {{ scales + 16 * (scaling == "bytes") }});
{% elif scaling == "power" %}
        powers = COLS == 4 ? piece<u32, 1>(at, 0) : COLS == 2 ? piece<u16, 1>(at, 0) : piece<unsigned char, 1>(at, 0);
{% endif %}
{% if scaling != "half" and scaling != "power" %}
        UNROLL for (int i = 0; i < sizeof header / sizeof(Word); ++i) header[i] = piece<Word>(at, {{ scales }}{{ " + first" if scaling == "bytes" }} + 4 * i);
{% endif %}
    }

    // Four codes, each in the low bits of a byte{{ ", and other bits above them" if encoding.bits == 4 }}.
    INLINE u32 codes(int j, int step) const {
{% for plane in encoding.planes %}
  {% set name = ("low", "high")[loop.index0] %}
  {% if plane.run > 1 %}
        const u32 {{ name }}s = {{ name }}[word<{{ plane.bits }}, {{ plane.run }}>(step)][j] >> shift<{{ plane.bits }}, {{ plane.run }}>(first + step);
  {% else %}
        // The product spreads bits 0, 8, 1 and 9 over the bytes.
        const u32 highs = (high[0][j] >> 2 * quarter >> 16 * step & 0x303) * 0x8001;
  {% endif %}
{% endfor %}
{% if encoding.planes | length == 2 %}
        return insert(lows, 0x0f0f0f0f, highs << 4 & (MASK - 15) * 0x01010101);
{% else %}
        return lows{{ " ^ 0x80808080" if encoding.bits == 8 }};
{% endif %}
    }

    INLINE bool is_modest(int j) const {
{% if scaling == "power" %}
        return exponent(j) <= {{ encoding.most_modest }};
{% else %}
        return ({{ "half.pairs[j / 2] >> j % 2 * 16" if scaling in ("half", "bytes") else "header[0][j]" }} & 0x7fff) <= {{ encoding.most_modest }};
{% endif %}
    }

    // Where a step lies in a plane with so many bits of a code, and with runs of so many bytes.
    template <int PART, int RUN>
    static INLINE u32 word(u32 step) { return step / (RUN / 16) * PART / 8 * (RUN / 16) + step % (RUN / 16); }
    template <int PART, int RUN>
    static INLINE u32 shift(u32 step) { return step / (RUN / 16) * PART % 8; }

{% if scaling == "power" %}
    INLINE u32 exponent(int j) const { return powers >> 8 * j & 255; }

    INLINE float scale(int j, int) const {
        return __uint_as_float(exponent(j) < 2 ? 0x200000 << exponent(j) : exponent(j) - 1 << 23);
    }

    // The value that gguf.dequantize gives. The bits of a code are those of a tiny float.
    template <bool SHORT = MODEST>
    INLINE float value(int j, int step, int byte) const {
        const float tiny = __uint_as_float((codes(j, step) >> 8 * byte & 15) * 0x10400000 & 0x81c00000);
        if (SHORT) return times(tiny, __uint_as_float(exponent(j) + 126 << 23));
        return times(times(tiny, 0x1p127f), scale(j, step));
    }
{% else %}
  {% if scaling == "sixes" %}
    // The 6-bit integer for a step's scale, or if `second` for its least.
    INLINE float six(int j, int step, bool second) const {
        const u32 early = header[1 + second][j], late = header[3][j] >> 4 * second;
        // A branch here would keep the compiler from seeing that many values share this.
        const u32 is_late = -((first | step) / 8);
        const u32 four = early & 0x3f3f3f3f & ~is_late | insert(late, 0x0f0f0f0f, early >> 2 & 0x30303030) & is_late;
        float whole;
        asm("cvt.rn.f32.u8 %0, %1;" : "=f"(whole) : "r"(four >> first / 2 % 4 * 8 >> step / 2 % 4 * 8));
        return whole;
    }

  {% endif %}
    // If `raised`, times what the code of a modest weight lacks.
    INLINE float scale(int j, int step, bool raised = false) const {
        float factor = {{ "half[j]" if scaling in ("half", "bytes") else "widen(float16{u16(header[0][j])})" }};
        if (raised) factor = times(times(factor, 0x1p125f), 1 << BITS + j % 2);
  {% if scaling == "sixes" %}
        return times(factor, six(j, step, false));
  {% elif scaling == "bytes" %}
        return times(factor, (signed char)(header[step / 4][j] >> step % 4 * 8));
  {% else %}
        return factor;
  {% endif %}
    }

    INLINE float least(int j, int step) const {
  {% if scaling == "halves" %}
        return widen(float16{u16(header[0][j] >> 16)});
  {% elif scaling == "sixes" %}
        return times(widen(float16{u16(header[0][j] >> 16 ^ 0x8000)}), six(j, step, true));
  {% else %}
        return -0.0f;
  {% endif %}
    }

    // The value that gguf.dequantize gives, but for the sign of a zero.
    template <bool SHORT = MODEST>
    INLINE float value(int j, int step, int byte) const {
        if (!SHORT) {
            // A code becomes the last digits of a power of two, where it lies.
            const int place = byte % 2 * 8;
            const u32 power = 150 - place << 23, digits = insert(codes(j, step) >> byte / 2 * 16, MASK << place, power);
            const float whole = plus(__uint_as_float(digits), -__uint_as_float(power | ZERO << place));
            return times(whole, scale(j, step), least(j, step));
        }
        // At the top of 24 bits a code is a tiny float, which a modest scale can make up for.
  {% if encoding.bits == 4 %}
        const u32 tops = low[word<4, {{ run }}>(step)][j] << 4 - shift<4, {{ run }}>(first + step) & 0xf0f0f0f0;
  {% else %}
        const u32 tops = codes(j, step) << 8 - BITS;
  {% endif %}
        // An odd column's is moved by the multiplier, which is idle, and ends up a bit lower.
        const u32 factors = 0x8000u << byte % 2 * 16;
        const u32 moved = byte < 2 ? __dp2a_lo(factors, tops, 0u) : __dp2a_hi(factors, tops, 0u);
        const float tiny = __uint_as_float(j % 2 ? moved : __byte_perm(tops, 0, 0x4044 + 0x100 * byte));
        return times(tiny, scale(j, step, true), ZERO ? times(scale(j, step), -ZERO) : least(j, step));
    }
{% endif %}
};
