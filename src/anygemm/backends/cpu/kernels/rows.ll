{% from "primitives.ll" import ELEMENTS, M, vector, literal, primitive, convert, raw, widen, narrow with context %}
{% from "arithmetic.ll" import KEEPING, flags with context %}
{% from "syntax.ll" import each, when, broadcast with context %}
; @anygemm(given, walk, first, last) runs a formula on those rows.
; `given` has a word for the address of each array, and then one for each scalar.
; `walk` has the number of outer axes and the length of a row, and then the axes:
; the outer ones first, of each kind the fastest first, each a size and every place's stride in bytes.
; Every value is a vector: {{ "one element of each of several rows" if across else "neighbours in a row, or copies of what the row shares" }}.
; Sizes and strides come at run time, so one kernel serves every layout.
{% set places, W = program.places, program.places | length + 1 %}
{% set lanes = "<i64 " ~ range(width) | join(", i64 ") ~ ">" %}
{% set L = vector("int64") %}

{% macro word(name, base, at, type="i64") %}
  %{{ name }}.word = getelementptr i64, ptr {{ base }}, i64 {{ at }}
  %{{ name }} = load {{ type }}, ptr %{{ name }}.word, align 1
{% endmacro %}

; The offset of a place in one of the lines that the fastest of some axes makes.
define internal i64 @offset(ptr %axes, i64 %place, i64 %line) {
entry:
  br label %test
test:
  %axis = phi i64 [1, %entry], [%next, %more]
  %rest = phi i64 [%line, %entry], [%above, %more]
  %sum = phi i64 [0, %entry], [%moved, %more]
  %is_last = icmp eq i64 %rest, 0
  br i1 %is_last, label %done, label %more
more:
  %record = getelementptr [{{ W }} x i64], ptr %axes, i64 %axis
{{ word("size", "%record", 0) }}{{ word("stride", "%record", "%place") }}
  %above = udiv i64 %rest, %size
  %index = urem i64 %rest, %size
  %move = mul i64 %index, %stride
  %moved = add i64 %sum, %move
  %next = add i64 %axis, 1
  br label %test
done:
  ret i64 %sum
}

{# Between a vector's worth of memory and `count` elements that lie anywhere. #}
{% macro copy(z, type, to, to_step, from, from_step, count) %}
  {% call each(z ~ ".i", 0, count) %}
  %{{ z }}.from.offset = mul i64 %{{ z }}.i, {{ from_step }}
  %{{ z }}.to.offset = mul i64 %{{ z }}.i, {{ to_step }}
  %{{ z }}.from = getelementptr i8, ptr {{ from }}, i64 %{{ z }}.from.offset
  %{{ z }}.to = getelementptr i8, ptr {{ to }}, i64 %{{ z }}.to.offset
  %{{ z }}.one = load volatile {{ type }}, ptr %{{ z }}.from, align 1
  store {{ type }} %{{ z }}.one, ptr %{{ z }}.to, align 1
  {% endcall %}
{% endmacro %}

{# z.at is the address of a place's vector in the loop `scope`, and z.whole says that it lies as one. #}
{% macro locate(z, p, scope) %}
  {% if scope %}
  %{{ z }}.move = mul i64 %col{{ scope }}, %inner.step{{ p }}
  %{{ z }}.place = add i64 %line{{ scope }}.{{ p }}, %{{ z }}.move
  {% else %}
  %{{ z }}.place = add i64 %row.{{ p }}, 0
  {% endif %}
  %{{ z }}.step = add i64 {{ ("%outer.step" if across else "%inner.step") ~ p if across or scope else 0 }}, 0
  %{{ z }}.count = add i64 {{ "%rows" if across else "%cols" ~ scope if scope else 1 }}, 0
  %{{ z }}.at = inttoptr i64 %{{ z }}.place to ptr
  %{{ z }}.full = icmp eq i64 %{{ z }}.count, {{ width }}
  %{{ z }}.dense = icmp eq i64 %{{ z }}.step, {{ places[p].itemsize }}
  %{{ z }}.whole = and i1 %{{ z }}.full, %{{ z }}.dense
{% endmacro %}

{% macro load(z, p, scope) %}
  {% set dtype = places[p].dtype %}
{{ locate(z, p, scope) }}
  {% if dtype == "position" %}
{{ broadcast(z ~ ".first", "%" ~ z ~ ".place", "i64") }}{{ broadcast(z ~ ".steps", "%" ~ z ~ ".step", "i64") }}
  %{{ z }}.moves = mul {{ L }} %{{ z }}.steps, {{ lanes }}
  %{{ z }} = add {{ L }} %{{ z }}.first, %{{ z }}.moves
  {% else %}
    {% set V, one = raw(dtype), raw(dtype).split()[-1][:-1] %}
  br i1 %{{ z }}.whole, label %{{ z }}.quick, label %{{ z }}.other, !prof !0
{{ z }}.quick:
  %{{ z }}.vector = load {{ V }}, ptr %{{ z }}.at, align 1
  br label %{{ z }}.loaded
{{ z }}.other:
  %{{ z }}.same = icmp eq i64 %{{ z }}.step, 0
  br i1 %{{ z }}.same, label %{{ z }}.shared, label %{{ z }}.apart, !prof !0
{{ z }}.shared:
  %{{ z }}.single = load {{ one }}, ptr %{{ z }}.at, align 1
{{ broadcast(z ~ ".copies", "%" ~ z ~ ".single", one) }}
  br label %{{ z }}.loaded
{{ z }}.apart:
{{ copy(z ~ ".gather", one, "%spare", places[p].itemsize, "%" ~ z ~ ".at", "%" ~ z ~ ".step", "%" ~ z ~ ".count") }}
  %{{ z }}.gathered = load {{ V }}, ptr %spare
  br label %{{ z }}.loaded
{{ z }}.loaded:
  %{{ z }}.raw = phi {{ V }} [%{{ z }}.vector, %{{ z }}.quick], [%{{ z }}.copies, %{{ z }}.shared], [%{{ z }}.gathered, %{{ z }}.gather.i.done]
{{ widen("%" ~ z, dtype, "%" ~ z ~ ".raw") }}
  {% endif %}
{% endmacro %}

{% macro store(p, scope, in_loop) %}
  {% set z, dtype = "out%d" % p, places[p].dtype %}
{{ locate(z, p, scope if in_loop else "") }}{{ narrow("%" ~ z, dtype, name(places[p].stored, scope)) }}
  %{{ z }}.to = select i1 %{{ z }}.whole, ptr %{{ z }}.at, ptr %spare
  store {{ raw(dtype) }} %{{ z }}, ptr %{{ z }}.to, align 1
  {% call when(z ~ ".apart", "xor i1 %" ~ z ~ ".whole, true") %}
{{ copy(z ~ ".scatter", raw(dtype).split()[-1][:-1], "%" ~ z ~ ".at", "%" ~ z ~ ".step", "%spare", places[p].itemsize, "%" ~ z ~ ".count") }}
  {% endcall %}
{% endmacro %}

{# `scope` tells apart the copies of a value that different loops compute. #}
{% macro name(x, scope) %}
{% if x.op == "constant" %}{{ literal(x.type, x.detail) }}{% else %}%v{{ x.number }}{{ "." ~ scope if x.varies else "" }}{% endif %}
{% endmacro %}

{% macro compute(x, scope) %}
  {% set z, given = name(x, scope), [] %}
  {% for y in x.operands %}{% do given.append(name(y, scope)) %}{% endfor %}
  {% if x.op == "load" %}
{{ load(z[1:], x.detail, scope if program.folds else "") }}
  {% elif x.op == "scalar" %}
{{ broadcast(z[1:], "%scalar" ~ x.detail, ELEMENTS[x.type]) }}
  {% elif x.op == "convert" %}
{{ convert(z, x.type, given[0], x.operands[0].type) }}
  {% elif x.op == "view" %}
  {{ z }} = bitcast {{ vector(x.operands[0].type) }} {{ given[0] }} to {{ vector(x.type) }}
  {% elif x.op == "round" %}
{{ narrow(z ~ ".short", x.detail, given[0]) }}{{ widen(z, x.detail, z ~ ".short") }}
  {% elif x.op == "choose" %}
  {{ z }} = select {{ M }} {{ given[0] }}, {{ vector(x.type) }} {{ given[1] }}, {{ vector(x.type) }} {{ given[2] }}
  {% elif x.op != "constant" %}
{{ primitive(z, x.op, x.operands[0].type, *given) }}
  {% endif %}
{% endmacro %}

{# The loop of one pass over the row. #}
{% macro along(scope, body) %}
  {% call each("line" ~ scope, 0, "%inner.lines") %}
    {% for place in places %}
  %line{{ scope }}.{{ loop.index0 }}.offset = call i64 @offset(ptr %inner, i64 {{ loop.index }}, i64 %line{{ scope }})
  %line{{ scope }}.{{ loop.index0 }} = add i64 %row.{{ loop.index0 }}, %line{{ scope }}.{{ loop.index0 }}.offset
    {% endfor %}
    {% call each("col" ~ scope, 0, "%inner.size", 1 if across else width) %}
  %left{{ scope }} = sub i64 %inner.size, %col{{ scope }}
  %cols{{ scope }} = call i64 @llvm.smin.i64(i64 %left{{ scope }}, i64 {{ width }})
{{ body }}
    {% endcall %}
  {% endcall %}
{% endmacro %}

{% macro fold(x, scope) %}
  {% set z, V, term = name(x, scope), vector(x.type), x.operands[0] %}
  {{ z }}.before = load {{ V }}, ptr {{ z }}.so_far
{{ convert(z ~ ".term", x.type, name(term, scope), term.type) }}
{{ primitive(z ~ ".all", x.detail, x.type, z ~ ".before", z ~ ".term") }}
  {{ z }}.after = select {{ M }} {{ "splat (i1 true)" if across else "%live" ~ scope }}, {{ V }} {{ z }}.all, {{ V }} {{ z }}.before
  store {{ V }} {{ z }}.after, ptr {{ z }}.so_far
{% endmacro %}

{% macro finish_fold(x) %}
  {% set z, V = name(x, ""), vector(x.type) %}
  {{ z }}{{ "" if across else ".%d" % width }} = load {{ V }}, ptr {{ z }}.so_far
  {% for gap in (32, 16, 8, 4, 2, 1) if gap < width and not across %}
  {{ z }}.turned{{ gap }} = shufflevector {{ V }} {{ z }}.{{ 2 * gap }}, {{ V }} poison, <{{ width }} x i32> <
    {%- for lane in range(width) %}i32 {{ (lane + gap) % width }}{{ "" if loop.last else ", " }}{% endfor %}>
{{ primitive(z if loop.last else z ~ "." ~ gap, x.detail, x.type, z ~ "." ~ 2 * gap, z ~ ".turned" ~ gap) }}
  {% endfor %}
{% endmacro %}

{% macro passes() %}
  {% for pass in program.passes %}
    {% set scope = loop.index %}
    {% for x in pass.before %}{{ compute(x, "") }}{% endfor %}
    {% for x in pass.folds %}
  store {{ vector(x.type) }} {{ name(x.operands[1], "") }}, ptr {{ name(x, "") }}.so_far
    {% endfor %}
    {% set body %}
      {% for x in pass.body %}{{ compute(x, scope) }}{% endfor %}
      {% if pass.folds %}
{{ broadcast("limit" ~ scope, "%cols" ~ scope, "i64") }}
  %live{{ scope }} = icmp sgt {{ L }} %limit{{ scope }}, {{ lanes }}
        {% for x in pass.folds %}{{ fold(x, scope) }}{% endfor %}
      {% else %}
        {% for place in places %}
          {% if place.stored and place.varies %}{{ store(loop.index0, scope, program.folds) }}{% endif %}
        {% endfor %}
      {% endif %}
    {% endset %}
{{ along(scope, body) if program.folds and body.strip() else body }}
    {% for x in pass.folds %}{{ finish_fold(x) }}{% endfor %}
  {% endfor %}
  {% for place in places %}
    {% if place.stored and not place.varies %}{{ store(loop.index0, "", false) }}{% endif %}
  {% endfor %}
{% endmacro %}

{{ flags() }}
; The thread's floating-point flags may be anything, and are the same afterwards.
define void @anygemm(ptr %given, ptr %walk, i64 %first, i64 %last) #0 {
  %saved = call [2 x i64] @swap_flags(i64 {{ KEEPING }})
  call void @work(ptr %given, ptr %walk, i64 %first, i64 %last)
  call void @restore_flags([2 x i64] %saved)
  ret void
}

define internal void @work(ptr noalias %given, ptr noalias %walk, i64 %first, i64 %last) noinline #0 {
  %spare = alloca {{ L }}
  store {{ L }} zeroinitializer, ptr %spare
{% for pass in program.passes %}{% for x in pass.folds %}
  {{ name(x, "") }}.so_far = alloca {{ vector(x.type) }}
{% endfor %}{% endfor %}
{{ word("outers", "%walk", 0) }}{{ word("length", "%walk", 1) }}
  %outer = getelementptr i64, ptr %walk, i64 2
  %inner = getelementptr [{{ W }} x i64], ptr %outer, i64 %outers
{{ word("outer.size", "%outer", 0) }}{{ word("inner.size", "%inner", 0) }}
  %inner.some = call i64 @llvm.smax.i64(i64 %inner.size, i64 1)
  %inner.lines = udiv i64 %length, %inner.some
{% set words = [] %}
{% for place in places %}
{{ word("outer.step" ~ loop.index0, "%outer", loop.index) }}{{ word("inner.step" ~ loop.index0, "%inner", loop.index) }}
  {% if place.dtype != "position" %}
{{ word("start" ~ loop.index0, "%given", words | length) }}
    {% do words.append(place) %}
  {% endif %}
{% endfor %}
{% for _, type in program.scalars %}
{{ word("scalar" ~ loop.index0, "%given", words | length + loop.index0, ELEMENTS[type]) }}
{% endfor %}

{% call each("from", "%first", "%last", "%taken") %}
  %line = udiv i64 %from, %outer.size
  %begin = urem i64 %from, %outer.size
  %in_line = sub i64 %outer.size, %begin
  %in_all = sub i64 %last, %from
  %taken = call i64 @llvm.smin.i64(i64 %in_line, i64 %in_all)
  %end = add i64 %begin, %taken
  {% for place in places %}
  %line.{{ loop.index0 }}.offset = call i64 @offset(ptr %outer, i64 {{ loop.index }}, i64 %line)
  %line.{{ loop.index0 }} = add i64 %line.{{ loop.index0 }}.offset, {{ 0 if place.dtype == "position" else "%start" ~ loop.index0 }}
  {% endfor %}
  {% call each("row", "%begin", "%end", width if across else 1) %}
  %rows.left = sub i64 %end, %row
  %rows = call i64 @llvm.smin.i64(i64 %rows.left, i64 {{ width }})
    {% for place in places %}
  %row.{{ loop.index0 }}.move = mul i64 %row, %outer.step{{ loop.index0 }}
  %row.{{ loop.index0 }} = add i64 %line.{{ loop.index0 }}, %row.{{ loop.index0 }}.move
    {% endfor %}
{{ passes() }}
  {% endcall %}
{% endcall %}
  ret void
}

{% include "attributes.ll" %}

!0 = !{!"branch_weights", i32 8, i32 1}
