{# A packed weight is its columns one after another, each as K quantised values of three bytes, and
   then each column's peak (see scales.ll), which gives its shift. 64 spare bytes let vectors read
   past the end. The layout is the same for every instruction set.

   @pack writes k = start .. stop of `rows` columns. The weight comes transposed, as a. #}
{% from "syntax.ll" import address, each, piece, read_job %}
{% from "fixed/sums.ll" import constant %}
{% from "int24.ll" import store_int24 %}

; Where the peak of column %first is, in a weight of %lines columns.
define internal ptr @stored_peaks(ptr %weight, i64 %k, i64 %lines, i64 %first) alwaysinline #0 {
  %elements = mul i64 %k, %lines
  {{ address("peaks", "%weight", "%elements", 3, "%first", 4) }}
  ret ptr %peaks
}

define internal void @pack(ptr %job, ptr %scratch, ptr %a, ptr %out, ptr %stored, i64 %rows,
                           i64 %start, i64 %stop) noinline #0 {
  {{ read_job() }}
  {% for x in ("stage", "a", "a_peaks", "a_scales") %}
  %{{ x }}.space = getelementptr i8, ptr %scratch, i64 %{{ x }}_offset
  {% endfor %}

  {% call each("line", 0, "%rows") %}
    {{ address("found", "%a_peaks.space", "%line", 4) }}
    {{ address("kept", "%stored", "%line", 4) }}
    %peak = load i32, ptr %found
    store i32 %peak, ptr %kept, align 1
  {% endcall %}

  {% call each("slab", "%start", "%stop", "%block_k") %}
    {{ piece("depth", "%slab", "%stop", "%block_k") }}
    {{ address("a_slab", "%a", "%slab", "%a_col") }}
    call void @quantise_rows(ptr %stage.space, i64 %a_dtype, ptr %a_slab, i64 %a_row, i64 %a_col,
                             i64 %rows, i64 %depth, ptr %a_scales.space, ptr %a.space, i64 %a_pitch)
    %whole = and i64 %depth, -{{ width }}
    {% call each("i", 0, "%rows") %}
      {{ address("column", "%out", "%i", "%out_row", "%slab", 3) }}
      {% for x, size, from, to in [("many", width, 0, "%whole"), ("one", 1, "%whole", "%depth")] %}
        {% set type = "<%d x double>" % size %}
        {% call each(x, from, to, size) %}
        {{ address(x ~ ".from", "%a.space", "%i", "%a_pitch", "%" ~ x, 8) }}
        {{ address(x ~ ".to", "%column", "%" ~ x, 3) }}
        %{{ x }}.q = load {{ type }}, ptr %{{ x }}.from, align 8
        ; This puts q in the low bits and, unlike a conversion, is defined for a NaN column too.
        %{{ x }}.lifted = fadd {{ type }} %{{ x }}.q, {{ constant(type, 3 * 2**51) }}
        %{{ x }}.bits = bitcast {{ type }} %{{ x }}.lifted to <{{ size }} x i64>
        %{{ x }}.words = trunc <{{ size }} x i64> %{{ x }}.bits to <{{ size }} x i32>
        {{ store_int24(x ~ ".stored", size, "%" ~ x ~ ".words", "%" ~ x ~ ".to") }}
        {% endcall %}
      {% endfor %}
    {% endcall %}
  {% endcall %}
  ret void
}
