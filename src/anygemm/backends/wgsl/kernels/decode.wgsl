{% set rows, width, encoding = config.rows, config.width, operands.b.format.encoding %}
{% set scales_last = encoding.scaling == "power" and operands.b.format.modest %}
{# The deep blocks have more code round the inner loop, so they get less inside it. #}
{% set quarters = 2 if encoding.depth > 32 else 4 %}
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
var<workgroup> fewer: array<vec4f, 4u * WIDTH>;

{% if scales_last %}
// What each code stands for, over 256. That keeps a part's sum finite until it meets its scale.
var<workgroup> table: array<f32, 16>;

{% endif %}
fn values(codes: vec4u, byte: u32, factors: Factors) -> vec4f {
{% if scales_last %}
    // Each byte becomes an offset in bytes, which is what the hardware wants in the end.
    let offsets = (codes << vec4u(2u)) & vec4u(0x3c3c3c3cu);
    let at = ((offsets >> vec4u(8u * byte)) & vec4u(255u)) / 4u;
    return vec4f(table[at.x], table[at.y], table[at.z], table[at.w]);
{% else %}
    return bitcast<vec4f>(values_of(codes, byte, factors));
{% endif %}
}

{% include "include/entry.wgsl" %}
{% if scales_last %}
    if thread < 16u {
        table[thread] = f32(magnitude(vec4u(thread)).x) * select(0x1p-8f, -0x1p-8f, thread >= 8u);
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
    let turns = SPAN / {{ 4 * quarters }}u + (p.splits >> 31u);
    for (var first = task.k + thread / WIDTH * SPAN; first < task.k_end; first += {{ config.depth }}u * SPAN) {
        let at = b0 + b_at(first, 0u);
        let header = header_of(at, first % DEPTH / 16u);
        var factors = header.factors;
{% for i in range(rows) if scales_last %}
        var t{{ i }} = vec4f();
{% endfor %}
        for (var turn = 0u; turn < turns; turn++) {
            // A turn takes {{ quarters }} quarters of a part.
            let k = first + turn / {{ 4 // quarters }}u * 16u;
            let quarter = turn * {{ quarters }}u % 4u;
{% if encoding.depth > 32 %}
            if turn % {{ (16 if encoding.scaling == "bytes" else 32) // (4 * quarters) }}u == 0u {
                factors = factors_in(header, k % DEPTH / 16u);
            }
{% endif %}
{% for j in range(quarters) %}
            let codes{{ j }} = codes_of(at, k % DEPTH / 16u, quarter + {{ j }}u);
{% endfor %}
{% for k in range(16) if k % 8 < 2 * quarters %}
  {% for i in range(rows) if k % 4 == 0 %}
            let x{{ i }}_{{ k // 4 }} = a_take(a_quad(a{{ i }} + a_at(0u, k + 2u * quarter) + a_at(0u, {{ k }}u), 4u));
  {% endfor %}
            let y{{ k }} = values(codes{{ k % 8 // 2 }}, {{ k % 2 * 2 + k // 8 }}u, factors);
  {% for i in range(rows) %}
    {% set sums = ("t%d" if scales_last else "s%d") % i %}
            {{ sums }} = multiply_add(vec4f(x{{ i }}_{{ k // 4 }}.{{ "xyzw"[k % 4] }}), y{{ k }}, {{ sums }});
  {% endfor %}
{% endfor %}
        }
{% for i in range(rows) if scales_last %}
        s{{ i }} = multiply_add(t{{ i }}, bitcast<vec4f>((factors.scale + 7u) << vec4u(23u)), s{{ i }});
{% endfor %}
    }

    // Two rounds of adding take less code than one.
{% for i in range(rows) %}
    parts[thread] = s{{ i }};
    workgroupBarrier();
    if thread < 4u * WIDTH {
        for (var other = 4u * WIDTH; other < THREADS; other += 4u * WIDTH) {
            s{{ i }} += parts[thread + other];
        }
        fewer[thread] = s{{ i }};
    }
    workgroupBarrier();
    if thread < WIDTH {
        let sums = (s{{ i }} + fewer[thread + WIDTH]) + (fewer[thread + 2u * WIDTH] + fewer[thread + 3u * WIDTH]);
        finish(task, task.row + {{ i }}u, col, sums, 4u);
    }
{% endfor %}
}
