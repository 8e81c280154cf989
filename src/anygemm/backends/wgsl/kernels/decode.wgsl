{% set rows, width, encoding = config.rows, config.width, operands.b.format.encoding %}
// Few rows times a quantised weight, which is decoded in registers.
//
// A workgroup computes {{ rows }} x {{ config.tile[1] }} outputs. A thread takes four of the columns, and one in every {{ config.depth }}
// spans of k that share a header. The sums of those that share K meet in workgroup memory.
//
// Rows and columns past the edge repeat the last one and are not stored. Any strides of a work.
{% include "include/prelude.wgsl" %}

{% include "include/arithmetic.wgsl" %}

{% include "include/epilogue.wgsl" %}

const WIDTH = {{ width }}u;
var<workgroup> parts: array<vec4f, THREADS>;

{% if encoding.scaling == "power" %}
// What each code stands for, and then a quarter of that, for the scales that would be subnormal.
var<workgroup> table: array<f32, 32>;

fn values(codes: vec4u, byte: u32, factors: Factors) -> vec4f {
    let tiny = factors.scale < vec4u(2u);
    // Each byte becomes an offset in bytes, which is what the hardware wants in the end.
    let offsets = ((codes << vec4u(2u)) & vec4u(0x3c3c3c3cu)) | select(vec4u(), vec4u(0x40404040u), tiny);
    let at = ((offsets >> vec4u(8u * byte)) & vec4u(255u)) / 4u;
    let scale = select(factors.scale - 1u, factors.scale + 1u, tiny) << vec4u(23u);
    return vec4f(table[at.x], table[at.y], table[at.z], table[at.w]) * bitcast<vec4f>(scale);
}
{% else %}
fn values(codes: vec4u, byte: u32, factors: Factors) -> vec4f {
    return bitcast<vec4f>(values_of(codes, byte, factors));
}
{% endif %}

{% include "include/entry.wgsl" %}
{% if encoding.scaling == "power" %}
    if thread < 32u {
        let size = f32(magnitude(vec4u(thread)).x) * select(1.0, 0.25, thread >= 16u);
        table[thread] = select(size, -size, thread % 16u >= 8u);
    }
    workgroupBarrier();
{% endif %}
    let col = task.col + thread % WIDTH * 4u;
    let b0 = task.b + b_at(0u, min(col, (p.n - 1u) & ~3u));
{% for i in range(rows) %}
    let a{{ i }} = task.a + a_at(min(task.row + {{ i }}u, p.m - 1u), 0u);
    var s{{ i }} = vec4f();
{% endfor %}

    // A kernel's code is fetched anew for each launch, and a product this brief waits for it. So
    // the inner loop has a bound that the compiler cannot unroll.
    let turns = SPAN / 16u + (p.splits >> 31u);
    for (var first = task.k + thread / WIDTH * SPAN; first < task.k_end; first += {{ config.depth }}u * SPAN) {
        let at = b0 + b_at(first, 0u);
        let header = header_of(at, first % DEPTH / 16u);
        for (var turn = 0u; turn < turns; turn++) {
            let k = first + 16u * turn;
            let factors = factors_in(header, k % DEPTH / 16u);
{% for quarter in range(4) %}
            let codes{{ quarter }} = codes_of(at, k % DEPTH / 16u, {{ quarter }}u);
{% endfor %}
{% for k in range(16) %}
  {% for i in range(rows) if k % 4 == 0 %}
            let x{{ i }}_{{ k // 4 }} = a_take(a_quad(a{{ i }} + a_at(0u, k) + a_at(0u, {{ k }}u), 4u));
  {% endfor %}
            let y{{ k }} = values(codes{{ k % 8 // 2 }}, {{ k % 2 * 2 + k // 8 }}u, factors);
  {% for i in range(rows) %}
            s{{ i }} = multiply_add(vec4f(x{{ i }}_{{ k // 4 }}.{{ "xyzw"[k % 4] }}), y{{ k }}, s{{ i }});
  {% endfor %}
{% endfor %}
        }
    }

{% for i in range(rows) %}
  {% if i %}
    workgroupBarrier();
  {% endif %}
    parts[thread] = s{{ i }};
    workgroupBarrier();
    if thread < WIDTH {
        var sums = s{{ i }};
        for (var other = thread + WIDTH; other < THREADS; other += WIDTH) {
            sums += parts[other];
        }
        finish(task, task.row + {{ i }}u, col, sums, 4u);
    }
{% endfor %}
}
