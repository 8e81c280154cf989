{# The kernel of `exact` mode. See entry.ll for how it is called; a step is a value of k. #}
{% from "syntax.ll" import when %}
{% from "entry.ll" import entry %}
{% import "arithmetic.ll" as arithmetic %}

{{ arithmetic.functions() }}
{% include "load.ll" %}
{% include "matmul.ll" %}
{% include "gemv.ll" %}
{% include "epilogue.ll" %}

{% call entry() %}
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
