{# What a kernel that walks over matrices starts with: its parameters, its operands, and the place of its tile. #}
{% include "include/types.cuh" %}

{% include "include/matrix.cuh" %}

{% for role, x in operands.items() %}
  {% if x.format.encoding %}
    {% set encoding, modest = x.format.encoding, x.format.modest %}
    {% include "include/quantised.cuh" %}

using {{ role | capitalize }} = Quantised;
  {% else %}
using {{ role | capitalize }} = Matrix<{{ x.dtype }}, {{ x.by_rows | lower }}, {{ x.vector | lower }}, {{ x.format.block | join(", ") }}>;
  {% endif %}
{% endfor %}

constexpr int THREADS = {{ config.threads }};
// The outputs of one Task.
constexpr int TILE_M = {{ config.task[0] }}, TILE_N = {{ config.task[1] }};
// Tiles run down bands of this many, so that those in flight share their operands in the cache.
constexpr int BAND = {{ band }};

// Division by a number that the host knows, as a multiplication. Dividends are below 2^63.
struct Divisor {
    u64 value, reciprocal, shift;

    // Returns the quotient, and leaves the remainder in x.
    INLINE u64 take_from(u64& x) const {
        const u64 quotient = __umul64hi(2 * x, reciprocal) >> u32(shift);
        x -= quotient * value;
        return quotient;
    }
};

// K is cut into `splits` parts of `part` values. `tiles` counts over all parts and batch entries.
struct Parameters {
{% for role in operands %}
    {{ role | capitalize }} {{ role }};
{% endfor %}
{% if carry %}
    const float* carry;
{% endif %}
{% if sieve %}
    const float* bars;
    u32* marks;
    i64 out_offset;
{% endif %}
    i64 m, n, k, part, tiles, down;
    // The tiles in one matrix and in one band, the parts of K, and the size of the inner batch axis.
    Divisor matrix, band, splits, inner;
    alignas(8) Real alpha;
    alignas(8) Real beta;
};

// One tile's work: its first output, its range of k, and its matrices.
struct Task {
    i64 row, col, k, k_end, entry, outer, inner, split;
{% for role in operands %}
    {{ role | capitalize }} {{ role }};
{% endfor %}
};

// A block can load nothing until this is done, so the divisions are left out where they can be.
INLINE Task locate(const Parameters& p, u64 index) {
    Task task = {};
{% for role in operands %}
    task.{{ role }} = p.{{ role }};
{% endfor %}
    if (index >= p.matrix.value) {
        u64 split = p.matrix.take_from(index);
        u64 inner = p.splits.take_from(split);
        task.entry = inner;
        task.outer = p.inner.take_from(inner);
        task.inner = inner;
        task.split = split;
        task.k = split * p.part;
{% for role in operands %}
        task.{{ role }} = p.{{ role }}.entry(task.outer, task.inner);
{% endfor %}
        task.out.first += split * p.m * p.out.row;
    }
    task.k_end = min(task.k + p.part, p.k);

    task.col = index * TILE_N;
    if (p.down > 1) {
        const i64 top = p.band.take_from(index) * BAND;
        const u32 height = before(p.down, top, BAND);
        task.row = (BAND == 1 ? top : top + u32(index) % height) * TILE_M;
        task.col = (BAND == 1 ? index : u32(index) / height) * TILE_N;
    }
    return task;
}

// The tile of a thread that has one to itself.
INLINE i64 thread_index() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

#define KERNEL(BLOCKS) extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
