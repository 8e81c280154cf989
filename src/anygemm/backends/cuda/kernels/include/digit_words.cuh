{# From values to the digits of `fixed`. #}
// A shift can be beyond a float32, so it is applied in two halves. Both are exact, unless the value
// is so small that it rounds to zero anyway. A line with Inf or NaN gets nonsense.
struct Scale {
    float first, second;

    INLINE Scale(u32 peak) {
        const int shift = shift_of(peak);
        first = __int_as_float((127 + shift / 2) << 23);
        second = __int_as_float((127 + shift - shift / 2) << 23);
    }

    // Four neighbours of a line, as a word for each plane.
    INLINE void to_digits(const float* x, u32& low, u32& middle, u32& high) const {
        // Adding 128 to each digit makes them plain bytes, and the xor takes it off again.
        u32 d[4];
        UNROLL for (int j = 0; j < 4; ++j) {
            float y = x[j];
            asm("mul.rn.ftz.f32 %0, %0, %1;" : "+f"(y) : "f"(first));
            asm("mul.rn.ftz.f32 %0, %0, %1;" : "+f"(y) : "f"(second));
            d[j] = __float2int_rn(y) + 0x808080u;
        }
        const u32 left = __byte_perm(d[0], d[1], 0x5140), right = __byte_perm(d[2], d[3], 0x5140);
        const u32 tops = __byte_perm(__byte_perm(d[0], d[1], 0x62), __byte_perm(d[2], d[3], 0x62), 0x5410);
        low = __byte_perm(left, right, 0x5410) ^ 0x80808080;
        middle = __byte_perm(left, right, 0x7632) ^ 0x80808080;
        high = tops ^ 0x80808080;
    }
};
