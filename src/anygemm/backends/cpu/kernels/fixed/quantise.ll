{# Turns a piece of any operand into quantised integers, held as doubles, in the layouts that the
   products read. Each row is padded with zeros to whole vectors. #}
{% from "syntax.ll" import address, broadcast, each %}
{% from "fixed/patches.ll" import operand, patches %}
{% from "fixed/sums.ll" import constant %}

; The widening reads a subnormal as zero, as the flags say, and the scaling is exact.
define internal {{ doubles }} @quantise(ptr %at, {{ doubles }} %scale) alwaysinline #0 {
  %x = load {{ floats }}, ptr %at, align 1
  %wide = fpext {{ floats }} %x to {{ doubles }}
  ; The last bit of this constant is worth 1, so adding it rounds to an integer, ties to even.
  {% set lift = constant(doubles, 3 * 2**51) %}
  %lifted = call {{ doubles }} @llvm.fmuladd({{ doubles }} %wide, {{ doubles }} %scale, {{ doubles }} {{ lift }})
  %q = fsub {{ doubles }} %lifted, {{ lift }}
  ret {{ doubles }} %q
}

; Row-major, with a scale for each row.
define internal void @quantise_rows({{ operand }}, ptr %scales, ptr %to, i64 %pitch) noinline #0 {
  {% call patches() %}
    {{ address("corner", "%to", "%top", "%pitch", "%left", 8) }}
    {% call each("r", 0, "%height") %}
      {{ address("scale.at", "%scales", "%top", 8, "%r", 8) }}
      %scale.scalar = load double, ptr %scale.at
      {{ broadcast("scale", "%scale.scalar", "double") }}
      {% call each("c", 0, "%breadth", width) %}
        {{ address("x", "%patch", "%r", "%patch_pitch", "%c", 4) }}
        {{ address("target", "%corner", "%r", "%pitch", "%c", 8) }}
        %q = call {{ doubles }} @quantise(ptr %x, {{ doubles }} %scale)
        store {{ doubles }} %q, ptr %target, align 8
      {% endcall %}
    {% endcall %}
  {% endcall %}
  ret void
}

; Panels one vector wide and all the rows deep, with a scale for each column.
define internal void @quantise_panels({{ operand }}, ptr %scales, ptr %to) noinline #0 {
  %column_bytes = mul i64 %rows, 8
  {% call patches() %}
    {{ address("corner", "%to", "%top", 8 * width, "%left", "%column_bytes") }}
    {% call each("c", 0, "%breadth", width) %}
      {{ address("scale.at", "%scales", "%left", 8, "%c", 8) }}
      %scale = load {{ doubles }}, ptr %scale.at, align 8
      {% call each("r", 0, "%height") %}
        {{ address("x", "%patch", "%r", "%patch_pitch", "%c", 4) }}
        {{ address("target", "%corner", "%r", 8 * width, "%c", "%column_bytes") }}
        %q = call {{ doubles }} @quantise(ptr %x, {{ doubles }} %scale)
        store {{ doubles }} %q, ptr %target, align 8
      {% endcall %}
    {% endcall %}
  {% endcall %}
  ret void
}
