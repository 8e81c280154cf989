{# The primitives of formulas/trace.py, and the conversions from and to the elements of arrays. #}
using int8 = signed char;
using uint8 = unsigned char;
using int16 = short;
using int32 = int;
using uint32 = u32;
using int64 = i64;
using uint64 = u64;

// The compiler never fuses operations that name their rounding.
{% for T, p, f in ("float", "f", "f"), ("double", "d", "") %}
INLINE {{ T }} add({{ T }} x, {{ T }} y) { return __{{ p }}add_rn(x, y); }
INLINE {{ T }} sub({{ T }} x, {{ T }} y) { return __{{ p }}sub_rn(x, y); }
INLINE {{ T }} mul({{ T }} x, {{ T }} y) { return __{{ p }}mul_rn(x, y); }
INLINE {{ T }} divide({{ T }} x, {{ T }} y) { return __{{ p }}div_rn(x, y); }
INLINE {{ T }} fused({{ T }} x, {{ T }} y, {{ T }} z) { return __fma{{ f }}_rn(x, y, z); }
INLINE {{ T }} root({{ T }} x) { return __{{ p }}sqrt_rn(x); }
INLINE {{ T }} nearest({{ T }} x) { return rint{{ f }}(x); }
INLINE {{ T }} round_down({{ T }} x) { return floor{{ f }}(x); }
INLINE {{ T }} negate({{ T }} x) { return -x; }
INLINE {{ T }} magnitude({{ T }} x) { return fabs{{ f }}(x); }
INLINE {{ T }} with_sign({{ T }} x, {{ T }} y) { return copysign{{ f }}(x, y); }
INLINE {{ T }} larger({{ T }} x, {{ T }} y) { return fmax{{ f }}(x, y); }
  {% for name in "max", "min" %}
INLINE {{ T }} {{ name }}imum({{ T }} x, {{ T }} y) {
    {% if T == "float" and capability >= 80 %}
    asm("{{ name }}.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
    {% else %}
    return x != x ? x : y != y ? y : f{{ name }}{{ f }}(x, y);
    {% endif %}
}
  {% endfor %}
{% endfor %}
// The steps of __fdiv_rn where no exponent is extreme.
INLINE float ratio(float x, float y) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(y));
    inverse = fused(inverse, fused(-y, inverse, 1.f), inverse);
    const float near = mul(x, inverse);
    return fused(fused(-y, near, x), inverse, near);
}
INLINE float settle(float x) { return x == x ? x : __int_as_float(0x7fc00000); }
INLINE double settle(double x) { return x == x ? x : __longlong_as_double(0x7ff8ll << 48); }

// Unsigned arithmetic wraps, where the compiler would assume that signed arithmetic does not.
{% for T, U in ("int32", "u32"), ("uint32", "u32"), ("int64", "u64") %}
  {% for name, sign in ("add", "+"), ("sub", "-"), ("mul", "*"), ("left", "<<") %}
INLINE {{ T }} {{ name }}({{ T }} x, {{ T }} y) { return {{ U }}(x) {{ sign }} {{ U }}(y); }
  {% endfor %}
INLINE {{ T }} maximum({{ T }} x, {{ T }} y) { return max(x, y); }
INLINE {{ T }} minimum({{ T }} x, {{ T }} y) { return min(x, y); }
{% endfor %}
INLINE u32 mulhi(u32 x, u32 y) { return __umulhi(x, y); }
{% for name, sign in ("right", ">>"), ("quotient", "/"), ("bit_and", "&"), ("bit_or", "|"), ("bit_xor", "^") %}
template <class T> INLINE T {{ name }}(T x, T y) { return x {{ sign }} y; }
{% endfor %}
{% for name, sign in ("less", "<"), ("at_most", "<="), ("equal", "==") %}
template <class T> INLINE bool {{ name }}(T x, T y) { return x {{ sign }} y; }
{% endfor %}
template <class T> INLINE T choose(bool first, T x, T y) { return first ? x : y; }

template <class To, class From>
INLINE To view(From x) {
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

template <class To, class From> INLINE To convert(From x) { return To(x); }
// These saturate, but only some of them give 0 for NaN.
{% for From in "float", "double" %}
  {% for To, name in ("int32", "int"), ("uint32", "uint"), ("int64", "ll") %}
template <> INLINE {{ To }} convert({{ From }} x) { return x == x ? __{{ From }}2{{ name }}_rz(x) : 0; }
  {% endfor %}
{% endfor %}

// The conversion of a pair runs at several times the rate of that of one value.
{% for T in "float16", "bfloat16" %}
INLINE float round_{{ T }}(float x) {
  {% if capability < 80 %}
    {{ T }} y;
    narrow(y, x);
    return widen(y);
  {% else %}
    u32 pair;
    asm("cvt.rn.{{ ptx_types[T] }}x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
    return {{ "__uint_as_float(pair)" if T == "bfloat16" else "widen(float16{u16(pair >> 16)})" }};
  {% endif %}
}
{% endfor %}

// N neighbours of an array, as one instruction moves them. Every NaN is stored as the same one.
template <class T, int N>
struct Elements {
    Run<T, N> values;
    INLINE T operator[](int at) const { return values[at]; }
    template <class V>
    INLINE void set(const V (&x)[N]) {
        UNROLL for (int at = 0; at < N; at++) {
            if constexpr (V(0.5) == 0.5) values[at] = settle(x[at]);
            else values[at] = T(x[at]);
        }
    }
};
{% for T in "float16", "bfloat16" %}

template <int N>
struct Elements<{{ T }}, N> {
    Run<u32, N / 2> pairs;
    INLINE float operator[](int at) const {
  {% if T == "bfloat16" %}
        return __uint_as_float(at % 2 ? pairs[at / 2] & 0xffff0000 : pairs[at / 2] << 16);
  {% else %}
        return widen({{ T }}{u16(pairs[at / 2] >> at % 2 * 16)});
  {% endif %}
    }
    INLINE void set(const float (&x)[N]) {
        UNROLL for (int at = 0; at < N; at += 2) pairs[at / 2] = narrow_pair<{{ T }}>(x[at], x[at + 1]);
    }
};
template <>
struct Elements<{{ T }}, 1> {
    {{ T }} value;
    INLINE float operator[](int) const { return widen(value); }
    INLINE void set(const float (&x)[1]) { value.bits = narrow_pair<{{ T }}>(x[0], 0); }
};
{% endfor %}
