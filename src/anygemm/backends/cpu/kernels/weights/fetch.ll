{# @fetch is @load for a weight in panels (panels.py), so that the loops need not know its format.

   %b is the corner of a block of %cols columns, and the start of a panel. It copies `height` rows from
   row %top, and `breadth` columns from column %left, to float32 rows that are %pitch apart. After each
   fetched_cols columns the copy goes on %step further, which is how panels of tiles lie.

   %left is a multiple of fetched_cols. If the weight is quantised, %top and %height are multiples of
   32, whole vectors are written, and except in `fast` the values are rounded to b's type. #}
{% from "syntax.ll" import address, each, piece, read_job, when %}
{% from "arithmetic.ll" import KEEPING %}
{% from "load.ll" import widen %}
{% from "weights/group.ll" import HALF, SCALES, block_at, decode, read_scales, unpack %}

{% set roundings = ["float32"] if fused else dtypes %}
{% for dtype in roundings %}
define internal {{ floats }} @round.{{ dtype }}({{ floats }} %x) alwaysinline #0 {
  {% if dtype == "float32" %}
  ret {{ floats }} %x
  {% elif dtype == "float16" and converts_float16 %}
  %half = fptrunc {{ floats }} %x to <{{ width }} x half>
  %rounded = fpext <{{ width }} x half> %half to {{ floats }}
  ret {{ floats }} %rounded
  {% elif dtype == "float16" %}
  %bits = bitcast {{ floats }} %x to {{ words }}
  %half = call <{{ width }} x i16> @narrow.float16({{ words }} %bits)
  {{ widen("rounded", dtype, width, "%half") }}
  ret {{ floats }} %rounded
  {% else %}
  %bits = bitcast {{ floats }} %x to {{ words }}
  %short = call {{ words }} @shorten({{ words }} %bits, {{ words }} splat (i32 16))
  %long = shl {{ words }} %short, splat (i32 16)
  %number = bitcast {{ words }} %long to {{ floats }}
  %nan = fcmp uno {{ floats }} %x, %x
  %rounded = select {{ mask }} %nan, {{ floats }} splat (float 0x7FF8000000000000), {{ floats }} %number
  ret {{ floats }} %rounded
  {% endif %}
}

; The 32 rows of one vector of a group's columns.
define internal void @expand.{{ dtype }}(ptr %group, i64 %column, ptr %to, i64 %pitch) noinline #0 {
  {% call each("top", 0, 32, 8) %}
    %part = lshr i64 %top, 4
    %within = and i64 %top, 15
    {{ address("half", "%group", "%part", HALF) }}
    {{ address("scales", "%half", SCALES, 1, "%column", 4) }}
    {{ address("codes", "%half", "%within", 32, "%column", 1) }}
    {{ read_scales("by", "%scales") }}
    {% for k in range(8) %}
    %k{{ k }} = add i64 %top, {{ k }}
    {{ address("codes%d" % k, "%codes", k, 32) }}
    {{ decode("value%d" % k, "%%codes%d" % k, "by") }}
    %rounded{{ k }} = call {{ floats }} @round.{{ dtype }}({{ floats }} %value{{ k }})
    {{ address("to%d" % k, "%to", "%%k%d" % k, "%pitch") }}
    store {{ floats }} %rounded{{ k }}, ptr %to{{ k }}, align 4
    {% endfor %}
  {% endcall %}
  ret void
}
{% endfor %}

{# name = where `column` of the block goes, in row `row` of the copy. #}
{% macro target(name, row, column) %}
  %{{ name }}.column = sub i64 {{ column }}, %left
  %{{ name }}.tile = udiv i64 %{{ name }}.column, {{ fetched_cols }}
  %{{ name }}.within = urem i64 %{{ name }}.column, {{ fetched_cols }}
  {{ address(name ~ ".top", "%to", "%" ~ name ~ ".tile", "%step", "%" ~ name ~ ".within", 4) }}
  {{ address(name, "%" ~ name ~ ".top", row, "%pitch") }}
{% endmacro %}

define internal void @fetch(ptr %job, ptr %scratch, ptr %b, i64 %cols, i64 %top, i64 %height,
                            i64 %left, i64 %breadth, ptr %to, i64 %pitch, i64 %step) noinline #0 {
  {{ read_job() }}
  %group = getelementptr i8, ptr %scratch, i64 %group_offset
  %spread = getelementptr i8, ptr %group, i64 {{ 2 * HALF }}
  %right = add i64 %left, %breadth
  %leftmost = and i64 %left, -32

  {% call each("first", "%leftmost", "%right", 32) %}
    {{ piece("lines", "%first", "%cols", 32) }}
    {{ address("panel", "%b", "%first", "%b_col") }}
    %from = call i64 @llvm.smax.i64(i64 %first, i64 %left)
    %end = add i64 %first, %lines
    %until = call i64 @llvm.smin.i64(i64 %end, i64 %right)

    {% call when("plain", "icmp eq i64 %b_loader, 0") %}
      %row = mul i64 %lines, 2
      {% call each("p", "%from", "%until", fetched_cols) %}
        {{ piece("count", "%p", "%until", fetched_cols) }}
        %slot = sub i64 %p, %first
        {{ address("source", "%panel", "%top", "%row", "%slot", 2) }}
        {{ target("tile", 0, "%p") }}
        call void @load(i64 %b_dtype, ptr %source, i64 %row, i64 2, i64 %height, i64 %count,
                        ptr %tile, i64 %pitch)
      {% endcall %}
    {% endcall %}

    {% call when("quantised", "xor i1 %plain, true") %}
      ; A subnormal scale can give normal values, and rounding is to nearest in every mode.
      %saved = call [2 x i64] @swap_flags(i64 {{ KEEPING }})
      {% call each("y", 0, "%height", 32) %}
        %row.y = add i64 %top, %y
        {{ block_at("stored", "%panel", "%lines", "%row.y") }}
        ; Loaders take whole panels. What follows a narrow row reaches no output.
        {% call when("narrow", "icmp ne i64 %lines, 32") %}
          {% call each("byte", 0, "%b_block") %}
            {{ address("narrow.row", "%stored", "%byte", "%lines") }}
            {{ address("wide.row", "%spread", "%byte", 32) }}
            %bytes = load <32 x i8>, ptr %narrow.row, align 1
            store <32 x i8> %bytes, ptr %wide.row, align 32
          {% endcall %}
        {% endcall %}
        %block = select i1 %narrow, ptr %spread, ptr %stored
        {{ unpack("unpack", "%block", "%row.y", 32) }}
        {% call each("x", "%from", "%until", width) %}
          %column = sub i64 %x, %first
          {{ target("vector", "%y", "%x") }}
          %rounding = select i1 {{ "true" if fused else "false" }}, i64 {{ codes.float32 }}, i64 %b_dtype
          {% for dtype in roundings %}
            {% call when(dtype, "icmp eq i64 %%rounding, %d" % codes[dtype]) %}
            call void @expand.{{ dtype }}(ptr %group, i64 %column, ptr %vector, i64 %pitch)
            {% endcall %}
          {% endfor %}
        {% endcall %}
      {% endcall %}
      call void @restore_flags([2 x i64] %saved)
    {% endcall %}
  {% endcall %}
  ret void
}
