{% import "include/slab.wgsl" as slab with context %}
{% set bm, bn, bk, tm, tn = config.bm, config.bn, config.bk, config.tm, config.tn %}
{% set down, across, teams = bm // tm, bn // tn, config.teams %}
{% set run_m, run_n = [tm, 4] | min, [tn, 4] | min %}
{% set runs_m, runs_n = tm // run_m, tn // run_n %}
{% set crosses = teams > 1 or (config.per_round and not operands.out.vector and not guard) %}
{% set singly = crosses and not operands.out.vector %}
{% set sides = [
    dict(name="a", access=operands.a, lines=bm, along_k=operands.a.by_rows, first="task.row", end="p.m"),
    dict(name="b", access=operands.b, lines=bn, along_k=not operands.b.by_rows, first="task.col", end="p.n"),
] %}
// A tiled product through workgroup memory.
//
// A workgroup of {{ down }} x {{ across }} threads computes {{ bm }} x {{ bn }} outputs, {{ tm }} x {{ tn }} a thread, in slabs of {{ bk }} values
// of k. A thread's rows, and its columns, come in runs of up to four that are spread over the tile,
// so that neighbouring threads read neighbouring vectors.
{% if teams > 1 %}
// There are {{ teams }} such teams of threads, which take turns at the values of k.
{% endif %}
//
// Nothing waits for what it has just asked for. The next slab travels to registers during this
// one's arithmetic, and then to the other half of workgroup memory: one barrier a slab. The
// operands for the next k are read before this k is multiplied, across that barrier too.
//
// The loop checks no edge. Rows and columns past the edge repeat the last one and are not stored,
// and the odd part of K comes first, filled up with zeros. K must not be 0. Any strides work.
{% include "include/prelude.wgsl" %}

{% include "include/arithmetic.wgsl" %}

{% include "include/epilogue.wgsl" %}

// Two slabs of a, then two of b. One vector of padding spreads the values of k over the banks.
{{ slab.declare(sides[0]) }}{{ slab.declare(sides[1]) -}}
var<workgroup> held: array<vec4f, {{ 2 * bk }}u * (A_PITCH + B_PITCH)>;

{% macro run(name, k, index, length, place) -%}
  {% set vector = "held[%s_read + %du * %s_PITCH + %du]" % (name, k * teams, name | upper, index) %}
  {%- if length == 4 %}{{ vector }}{% else -%}
vec4f({% for j in range(4) %}{{ vector }}[{{ place }} % 4u + {{ j % length }}u]{{ ", " if not loop.last }}{% endfor %})
  {%- endif %}
{%- endmacro %}
{% macro read(k, keyword) %}
  {% for i in range(runs_m) %}
        {{ keyword }}x{{ k }}_{{ i }} = {{ run("a", k, i * down, run_m, "row") }};
  {% endfor %}
  {% for j in range(runs_n) %}
        {{ keyword }}y{{ k }}_{{ j }} = {{ run("b", k, j * across, run_n, "col") }};
  {% endfor %}
{% endmacro %}
{% if crosses %}
// The row in the tile of a sum in workgroup memory. All sizes are powers of two, so this is additive
// over the thread, the trip and the round.
fn line_of(at: u32, first: u32) -> u32 {
    let i = first + at / TILE_N % {{ config.per_round }}u;
    return (at / {{ bn * config.per_round }}u + i / {{ run_m }}u * {{ down }}u) * {{ run_m }}u + i % {{ run_m }}u;
}

{% endif %}
{% include "include/entry.wgsl" %}
    // Each 32 threads form a block, since they tend to run together and then share their reads.
{% set wide = [across, [8, 32 // down] | max] | min %}
    let team = {{ "thread / %du" % (down * across) if teams > 1 else "0u" }};
    let member = thread - team * {{ down * across }}u;
    let row = (member / {{ 32 * across // wide }}u * {{ 32 // wide }}u + member % 32u / {{ wide }}u) * {{ run_m }}u;
    let col = (member / 32u % {{ across // wide }}u * {{ wide }}u + member % {{ wide }}u) * {{ run_n }}u;
    let length = task.k_end - task.k;
    let slabs = (length + {{ bk - 1 }}u) / {{ bk }}u;
    let head = length - (slabs - 1u) * {{ bk }}u;
    var half = 0u;
{% if guard %}
    clear_range(thread);
{% endif %}
{% for side in sides %}

{{ slab.start(side) }}{{ slab.stash(side) | replace("\n        ", "\n") | replace("        ", "", 1) }}
{%- endfor %}
    workgroupBarrier();

{% for i in range(tm) %}
  {% for j in range(runs_n) %}
    var s{{ i }}_{{ j }} = first_sums(task, task.row + row + {{ i // 4 * down * 4 + i % 4 }}u, task.col + col + {{ j * across * 4 }}u, {{ run_n }}u);
  {% endfor %}
{% endfor %}
    var a_read = A_START + team * A_PITCH + row / 4u;
    var b_read = B_START + team * B_PITCH + col / 4u;
{{ read(0, "var ") | replace("        ", "    ") }}
    for (var slab = 1u; slab <= slabs; slab++) {
        let more = slab < slabs;
        {{ "if more " if config.branch }}{
{{ slab.fetch(sides[0]) }}{{ slab.fetch(sides[1]) }}        }
{% for k in range(bk // teams) %}

  {% if loop.last %}
        half ^= {{ bk }}u;
        {{ "if more " if config.branch }}{
{{ slab.stash(sides[0]) }}{{ slab.stash(sides[1]) }}        }
        workgroupBarrier();
        a_read = A_START + (half + team) * A_PITCH + row / 4u;
        b_read = B_START + (half + team) * B_PITCH + col / 4u;
  {% endif %}
{{ read(0, "") if loop.last else read(k + 1, "let ") }}
  {%- for at in range(tm * runs_n) %}
    {# Any order is right. These two leave the fewest register conflicts, by measurement. #}
    {% set j = at % runs_n if arithmetic == "fused" else at // tm %}
    {% set i = at // runs_n if arithmetic == "fused" else tm - 1 - at % tm if j % 2 else at % tm %}
        s{{ i }}_{{ j }} = multiply_add(x{{ k }}_{{ i // 4 }}.{{ "xyzw"[i % 4] * 4 }}, y{{ k }}_{{ j }}, s{{ i }}_{{ j }});
  {% endfor %}
{% endfor %}
    }

{% if guard %}
    share_range();
    workgroupBarrier();
    if !vouch(task, tile_range(), thread == 0u) {
        return;
    }
{% endif %}
{% set brief = arithmetic == "fused" and activation in (None, "relu", "relu6") and operands.out.dtype == "float32" %}
{% if crosses %}
  {% set rows, width = config.per_round, 4 if operands.out.vector else 1 %}
  {% set sheet, stride = down * rows * bn, config.threads * width %}
  {% macro total(at) -%}
vec4f({% for other in range(teams) %}held[own / 4u + ({{ at }}) / 4u + {{ other * sheet // 4 }}u]{{ "[own % 4u]" if width == 1 }}{{ " + " if not loop.last }}{% endfor %})
  {%- endmacro %}
    // The sums cross workgroup memory, {{ rows }} of each thread's rows at a time. There the teams' are added,
    // and neighbouring threads get neighbouring outputs, so that unaligned rows leave in whole lines.
    let own = thread * {{ width }}u;
    let left = task.col + own % {{ bn }}u;
    let corner = team * {{ sheet // 4 }}u + row / {{ run_m }}u * {{ rows * bn // 4 }}u + col / 4u;
    for (var first = 0u; first < {{ tm }}u; first += {{ rows }}u) {
        workgroupBarrier();
  {% for i in range(tm) %}
    {% for j in range(runs_n) %}
        {{ "held[corner + %du]" % (i * bn // 4 + j * across) if i < rows else "s%d_%d" % (i - rows, j) }} = s{{ i }}_{{ j }};
    {% endfor %}
  {% endfor %}
        workgroupBarrier();
        let top = task.row + line_of(own, first);
        if left < p.n{{ " && own < %du" % sheet if sheet < stride }} {
            var at = 0u;
  {% if brief and sheet >= 4 * stride >= 4 * bn %}
            // A check would make each output wait for its own load, so they go four at a time with none.
            for (; at < {{ sheet }}u && top + line_of(at + {{ 3 * stride }}u, 0u) < p.m; at += {{ 4 * stride }}u) {
                let below = top + line_of(at, 0u);
    {% for more in range(0, 4 * stride, stride) %}
                complete(task, below + line_of({{ more }}u, 0u), left, {{ total("at + %du" % more) }}, {{ width }}u);
    {% endfor %}
            }
  {% endif %}
            for (; at < {{ sheet }}u && top + line_of(at, 0u) < p.m; at += {{ stride }}u) {
                finish(task, top + line_of(at, 0u), left + at % {{ bn }}u, {{ total("at") }}, {{ width }}u);
            }
        }
    }
{% elif sieve and arithmetic == "fused" and "c" not in operands %}
    // Nearly every row of sums fails the sieve, and is dropped with one branch and no wait of its own.
  {% for i in range(tm) %}
    let bar{{ i }} = vec4f(bar_of(min(task.row + row + {{ i // 4 * down * 4 + i % 4 }}u, p.m - 1u)));
  {% endfor %}
  {% for i in range(tm) %}
    if any({% for j in range(runs_n) %}(s{{ i }}_{{ j }} >= bar{{ i }}){{ " | " if not loop.last }}{% endfor %}) {
    {% for j in range(runs_n) %}
        finish(task, task.row + row + {{ i // 4 * down * 4 + i % 4 }}u, task.col + col + {{ j * across * 4 }}u, s{{ i }}_{{ j }}, {{ run_n }}u);
    {% endfor %}
    }
  {% endfor %}
{% elif brief %}
  {% for i in range(tm) %}
    {% for j in range(runs_n) %}
    finish(task, task.row + row + {{ i // 4 * down * 4 + i % 4 }}u, task.col + col + {{ j * across * 4 }}u, s{{ i }}_{{ j }}, {{ run_n }}u);
    {% endfor %}
  {% endfor %}
{% else %}
    // This epilogue is too long to unroll. Indexed sums would leave the registers, so they move up.
    for (var i = 0u; i < {{ tm }}u; i++) {
  {% for j in range(runs_n) %}
        finish(task, task.row + row + i / 4u * {{ down * 4 }}u + i % 4u, task.col + col + {{ j * across * 4 }}u, s0_{{ j }}, {{ run_n }}u);
       {% for i in range(1, tm) %} s{{ i - 1 }}_{{ j }} = s{{ i }}_{{ j }};{% endfor +%}
  {% endfor %}
    }
{% endif %}
}
