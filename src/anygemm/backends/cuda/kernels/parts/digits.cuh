{# The form of an operand in `fixed`, as backends/common/digits.py lays it out. #}
// A line is a header, then three planes of int8 digits. All are counted in words. The first word
// is the line's peak: the bits of its largest magnitude.
constexpr int HEADER = 8;
INLINE i64 plane_words(i64 k) { return (k + 31) / 32 * 8; }

template <class Operand>
INLINE u32* line_of(const Operand& digits, i64 line) {
    return reinterpret_cast<u32*>(digits.first + line * digits.row);
}

// The largest shift that keeps the peak within 0x7f7f7f. Any will do for a line of zeros.
INLINE int shift_of(u32 peak) { return 149 - int(peak >> 23) - ((peak & 0x7fffff) > 0x7efefe); }
