{# @matmul carries on the running sums of a rows x cols block from k = start to stop.

   For each slab of block_k values of k, it packs the block's rows of a, row-major, and then goes
   through b a strip at a time. A strip is packed as panels of depth x tile_cols. Each panel stays in
   L1 while the rows of a pass by it from L2. An operand whose pitch in the Job is 0 is read where it
   lies, and must be float32 with contiguous rows.

   %sums is row-major. Its rows, like the panels, are padded to whole tiles; what the padding holds
   reaches no output. The sums rest there between slabs, so each one runs in the order of k. #}
{% from "syntax.ll" import address, broadcast, each, piece, read_job, when %}
{% from "arithmetic.ll" import accumulate, running_sums %}
{% set tile_cols = tile_vectors * width %}

{# The tile gains column k + ahead of a times row k + ahead of b. #}
{% macro outer_product(step, k, ahead, rows, careful) %}
  %{{ step }} = add i64 {{ k }}, {{ ahead }}
  {% for v in range(tile_vectors) %}
  {{ address("%s.b%d.at" % (step, v), "%b", "%" ~ step, "%b_pitch", v, 4 * width) }}
  %{{ step }}.b{{ v }} = load {{ floats }}, ptr %{{ step }}.b{{ v }}.at, align 1
  {% endfor %}
  {% for r in range(rows) %}
    {% set a = "%s.a%d" % (step, r) %}
  {{ address(a ~ ".at", "%a", r, "%a_pitch", "%" ~ step, 4) }}
  %{{ a }}.scalar = load float, ptr %{{ a }}.at, align 1
  {{ broadcast(a, "%" ~ a ~ ".scalar") }}
    {% for v in range(tile_vectors) %}
  {{ accumulate(step, r, v, "%" ~ a, "%%%s.b%d" % (step, v), careful) }}
    {% endfor %}
  {% endfor %}
{% endmacro %}

{# One tile for each height, so that a few rows cost no more than their share. #}
{% for rows in range(1, tile_rows + 1) %}
{% call(careful) running_sums("tile%d" % rows, rows, tile_vectors) %}
  {% if rows == tile_rows %}
    ; The sums of the tile below, which comes next.
    {% for r in range(rows) %}{% for line in range(0, 4 * tile_cols, 64) %}
    {{ address("next%d.%d" % (r, line), "%sums", rows + r, "%sums_pitch", line, 1) }}
    call void @llvm.prefetch.p0(ptr %next{{ r }}.{{ line }}, i32 0, i32 3, i32 1)
    {% endfor %}{% endfor %}
  {% endif %}
  {% call each("k", 0, "%depth") %}
    {{ outer_product("step", "%k", 0, rows, careful) }}
  {% endcall %}
{% endcall %}
{% endfor %}

define internal void @matmul(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %rows, i64 %cols,
                             i64 %start, i64 %stop, ptr %sums) noinline #0 {
  {{ read_job() }}
  %a_pack = getelementptr i8, ptr %scratch, i64 %a_offset
  %b_pack = getelementptr i8, ptr %scratch, i64 %b_offset
  ; An empty K still takes one slab, which clears the sums.
  %limit = call i64 @llvm.smax.i64(i64 %stop, i64 1)

  {% call each("slab", "%start", "%limit", "%block_k") %}
    {{ piece("depth", "%slab", "%stop", "%block_k") }}
    %fresh = icmp eq i64 %slab, 0
    {{ address("a_slab", "%a", "%slab", "%a_col") }}
    {% call when("pack_a", "icmp ne i64 %a_pitch, 0") %}
      call void @load(i64 %a_dtype, ptr %a_slab, i64 %a_row, i64 %a_col, i64 %rows, i64 %depth,
                      ptr %a_pack, i64 %a_pitch)
    {% endcall %}
    %left = select i1 %pack_a, ptr %a_pack, ptr %a_slab
    %left_pitch = select i1 %pack_a, i64 %a_pitch, i64 %a_row

    {% call each("first", 0, "%cols", "%span") %}
      {{ piece("span", "%first", "%cols", "%strip", tile_cols) }}
      {{ address("b_strip", "%b", "%slab", "%b_row", "%first", "%b_col") }}
      %depth_bytes = mul i64 %depth, 4
      %b_packed = icmp ne i64 %b_pitch, 0
      ; A ragged panel is always packed, since a tile reads its whole width.
      {% call when("pack_b", "or i1 %b_packed, %span.ragged") %}
        ; Going across the strip a few rows at a time reads a row-major b in streams.
        {% call each("top", 0, "%depth", "%sweep") %}
          {{ piece("height", "%top", "%depth", "%sweep") }}
          {% call each("p", 0, "%span", tile_cols) %}
            {{ piece("breadth", "%p", "%span", tile_cols) }}
            {{ address("source", "%b_strip", "%top", "%b_row", "%p", "%b_col") }}
            {{ address("target", "%b_pack", "%p", "%depth_bytes", "%top", 4 * tile_cols) }}
            call void @load(i64 %b_dtype, ptr %source, i64 %b_row, i64 %b_col, i64 %height,
                            i64 %breadth, ptr %target, i64 {{ 4 * tile_cols }})
          {% endcall %}
        {% endcall %}
      {% endcall %}
      %right = select i1 %pack_b, ptr %b_pack, ptr %b_strip
      %right_pitch = select i1 %pack_b, i64 {{ 4 * tile_cols }}, i64 %b_row
      %right_step = select i1 %pack_b, i64 %depth_bytes, i64 4
      {{ address("strip_sums", "%sums", "%first", 4) }}

      {% call each("j", 0, "%span", tile_cols) %}
        {{ address("panel", "%right", "%j", "%right_step") }}
        {% call each("i", 0, "%rows", tile_rows) %}
          {{ piece("tall", "%i", "%rows", tile_rows) }}
          {{ address("band", "%left", "%i", "%left_pitch") }}
          {{ address("tile", "%strip_sums", "%i", "%sums_pitch", "%j", 4) }}
          {% for rows in range(1, tile_rows + 1) %}
            {% call when("is%d" % rows, "icmp eq i64 %%tall, %d" % rows) %}
            call void @tile{{ rows }}(ptr %band, i64 %left_pitch, ptr %panel, i64 %right_pitch,
                                      i64 %depth, ptr %tile, i64 %sums_pitch, i1 %fresh)
            {% endcall %}
          {% endfor %}
        {% endcall %}
      {% endcall %}
    {% endcall %}
  {% endcall %}
  ret void
}
