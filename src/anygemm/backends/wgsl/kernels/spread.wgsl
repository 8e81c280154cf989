{% set rows, lanes, width, unroll = config.rows, config.lanes, config.width, config.unroll %}
// A small product, whose time is that of fetching the code and of a load or two. So the code is
// short, and the terms are spread over as many threads as can take them.
//
// A team of {{ lanes }} threads shares K for {{ rows }} x 1 outputs. A workgroup has {{ width }} teams, which follow each other
// across the batch. A team's sums meet in workgroup memory, four at a time.
//
// Rows past the edge repeat the last one and are not stored. There are at most 2^20 tiles.
// K must not be 0. Any strides work.
{% include "include/prelude.wgsl" %}

{% include "include/epilogue.wgsl" %}

const LANES = {{ lanes }}u;
const WIDTH = {{ width }}u;
// Neighbouring threads read neighbouring values, so this parts the threads of a team.
const APART = {{ "WIDTH" if operands.b.by_rows else "1u" }};
{% if lanes > 1 %}
var<workgroup> parts: array<f32, {{ rows }}u * THREADS>;
{% endif %}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let lane = thread / APART % LANES;
    // Spare threads repeat the last tile, since all must reach the barriers.
    let index = group_index(group, grid) * WIDTH + {{ "thread % WIDTH" if operands.b.by_rows else "thread / LANES" }};
    let task = locate(min(index, p.tiles - 1u));
    let b0 = task.b + b_at(0u, task.col);
{% for i in range(rows) %}
    let a{{ i }} = task.a + a_at({{ "min(task.row + %du, p.m - 1u)" % i if i else "task.row" }}, 0u);
    var s{{ i }} = 0.0;
{% endfor %}

    for (var k0 = task.k + lane; k0 < task.k_end; k0 += {{ config.step }}u) {
        // All loads are asked for before the first is used. Those past the end repeat the first.
{% for u in range(unroll) %}
  {% if u %}
        let k{{ u }} = select(k0, k0 + {{ u * lanes }}u, k0 + {{ u * lanes }}u < task.k_end);
  {% endif %}
        let y{{ u }} = bitcast<f32>(b_widen(b_load(b0 + b_at(k{{ u }}, 0u))));
  {% for i in range(rows) %}
        let x{{ u }}_{{ i }} = bitcast<f32>(a_widen(a_load(a{{ i }} + a_at(0u, k{{ u }}))));
  {% endfor %}
{% endfor %}
{% for u in range(unroll) %}
  {% for i in range(rows) %}
    {% set sum = "fma(x%d_%d, y%d, s%d)" % (u, i, u, i) %}
        s{{ i }} = {{ "select(s%d, %s, k0 + %du < task.k_end)" % (i, sum, u * lanes) if u else sum }};
  {% endfor %}
{% endfor %}
    }

{% if lanes > 1 %}
    for (var left = LANES / 4u; left > 0u; left /= 4u) {
        if lane >= left && lane < 4u * left {
  {% for i in range(rows) %}
            parts[{{ i }}u * THREADS + thread] = s{{ i }};
  {% endfor %}
        }
        workgroupBarrier();
        if lane < left {
  {% for i in range(rows) %}
            s{{ i }} += {% for other in (1, 2, 3) %}parts[{{ i }}u * THREADS + thread + {{ other }}u * left * APART]{{ " + " if not loop.last }}{% endfor %};
  {% endfor %}
        }
    }
{% endif %}
    if lane == 0u && index < p.tiles {
{% for i in range(rows) %}
        {{ "finish" if i else "complete" }}(task, task.row + {{ i }}u, task.col, vec4f(s{{ i }}), 1u);
{% endfor %}
    }
}
