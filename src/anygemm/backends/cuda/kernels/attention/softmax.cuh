{# The arithmetic of spec/attention.py between its two products. No instruction that names its
   rounding is ever fused with another. #}
constexpr float LOWEST = {{ spec.LOWEST }}f, ONE = 1 << 23;

INLINE float larger(float x, float y) {
    float z;
{% if capability >= 80 %}
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y));
{% else %}
    z = x > y || x != x ? x : y;
{% endif %}
    return z;
}

template <int LIFT = {{ spec.LIFT }}>
INLINE float logarithm(const Parameters& p, float score, float level) {
    return __fmaf_rz(__fadd_rz(score, -level), p.rate, (127 + LIFT) * ONE);
}

INLINE bool outgrows(const Parameters& p, float score, float level) {
    return !(logarithm(p, score, level) <= (127 + {{ spec.LIMIT }}) * ONE);
}

// The fraction of x under the exponent of y. The compiler would take two instructions.
INLINE float spliced(u32 x, u32 y) {
    float z;
    asm("lop3.b32 %0, %1, %2, 0x7fffff, 0xe4;" : "=f"(z) : "r"(x), "r"(y));
    return z;
}

// The conversion saturates, so a logarithm that is negative or NaN gives 0.
INLINE float power(float logarithm) {
    const u32 bits = __float2uint_rz(logarithm);
    const float m = spliced(bits, 0x3f800000);
    float cubic = {{ spec.CUBIC[0] }}f;
{% for coefficient in spec.CUBIC[1:] %}
    cubic = __fmaf_rz(cubic, m, {{ coefficient }}f);
{% endfor %}
    return spliced(__float_as_uint(cubic), bits);
}

// What takes sums from one level to another that is no lower.
INLINE float factor(const Parameters& p, float from, float to) { return power(logarithm<0>(p, from, to)); }

// Joins a segment's sums to those of the segments before it.
struct Joint {
    float level, early, late;

    INLINE Joint(const Parameters& p, float whole, float part)
        : level(larger(whole, part)), early(factor(p, whole, level)), late(factor(p, part, level)) {}

    INLINE float operator()(float whole, float part) const {
        return __fadd_rz(__fmul_rz(whole, early), __fmul_rz(part, late));
    }
};

// Turns a row's numerators into its results.
struct Quotient {
    bool has_scores;
    float reciprocal;

    INLINE Quotient(float level, float denominator)
        : has_scores(level <= -LOWEST),
          reciprocal(!has_scores ? __uint_as_float(0x7fc00000) : denominator == 0 ? 0 : __frcp_rz(denominator)) {}

    INLINE float operator()(float numerator) const { return __fadd_rz(__fmul_rz(numerator, reciprocal), 0); }

    // Tensor cores multiply a hidden key's value by 0, so a NaN may come from one that is not finite.
    INLINE bool doubts(float numerator) const { return has_scores && numerator != numerator; }
};
