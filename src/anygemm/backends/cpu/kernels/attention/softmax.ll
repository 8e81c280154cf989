{# From scores to weights, and the sum of those. The flags must round toward zero.

   float64 holds the product of a fused multiply-add exactly, and cutting twice is cutting once. #}
{% from "syntax.ll" import address, each, shuffle %}
{% from "load.ll" import widen %}
{% from "arithmetic.ll" import CUTTING, KEEPING %}
{% set ONE = 2**23 %}

{% macro fused(name, x, y, constant) %}
  %{{ name }}.x = fpext {{ floats }} {{ x }} to {{ doubles }}
  %{{ name }}.y = fpext {{ floats }} {{ y }} to {{ doubles }}
  %{{ name }}.product = fmul {{ doubles }} %{{ name }}.x, %{{ name }}.y
  %{{ name }}.sum = fadd {{ doubles }} %{{ name }}.product, splat (double {{ float32(constant) }})
  %{{ name }} = fptrunc {{ doubles }} %{{ name }}.sum to {{ floats }}
{% endmacro %}

{% for name, lift in [("weight", attention.LIFT), ("factor", 0)] %}
define internal {{ floats }} @logarithm.{{ name }}({{ floats }} %score, {{ floats }} %level, {{ floats }} %rate)
    alwaysinline #0 {
  %above = fsub {{ floats }} %score, %level
  {{ fused("logarithm", "%above", "%rate", (127 + lift) * ONE) }}
  ret {{ floats }} %logarithm
}
{% endfor %}

define internal {{ floats }} @power({{ floats }} %logarithm) alwaysinline #0 {
  %positive = fcmp ogt {{ floats }} %logarithm, zeroinitializer
  %clamped = select {{ mask }} %positive, {{ floats }} %logarithm, {{ floats }} zeroinitializer
  %bits = fptosi {{ floats }} %clamped to {{ words }}
  %fraction = and {{ words }} %bits, splat (i32 {{ ONE - 1 }})
  %m.bits = or {{ words }} %fraction, splat (i32 {{ 127 * ONE }})
  %m = bitcast {{ words }} %m.bits to {{ floats }}
  {% for coefficient in attention.CUBIC[1:] %}
  {{ fused("cubic%d" % loop.index, "%m", "splat (float %s)" % float32(attention.CUBIC[0]) if loop.first
           else "%%cubic%d" % loop.index0, coefficient) }}
  {% endfor %}
  %cubic.bits = bitcast {{ floats }} %cubic3 to {{ words }}
  %change = sub {{ words }} %cubic.bits, %m.bits
  %power.bits = add {{ words }} %bits, %change
  %power = bitcast {{ words }} %power.bits to {{ floats }}
  ret {{ floats }} %power
}

; Rounds floats to the operands' type where they lie. Their 16 bits go to %out, which has room for
; whole vectors.
define internal void @round(ptr %x, i64 %count, i1 %float16, ptr %out) alwaysinline #0 {
  %cutting = call [2 x i64] @swap_flags(i64 {{ KEEPING }})
  %rounder = select i1 %float16, ptr @round.float16, ptr @round.bfloat16
  call void %rounder(ptr %x, i64 %count, ptr %out)
  call void @restore_flags([2 x i64] %cutting)
  ret void
}

{% for dtype in ("float16", "bfloat16") %}
define internal void @round.{{ dtype }}(ptr %x, i64 %count, ptr %out) noinline #0 {
  {% call each("i", 0, "%count", width) %}
    {{ address("at", "%x", "%i", 4) }}
    {{ address("to", "%out", "%i", 2) }}
    %bits = load {{ words }}, ptr %at, align 4
    %short = call <{{ width }} x i16> @narrow.{{ dtype }}({{ words }} %bits)
    {{ widen("rounded", dtype, width, "%short") }}
    store {{ floats }} %rounded, ptr %at, align 4
    store <{{ width }} x i16> %short, ptr %to, align 2
  {% endcall %}
  ret void
}
{% endfor %}

; One step of `tensor` for 16 weights times ones. None is negative, so the bits sort as they do.
define internal float @count(float %t, ptr %weights, i32 %least) alwaysinline #0 {
  %w = load <16 x float>, ptr %weights, align 4
  %w.bits = bitcast <16 x float> %w to <16 x i32>
  %largest = call i32 @llvm.vector.reduce.smax(<16 x i32> %w.bits)
  %t.bits = bitcast float %t to i32
  %top = call i32 @llvm.smax(i32 %largest, i32 %t.bits)
  %field = lshr i32 %top, 23
  %none = icmp eq i32 %largest, 0
  %floor = select i1 %none, i32 1, i32 %least
  %e = call i32 @llvm.smax(i32 %field, i32 %floor)
  %e.long = zext i32 %e to i64
  %e.placed = shl i64 %e.long, 52
  %scale.bits = sub i64 {{ (1023 + 127 + 25) * 2**52 }}, %e.placed
  %unit.bits = add i64 {{ (1023 - 127 - 25) * 2**52 }}, %e.placed
  %scale = bitcast i64 %scale.bits to double
  %unit = bitcast i64 %unit.bits to double
  %scale.one = bitcast double %scale to <1 x double>
  {{ shuffle("scales", 1, "double", "%scale.one", "poison", [0] * 16) }}
  %w.wide = fpext <16 x float> %w to <16 x double>
  %w.scaled = fmul <16 x double> %w.wide, %scales
  %terms = fptosi <16 x double> %w.scaled to <16 x i32>
  %t.wide = fpext float %t to double
  %t.scaled = fmul double %t.wide, %scale
  %t.term = fptosi double %t.scaled to i32
  %terms.sum = call i32 @llvm.vector.reduce.add(<16 x i32> %terms)
  %units = add i32 %terms.sum, %t.term
  %units.wide = sitofp i32 %units to double
  %total = fmul double %units.wide, %unit
  %next = fptrunc double %total to float
  ret float %next
}
