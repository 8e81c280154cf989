{# The kernel of `tensor` mode. See entry.ll for how it is called; its steps are values of k, and a
   call starts at a multiple of 16.

   The first segment's running sums are kept in %sums, because adding them to +0 only flushes them,
   as whatever reads them next does too. Later segments run beside %sums and are then added to it.

   In tensor/, panels.ll has the loops, and packs the operands with encode.ll for multiply.ll.
   quick.ll takes packed operands through one step of the contract, and row.ll does so for one row
   without packing b. Both are made of step.ll, and may refuse a step. careful.ll takes any step. #}
{% from "syntax.ll" import address, each, piece, when %}
{% from "entry.ll" import entry %}
{% import "arithmetic.ll" as arithmetic %}
{% set fetched_cols = 4 * width %}

{{ arithmetic.functions() }}
{% include "load.ll" %}
{% include "weights/fetch.ll" %}
{% include "tensor/multiply.ll" %}
{% include "tensor/row.ll" %}
{% include "tensor/encode.ll" %}
{% include "tensor/panels.ll" %}
{% include "epilogue.ll" %}

{% call entry() %}
  %beside = getelementptr i8, ptr %scratch, i64 %running_offset
  %wary = getelementptr i8, ptr %scratch, i64 %wary_offset
  %padded = add i64 %cols, {{ 4 * width - 1 }}
  %span = and i64 %padded, -{{ 4 * width }}
  ; An empty K still takes one part, which clears the sums.
  %limit = call i64 @llvm.smax.i64(i64 %stop, i64 1)

  {% call each("part", "%start", "%limit", "%room") %}
    %into = urem i64 %part, {{ segment }}
    %room = sub i64 {{ segment }}, %into
    {{ piece("terms", "%part", "%stop", "%room") }}
    %end = add i64 %part, %terms
    %later = icmp sge i64 %part, {{ segment }}
    %running = select i1 %later, ptr %beside, ptr %sums

    {% call when("fresh", "icmp eq i64 %into, 0") %}
      store i1 false, ptr %wary
      {% call each("y", 0, "%rows") %}{% call each("x", 0, "%span", width) %}
        {{ address("cleared", "%running", "%y", "%sums_pitch", "%x", 4) }}
        store {{ floats }} zeroinitializer, ptr %cleared, align 4
      {% endcall %}{% endcall %}
    {% endcall %}

    %flushing = call [2 x i64] @swap_flags(i64 {{ arithmetic.CUTTING }})
    call void @replay(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %rows, i64 %cols,
                      i64 %part, i64 %end, ptr %running, ptr %wary)
    call void @restore_flags([2 x i64] %flushing)

    %full = icmp eq i64 %terms, %room
    %last = icmp eq i64 %end, %k
    %over = or i1 %full, %last
    {% call when("joining", "and i1 %over, %later") %}
      call void @join(ptr %sums, ptr %running, i64 %sums_pitch, i64 %rows, i64 %cols)
    {% endcall %}
  {% endcall %}

  {% call when("complete", "icmp eq i64 %stop, %k") %}
    call void @epilogue(ptr %job, ptr %scratch, ptr %sums, ptr %c, ptr %bias, ptr %out,
                        i64 %rows, i64 %cols)
  {% endcall %}
{% endcall %}

; s = add(s, t) for each output of a block.
define internal void @join(ptr %sums, ptr %running, i64 %pitch, i64 %rows, i64 %cols) noinline #0 {
  {% call each("i", 0, "%rows") %}{% call each("j", 0, "%cols", width) %}
    {{ address("s.at", "%sums", "%i", "%pitch", "%j", 4) }}
    {{ address("t.at", "%running", "%i", "%pitch", "%j", 4) }}
    %s = load {{ floats }}, ptr %s.at, align 4
    %t = load {{ floats }}, ptr %t.at, align 4
    %sum = fadd {{ floats }} %s, %t
    store {{ floats }} %sum, ptr %s.at, align 4
  {% endcall %}{% endcall %}
  ret void
}
