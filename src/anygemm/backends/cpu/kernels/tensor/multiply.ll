{# @multiply carries on the running sums of packed rows and one panel, through `depth` values of k,
   which are whole steps. terms.ll has the layouts. #}
{% from "syntax.ll" import address, each, when %}
{% from "tensor/terms.ll" import LINE, VECTOR %}
{% include "tensor/careful.ll" %}
{% include "tensor/quick.ll" %}

; A step waits for the one before it, so the rows take each step in turn. Their peaks are found first,
; in a loop of their own, which keeps b's codes in registers and spares each step a wait for them.
define internal void @multiply(ptr %a, i64 %a_pitch, i64 %codes, i64 %rows, ptr %panel, i64 %depth,
                               ptr %sums, i64 %sums_pitch, i32 %least, i1 %wary) noinline #0 {
  %found = alloca {{ words }}, i64 %rows
  {% call each("k", 0, "%depth", 16) %}
    {{ address("right", "%panel", "%k", LINE) }}
    {% call each("y", 0, "%rows") %}
      {{ address("terms", "%a", "%y", "%a_pitch", "%k", 4) }}
      {{ address("terms.codes", "%terms", "%codes", 1) }}
      {{ address("slot", "%found", "%y", VECTOR) }}
      %largest = call {{ words }} @peaks(ptr %terms.codes, ptr %right)
      store {{ words }} %largest, ptr %slot
    {% endcall %}
    {% call each("i", 0, "%rows") %}
      {{ address("left", "%a", "%i", "%a_pitch", "%k", 4) }}
      {{ address("left.codes", "%left", "%codes", 1) }}
      {{ address("running", "%sums", "%i", "%sums_pitch") }}
      {{ address("peaks.at", "%found", "%i", VECTOR) }}
      ; Many rows do not fit L1 beside the panel, and a step is too long for the processor to see past.
      {{ address("coming", "%left", 1, "%a_pitch") }}
      call void @llvm.prefetch.p0(ptr %coming, i32 0, i32 3, i32 1)
      {% for line in range(0, 4 * VECTOR, 64) %}
      {{ address("coming%d" % line, "%running", 1, "%sums_pitch", line, 1) }}
      call void @llvm.prefetch.p0(ptr %coming{{ line }}, i32 0, i32 3, i32 1)
      {% endfor %}
      %peaks = load {{ words }}, ptr %peaks.at
      %done = call i1 @quick(ptr %left, ptr %left.codes, ptr %right, {{ words }} %peaks,
                             ptr %running, i1 %wary)
      {% call when("refused", "xor i1 %done, true") %}
        call void @careful(ptr %left, ptr %right, ptr %running, i32 %least)
      {% endcall %}
    {% endcall %}
  {% endcall %}
  ret void
}
