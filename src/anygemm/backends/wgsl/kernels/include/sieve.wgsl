{# The way out for a search, which stores only the scores that may be among their row's best. #}
@group(0) @binding({{ bindings.bars }}) var<storage, read> bars: array<f32>;
@group(0) @binding({{ bindings.marks }}) var<storage, read_write> marks: array<atomic<u32>>;

// The bars count from the start of out's buffer, of which this launch may have only some rows.
fn bar_of(row: u32) -> f32 {
    return bars[p.out_offset / p.out_row + row];
}

// Marks those of `count` neighbouring scores that reach their bar, and says whether any did. It
// does not matter which way a NaN goes.
fn mark(at: u32, row: u32, scores: vec4f, count: u32) -> bool {
    let reached = {{ "-" if sieve < 0 }}scores >= vec4f(bar_of(row));
    if !any(reached) {
        return false;
    }
    let each = keep(select(vec4u(), vec4u(1u, 2u, 4u, 8u), reached), count);
    atomicOr(&marks[at / 32u], (each.x | each.y | each.z | each.w) << (at % 32u));
    return true;
}

