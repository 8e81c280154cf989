{# The way out for a search, which stores only the scores that may be among their row's best. #}
INLINE float bar_of(const Parameters& p, i64 row) { return __ldg(p.bars + min(row, p.m - 1)); }

INLINE bool reaches(float score, float bar) { return {{ "-" if sieve < 0 }}score >= bar; }

// Marks those of `count` neighbouring scores that reach their bar, and says whether any did.
template <int N>
INLINE bool mark(const Parameters& p, i64 row, i64 col, const Run<Real, N>& scores, int count) {
    const float bar = bar_of(p, row);
    u32 passed = 0;
    UNROLL for (int j = 0; j < N; ++j) passed |= u32(reaches(scores[j], bar)) << j;
    if (!passed) return false;
    const u32 at = p.out_offset + row * p.out.row + col;
    atomicOr(p.marks + at / 32, (passed & (1 << count) - 1) << at % 32);
    return true;
}
