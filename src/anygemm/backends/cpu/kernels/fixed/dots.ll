{# @dots adds the terms from k = start to stop to the sums of a block of a few rows.

   Vectors run along k, which any order of summation allows. The rows of a are quantised a slab at a
   time. The columns of b go from memory to the multiplier without being stored again: float32 is
   quantised in registers, and a packed weight is only widened. #}
{% from "syntax.ll" import address, broadcast, each, piece, read_job, shuffle, when %}
{% from "fixed/patches.ll" import operand, patches %}
{% from "fixed/sums.ll" import multiply_add, safe_terms, split %}
{% from "int24.ll" import widen_int24 %}
{# With four sums in flight; more would spill from 16 registers. #}
{% set dot_rows = 2 %}

; Sum number %j of the row at %sums gains all the lanes of %part.
define internal void @gather({{ doubles }} %part, ptr %sums, i64 %j) alwaysinline #0 {
  {{ split("lanes", doubles, "%part") }}
  %lane = and i64 %j, {{ width - 1 }}
  %vector = sub i64 %j, %lane
  {{ address("high.at", "%sums", "%vector", 16, "%lane", 8) }}
  {{ address("low.at", "%high.at", width, 8) }}
  {% for x in ("high", "low") %}
  %{{ x }}{{ width }} = bitcast {{ doubles }} %lanes.{{ x }} to {{ doubles }}
    {% for d in (8, 4, 2, 1) if d < width %}
      {% set wider = "%%%s%d" % (x, 2 * d) %}
  {{ shuffle("%s%d.left" % (x, d), 2 * d, "double", wider, "poison", range(d)) }}
  {{ shuffle("%s%d.right" % (x, d), 2 * d, "double", wider, "poison", range(d, 2 * d)) }}
  %{{ x }}{{ d }} = fadd <{{ d }} x double> %{{ x }}{{ d }}.left, %{{ x }}{{ d }}.right
    {% endfor %}
  %{{ x }}.new = extractelement <1 x double> %{{ x }}1, i64 0
  %{{ x }}.old = load double, ptr %{{ x }}.at
  %{{ x }} = fadd double %{{ x }}.old, %{{ x }}.new
  {% endfor %}
  {{ split("rest", "double", "%low") }}
  %raised = fadd double %high, %rest.high
  store double %raised, ptr %high.at
  store double %rest.low, ptr %low.at
  ret void
}

{# `rows` rows of a by columns first .. first + count - 1 of the block, which lie at %b.
   Meanwhile it asks for the memory %ahead bytes further on. #}
{% for rows in range(1, dot_rows + 1) %}
{% set group = 4 // rows %}
{% for dtype in ("float32", "int24") %}
define internal void @dots{{ rows }}.{{ dtype }}(ptr %a, i64 %a_pitch, ptr %b, i64 %b_pitch, i64 %depth,
    i64 %ahead, i64 %first, i64 %count, ptr %scales, ptr %sums, i64 %sums_pitch) noinline #0 {
  {% for r in range(rows) %}{% for g in range(group) %}
  %sum{{ r }}.{{ g }} = alloca {{ doubles }}
  {% endfor %}{% endfor %}
  %final = sub i64 %count, 1

  {% call each("j", 0, "%count", group) %}
    {% for g in range(group) %}
    ; A ragged group repeats its last column, whose extra sums land in the padding.
    %j{{ g }} = add i64 %j, {{ g }}
    %read{{ g }} = call i64 @llvm.smin.i64(i64 %j{{ g }}, i64 %final)
    %written{{ g }} = add i64 %first, %j{{ g }}
    {{ address("scale%d.at" % g, "%scales", "%first", 8, "%%read%d" % g, 8) }}
    %scale{{ g }}.scalar = load double, ptr %scale{{ g }}.at
    {{ broadcast("scale%d" % g, "%%scale%d.scalar" % g, "double") }}
    {% endfor %}

    {% call each("from", 0, "%depth", safe_terms * width) %}
      {{ piece("terms", "%from", "%depth", safe_terms * width) }}
      %to = add i64 %from, %terms
      {% for r in range(rows) %}{% for g in range(group) %}
      store {{ doubles }} zeroinitializer, ptr %sum{{ r }}.{{ g }}
      {% endfor %}{% endfor %}

      {% call each("k", "%from", "%to", width) %}
        {% for g in range(group) %}
        {{ address("right%d.at" % g, "%b", "%%read%d" % g, "%b_pitch", "%k", 3 if dtype == "int24" else 4) }}
        {{ address("later%d" % g, "%%right%d.at" % g, "%ahead", 1) }}
        call void @llvm.prefetch.p0(ptr %later{{ g }}, i32 0, i32 2, i32 1)
          {% if dtype == "int24" %}
        {{ widen_int24("right%d" % g, "%%right%d.at" % g) }}
          {% else %}
        %right{{ g }} = call {{ doubles }} @quantise(ptr %right{{ g }}.at, {{ doubles }} %scale{{ g }})
          {% endif %}
          {% for r in range(rows) %}
            {% set left = "left%d.%d" % (r, g) %}
        {{ address(left ~ ".at", "%a", r, "%a_pitch", "%k", 8) }}
        %{{ left }} = load {{ doubles }}, ptr %{{ left }}.at, align 8
        {{ multiply_add("%%sum%d.%d" % (r, g), "%" ~ left, "%%right%d" % g) }}
          {% endfor %}
        {% endfor %}
      {% endcall %}

      {% for r in range(rows) %}
      {{ address("row%d" % r, "%sums", r, "%sums_pitch") }}
        {% for g in range(group) %}
      %part{{ r }}.{{ g }} = load {{ doubles }}, ptr %sum{{ r }}.{{ g }}
      call void @gather({{ doubles }} %part{{ r }}.{{ g }}, ptr %row{{ r }}, i64 %written{{ g }})
        {% endfor %}
      {% endfor %}
    {% endcall %}
  {% endcall %}
  ret void
}
{% endfor %}
{% endfor %}

; The operand is a slab of b, transposed: each of its rows is a column. %a has %m quantised rows.
define internal void @dot_slab({{ operand }}, ptr %a, i64 %a_pitch, i64 %m,
                               ptr %scales, ptr %sums, i64 %sums_pitch) noinline #0 {
  {% call patches(keep_packed=true) %}
    ; Plain columns are in cache from the survey, so what is worth fetching is the next block.
    %skipped = select i1 %packed, i64 4, i64 %rows
    %distance = mul i64 %skipped, %row_stride
    %ahead = select i1 %staged, i64 0, i64 %distance
    {% call each("i", 0, "%m", dot_rows) %}
      {{ piece("tall", "%i", "%m", dot_rows) }}
      {{ address("a_patch", "%a", "%i", "%a_pitch", "%left", 8) }}
      {{ address("row", "%sums", "%i", "%sums_pitch") }}
      {% for rows in range(1, dot_rows + 1) %}
        {% call when("is%d" % rows, "icmp eq i64 %%tall, %d" % rows) %}
        %dots{{ rows }} = select i1 %packed, ptr @dots{{ rows }}.int24, ptr @dots{{ rows }}.float32
        call void %dots{{ rows }}(ptr %a_patch, i64 %a_pitch, ptr %patch, i64 %patch_pitch, i64 %breadth,
                                  i64 %ahead, i64 %top, i64 %height, ptr %scales, ptr %row, i64 %sums_pitch)
        {% endcall %}
      {% endfor %}
    {% endcall %}
  {% endcall %}
  ret void
}

define internal void @dots(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %rows, i64 %cols,
                           i64 %start, i64 %stop, ptr %sums) noinline #0 {
  {{ read_job() }}
  {% for x in ("stage", "a", "a_scales", "b_scales") %}
  %{{ x }}.space = getelementptr i8, ptr %scratch, i64 %{{ x }}_offset
  {% endfor %}

  {% call when("fresh", "icmp eq i64 %start, 0") %}
    {% call each("i", 0, "%rows") %}
      {% call each("j", 0, "%cols", width) %}
        {{ address("unset", "%sums", "%i", "%sums_pitch", "%j", 16) }}
        store <{{ 2 * width }} x double> zeroinitializer, ptr %unset, align 8
      {% endcall %}
    {% endcall %}
  {% endcall %}

  {% call each("slab", "%start", "%stop", "%block_k") %}
    {{ piece("depth", "%slab", "%stop", "%block_k") }}
    {{ address("a_slab", "%a", "%slab", "%a_col") }}
    {{ address("b_slab", "%b", "%slab", "%b_row") }}
    call void @quantise_rows(ptr %stage.space, i64 %a_dtype, ptr %a_slab, i64 %a_row, i64 %a_col,
                             i64 %rows, i64 %depth, ptr %a_scales.space, ptr %a.space, i64 %a_pitch)
    call void @dot_slab(ptr %stage.space, i64 %b_dtype, ptr %b_slab, i64 %b_col, i64 %b_row, i64 %cols,
                        i64 %depth, ptr %a.space, i64 %a_pitch, i64 %rows, ptr %b_scales.space,
                        ptr %sums, i64 %sums_pitch)
  {% endcall %}
  ret void
}
