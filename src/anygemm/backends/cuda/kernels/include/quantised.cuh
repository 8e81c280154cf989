{# The loader of a quantised weight, from its `encoding`. gpu/groups.py says how it lies. #}
{% set scaling, scales, steps = encoding.scaling, encoding.scales, encoding.depth // 16 %}
// The weight is {{ encoding.name }}. A block has DEPTH values of k, and 16 blocks of neighbouring columns
// are interleaved in a group.
constexpr int DEPTH = {{ encoding.depth }}, GROUP_BYTES = 16 * {{ encoding.nbytes }};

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

// One block in each of COLS neighbouring columns, as it was loaded: its scales, and four of the 16
// codes of each step. Decoding is apart from fetching, so that a prefetch does not wait. Every
// index must be a constant.
template <int COLS>
struct Quarter {
    using Word = Run<u32, COLS>;

{% for plane in encoding.planes %}
    Word {{ ("low", "high")[loop.index0] }}[{{ (steps * plane.bits / 8) | round(0, "ceil") | int }}];
{% endfor %}
{% if scaling == "half" or scaling == "bytes" %}
    Raw<float16, COLS> half;
{% elif scaling == "power" %}
    u32 powers;
{% endif %}
{% if scaling != "half" and scaling != "power" %}
    Word header[{{ 1 if scaling == "halves" else 4 }}];
{% endif %}
    int quarter;

    // The piece that starts at that byte of a block, of which each column has SIZE bytes.
    template <class T, int SIZE = 4>
    static INLINE T piece(Slot at, int start) {
        return *reinterpret_cast<const T*>(at.group + at.slot * SIZE + 16 * start);
    }

    INLINE void fetch(Slot at, int which) {
        quarter = which;
{% for plane in encoding.planes %}
  {% set name = ("low", "high")[loop.index0] %}
  {% if plane.run > 1 %}
        UNROLL for (int i = 0; i < {{ steps * plane.bits // 8 }}; ++i) {{ name }}[i] = piece<Word>(at, {{ plane.start }} + 16 * i + 4 * quarter);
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
        UNROLL for (int i = 0; i < sizeof header / sizeof(Word); ++i) header[i] = piece<Word>(at, {{ scales }} + 4 * i);
{% endif %}
    }

    // Four codes, each in the low bits of a byte{{ ", and other bits above them" if encoding.bits == 4 }}.
    INLINE u32 codes(int j, int step) const {
{% for plane in encoding.planes %}
  {% set name = ("low", "high")[loop.index0] %}
  {% if plane.run > 1 %}
    {% set turn = "step / %d * %d" % (plane.run // 16, plane.bits) %}
        const u32 {{ name }}s = {{ name }}[{{ turn }} / 8 * {{ plane.run // 16 }} + step % {{ plane.run // 16 }}][j] >> {{ turn }} % 8;
  {% else %}
        // The product spreads bits 0, 8, 1 and 9 over the bytes.
        const u32 {{ name }}s = (high[0][j] >> 2 * quarter >> 16 * step & 0x303) * 0x8001;
  {% endif %}
{% endfor %}
{% if encoding.planes | length == 2 %}
        return insert(lows, 0x0f0f0f0f, highs << 4 & {{ "%#x" % ((2 ** encoding.bits - 16) * 0x01010101) }});
{% else %}
        return lows{{ " ^ 0x80808080" if encoding.bits == 8 }};
{% endif %}
    }

    // The half of a word that holds a code, and where it lies in that.
    INLINE u32 half_of(int j, int step, int byte) const {
{% if encoding.bits == 4 %}
        return low[step / {{ encoding.planes[0].run // 8 }} * {{ encoding.planes[0].run // 16 }} + step % {{ encoding.planes[0].run // 16 }}][j] >> byte / 2 * 16;
{% else %}
        return codes(j, step) >> byte / 2 * 16;
{% endif %}
    }
    static INLINE int place(int step, int byte) { return byte % 2 * 8{{ " + step / %d %% 2 * 4" % (encoding.planes[0].run // 16) if encoding.bits == 4 }}; }

    static constexpr int ZERO = {{ 128 if encoding.bits == 8 else encoding.zero }};
    static constexpr u32 MASK = {{ 2 ** encoding.bits - 1 }};

{% if scaling == "sixes" %}
    // The 6-bit integer for a step's scale, or if `second` for its least.
    INLINE float six(int j, int step, bool second) const {
        const u32 early = header[1 + second][j], late = header[3][j] >> 4 * second;
        const u32 four = step < 8 ? early & 0x3f3f3f3f : insert(late, 0x0f0f0f0f, early >> 2 & 0x30303030);
        float whole;
        asm("cvt.rn.f32.u8 %0, %1;" : "=f"(whole) : "r"(four >> step / 2 % 4 * 8));
        return whole;
    }

{% endif %}
{% if scaling in ("halves", "sixes") %}
    // The scale, or if `second` the least, times a power of two.
    INLINE float factor(int j, int step, bool second, float power) const {
        const float half = widen(float16{u16(header[0][j] >> 16 * second)});
  {% if scaling == "halves" %}
        return power == 1 ? half : times(half, power);
  {% else %}
        return times(times(half, second ? -power : power), six(j, step, second));
  {% endif %}
    }
{% else %}
    INLINE float scale(int j, int step) const {
  {% if scaling == "half" %}
        return half[j];
  {% elif scaling == "bytes" %}
        return times(half[j], (signed char)(header[step / 4][j] >> step % 4 * 8));
  {% else %}
        const u32 e = powers >> 8 * j & 255;
        return __uint_as_float(e < 2 ? 0x200000 << e : e - 1 << 23);
  {% endif %}
    }
{% endif %}

    // The value that gguf.dequantize gives.
    INLINE float value(int j, int step, int byte) const {
{% if scaling == "power" %}
        // The bits of a code are those of a tiny float.
        const u32 code = codes(j, step) >> 8 * byte & 15;
        return times(times(__uint_as_float(code * 0x10400000 & 0x81c00000), 0x1p127f), scale(j, step));
{% else %}
        // The code becomes the last digits of a power of two, where it lies.
        const int shift = place(step, byte);
        const u32 power = 150 - shift << 23, digits = insert(half_of(j, step, byte), MASK << shift, power);
        const float code = plus(__uint_as_float(digits), -__uint_as_float(power | ZERO << shift));
  {% if scaling in ("halves", "sixes") %}
        return times(code, factor(j, step, false, 1), factor(j, step, true, 1));
  {% else %}
        return times(code, scale(j, step));
  {% endif %}
{% endif %}
    }
};
