{# Walks a rows x cols piece of any operand in patches of row-major float32, so that the code which
   reads operands is written once, for whole vectors.

   A function that uses it takes `operand` as its first parameters. The caller's block sees a patch
   of %height x %breadth at %patch, with rows %patch_pitch apart, that begins at row %top and column
   %left. Rows are padded with zeros to whole vectors, and %top is a multiple of 4. Contiguous
   float32 is read where it lies, and the rest through %stage. With `keep_packed`, so is a packed
   weight: the patch is then int24, and its padding is any number. #}
{% from "syntax.ll" import address, each, piece, when %}

{% set operand = "ptr %stage, i64 %dtype, ptr %from, i64 %row_stride, i64 %col_stride,"
                 " i64 %rows, i64 %cols" %}

{% macro patches(keep_packed=false) %}
  {% set body = caller() %}
  %single = icmp eq i64 %dtype, {{ codes.float32 }}
  %adjacent = icmp eq i64 %col_stride, 4
  %direct = and i1 %single, %adjacent
  %packed = icmp eq i64 %dtype, {{ codes.int24 }}
  %kept = and i1 %packed, {{ keep_packed | lower }}
  %in_place = or i1 %direct, %kept

  ; A patch is long in the direction that the operand is stored. Shifts stand in for divisions.
  %row_step = call i64 @llvm.abs.i64(i64 %row_stride, i1 false)
  %col_step = call i64 @llvm.abs.i64(i64 %col_stride, i1 false)
  %downward = icmp ult i64 %row_step, %col_step
  %upright = select i1 %in_place, i1 false, i1 %downward
  %run = select i1 %upright, i64 %rows, i64 %cols
  %run.last = sub i64 %run, 1
  %run.least = call i64 @llvm.smax.i64(i64 %run.last, i64 15)
  %run.limit = select i1 %upright, i64 {{ stage // 16 - 1 }}, i64 {{ stage // 8 - 1 }}
  %run.mask = call i64 @llvm.smin.i64(i64 %run.least, i64 %run.limit)
  %run.zeros = call i64 @llvm.ctlz.i64(i64 %run.mask, i1 true)
  %run.log = sub i64 64, %run.zeros
  %long = shl i64 1, %run.log
  %short = lshr i64 {{ stage }}, %run.log
  %most_rows = select i1 %upright, i64 %long, i64 %short
  %stage_cols = select i1 %upright, i64 %short, i64 %long
  %stage_pitch = mul i64 %stage_cols, 4
  %most_cols = select i1 %in_place, i64 %cols, i64 %stage_cols

  {% call each("top", 0, "%rows", "%most_rows") %}
    {{ piece("height", "%top", "%rows", "%most_rows") }}
    {% call each("left", 0, "%cols", "%breadth") %}
      {{ piece("breadth", "%left", "%cols", "%most_cols", width) }}
      {{ address("source", "%from", "%top", "%row_stride", "%left", "%col_stride") }}
      %readable = select i1 %breadth.ragged, i1 %kept, i1 %in_place
      {% call when("staged", "xor i1 %readable, true") %}
        %to_clear = select i1 %breadth.ragged, i64 %height, i64 0
        {% call each("cleared", 0, "%to_clear") %}
          {{ address("padding", "%stage", "%cleared", "%stage_pitch") }}
          store {{ floats }} zeroinitializer, ptr %padding, align 4
        {% endcall %}
        call void @load(i64 %dtype, ptr %source, i64 %row_stride, i64 %col_stride, i64 %height,
                        i64 %breadth, ptr %stage, i64 %stage_pitch)
      {% endcall %}
      %patch = select i1 %staged, ptr %stage, ptr %source
      %patch_pitch = select i1 %staged, i64 %stage_pitch, i64 %row_stride
{{ body }}
    {% endcall %}
  {% endcall %}
{% endmacro %}
