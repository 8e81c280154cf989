{# The kernel of `exact`, and of `fast` for narrow operands, whose loops are the same but `fused`.
   See entry.ll for how it is called; a step is a value of k. #}
{% from "syntax.ll" import when %}
{% from "entry.ll" import entry %}
{% import "arithmetic.ll" as arithmetic %}
{% set fetched_cols = tile_vectors * width %}

{{ arithmetic.functions() }}
{% include "load.ll" %}
{% include "weights/fetch.ll" %}
{% include "matmul.ll" %}
{% include "gemv.ll" %}
{% include "epilogue.ll" %}

{% call entry(arithmetic.KEEPING if fused else arithmetic.FLUSHING) %}
  {% if fused %}
    ; With no a, the rows of out get those of b, for BLAS to multiply.
    {% call when("copying", "icmp eq i64 %a_address, 0") %}
    call void @fetch(ptr %job, ptr %scratch, ptr %b, i64 %cols, i64 %i, i64 %rows, i64 0, i64 %cols,
                     ptr %out, i64 %out_row, i64 {{ 4 * fetched_cols }})
    ret void
    {% endcall %}
  {% endif %}
  {% call when("in_order", "icmp eq i64 %lanes, 0") %}
    call void @matmul(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %rows, i64 %cols,
                      i64 %start, i64 %stop, ptr %sums)
  {% endcall %}
  {% call when("in_lanes", "icmp ne i64 %lanes, 0") %}
    call void @gemv(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %cols, i64 %start, i64 %stop, ptr %sums)
  {% endcall %}
  {% call when("complete", "icmp eq i64 %stop, %k") %}
    call void @epilogue(ptr %job, ptr %scratch, ptr %sums, ptr %c, ptr %bias, ptr %out,
                        i64 %rows, i64 %cols)
  {% endcall %}
{% endcall %}
