{# Exact integer sums, held in pairs of doubles: S = high + low.

   A product of two quantised values is under 2^46, so one float64 multiply-add takes it whole, and
   128 of them fit in 53 bits with more than 2^45 to spare. After that many, a carry moves the
   nearest multiple of 2^46 from low to high, which is itself exact up to 2^99, or K = 2^53.
   No step rounds, so it does not matter whether the processor fuses.

   In memory a row of sums is, for each vector of outputs, a vector of high and then one of low. #}
{% from "syntax.ll" import address, broadcast, each %}

{% set safe_terms = 128 %}

{# A double, as LLVM spells it, alone or in every lane. #}
{% macro constant(type, x) -%}
  {{ "%.17e" % x if type == "double" else "splat (double %.17e)" % x }}
{%- endmacro %}

{# name.high = the multiple of 2^46 nearest to x, and name.low = the rest. #}
{% macro split(name, type, x) %}
  ; The last bit of this constant is worth 2^46.
  %{{ name }}.lifted = fadd {{ type }} {{ x }}, {{ constant(type, 3 * 2**97) }}
  %{{ name }}.high = fsub {{ type }} %{{ name }}.lifted, {{ constant(type, 3 * 2**97) }}
  %{{ name }}.low = fsub {{ type }} {{ x }}, %{{ name }}.high
{% endmacro %}

{# The vector at `sum` gains x * y. #}
{% macro multiply_add(sum, x, y) %}
  {{ sum }}.old = load {{ doubles }}, ptr {{ sum }}
  {{ sum }}.new = call {{ doubles }} @llvm.fmuladd({{ doubles }} {{ x }}, {{ doubles }} {{ y }}, {{ doubles }} {{ sum }}.old)
  store {{ doubles }} {{ sum }}.new, ptr {{ sum }}
{% endmacro %}

{% macro functions() %}
{% set longs = "<%d x i64>" % width %}
; The contract's round(S * unit), where unit is a power of two or NaN.
define internal {{ floats }} @round({{ doubles }} %high, {{ doubles }} %low, {{ doubles }} %unit) alwaysinline #0 {
  ; Where S is too long for a double, take its odd neighbour. That is never a tie, and is on the same
  ; side of every tie as S, so the rounding to 24 bits is still the only one.
  %near = fadd {{ doubles }} %high, %low
  %kept = fsub {{ doubles }} %near, %high
  %lost = fsub {{ doubles }} %low, %kept
  %inexact = fcmp une {{ doubles }} %lost, zeroinitializer
  %outward = fmul {{ doubles }} %lost, %near
  %overshot = fcmp olt {{ doubles }} %outward, zeroinitializer
  %near.bits = bitcast {{ doubles }} %near to {{ longs }}
  %back = sext {{ mask }} %overshot to {{ longs }}
  %truncated = add {{ longs }} %near.bits, %back
  %sticky = zext {{ mask }} %inexact to {{ longs }}
  %odd.bits = or {{ longs }} %truncated, %sticky
  %odd = bitcast {{ longs }} %odd.bits to {{ doubles }}
  %scaled = fmul {{ doubles }} %odd, %unit
{% if arm %}
  ; Arm flushes before it rounds, so lift what would round up to 2^-126.
  %size = call {{ doubles }} @llvm.fabs({{ doubles }} %scaled)
  %under = fcmp olt {{ doubles }} %size, {{ constant(doubles, 2.0**-126) }}
  %close = fcmp oge {{ doubles }} %size, {{ constant(doubles, 2.0**-126 - 2.0**-151) }}
  %borderline = and {{ mask }} %under, %close
  %smallest = call {{ doubles }} @llvm.copysign({{ doubles }} {{ constant(doubles, 2.0**-126) }}, {{ doubles }} %scaled)
  %lifted = select {{ mask }} %borderline, {{ doubles }} %smallest, {{ doubles }} %scaled
  %s = fptrunc {{ doubles }} %lifted to {{ floats }}
{% else %}
  %s = fptrunc {{ doubles }} %scaled to {{ floats }}
{% endif %}
  ret {{ floats }} %s
}

; Leaves each row's float32 results at the front of its sums, where the epilogue expects them.
define internal void @round_sums(ptr %sums, i64 %pitch, i64 %rows, i64 %cols,
                                 ptr %a_units, ptr %b_units) noinline #0 {
  {% call each("i", 0, "%rows") %}
    {{ address("a_unit.at", "%a_units", "%i", 8) }}
    %a_unit.scalar = load double, ptr %a_unit.at
    {{ broadcast("a_unit", "%a_unit.scalar", "double") }}
    {% call each("j", 0, "%cols", width) %}
      {{ address("b_unit.at", "%b_units", "%j", 8) }}
      {{ address("high.at", "%sums", "%i", "%pitch", "%j", 16) }}
      {{ address("low.at", "%high.at", width, 8) }}
      {% for x in ("b_unit", "high", "low") %}
      %{{ x }} = load {{ doubles }}, ptr %{{ x }}.at, align 8
      {% endfor %}
      %unit = fmul {{ doubles }} %a_unit, %b_unit
      %s = call {{ floats }} @round({{ doubles }} %high, {{ doubles }} %low, {{ doubles }} %unit)
      {{ address("s.at", "%sums", "%i", "%pitch", "%j", 4) }}
      store {{ floats }} %s, ptr %s.at, align 4
    {% endcall %}
  {% endcall %}
  ret void
}
{% endmacro %}
