{# @anygemm(job, scratch, first, last, start, stop) works on blocks first .. last - 1 of a product,
   from step `start` to `stop`, and writes their outputs if stop is K. Each mode says what a step is.

   A block is block_m x block_n outputs of one matrix of the batch. Blocks are numbered with columns
   varying fastest, then rows, then the batch axes. %job is a Job (job.py), then the mode's Loops,
   and then for each batch axis, innermost first, its length and the five operands' strides.

   %scratch is the calling thread's own, laid out as the Loops say. It holds one block's sums, so a
   call that covers only part of K must take one block, and the next call must carry on from it.
   The thread's floating-point flags may be anything, and are the same afterwards.

   The caller of this macro gives the work on one block. That is %rows x %cols outputs from row %i
   and column %j; %a, %b, %c, %bias and %out point at its corner, and %a.matrix etc. at the matrix. #}
{% from "syntax.ll" import address, each, piece, read_job %}
{% from "arithmetic.ll" import FLUSHING %}
{% set operands = ("a", "b", "c", "bias", "out") %}

{% macro entry(flags=FLUSHING) %}
define void @anygemm(ptr %job, ptr %scratch, i64 %first, i64 %last, i64 %start, i64 %stop) #0 {
  %saved = call [2 x i64] @swap_flags(i64 {{ flags }})
  ; LLVM moves arithmetic freely past a change of flags, but not out of a call that is not inlined.
  {% call each("block", "%first", "%last") %}
    call void @work(ptr %job, ptr %scratch, i64 %block, i64 %start, i64 %stop)
  {% endcall %}
  call void @restore_flags([2 x i64] %saved)
  ret void
}

define internal void @work(ptr %job, ptr %scratch, i64 %block, i64 %start, i64 %stop) noinline #0 {
  %rest = alloca i64
  {% for x in operands %}
  %{{ x }}.cursor = alloca i64
  {% endfor %}
  {{ read_job() }}

  %across = urem i64 %block, %blocks_across
  %stripe = udiv i64 %block, %blocks_across
  %down = urem i64 %stripe, %blocks_down
  %entry = udiv i64 %stripe, %blocks_down
  %i = mul i64 %down, %block_m
  %j = mul i64 %across, %block_n
  {{ piece("rows", "%i", "%m", "%block_m") }}
  {{ piece("cols", "%j", "%n", "%block_n") }}

  store i64 %entry, ptr %rest
  {% for x in operands %}
  store i64 %{{ x }}_address, ptr %{{ x }}.cursor
  {% endfor %}
  {% call each("axis", 0, "%axes") %}
    {{ address("record", "%job", job_fields | length, 8, "%axis", 8 * (1 + operands | length)) }}
    %length = load i64, ptr %record
    %number = load i64, ptr %rest
    %index = urem i64 %number, %length
    %outer = udiv i64 %number, %length
    store i64 %outer, ptr %rest
    {% for x in operands %}
    %{{ x }}.stride.at = getelementptr i64, ptr %record, i64 {{ loop.index }}
    %{{ x }}.stride = load i64, ptr %{{ x }}.stride.at
    %{{ x }}.skip = mul i64 %index, %{{ x }}.stride
    %{{ x }}.before = load i64, ptr %{{ x }}.cursor
    %{{ x }}.after = add i64 %{{ x }}.before, %{{ x }}.skip
    store i64 %{{ x }}.after, ptr %{{ x }}.cursor
    {% endfor %}
  {% endcall %}
  {% for x in operands %}
  %{{ x }}.matrix = load ptr, ptr %{{ x }}.cursor
  {{ address(x, "%" ~ x ~ ".matrix", 0 if x == "b" else "%i", "%" ~ x ~ "_row",
                                     0 if x == "a" else "%j", "%" ~ x ~ "_col") }}
  {% endfor %}

  %sums = getelementptr i8, ptr %scratch, i64 %sums_offset
{{ caller() }}
  ret void
}

{% include "attributes.ll" %}
{% endmacro %}
