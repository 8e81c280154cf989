{% set dtype, along_k = "int8", dict(a=True, b=True) %}
{% import "include/loader.slang" as loader with context %}
// A product in `fixed` on cooperative matrices of int8.
//
// A workgroup computes {{ config.bm }} x {{ config.bn }} outputs, {{ config.wm }} x {{ config.wn }} a subgroup, in slabs of {{ config.bk }} values of k, which
// lie in workgroup memory as [line][plane][k]. Nine products of digits go into five sums, one for
// each power of 256. A part of K must be at most 32768 long, and not 0.
{% include "include/prelude.wgsl" %}

{% include "include/digit_sums.wgsl" %}

{% include "include/units.slang" %}

{% for name in "ab" %}
{{ loader.dense(name, 4, "(HEADER + plane * plane_words(p.k)) / 4u") }}
{% endfor %}
// From the five sums, one for each power of 256, to the low and the high word of their total.
// Matrices of one type share their elements among the threads in the same way.
[ForceInline]
fn join_one(inout Sums sums[5], at: u32) {
    var low = 0u;
    var high = sums[4][at];
    [ForceUnroll] for (var power = 0u; power < 4u; power++) {
        let part = u32(sums[power][at]) << (8u * power);
        low += part;
        high += (sums[power][at] >> min(32u - 8u * power, 31u)) + i32(low < part);
    }
    sums[0][at] = i32(low);
    sums[1][at] = high;
}

// An index that is not constant makes NVIDIA's driver shuffle the sums in every trip. A thread
// has more elements than these only if the driver makes smaller subgroups.
fn join(inout Sums sums[5]) {
    const USUAL = UNIT_M * UNIT_N / LANES;
    [ForceUnroll] for (var at = 0u; at < USUAL; at++) { join_one(sums, at); }
    for (var at = USUAL; at < Sums.GetLength(); at++) { join_one(sums, at); }
}

fn leave(task: Task, row: u32, col: u32, words: array<vec4u, 2>) {
    finish_sums(task, row, col, words[0], words[1], 4u);
}

{% include "include/product.slang" %}
