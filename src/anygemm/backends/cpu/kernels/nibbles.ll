{# @anygemm is a tile of tiles.ll for one row of `fast` and one encoding of 4 bits, on AVX-512.

   One row leaves so little to do with a value that going through groups would take half the time.
   Here one instruction looks up 16 codes as floats, and ignores the bits above them. %b is the first
   of a panel's blocks, as unpack.ll has them, and %depth is a whole number of blocks.

   Where values are only codes times a scale, @factored sums the codes' terms and scales each block's
   sum. That is as accurate unless something overflows or is not finite, and then @row starts again. #}
{% from "syntax.ll" import address, broadcast, each, shuffle, when %}
{% from "weights/scales.ll" import scales with context %}
{% import "arithmetic.ll" as arithmetic %}
{% set plane = encoding.planes[0] %}
{% set size = 32 * encoding.nbytes %}
{% set pace = size * 2 // encoding.depth %}  {# the bytes that there are to a row of codes #}
{% set factors = encoding.scaling in ("half", "power") %}
{# A scale whose values can overflow is then infinite itself. #}
{% set lift = 16 if encoding.scaling == "power" else 1 %}

{# 16 rows of bytes from row y of the run that starts with value k. Each gives the value of some k,
   and that of k + run. #}
{% macro bytes(t, k, y, factored) %}
  {{ address(t ~ ".codes", "%block", plane.place(k)[0], 32, y, 32) }}
  {{ address(t ~ ".later", "%later", k // 2, pace, y, pace) }}
  {{ address(t ~ ".known", "%terms", k, 4, y, 4) }}
  %{{ t }}.terms = call ptr asm "", "=r,0"(ptr %{{ t }}.known)  ; with no index, a load joins its instruction
  {% for i in range(16) %}
    {% for line in range((i * pace + 63) // 64, (i * pace + pace + 63) // 64) %}
  {{ address("%s.line%d" % (t, line), "%" ~ t ~ ".later", line, 64) }}
  call void @llvm.prefetch.p0(ptr %{{ t }}.line{{ line }}, i32 0, i32 2, i32 1)
    {% endfor %}
    {% for v in (0, 1) %}
      {% set byte = "%%%s.byte%d.%d" % (t, i, v) %}
  {{ byte }}.at = getelementptr i8, ptr %{{ t }}.codes, i64 {{ 32 * i + 16 * v }}
  {{ byte }} = load volatile <16 x i8>, ptr {{ byte }}.at, align 1
  {{ byte }}.0 = zext <16 x i8> {{ byte }} to {{ words }}
  {{ byte }}.1 = lshr {{ words }} {{ byte }}.0, splat (i32 4)
      {% for ahead in (i, i + plane.run) %}
        {% set name, by = "%s.k%d.%d" % (t, ahead, v), "%%by%d.vector%d" % ((k + ahead) // 32, v) %}
  %{{ name }}.code = call {{ floats }} @llvm.x86.avx512.permvar.sf.512(
      {{ floats }} <{% for x in table %}float {{ x / (lift if factored else 1) }}{{ ", " if not loop.last }}{% endfor %}>,
      {{ words }} {{ byte }}.{{ loop.index0 }})
  %{{ name }}.at = getelementptr float, ptr %{{ t }}.terms, i64 {{ ahead }}
  %{{ name }}.scalar = load volatile float, ptr %{{ name }}.at, align 1
  {{ broadcast(name ~ ".a", "%" ~ name ~ ".scalar") }}
        {% if factored %}
  %{{ name }}.part = call {{ floats }} @madd({{ floats }} %{{ name }}.a, {{ floats }} %{{ name }}.code,
      {{ floats }} {{ "%%%s.k%d.%d.part" % (t, ahead - 1, v) if i else "splat (float -0.0)" }})
          {% if i == 15 %}
  %{{ name }}.scale = fmul {{ floats }} {{ by }}.scale0, splat (float {{ lift | float }})
  {{ arithmetic.accumulate(name, loop.index0, v, "%" ~ name ~ ".part", "%" ~ name ~ ".scale", false) }}
          {% endif %}
        {% else %}
  %{{ name }}.value = call {{ floats }} @madd({{ floats }} %{{ name }}.code, {{ floats }} {{ by }}.scale0,
                                              {{ floats }} {{ by }}.least)
  {{ arithmetic.accumulate(name, loop.index0, v, "%" ~ name ~ ".a", "%" ~ name ~ ".value", false) }}
        {% endif %}
      {% endfor %}
    {% endfor %}
  {% endfor %}
{% endmacro %}

{{ arithmetic.functions() }}

{% for name in ["row"] + ["factored"] * factors %}
{% call(_) arithmetic.running_sums(name, 1, 2, ", ptr %coming", true) %}
  %count = udiv i64 %depth, {{ encoding.depth }}
  {% call each("number", 0, "%count") %}
    {{ address("block", "%b", "%number", size) }}
    {{ address("later", "%coming", "%number", size) }}
    {{ address("terms", "%a", "%number", 4 * encoding.depth) }}
    {% for k in range(0, encoding.depth, 2 * plane.run) %}
      {% for index in range(k // 32, (k + 2 * plane.run) // 32) %}
    {{ scales("by%d" % index, index) }}
        {% for v in (0, 1) %}{% for field in ("scale0", "least") %}
    {{ shuffle("by%d.vector%d.%s" % (index, v, field), 32, "float", "%%by%d.%s" % (index, field), "poison",
               range(16 * v, 16 * v + 16)) }}
        {% endfor %}{% endfor %}
      {% endfor %}
      {% call each("y%d" % k, 0, plane.run, 16) %}
    {{ bytes("run%d" % k, k, "%%y%d" % k, name == "factored") }}
      {% endcall %}
    {% endfor %}
  {% endcall %}
{% endcall %}
{% endfor %}

define void @anygemm(ptr %a, i64 %a_pitch, ptr %b, i64 %b_pitch, i64 %depth, ptr %sums, i64 %sums_pitch,
                     i1 %fresh, ptr %coming, i64 %pace, ptr %scales) #0 {
  {% if factors %}
  %slab = alloca <32 x float>
  call void @factored(ptr %a, i64 0, ptr %b, i64 0, i64 %depth, ptr %slab, i64 0, i1 true, ptr %coming)
  %found = load <32 x float>, ptr %slab
  %size = call <32 x float> @llvm.fabs(<32 x float> %found)
  %finite = fcmp olt <32 x float> %size, splat (float 0x7FF0000000000000)
    {% call when("sound", "call i1 @llvm.vector.reduce.and(<32 x i1> %finite)") %}
    %before = load <32 x float>, ptr %sums, align 4
    %carried = fadd <32 x float> %before, %found
    %after = select i1 %fresh, <32 x float> %found, <32 x float> %carried
    store <32 x float> %after, ptr %sums, align 4
    ret void
    {% endcall %}
  {% endif %}
  call void @row(ptr %a, i64 0, ptr %b, i64 0, i64 %depth, ptr %sums, i64 0, i1 %fresh, ptr %coming)
  ret void
}

{% include "attributes.ll" %}
