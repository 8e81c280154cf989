{# Loads and stores of one operand in its own type, up to four elements at a time. #}
// Element (i, j) of batch entry (e, f) lies at first + e * outer + f * inner + i * row + j * col.
// A kernel moves neighbours in a row if BY_ROWS, else in a column. If VECTOR they are adjacent and
// aligned in fours, and a load may take the rest of an aligned four past the matrix's edge.
// In a format with blocks of DOWN x ACROSS, `row` and `col` step from block to block.
template <class T, bool BY_ROWS, bool VECTOR, int DOWN = 1, int ACROSS = 1>
struct Matrix {
    using Element = T;
    static constexpr bool by_rows = BY_ROWS, vector = VECTOR;

    T* first;
    i64 row, col, outer, inner;

    INLINE Matrix entry(i64 e, i64 f) const {
        return {first + e * outer + f * inner, row, col, outer, inner};
    }

    INLINE Matrix<T, !BY_ROWS, VECTOR> transposed() const {
        return {first, col, row, outer, inner};
    }

    INLINE i64 offset(i64 i, i64 j) const {
        if (ACROSS > 1) return u64(i) / DOWN * row + u64(j) / ACROSS * col + (i & DOWN - 1) * ACROSS + (j & ACROSS - 1);
        return i * (VECTOR && !BY_ROWS ? 1 : row) + j * (VECTOR && BY_ROWS ? 1 : col);
    }

    INLINE T* at(i64 i, i64 j) const { return first + offset(i, j); }

    // N neighbours, of which only the first `count` need exist. The others are arbitrary.
    template <int N = 4>
    INLINE Run<Real, N> load(const T* from, int count = N) const {
        Run<Real, N> values;
        if constexpr (VECTOR && N == 4) {
            const auto raw = *reinterpret_cast<const Raw<T, 4>*>(from);
            UNROLL for (int i = 0; i < N; ++i) values[i] = raw[i];
        } else {
            UNROLL for (int i = 0; i < N; ++i) values[i] = i == 0 || i < count ? widen(from[i * next()]) : 0;
        }
        return values;
    }

    // The same, followed by zeros. Both factors need them: zero times a stray NaN is not zero.
    INLINE Quad load_padded(const T* from, int count) const {
        Quad values = load(from, count);
        UNROLL for (int i = 1; i < 4; ++i) values[i] = i < count ? values[i] : 0;
        return values;
    }

    template <int N>
    INLINE void store(T* to, const Run<Real, N>& values, int count = N) const {
        if constexpr (VECTOR && N == 4 && sizeof(T) == 2) {
            // As a run of structs, the compiler would store them one by one.
            *reinterpret_cast<uint2*>(to) = {narrow_pair<T>(values[0], values[1]), narrow_pair<T>(values[2], values[3])};
            return;
        }
        Run<T, N> narrowed;
        UNROLL for (int i = 0; i < N; ++i) narrow(narrowed[i], values[i]);
        if constexpr (VECTOR && N == 4) {
            *reinterpret_cast<Run<T, 4>*>(to) = narrowed;
        } else {
            UNROLL for (int i = 0; i < N; ++i) if (i == 0 || i < count) to[i * next()] = narrowed[i];
        }
    }

    INLINE i64 next() const { return VECTOR ? 1 : BY_ROWS ? col : row; }
};

// How many of the `most` places from `at` on lie before `end`.
INLINE int before(i64 end, i64 at, int most = 4) { return int(min(end - at, i64(most))); }
