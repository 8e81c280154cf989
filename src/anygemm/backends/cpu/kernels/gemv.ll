{# @gemv carries on the 32 lanes of `cols` outputs from k = start to stop, a multiple of 32 or K.
   At K it joins each output's lanes and leaves the results as the first row of %sums.

   The product comes transposed, to share matmul's blocks and epilogue: a is the vector, as one row,
   and each column of b is a row of the matrix. Both are packed with k contiguous. An operand whose
   pitch in the Job is 0 is read where it lies, and must have k contiguous, and a must be float32.
   The lanes rest in %sums, 32 floats for each output. #}
{% from "syntax.ll" import address, choose, each, piece, read_job, shuffle, when %}
{% from "arithmetic.ll" import accumulate, running_sums %}
{% from "load.ll" import read, widen %}
{% set vectors = 32 // width %}

{% for dtype, item in dtypes.items() %}{% for rows in [1, gemv_rows] | unique %}
{% call(careful) running_sums("lanes%d.%s" % (rows, dtype), rows, vectors) %}
  {% call each("k", 0, "%depth", 32) %}
    {% for v in range(vectors) %}
    {{ address("x%d.at" % v, "%a", "%k", 4, v, 4 * width) }}
    %x{{ v }} = load {{ floats }}, ptr %x{{ v }}.at, align 1
      {% for r in range(rows) %}
        {% set w = "w%d.%d" % (r, v) %}
    {{ address(w ~ ".row", "%b", r, "%b_pitch") }}
    {{ address(w ~ ".at", "%" ~ w ~ ".row", "%k", item, v, item * width) }}
    {{ read(w ~ ".stored", dtype, width, "%" ~ w ~ ".at") }}
    {{ widen(w, dtype, width, "%" ~ w ~ ".stored") }}
    {{ accumulate("step", r, v, "%" ~ w, "%%x%d" % v, careful) }}
      {% endfor %}
    {% endfor %}
  {% endcall %}
{% endcall %}
{% endfor %}{% endfor %}

define internal void @gemv(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %cols,
                           i64 %start, i64 %stop, ptr %sums) noinline #0 {
  {{ read_job() }}
  %a_pack = getelementptr i8, ptr %scratch, i64 %a_offset
  %b_pack = getelementptr i8, ptr %scratch, i64 %b_offset
  ; An empty K still takes one slab, which clears the lanes.
  %limit = call i64 @llvm.smax.i64(i64 %stop, i64 1)

  {% call each("slab", "%start", "%limit", "%padded") %}
    {{ piece("depth", "%slab", "%stop", "%block_k", 32) }}
    ; The ragged end of K is packed over zeros, which leave the other lanes as they are.
    %padded = select i1 %depth.ragged, i64 32, i64 %depth
    %fresh = icmp eq i64 %slab, 0
    {{ address("a_slab", "%a", "%slab", "%a_col") }}
    %a_packed = icmp ne i64 %a_pitch, 0
    {% call when("pack_a", "or i1 %a_packed, %depth.ragged") %}
      store <32 x float> zeroinitializer, ptr %a_pack, align 4
      call void @load(i64 %a_dtype, ptr %a_slab, i64 0, i64 %a_col, i64 1, i64 %depth,
                      ptr %a_pack, i64 0)
    {% endcall %}
    %vector = select i1 %pack_a, ptr %a_pack, ptr %a_slab
    %b_packed = icmp ne i64 %b_pitch, 0
    %pack_pitch = select i1 %b_packed, i64 %b_pitch, i64 128

    {% call each("first", 0, "%cols", "%strip") %}
      {{ piece("span", "%first", "%cols", "%strip") }}
      {{ address("b_strip", "%b", "%slab", "%b_row", "%first", "%b_col") }}
      {% call when("pack_b", "or i1 %b_packed, %depth.ragged") %}
        %to_clear = select i1 %depth.ragged, i64 %span, i64 0
        {% call each("z", 0, "%to_clear") %}
          {{ address("padding", "%b_pack", "%z", "%pack_pitch") }}
          store <32 x float> zeroinitializer, ptr %padding, align 4
        {% endcall %}
        call void @load(i64 %b_dtype, ptr %b_strip, i64 %b_col, i64 %b_row, i64 %span, i64 %depth,
                        ptr %b_pack, i64 %pack_pitch)
      {% endcall %}
      %matrix = select i1 %pack_b, ptr %b_pack, ptr %b_strip
      %pitch = select i1 %pack_b, i64 %pack_pitch, i64 %b_col

      %source = select i1 %pack_b, i64 {{ codes.float32 }}, i64 %b_dtype
      %wide = icmp eq i64 %source, {{ codes.float32 }}
      %float16 = icmp eq i64 %source, {{ codes.float16 }}

      %odd = urem i64 %span, {{ gemv_rows }}
      %grouped = sub i64 %span, %odd
      {% for i, rows, from, to in [("group", gemv_rows, 0, "%grouped"), ("single", 1, "%grouped", "%span")] %}
        {% call each(i, from, to, rows) %}
        {{ address(i ~ ".rows", "%matrix", "%" ~ i, "%pitch") }}
        {{ address(i ~ ".lanes", "%sums", "%first", 128, "%" ~ i, 128) }}
        {{ choose(i ~ ".function", "ptr", "@lanes%d.bfloat16" % rows, ("%wide", "@lanes%d.float32" % rows),
                  ("%float16", "@lanes%d.float16" % rows)) }}
        call void %{{ i }}.function(ptr %vector, i64 0, ptr %{{ i }}.rows, i64 %pitch, i64 %padded,
                                    ptr %{{ i }}.lanes, i64 128, i1 %fresh)
        {% endcall %}
      {% endfor %}
    {% endcall %}
  {% endcall %}

  {% call when("complete", "icmp eq i64 %stop, %k") %}
    {% call each("j", 0, "%cols") %}
      {{ address("unfolded", "%sums", "%j", 128) }}
      %fold32 = load <32 x float>, ptr %unfolded, align 4
      ; Only lane 0 of the butterfly is kept, and it needs only the lower half at each step.
      {% for d in (16, 8, 4, 2, 1) %}
      {{ shuffle("low%d" % d, 2 * d, "float", "%%fold%d" % (2 * d), "poison", range(d)) }}
      {{ shuffle("high%d" % d, 2 * d, "float", "%%fold%d" % (2 * d), "poison", range(d, 2 * d)) }}
      %fold{{ d }} = fadd <{{ d }} x float> %low{{ d }}, %high{{ d }}
      {% endfor %}
      {{ address("result", "%sums", "%j", 4) }}
      store <1 x float> %fold1, ptr %result, align 4
    {% endcall %}
  {% endcall %}
  ret void
}
