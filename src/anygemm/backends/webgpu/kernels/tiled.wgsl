{% set bm, bn, bk, tm, tn = config.bm, config.bn, config.bk, config.tm, config.tn %}
{% set threads = config.threads %}
{% set vm, vn = [tm, 4] | min, [tn, 4] | min %}
{% set down, across = bm // tm, bn // tn %}
{% set sum_type = "vec4f" if vn == 4 else "f32" %}
{% set stage = config.stage if vm == 4 and vn == 4 else "scalar" %}
{% set block = stage.startswith("block") %}
{% set sides = [
    dict(name="a", x=operands.a, size=bm, along_k=operands.a.by_rows, first="task.row", end="p.m"),
    dict(name="b", x=operands.b, size=bn, along_k=not operands.b.by_rows, first="task.col", end="p.n"),
] %}
{% include "parts/prelude.wgsl" %}
{% include "parts/epilogue.wgsl" %}
{% set unit = 1 if stage == "scalar" else 4 %}
{% for s in sides %}
const {{ s.name }}_PITCH = {{ (s.size + config.pad) // unit }}u;
var<workgroup> {{ s.name }}_slab: array<{{ "f32" if unit == 1 else "vec4f" }}, {{ 2 * bk * (s.size + config.pad) // unit }}>;
{% endfor %}

{% macro each_load(s) %}
  {% set w = 4 if s.x.vector else 1 %}
  {% set rows = 4 if block and (s.along_k or w == 1) else 1 %}
  {% set items = s.size * bk // w // rows %}
  {% for t in range((items + threads - 1) // threads) %}
    {% for r in range(rows) %}
{{ caller(s.name ~ t ~ "_" ~ r, t, r, w, rows, items) }}
    {%- endfor %}
  {% endfor %}
{% endmacro %}

{% macro stash(s, side) %}
  {% call(id, t, r, w, rows, items) each_load(s) %}
    {% if r == 0 %}
      {% set slab, pitch, base = s.name ~ "_slab", s.name ~ "_PITCH", s.name ~ t %}
      {% set at = "%s * %du * %s + %s_slot" % (side, bk, pitch, id) %}
        {{ "if thread < %du " % (items - t * threads) if items < (t + 1) * threads else "" }}{
      {% if rows == 4 %}
        {% for q in range(4) %}
            let v{{ q }} = {{ s.name }}_widen({{ base }}_{{ q }});
        {% endfor %}
        {% for j in range(w) %}
          {% set c = "." ~ "xyzw"[j] if w == 4 else "" %}
            {{ slab }}[{{ at }} + {{ j }}u * {{ pitch }}] = vec4f(v0{{ c }}, v1{{ c }}, v2{{ c }}, v3{{ c }});
        {% endfor %}
      {% else %}
            let v = {{ s.name }}_widen({{ id }});
        {% if unit == 4 and w == 4 and not s.along_k %}
            {{ slab }}[{{ at }}] = v;
        {% else %}
          {% for j in range(w) %}
            {{ slab }}[{{ at }} + {{ j }}u{{ " * " ~ pitch if s.along_k else "" }}]{{ "[%s_e %% 4u]" % id if unit == 4 else "" }} = v{{ "." ~ "xyzw"[j] if w == 4 else "" }};
          {% endfor %}
        {% endif %}
      {% endif %}
        }
    {% endif %}
  {% endcall %}
{% endmacro %}

{% macro fragment(name, k, i, v, span) -%}
{% set at = "%s_read + %du * %s_PITCH + %du" % (name, k, name, i * span * v // unit) %}
{%- if unit == 4 or v == 1 -%}
{{ name }}_slab[{{ at }}]
{%- else -%}
vec{{ v }}f({% for j in range(v) %}{{ name }}_slab[{{ at }} + {{ j }}u]{{ ", " if not loop.last }}{% endfor %})
{%- endif %}
{%- endmacro %}

{% macro read(k, tag, declare) %}
  {% for i in range(tm // vm) %}
        {{ declare }}x{{ tag }}_{{ i }} = {{ fragment("a", k, i, vm, down) }};
  {% endfor %}
  {% for j in range(tn // vn) %}
        {{ declare }}y{{ tag }}_{{ j }} = {{ fragment("b", k, j, vn, across) }};
  {% endfor %}
{% endmacro %}

{% macro multiply(tag) %}
  {% for i in range(tm) %}
    {% for j in range(tn // vn) %}
        s{{ i }}_{{ j }} = fma({{ sum_type }}(x{{ tag }}_{{ i // vm }}{{ "." ~ "xyzw"[i % vm] if vm > 1 }}), y{{ tag }}_{{ j }}, s{{ i }}_{{ j }});
    {% endfor %}
  {% endfor %}
{% endmacro %}

{% macro turn() %}
        side ^= 1u;
        {{ "if more " if config.branch }}{
  {% for s in sides %}
{{ stash(s, "side") }}
  {% endfor %}
        }
        workgroupBarrier();
        a_read = side * {{ bk }}u * a_PITCH + ty * {{ vm // unit }}u;
        b_read = side * {{ bk }}u * b_PITCH + tx * {{ vn // unit }}u;
{% endmacro %}

{% include "parts/entry.wgsl" %}
{% set lx = [across, 8] | min if down * [across, 8] | min >= 32 else 32 // down %}
    let tx = thread / 32u % {{ across // lx }}u * {{ lx }}u + thread % {{ lx }}u;
    let ty = thread / 32u / {{ across // lx }}u * {{ 32 // lx }}u + thread % 32u / {{ lx }}u;
    let slabs = (task.k_end - task.k + {{ bk - 1 }}u) / {{ bk }}u;
    let head = task.k_end - task.k - (slabs - 1u) * {{ bk }}u;
{% for s in sides %}
  {% set at = "a_at(%(e)s, %(k)s)" if s.name == "a" else "b_at(%(k)s, %(e)s)" %}
    var {{ s.name }}_shift = {{ at % dict(e="0u", k="head") }};
    let {{ s.name }}_step = {{ at % dict(e="0u", k="%du" % bk) }};
  {% call(id, t, r, w, rows, items) each_load(s) %}
    {% set item = "(thread + %du) %% %du" % (t * threads, items) %}
    {% if s.along_k %}
    let {{ id }}_k = {{ item }} % {{ bk // w }}u * {{ w }}u;
    let {{ id }}_e = {{ item }} / {{ bk // w }}u * {{ rows }}u + {{ r }}u;
    {% else %}
    let {{ id }}_k = {{ item }} / {{ s.size // w // rows }}u;
    let {{ id }}_e = {{ item }} % {{ s.size // w // rows }}u * {{ w * rows }}u + {{ r }}u;
    {% endif %}
    let {{ id }}_slot = {{ id }}_k * {{ s.name }}_PITCH + {{ id }}_e / {{ unit }}u;
    let {{ id }}_line = min({{ s.first }} + {{ id }}_e, ({{ s.end }} - 1u){{ " & ~3u" if w == 4 and not s.along_k }});
    let {{ id }}_at = task.{{ s.name }} + {{ at % dict(e=id ~ "_line", k="task.k + " ~ id ~ "_k") }};
    var {{ id }} = {{ "u32" if w == 1 else "vec4u" if s.x.dtype == "float32" else "vec2u" }}();
    if {{ id }}_k < head { {{ id }} = {{ s.name }}_load({{ id }}_at); }
  {% endcall %}
{{ stash(s, "0u") }}
{% endfor %}
    workgroupBarrier();
    var side = 0u;
    var a_read = ty * {{ vm // unit }}u;
    var b_read = tx * {{ vn // unit }}u;
{% for i in range(tm) %}
  {% for j in range(tn // vn) %}
    var s{{ i }}_{{ j }} = {{ sum_type }}();
  {% endfor %}
{% endfor %}
{% if config.loop == "ahead" %}
{{ read(0, 0, "var ") }}
{% endif %}
    for (var slab = 1u; slab <= slabs; slab++) {
        let more = slab < slabs;
        {{ "if more " if config.branch }}{
{% for s in sides %}
  {% call(id, t, r, w, rows, items) each_load(s) %}
    {% if config.branch %}
            {{ id }} = {{ s.name }}_load({{ id }}_at + {{ s.name }}_shift);
    {% else %}
            {{ id }} = {{ s.name }}_load(select(0u, {{ id }}_at + {{ s.name }}_shift, more));
    {% endif %}
  {% endcall %}
            {{ s.name }}_shift += {{ s.name }}_step;
{% endfor %}
        }
{% for k in range(bk) %}
  {% if config.loop == "ahead" %}
    {% if loop.last %}
{{ turn() }}
{{ read(0, 0, "") }}
    {% else %}
{{ read(k + 1, k + 1, "let ") }}
    {% endif %}
  {% else %}
{{ read(k, k, "let ") }}
  {% endif %}
{{ multiply(k) }}
{% endfor %}
{% if config.loop != "ahead" %}
{{ turn() }}
{% endif %}
    }
{% for i in range(tm) %}
  {% for j in range(tn // vn) %}
    finish(task, task.row + ty * {{ vm }}u + {{ i // vm * down * vm + i % vm }}u, task.col + tx * {{ vn }}u + {{ j * across * vn }}u, vec4f(s{{ i }}_{{ j }}), {{ vn }}u);
  {% endfor %}
{% endfor %}
}
