{# @load copies a rows x cols piece of any operand to row-major float32. It is all the packing that
   there is: panels of a and b, and rows of c and bias.

   The source has any of the three types, any strides and any alignment. Where one of its axes is
   contiguous it moves in whole vectors, transposed in registers if that axis is the rows. Nothing
   outside the piece is read or written. Subnormals are left for the arithmetic to flush.
   In `fixed` the source may also be a packed weight, which has room to be read past its end. #}
{% from "syntax.ll" import address, each, shuffle, when %}
{% from "int24.ll" import load_int24 %}

{# name = `size` adjacent elements, as integers. #}
{% macro read(name, dtype, size, at) %}
  {% if dtype == "int24" %}
  {{ load_int24(name, size, at) }}
  {% else %}
  %{{ name }} = load <{{ size }} x i{{ 8 * sources[dtype] }}>, ptr {{ at }}, align 1
  {% endif %}
{% endmacro %}

{# name = `size` elements as read, made float32. #}
{% macro widen(name, dtype, size, bits) %}
  {% set f, w, h = "<%d x float>" % size, "<%d x i32>" % size, "<%d x i16>" % size %}
  {% if dtype == "float32" %}
  %{{ name }} = bitcast {{ w }} {{ bits }} to {{ f }}
  {% elif dtype == "int24" %}
  %{{ name }} = sitofp {{ w }} {{ bits }} to {{ f }}
  {% elif dtype == "bfloat16" %}
  %{{ name }}.low = zext {{ h }} {{ bits }} to {{ w }}
  %{{ name }}.high = shl {{ w }} %{{ name }}.low, splat (i32 16)
  %{{ name }} = bitcast {{ w }} %{{ name }}.high to {{ f }}
  {% elif converts_float16 %}
  %{{ name }}.half = bitcast {{ h }} {{ bits }} to <{{ size }} x half>
  %{{ name }} = fpext <{{ size }} x half> %{{ name }}.half to {{ f }}
  {% else %}
  {% set t = "%" ~ name %}
  {{ t }}.word = sext {{ h }} {{ bits }} to {{ w }}
  {{ t }}.sign = and {{ w }} {{ t }}.word, splat (i32 u0x80000000)
  {{ t }}.size = and {{ w }} {{ t }}.word, splat (i32 u0x7fff)
  {{ t }}.moved = shl {{ w }} {{ t }}.size, splat (i32 13)
  {{ t }}.finite = icmp ult {{ w }} {{ t }}.size, splat (i32 u0x7c00)
  {{ t }}.rebias = select <{{ size }} x i1> {{ t }}.finite,
      {{ w }} splat (i32 {{ 112 * 2**23 }}), {{ w }} splat (i32 {{ 224 * 2**23 }})
  {{ t }}.normal = add {{ w }} {{ t }}.moved, {{ t }}.rebias
  ; A subnormal float16 is a count of 2^-24.
  {{ t }}.count = sitofp {{ w }} {{ t }}.size to {{ f }}
  {{ t }}.scaled = fmul {{ f }} {{ t }}.count, splat (float 0x3E70000000000000)
  {{ t }}.subnormal = bitcast {{ f }} {{ t }}.scaled to {{ w }}
  {{ t }}.small = icmp ult {{ w }} {{ t }}.size, splat (i32 u0x0400)
  {{ t }}.unsigned = select <{{ size }} x i1> {{ t }}.small, {{ w }} {{ t }}.subnormal, {{ w }} {{ t }}.normal
  {{ t }}.signed = or {{ w }} {{ t }}.unsigned, {{ t }}.sign
  {{ t }} = bitcast {{ w }} {{ t }}.signed to {{ f }}
  {% endif %}
{% endmacro %}

{# name0 and name1 = x and y interleaved within each four lanes, one instruction apiece. #}
{% macro interleave(name, x, y) %}
  {% for half in (0, 1) %}
    {% set picks = [] %}
    {% for lane in range(width) %}
      {% do picks.append(lane // 4 * 4 + 2 * half + lane % 4 // 2 + lane % 2 * width) %}
    {% endfor %}
  {{ shuffle(name ~ half, width, "float", x, y, picks) }}
  {% endfor %}
{% endmacro %}

{% set parameters = "ptr %from, i64 %row_stride, i64 %col_stride, i64 %rows, i64 %cols,"
                    " ptr %to, i64 %pitch" %}

{% for dtype, item in sources.items() %}
{% set element = "i16" if item == 2 else "i32" %}
define internal void @load.{{ dtype }}({{ parameters }}) noinline #0 {
  %vector_cols = and i64 %cols, -{{ width }}

  {% call when("straight", "icmp eq i64 %%col_stride, %d" % item) %}
    {% call each("i", 0, "%rows") %}
      {% call each("j", 0, "%vector_cols", width) %}
        {{ address("source", "%from", "%i", "%row_stride", "%j", item) }}
        {{ address("target", "%to", "%i", "%pitch", "%j", 4) }}
        {{ read("stored", dtype, width, "%source") }}
        {{ widen("value", dtype, width, "%stored") }}
        store {{ floats }} %value, ptr %target, align 4
      {% endcall %}
    {% endcall %}
  {% endcall %}

  %crooked = xor i1 %straight, true
  %upright = icmp eq i64 %row_stride, {{ item }}
  %quad_rows = and i64 %rows, -4
  {% call when("transposed", "and i1 %crooked, %upright") %}
    {% call each("col", 0, "%vector_cols", width) %}
      {% call each("row", 0, "%quad_rows", 4) %}
        {{ address("corner", "%from", "%col", "%col_stride", "%row", item) }}
        ; Vector q holds four rows of columns q, q + 4, ..., so no shuffle crosses 128 bits.
        {% for q in range(4) %}
          {% for part in range(width // 4) %}
            {% set t = "quad%d.%d" % (q, part) %}
        {{ address(t ~ ".at", "%corner", q + 4 * part, "%col_stride") }}
        {{ read(t, dtype, 4, "%" ~ t ~ ".at") }}
        %{{ t }}.joined = call <{{ width }} x {{ element }}> @llvm.vector.insert(
            <{{ width }} x {{ element }}> {{ "%%quad%d.%d.joined" % (q, part - 1) if part else "poison" }},
            <4 x {{ element }}> %{{ t }}, i64 {{ 4 * part }})
          {% endfor %}
        {{ widen("in%d" % q, dtype, width, "%%quad%d.%d.joined" % (q, width // 4 - 1)) }}
        {% endfor %}
        {{ interleave("even", "%in0", "%in2") }}
        {{ interleave("odd", "%in1", "%in3") }}
        {{ interleave("out0.", "%even0", "%odd0") }}
        {{ interleave("out1.", "%even1", "%odd1") }}
        {{ address("block", "%to", "%row", "%pitch", "%col", 4) }}
        {% for r in range(4) %}
        {{ address("line%d" % r, "%block", r, "%pitch") }}
        store {{ floats }} %out{{ r // 2 }}.{{ r % 2 }}, ptr %line{{ r }}, align 4
        {% endfor %}
      {% endcall %}
    {% endcall %}
  {% endcall %}

  ; One by one, what the vectors left.
  %turned_rows = select i1 %transposed, i64 %quad_rows, i64 0
  %done_rows = select i1 %straight, i64 %rows, i64 %turned_rows
  %ragged = icmp ne i64 %vector_cols, %cols
  %first_row = select i1 %ragged, i64 0, i64 %done_rows
  {% call each("y", "%first_row", "%rows") %}
    %begun = icmp slt i64 %y, %done_rows
    %first_col = select i1 %begun, i64 %vector_cols, i64 0
    {% call each("x", "%first_col", "%cols") %}
      {{ address("one.source", "%from", "%y", "%row_stride", "%x", "%col_stride") }}
      {{ address("one.target", "%to", "%y", "%pitch", "%x", 4) }}
      {{ read("one.stored", dtype, 1, "%one.source") }}
      {{ widen("one", dtype, 1, "%one.stored") }}
      store <1 x float> %one, ptr %one.target, align 4
    {% endcall %}
  {% endcall %}
  ret void
}
{% endfor %}

define internal void @load(i64 %dtype, {{ parameters }}) alwaysinline #0 {
  {% for dtype in sources %}
    {% call when(dtype, "icmp eq i64 %%dtype, %d" % loop.index0) %}
    call void @load.{{ dtype }}({{ parameters }})
    {% endcall %}
  {% endfor %}
  ret void
}
