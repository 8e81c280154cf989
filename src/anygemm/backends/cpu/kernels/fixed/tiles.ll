{# @tiles adds the terms from k = start to stop to the sums of a rows x cols block.

   For each slab of block_k values of k it quantises b into panels, and then a, a band of rows at a
   time. Each panel stays in L1 while the band passes by it from L2. A tile is up to tile_rows rows of
   one vector, which is two registers of doubles or more. #}
{% from "syntax.ll" import address, broadcast, each, piece, read_job, when %}
{% from "fixed/sums.ll" import multiply_add, safe_terms, split %}

@no_sums = internal constant [2 x {{ doubles }}] zeroinitializer

{# One tile for each height, so that a few rows cost no more than their share. #}
{% for rows in range(1, tile_rows + 1) %}
define internal void @tile{{ rows }}(ptr %a, i64 %a_pitch, ptr %b, i64 %depth,
                                     ptr %sums, i64 %sums_pitch, i1 %fresh) noinline #0 {
  {% for r in range(rows) %}
  %sum{{ r }} = alloca {{ doubles }}
  {{ address("home%d" % r, "%sums", r, "%sums_pitch") }}
    {% for line in range(0, 16 * width, 64) %}
  {{ address("line%d.%d" % (r, line), "%%home%d" % r, line, 1) }}
  call void @llvm.prefetch.p0(ptr %line{{ r }}.{{ line }}, i32 0, i32 3, i32 1)
    {% endfor %}
  {% endfor %}
  ; An empty K still takes one turn, which clears the sums.
  %limit = call i64 @llvm.smax.i64(i64 %depth, i64 1)

  {% call each("first", 0, "%limit", safe_terms) %}
    {{ piece("terms", "%first", "%depth", safe_terms) }}
    %last = add i64 %first, %terms
    {% for r in range(rows) %}
    store {{ doubles }} zeroinitializer, ptr %sum{{ r }}
    {% endfor %}

    {% call each("k", "%first", "%last") %}
      {{ address("right.at", "%b", "%k", 8 * width) }}
      %right = load {{ doubles }}, ptr %right.at, align 8
      {% for r in range(rows) %}
      {{ address("left%d.at" % r, "%a", r, "%a_pitch", "%k", 8) }}
      %left{{ r }}.scalar = load double, ptr %left{{ r }}.at
      {{ broadcast("left%d" % r, "%%left%d.scalar" % r, "double") }}
      {{ multiply_add("%%sum%d" % r, "%%left%d" % r, "%right") }}
      {% endfor %}
    {% endcall %}

    %opening = icmp eq i64 %first, 0
    %unset = and i1 %fresh, %opening
    {% for r in range(rows) %}
    %part{{ r }} = load {{ doubles }}, ptr %sum{{ r }}
    %before{{ r }} = select i1 %unset, ptr @no_sums, ptr %home{{ r }}
    call void @carry({{ doubles }} %part{{ r }}, ptr %before{{ r }}, ptr %home{{ r }})
    {% endfor %}
  {% endcall %}
  ret void
}
{% endfor %}

; The sums at %to become those at %from plus %part.
define internal void @carry({{ doubles }} %part, ptr %from, ptr %to) alwaysinline #0 {
  {{ address("from.low", "%from", width, 8) }}
  {{ address("to.low", "%to", width, 8) }}
  %high = load {{ doubles }}, ptr %from, align 8
  %low = load {{ doubles }}, ptr %from.low, align 8
  %total = fadd {{ doubles }} %low, %part
  {{ split("total", doubles, "%total") }}
  %raised = fadd {{ doubles }} %high, %total.high
  store {{ doubles }} %raised, ptr %to, align 8
  store {{ doubles }} %total.low, ptr %to.low, align 8
  ret void
}

define internal void @tiles(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %rows, i64 %cols,
                            i64 %start, i64 %stop, ptr %sums) noinline #0 {
  {{ read_job() }}
  {% for x in ("stage", "a", "b", "a_scales", "b_scales") %}
  %{{ x }}.space = getelementptr i8, ptr %scratch, i64 %{{ x }}_offset
  {% endfor %}
  %limit = call i64 @llvm.smax.i64(i64 %stop, i64 1)

  {% call each("slab", "%start", "%limit", "%block_k") %}
    {{ piece("depth", "%slab", "%stop", "%block_k") }}
    %fresh = icmp eq i64 %slab, 0
    %column_bytes = mul i64 %depth, 8
    {{ address("b_slab", "%b", "%slab", "%b_row") }}
    call void @quantise_panels(ptr %stage.space, i64 %b_dtype, ptr %b_slab, i64 %b_row, i64 %b_col,
                               i64 %depth, i64 %cols, ptr %b_scales.space, ptr %b.space)

    {% call each("top", 0, "%rows", "%band") %}
      {{ piece("height", "%top", "%rows", "%band") }}
      {{ address("a_band", "%a", "%top", "%a_row", "%slab", "%a_col") }}
      {{ address("scales", "%a_scales.space", "%top", 8) }}
      call void @quantise_rows(ptr %stage.space, i64 %a_dtype, ptr %a_band, i64 %a_row, i64 %a_col,
                               i64 %height, i64 %depth, ptr %scales, ptr %a.space, i64 %a_pitch)

      {% call each("j", 0, "%cols", width) %}
        {{ address("panel", "%b.space", "%j", "%column_bytes") }}
        {{ address("column", "%sums", "%top", "%sums_pitch", "%j", 16) }}
        {% call each("i", 0, "%height", tile_rows) %}
          {{ piece("tall", "%i", "%height", tile_rows) }}
          {{ address("left", "%a.space", "%i", "%a_pitch") }}
          {{ address("tile", "%column", "%i", "%sums_pitch") }}
          {% for rows in range(1, tile_rows + 1) %}
            {% call when("is%d" % rows, "icmp eq i64 %%tall, %d" % rows) %}
            call void @tile{{ rows }}(ptr %left, i64 %a_pitch, ptr %panel, i64 %depth,
                                      ptr %tile, i64 %sums_pitch, i1 %fresh)
            {% endcall %}
          {% endfor %}
        {% endcall %}
      {% endcall %}
    {% endcall %}
  {% endcall %}
  ret void
}
