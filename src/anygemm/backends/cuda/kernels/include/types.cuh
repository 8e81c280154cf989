{# The element types and their conversions, in place of the toolkit's headers. #}
#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

using float32 = float;
using float64 = double;
struct float16 { u16 bits; };
struct bfloat16 { u16 bits; };
// Sixteen bits that are only moved.
struct uint16 { u16 bits; };

// The type of the sums and of the epilogue.
using Real = {{ real }};

// Neighbouring values that one instruction moves, or two where they pass 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run {
    T values[N];
    INLINE T& operator[](int at) { return values[at]; }
    INLINE const T& operator[](int at) const { return values[at]; }
};
using Quad = Run<Real, 4>;

INLINE Real widen(float32 x) { return x; }
INLINE Real widen(float64 x) { return x; }
INLINE Real widen(bfloat16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE Real widen(uint16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE Real widen(float16 x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
    return y;
}

// N elements as they were loaded. Widening is a step of its own, so that a prefetch does not wait.
template <class T, int N, bool PAIRS = sizeof(T) == 2 && N % 2 == 0>
struct Raw {
    Run<T, N> elements;
    INLINE Real operator[](int at) const { return widen(elements[at]); }
};
template <class T, int N>
struct Raw<T, N, true> {
    Run<u32, N / 2> pairs;
    INLINE Real operator[](int at) const { return widen(T{u16(pairs[at / 2] >> at % 2 * 16)}); }
};

// Rounding to odd keeps the second rounding, to 16 bits, from being a double one.
INLINE float to_odd(float x) { return x; }
INLINE float to_odd(double x) {
    const float y = __double2float_rz(x);
    return __uint_as_float(__float_as_uint(y) | (y != x));
}

INLINE void narrow(float32& to, Real x) { to = x; }
INLINE void narrow(float64& to, Real x) { to = x; }
INLINE void narrow(uint16& to, Real x) { to.bits = __float_as_uint(x) >> 16; }
INLINE void narrow(float16& to, Real x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(to_odd(x)));
    to.bits = x != x ? 0x7e00 : bits;
}
INLINE void narrow(bfloat16& to, Real x) {
{% if capability >= 80 %}
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(to_odd(x)));
{% else %}
    const u32 wide = __float_as_uint(to_odd(x));
    const u16 bits = (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
{% endif %}
    to.bits = x != x ? 0x7fc0 : bits;
}

// Two neighbours at once. One instruction makes both, and is quicker than that for one.
template <class T>
INLINE u32 narrow_pair(Real low, Real high) {
    T halves[2];
    narrow(halves[0], low);
    narrow(halves[1], high);
    return halves[0].bits | u32(halves[1].bits) << 16;
}
{% if capability >= 80 %}

// The instruction alone, for callers to whom any NaN will do.
template <class T>
INLINE u32 round_pair(float low, float high);
  {% for type, nan in ("float16", "0x7e007e00"), ("bfloat16", "0x7fc07fc0") %}

template <>
INLINE u32 round_pair<{{ type }}>(float low, float high) {
    u32 pair;
    asm("cvt.rn.{{ ptx_types[type] }}x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

template <>
INLINE u32 narrow_pair<{{ type }}>(Real low, Real high) {
    // Its NaN is 7fff, and nothing else that it gives is above ours.
    return __vmins2(round_pair<{{ type }}>(to_odd(low), to_odd(high)), {{ nan }});
}
  {% endfor %}
{% endif %}
