// Both operands of a convolution's product in `fixed`, straight from their arrays to digits. The
// matrix of windows never exists as floats, and nothing is padded, flipped or transposed first.
//
// An operand has, for each group, lines of k terms. Its element (line, term) lies at the sum of two
// Spots, one found from each number, and is zero if that is outside the array. Offsets need 31 bits.
//
// A block takes 32 lines of one operand and one part of K, 128 terms at a time. If K is one part, it
// finds the peaks and then writes the digits, while the lines are in the cache. Otherwise a first
// launch `scans`, and leaves each part's peaks in `peaks`, as [group][32 lines][part][line].
{% include "include/types.cuh" %}

{% include "include/digits.cuh" %}

{% include "include/digit_words.cuh" %}

using Element = {{ config.dtype }};
constexpr int DIMS = {{ config.dims }}, THREADS = {{ config.threads }}, LINES = {{ config.tile[0] }}, STEP = {{ config.step }};

// Parameters are words of eight bytes, of which 32 bits count.
struct alignas(8) Word {
    u32 low;
    INLINE operator u32() const { return low; }
};

// Division as a multiplication. Dividends are below 2^31.
struct Count {
    Word value, reciprocal, shift;

    // Returns the remainder, and leaves the quotient in x.
    INLINE u32 take_from(u32& x) const {
        const u32 whole = x;
        x = __umulhi(2 * x, reciprocal) >> shift;
        return whole - x * value;
    }
};

// Where an element lies, and its position along each of the array's last axes.
struct alignas(DIMS == 1 ? 8 : 16) Spot {
    u32 offset, at[DIMS];
};

// The lines, or the terms: a walk over several axes, the fastest first.
struct Side {
    Word count, offset, at[DIMS];
    struct { Count size; Word stride, steps[DIMS]; } axes[DIMS + 1];

    INLINE Spot find(u32 number) const {
        const bool exists = number < count;
        Spot spot = {offset};
        UNROLL for (int d = 0; d < DIMS; ++d) spot.at[d] = at[d];
        UNROLL for (int i = 0; i <= DIMS; ++i) {
            const u32 along = i < DIMS ? axes[i].size.take_from(number) : number;
            spot.offset += along * axes[i].stride;
            UNROLL for (int d = 0; d < DIMS; ++d) spot.at[d] += along * axes[i].steps[d];
        }
        // Outside, whatever is added to it.
        if (!exists) spot.at[0] = 1u << 30;
        return spot;
    }
};

struct Operand {
    const Element* source;
    u32 *digits, *peaks;
    // From group to group in elements, and from line to line of the digits in words.
    i64 group, pitch;
    Word blocks, part, sizes[DIMS];
    Count tiles, parts;
    Side lines, terms;
};

struct Parameters {
    Operand operands[2];
    Word scans;
};

constexpr int SHARE = 4;

struct Shared {
    u32 peaks[LINES];
    Spot terms[THREADS / 32][16][SHARE];
};

// A warp's load takes what are neighbours in the array. ALONG_K, a warp has 4 lines and a lane 4 terms
// of each. Otherwise a lane has 16 terms of one line, and SHARE lanes side by side have that line. With
// fewer the stores are scattered over too many lines of the cache, and with more the loads are.
template <bool ALONG_K>
INLINE void make_digits(const Operand& p, u32 block, bool scans, Shared& shared) {
    constexpr int OWN = ALONG_K ? 4 : 1, RUN = 16 / OWN, TOGETHER = ALONG_K ? 32 : SHARE;
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const u32 own = ALONG_K ? 4 * warp : (warp % SHARE * 32 + lane) / SHARE;
    const u32 ahead = ALONG_K ? 0 : warp / SHARE * SHARE * 16, run = lane % TOGETHER * RUN;
    const u32 part = p.parts.take_from(block);
    u32* const parts_peaks = p.peaks + i64(block) * p.parts.value * LINES;
    const u32 line = p.tiles.take_from(block) * LINES + own, group = block;
    const u32 plane = plane_bytes(p.terms.count);
    const u32 start = part * p.part + ahead, end = min(plane, (part + 1) * p.part);
    const bool whole = p.parts.value == 1;
    const Element* const source = p.source + group * p.group;

    Spot lines[OWN];
    UNROLL for (int i = 0; i < OWN; ++i) lines[i] = p.lines.find(line + i);
    float x[OWN][RUN];
    const auto fetch = [&](u32 k) {
        if (!ALONG_K) {
            // The warp's lines want the same terms, so its lanes share the finding.
            __syncwarp();
            UNROLL for (int first = 0; first < 16; first += 32 / SHARE) {
                const u32 j = first + lane / SHARE;
                shared.terms[warp][j][lane % SHARE] = p.terms.find(k + run + j);
            }
            __syncwarp();
        }
        UNROLL for (int j = 0; j < RUN; ++j) {
            const Spot term = ALONG_K ? p.terms.find(k + run + j) : shared.terms[warp][j][lane % SHARE];
            UNROLL for (int i = 0; i < OWN; ++i) {
                bool inside = true;
                UNROLL for (int d = 0; d < DIMS; ++d) inside &= lines[i].at[d] + term.at[d] < p.sizes[d];
                x[i][j] = widen(inside ? source[int(lines[i].offset + term.offset)] : Element{});
            }
        }
    };

    if (threadIdx.x < LINES) shared.peaks[threadIdx.x] = 0;
    __syncthreads();
    u32 peaks[OWN] = {};
    if (whole || scans) {
        _Pragma("unroll 1") for (u32 k = start; k < end; k += STEP) {
            fetch(k);
            UNROLL for (int at = 0; at < 16; ++at) {
                peaks[at / RUN] = max(peaks[at / RUN], __float_as_uint(x[at / RUN][at % RUN]) & 0x7fffffff);
            }
        }
        UNROLL for (int i = 0; i < OWN; ++i) {
            UNROLL for (int gap = 1; gap < TOGETHER; gap *= 2) peaks[i] = max(peaks[i], __shfl_xor_sync(~0u, peaks[i], gap));
            if (run == 0) atomicMax(&shared.peaks[own + i], peaks[i]);
        }
    } else {
        for (u32 at = threadIdx.x; at < p.parts.value * LINES; at += THREADS) peaks[0] = max(peaks[0], parts_peaks[at]);
        atomicMax(&shared.peaks[lane], peaks[0]);
    }
    __syncthreads();
    if (scans) {
        if (threadIdx.x < LINES) parts_peaks[part * LINES + lane] = shared.peaks[lane];
        return;
    }

    u32* const headers = p.digits + (i64(group) * p.lines.count + line) * p.pitch;
    UNROLL for (int i = 0; i < OWN; ++i) {
        peaks[i] = shared.peaks[own + i];
        if (start + run >= HEADER || line + i >= p.lines.count) continue;
        *reinterpret_cast<Run<u32, RUN / 4>*>(headers + i * p.pitch + run / 4) = {peaks[i]};
    }
    // Backwards, since what was read last is the likeliest to be in the cache, or in the registers.
    bool is_held = whole;
    _Pragma("unroll 1") for (int left = start < end ? (end - start - 1) / STEP : -1; left >= 0; --left, is_held = false) {
        const u32 k = start + left * STEP;
        if (!is_held) fetch(k);
        UNROLL for (int i = 0; i < OWN; ++i) {
            const Scale scale(peaks[i]);
            Run<u32, RUN / 4> words[3];
            UNROLL for (int at = 0; at < RUN / 4; ++at) scale.to_digits(x[i] + 4 * at, words[0][at], words[1][at], words[2][at]);
            if (line + i >= p.lines.count || k + run >= end) continue;
            u32* const to = headers + i * p.pitch + (HEADER + k + run) / 4;
            UNROLL for (u32 digit = 0; digit < 3; ++digit) *reinterpret_cast<Run<u32, RUN / 4>*>(to + digit * (plane / 4)) = words[digit];
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) window_digits(const __grid_constant__ Parameters p) {
    __shared__ Shared shared;
    // The second launch starts where the first has ended, and finds that in the cache.
    const u32 block = p.scans ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    if (block < p.operands[0].blocks) {
        make_digits<{{ config.along_k[0] | lower }}>(p.operands[0], block, p.scans, shared);
    } else {
        make_digits<{{ config.along_k[1] | lower }}>(p.operands[1], block - p.operands[0].blocks, p.scans, shared);
    }
}
