{# @epilogue turns a rows x cols block of finished sums into outputs.

   %sums is row-major and padded to whole vectors. out, c and bias point at the block's corner, and
   have any of the three types and any strides. A row of c is copied before that row of out is
   written, so c may be out. #}
{% from "syntax.ll" import address, broadcast, each, piece, read_job, when %}
{% set halves = "<%d x i16>" % width %}
{% if fused %}
{% include "curves.ll" %}
{% endif %}
{% include "narrow.ll" %}

define internal void @epilogue(ptr %job, ptr %scratch, ptr %sums, ptr %c, ptr %bias, ptr %out,
                               i64 %rows, i64 %cols) noinline #0 {
  %y = alloca {{ floats }}
  %spill = alloca {{ words }}
  {{ read_job() }}
  {% for factor in ("alpha", "beta") %}
  %{{ factor }}.word = trunc i64 %{{ factor }}_bits to i32
  %{{ factor }}.scalar = bitcast i32 %{{ factor }}.word to float
  {{ broadcast(factor, "%" ~ factor ~ ".scalar") }}
  {% endfor %}
  %c_pack = getelementptr i8, ptr %scratch, i64 %c_offset
  %bias_pack = getelementptr i8, ptr %scratch, i64 %bias_offset

  {% call each("i", 0, "%rows") %}
    {% for x in ("c", "bias") %}
      ; An operand that repeats down the rows is copied once.
      %{{ x }}.given = icmp ne i64 %{{ x }}_address, 0
      %{{ x }}.varies = icmp ne i64 %{{ x }}_row, 0
      %{{ x }}.first = icmp eq i64 %i, 0
      %{{ x }}.new = or i1 %{{ x }}.varies, %{{ x }}.first
      {% call when(x ~ ".copy", "and i1 %%%s.given, %%%s.new" % (x, x)) %}
        {{ address(x ~ ".row", "%" ~ x, "%i", "%" ~ x ~ "_row") }}
        call void @load(i64 %{{ x }}_dtype, ptr %{{ x }}.row, i64 0, i64 %{{ x }}_col, i64 1,
                        i64 %cols, ptr %{{ x }}_pack, i64 0)
      {% endcall %}
    {% endfor %}

    {% call each("j", 0, "%cols", width) %}
      {{ address("s.at", "%sums", "%i", "%sums_pitch", "%j", 4) }}
      %s = load {{ floats }}, ptr %s.at, align 4
      %scaled = call {{ floats }} @mul({{ floats }} %alpha, {{ floats }} %s)
      store {{ floats }} %scaled, ptr %y
      {% for x in ("c", "bias") %}
        {% call when(x ~ ".add", "and i1 %%%s.given, true" % x) %}
        {{ address(x ~ ".at", "%" ~ x ~ "_pack", "%j", 4) }}
          {% if x == "c" %}
        %c.value = load {{ floats }}, ptr %c.at, align 4
        %c.term = call {{ floats }} @mul({{ floats }} %beta, {{ floats }} %c.value)
          {% else %}
        %bias.term = load {{ floats }}, ptr %bias.at, align 4
          {% endif %}
        %{{ x }}.before = load {{ floats }}, ptr %y
        %{{ x }}.after = fadd {{ floats }} %{{ x }}.before, %{{ x }}.term
        store {{ floats }} %{{ x }}.after, ptr %y
        {% endcall %}
      {% endfor %}

      {% for name in curves if fused %}
        {% call when(name, "icmp eq i64 %%curve, %d" % loop.index) %}
        %{{ name }}.before = load {{ floats }}, ptr %y
        %{{ name }}.after = call {{ floats }} @curve.{{ name }}({{ floats }} %{{ name }}.before)
        store {{ floats }} %{{ name }}.after, ptr %y
        {% endcall %}
      {% endfor %}

      ; As signed integers, floats of either sign compare with a positive bound as they should,
      ; so relu and relu6 are one clamp.
      %raw = load {{ words }}, ptr %y
      %size = and {{ words }} %raw, splat (i32 u0x7fffffff)
      {% for bound in ("floor", "ceiling") %}
      %{{ bound }}.word = trunc i64 %{{ bound }}_bits to i32
      %{{ bound }}.one = insertelement {{ words }} poison, i32 %{{ bound }}.word, i64 0
      %{{ bound }} = shufflevector {{ words }} %{{ bound }}.one, {{ words }} poison, {{ words }} zeroinitializer
      {% endfor %}
      %raised = call {{ words }} @llvm.smax({{ words }} %raw, {{ words }} %floor)
      %clamped = call {{ words }} @llvm.smin({{ words }} %raised, {{ words }} %ceiling)
      %zero = icmp eq {{ words }} %size, zeroinitializer
      %number = select {{ mask }} %zero, {{ words }} zeroinitializer, {{ words }} %clamped
      %nan = icmp ugt {{ words }} %size, splat (i32 u0x7f800000)
      %bits = select {{ mask }} %nan, {{ words }} splat (i32 u0x7fc00000), {{ words }} %number

      {{ address("target", "%out", "%i", "%out_row", "%j", "%out_col") }}
      {{ piece("count", "%j", "%cols", width) }}
      %whole = icmp eq i64 %count, {{ width }}
      {% for dtype, item in dtypes.items() %}
        {% set element = "i%d" % (8 * item) %}
        {% set stored = "<%d x %s>" % (width, element) %}
        {% set t = "%" ~ dtype %}
        {% call when(dtype, "icmp eq i64 %%out_dtype, %d" % loop.index0) %}
        {{ t }}.value = call {{ stored }} @narrow.{{ dtype }}({{ words }} %bits)
        {{ t }}.adjacent = icmp eq i64 %out_col, {{ item }}
          {% call when(dtype ~ ".together", "and i1 %%whole, %s.adjacent" % t) %}
          store {{ stored }} {{ t }}.value, ptr %target, align 1
          {% endcall %}
          {% call when(dtype ~ ".apart", "xor i1 %s.together, true" % t) %}
          store {{ stored }} {{ t }}.value, ptr %spill
            {% call each(dtype ~ ".lane", 0, "%count") %}
            {{ address(dtype ~ ".from", "%spill", t ~ ".lane", item) }}
            {{ address(dtype ~ ".to", "%target", t ~ ".lane", "%out_col") }}
            {{ t }}.one = load {{ element }}, ptr {{ t }}.from
            store {{ element }} {{ t }}.one, ptr {{ t }}.to, align 1
            {% endcall %}
          {% endcall %}
        {% endcall %}
      {% endfor %}
    {% endcall %}
  {% endcall %}
  ret void
}
