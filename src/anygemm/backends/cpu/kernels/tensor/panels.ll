{# @replay carries on the running sums of a rows x cols block from k = start to stop, in one segment.

   For each slab of block_k values of k it packs the block's rows of a. It then packs b one panel at
   a time, panel_k deep, and passes all the rows by that panel while it is in L1. terms.ll has the
   layouts. Packing sets the flag at %wary when it meets an operand that is not ordinary.

   With a single row and a slab of one step, @row goes first, and only what it leaves is packed. #}
{% from "syntax.ll" import address, each, piece, read_job, when %}
{% from "tensor/terms.ll" import AHEAD, LINE, VECTOR %}
{% set panel_cols = 4 * width %}

{# name = count, rounded up to whole steps. #}
{% macro whole_steps(name, count) %}
  %{{ name }}.over = add i64 {{ count }}, 15
  %{{ name }} = and i64 %{{ name }}.over, -16
{% endmacro %}

; Packs height x breadth elements, from row %top and column %left of a block, as `lines` lines.
define internal i1 @pack_panel(ptr %job, ptr %scratch, ptr %block, i64 %cols, i64 %top, i64 %height,
                               i64 %left, i64 %breadth, ptr %panel, i64 %lines, i32 %least) alwaysinline #0 {
  {{ read_job() }}
  {{ address("b", "%block", "%top", "%b_row", "%left", "%b_col") }}
  ; A few rows cannot hide the wait for memory, so fetch what lies further on as b is stored.
  %by_rows = icmp ne i64 %row_major, 0
  %stride = select i1 %by_rows, i64 %b_row, i64 %b_col
  %coming = getelementptr i8, ptr %b, i64 {{ AHEAD }}
  {% set rest = "ptr %panel, i64 %lines, i32 %least, ptr %coming, i64 %stride" %}

  %wide = icmp eq i64 %breadth, {{ panel_cols }}
  %deep = icmp eq i64 %height, %lines
  %adjacent = icmp eq i64 %b_col, 2
  %whole = and i1 %wide, %deep
  {% call when("straight", "and i1 %whole, %adjacent") %}
    {% for dtype in ("float16", "bfloat16") %}
      {% call when(dtype, "icmp eq i64 %%b_dtype, %d" % codes[dtype]) %}
      %{{ dtype }}.unusual = call i1 @encode_panel.{{ dtype }}(ptr %b, i64 %b_row, {{ rest }})
      ret i1 %{{ dtype }}.unusual
      {% endcall %}
    {% endfor %}
  {% endcall %}

  %first_blank = select i1 %wide, i64 %height, i64 0
  {% call each("blank", "%first_blank", "%lines") %}
    {{ address("line", "%panel", "%blank", LINE) }}
    store <{{ panel_cols }} x float> zeroinitializer, ptr %line, align 4
  {% endcall %}
  {% call when("strided", "icmp eq i64 %b_depth, 0") %}
    call void @load(i64 %b_dtype, ptr %b, i64 %b_row, i64 %b_col, i64 %height, i64 %breadth,
                    ptr %panel, i64 {{ LINE }})
  {% endcall %}
  {% call when("in_panels", "xor i1 %strided, true") %}
    call void @fetch(ptr %job, ptr %scratch, ptr %block, i64 %cols, i64 %top, i64 %height, i64 %left,
                     i64 %breadth, ptr %panel, i64 {{ LINE }}, i64 0)
  {% endcall %}
  %unusual = call i1 @encode_panel.float32(ptr %panel, i64 {{ LINE }}, {{ rest }})
  ret i1 %unusual
}

define internal void @replay(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %rows, i64 %cols,
                             i64 %start, i64 %stop, ptr %sums, ptr %wary) noinline #0 {
  %cursor = alloca i64
  {{ read_job() }}
  %a_pack = getelementptr i8, ptr %scratch, i64 %a_offset
  %panel = getelementptr i8, ptr %scratch, i64 %b_offset
  %codes = mul i64 %block_k, 4
  %float16 = icmp eq i64 %a_dtype, {{ codes.float16 }}
  %least = select i1 %float16, i32 {{ 127 - 14 }}, i32 1

  {% call each("slab", "%start", "%stop", "%block_k") %}
    {{ piece("depth", "%slab", "%stop", "%block_k") }}
    {{ whole_steps("filled", "%depth") }}
    %last_step = sub i64 %filled, 16
    {% call each("z", 0, "%rows") %}
      {{ address("filling", "%a_pack", "%z", "%a_pitch", "%last_step", 4) }}
      store <16 x float> zeroinitializer, ptr %filling, align 4
    {% endcall %}
    {{ address("a_slab", "%a", "%slab", "%a_col") }}
    call void @load(i64 %a_dtype, ptr %a_slab, i64 %a_row, i64 %a_col, i64 %rows, i64 %depth,
                    ptr %a_pack, i64 %a_pitch)
    {% call each("i", 0, "%rows") %}
      {{ address("line", "%a_pack", "%i", "%a_pitch") }}
      {{ address("line.codes", "%line", "%codes", 1) }}
      {% call when("unusual_a", "call i1 @encode_row(ptr %line, ptr %line.codes, i64 %filled, i32 %least)") %}
        store i1 true, ptr %wary
      {% endcall %}
    {% endcall %}

    {{ address("b_slab", "%b", "%slab", "%b_row") }}
    %one_row = icmp eq i64 %rows, 1
    %one_step = icmp eq i64 %depth, 16
    %adjacent = icmp eq i64 %b_col, 2
    %thin = and i1 %one_row, %one_step
    %direct = and i1 %thin, %adjacent
    {% call each("column", 0, "%cols", "%advance") %}
      store i64 %column, ptr %cursor
      {% call when("in_place", "and i1 %direct, true") %}
        %row = select i1 %float16, ptr @row.float16, ptr @row.bfloat16
        %a_codes = getelementptr i8, ptr %a_pack, i64 %codes
        %reached = call i64 %row(ptr %a_pack, ptr %a_codes, ptr %b_slab, i64 %b_row, i64 %column,
                                 i64 %cols, ptr %sums)
        store i64 %reached, ptr %cursor
      {% endcall %}
      %j = load i64, ptr %cursor
      %passed = sub i64 %j, %column
      %advance = add i64 %passed, {{ panel_cols }}
      %remains = icmp slt i64 %j, %cols
      %left_over = select i1 %remains, i64 %depth, i64 0
      {{ piece("breadth", "%j", "%cols", panel_cols) }}
      {{ address("running", "%sums", "%j", 4) }}
      {% call each("top", 0, "%left_over", "%panel_k") %}
        {{ piece("height", "%top", "%depth", "%panel_k") }}
        {{ whole_steps("lines", "%height") }}
        {{ address("left", "%a_pack", "%top", 4) }}
        %b_top = add i64 %slab, %top
        %unusual_b = call i1 @pack_panel(ptr %job, ptr %scratch, ptr %b, i64 %cols, i64 %b_top, i64 %height,
                                         i64 %j, i64 %breadth, ptr %panel, i64 %lines, i32 %least)
        {% call when("alerted", "and i1 %unusual_b, true") %}
          store i1 true, ptr %wary
        {% endcall %}
        %checking = load i1, ptr %wary
        call void @multiply(ptr %left, i64 %a_pitch, i64 %codes, i64 %rows, ptr %panel, i64 %lines,
                            ptr %running, i64 %sums_pitch, i32 %least, i1 %checking)
      {% endcall %}
    {% endcall %}
  {% endcall %}
  ret void
}
