{% set depth = config.depth %}
// The end of a split K: adds the parts in a set order, then runs the epilogue.
//
// a holds raw sums as [entry, part, m, n rounded up to 4], and k is the number of parts.
// A workgroup finishes {{ config.tiles_per_group }} runs of four outputs, with {{ depth }} thread{{ "s" if depth > 1 }} for each.
{% include "include/prelude.wgsl" %}

{% if arithmetic == "integer" %}
{% include "include/softfloat.wgsl" %}

{% endif %}
{% include "include/epilogue.wgsl" %}

const WIDTH = {{ config.tiles_per_group }}u;
const DEPTH = {{ depth }}u;
{% if depth > 1 %}
var<workgroup> parts: array<vec4f, THREADS>;
{% endif %}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    // Spare threads repeat the last tile, since all must reach the barrier.
    let index = group_index(group, grid) * WIDTH + thread % WIDTH;
    let task = locate(min(index, p.tiles - 1u));
    var sums = {{ "vec4u" if arithmetic == "integer" else "vec4f" }}();
    for (var part = thread / WIDTH; part < p.k; part += DEPTH) {
        let more = a_quad(task.a + a_at(part * p.m + task.row, task.col), 4u);
        sums {{ "= exact_add(sums, more)" if arithmetic == "integer" else "+= bitcast<vec4f>(more)" }};
    }
{% if depth > 1 %}
    for (var left = THREADS / 4u; left >= WIDTH; left /= 4u) {
        if thread >= left && thread < 4u * left {
            parts[thread] = sums;
        }
        workgroupBarrier();
        if thread < left {
            sums += parts[thread + left] + parts[thread + 2u * left] + parts[thread + 3u * left];
        }
    }
{% endif %}
    if thread < WIDTH && index < p.tiles {
        finish(task, task.row, task.col, sums, 4u);
    }
}
