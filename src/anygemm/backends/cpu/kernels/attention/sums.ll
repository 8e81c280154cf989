{# One row's sums over a segment, their joining, and the row's result.

   Sums lie as %span floats, one for each column of the values, then a vector whose first lane is the
   denominator, and then one that is filled with the level. A score that is NaN counts as +Inf, which
   also makes the result NaN. #}
{% from "syntax.ll" import address, broadcast, each, piece, when %}
{% from "tensor/terms.ll" import LINE, VECTOR %}
{% set BLOCK = attention.BLOCK %}
{% set INF, MINUS_INF = "splat (float 0x7FF0000000000000)", "splat (float 0xFFF0000000000000)" %}

{% macro fields(sums) %}
  {{ address(sums ~ ".denominator.at", "%" ~ sums, "%span", 4) }}
  {{ address(sums ~ ".level.at", "%" ~ sums, "%span", 4, 1, VECTOR) }}
{% endmacro %}

{% macro read_rate() %}
  %rate.word = trunc i64 %rate_bits to i32
  %rate.scalar = bitcast i32 %rate.word to float
  {{ broadcast("rate", "%rate.scalar") }}
{% endmacro %}

{% macro larger(name, x, y) %}
  %{{ name }}.is_first = fcmp ogt {{ floats }} {{ x }}, {{ y }}
  %{{ name }} = select {{ mask }} %{{ name }}.is_first, {{ floats }} {{ x }}, {{ floats }} {{ y }}
{% endmacro %}

define internal void @clear(ptr %sums, i64 %span) alwaysinline #0 {
  {{ fields("sums") }}
  call void @fill(ptr %sums, i64 %span, {{ floats }} zeroinitializer)
  store {{ floats }} zeroinitializer, ptr %sums.denominator.at
  store {{ floats }} splat (float {{ float32(attention.LOWEST) }}), ptr %sums.level.at
  ret void
}

; Makes the sums relative to a level that is no lower.
define internal void @move(ptr %sums, i64 %span, {{ floats }} %level, {{ floats }} %rate) alwaysinline #0 {
  {{ fields("sums") }}
  %old = load {{ floats }}, ptr %sums.level.at
  store {{ floats }} %level, ptr %sums.level.at
  %logarithm = call {{ floats }} @logarithm.factor({{ floats }} %old, {{ floats }} %level, {{ floats }} %rate)
  %factor = call {{ floats }} @power({{ floats }} %logarithm)
  %count = add i64 %span, 1
  {% call each("j", 0, "%count", width) %}
    {{ address("at", "%sums", "%j", 4) }}
    %sum = load {{ floats }}, ptr %at
    %moved = fmul {{ floats }} %sum, %factor
    store {{ floats }} %moved, ptr %at
  {% endcall %}
  ret void
}

define internal void @segment(ptr %job, ptr %scratch, ptr %scores, ptr %biases, i64 %start, i64 %stop,
                              ptr %sums) noinline #0 {
  %weights = alloca float, i64 {{ 2 * BLOCK }}, align 64
  %spare = alloca i8, i64 {{ BLOCK * LINE }}, align 64
  %largest = alloca {{ floats }}
  %wary = alloca i1
  {{ read_all() }}
  {{ read_rate() }}
  {{ fields("sums") }}
  %codes = getelementptr float, ptr %weights, i64 {{ BLOCK }}
  %values.unusual = load i1, ptr %values.unusual.at
  store i1 %values.unusual, ptr %wary
  call void @clear(ptr %sums, i64 %span)

  {% call each("key", "%start", "%stop", BLOCK) %}
    {{ piece("length", "%key", "%stop", BLOCK) }}
    %length.over = add i64 %length, 15
    %terms = and i64 %length.over, -16
    store {{ floats }} {{ MINUS_INF }}, ptr %largest
    {% call each("i", 0, "%terms", width) %}
      {{ address("product.at", "%scores", "%key", 4, "%i", 4) }}
      {{ address("bias.at", "%biases", "%key", 4, "%i", 4) }}
      {{ address("score.at", "%weights", "%i", 4) }}
      %product = load {{ floats }}, ptr %product.at, align 4
      %bias = load {{ floats }}, ptr %bias.at, align 4
      %biased = fadd {{ floats }} %product, %bias
      %nan = fcmp uno {{ floats }} %biased, %biased
      %number = select {{ mask }} %nan, {{ floats }} {{ INF }}, {{ floats }} %biased
      %hidden = fcmp oeq {{ floats }} %bias, {{ MINUS_INF }}
      %score = select {{ mask }} %hidden, {{ floats }} {{ MINUS_INF }}, {{ floats }} %number
      store {{ floats }} %score, ptr %score.at
      %largest.old = load {{ floats }}, ptr %largest
      {{ larger("largest.new", "%score", "%largest.old") }}
      store {{ floats }} %largest.new, ptr %largest
    {% endcall %}
    %tops = load {{ floats }}, ptr %largest
    %top.scalar = call nnan float @llvm.vector.reduce.fmax({{ floats }} %tops)
    {{ broadcast("top", "%top.scalar") }}

    %before = load {{ floats }}, ptr %sums.level.at
    %reach = call {{ floats }} @logarithm.weight({{ floats }} %top, {{ floats }} %before, {{ floats }} %rate)
    %reach.scalar = extractelement {{ floats }} %reach, i64 0
    {% call when("rising", "fcmp ogt float %reach.scalar, " ~ float32((127 + attention.LIMIT) * 2**23)) %}
      call void @move(ptr %sums, i64 %span, {{ floats }} %top, {{ floats }} %rate)
      ; Sums that have been scaled down are no longer made of ordinary terms.
      {% call when("scaled", "icmp ne i64 %key, %start") %}
        store i1 true, ptr %wary
      {% endcall %}
    {% endcall %}

    %level = load {{ floats }}, ptr %sums.level.at
    {% call each("j", 0, "%terms", width) %}
      {{ address("weight.at", "%weights", "%j", 4) }}
      %own = load {{ floats }}, ptr %weight.at
      %logarithm = call {{ floats }} @logarithm.weight({{ floats }} %own, {{ floats }} %level, {{ floats }} %rate)
      %weight = call {{ floats }} @power({{ floats }} %logarithm)
      store {{ floats }} %weight, ptr %weight.at
    {% endcall %}
    call void @round(ptr %weights, i64 %terms, i1 %float16, ptr %spare)
    {% call when("unusual", "call i1 @encode_row(ptr %weights, ptr %codes, i64 %terms, i32 %least)") %}
      store i1 true, ptr %wary
    {% endcall %}

    {% call each("k", 0, "%terms", 16) %}
      {{ address("step", "%weights", "%k", 4) }}
      %t = load float, ptr %sums.denominator.at
      %t.next = call float @count(float %t, ptr %step, i32 %least)
      store float %t.next, ptr %sums.denominator.at
    {% endcall %}

    %checking = load i1, ptr %wary
    {% call each("column", 0, "%span", 4 * width) %}
      {{ address("values", "%values.home", "%column", "%column_pitch", "%key", LINE) }}
      ; A weight of 0 leaves an ordinary value out, but not NaN or Inf.
      %copied = select i1 %values.unusual, i64 %terms, i64 0
      {% call each("y", 0, "%copied") %}
        {{ address("line.bias.at", "%biases", "%key", 4, "%y", 4) }}
        {{ address("line.from", "%values", "%y", LINE) }}
        {{ address("line.to", "%spare", "%y", LINE) }}
        {% set line = "<%d x i32>" % (LINE // 4) %}
        %line.bias = load float, ptr %line.bias.at
        %line.hidden = fcmp oeq float %line.bias, 0xFFF0000000000000
        %line = load {{ line }}, ptr %line.from, align 4
        %line.kept = select i1 %line.hidden, {{ line }} zeroinitializer, {{ line }} %line
        store {{ line }} %line.kept, ptr %line.to, align 4
      {% endcall %}
      %panel = select i1 %values.unusual, ptr %spare, ptr %values
      {{ address("running", "%sums", "%column", 4) }}
      call void @multiply(ptr %weights, i64 0, i64 {{ 4 * BLOCK }}, i64 1, ptr %panel, i64 %terms,
                          ptr %running, i64 0, i32 %least, i1 %checking)
    {% endcall %}
  {% endcall %}
  ret void
}

define internal void @join(ptr %job, ptr %scratch, ptr %whole, ptr %part) noinline #0 {
  {{ read_all() }}
  {{ read_rate() }}
  {% for x in ("whole", "part") %}
  {{ fields(x) }}
  %{{ x }}.level = load {{ floats }}, ptr %{{ x }}.level.at
  {% endfor %}
  {{ larger("level", "%whole.level", "%part.level") }}
  call void @move(ptr %whole, i64 %span, {{ floats }} %level, {{ floats }} %rate)
  call void @move(ptr %part, i64 %span, {{ floats }} %level, {{ floats }} %rate)
  %count = add i64 %span, 1
  {% call each("j", 0, "%count", width) %}
    {% for x in ("whole", "part") %}
    {{ address(x ~ ".at", "%" ~ x, "%j", 4) }}
    %{{ x }}.sum = load {{ floats }}, ptr %{{ x }}.at
    {% endfor %}
    %sum = fadd {{ floats }} %whole.sum, %part.sum
    store {{ floats }} %sum, ptr %whole.at
  {% endcall %}
  ret void
}

define internal void @finish(ptr %job, ptr %scratch, ptr %sums, ptr %out) noinline #0 {
  {{ read_all() }}
  %shorts = alloca i16, i64 %span
  {{ fields("sums") }}
  %denominator = load float, ptr %sums.denominator.at
  %empty = fcmp oeq float %denominator, 0.0
  %reciprocal = fdiv float 1.0, %denominator
  %factor.scalar = select i1 %empty, float 0.0, float %reciprocal
  {{ broadcast("factor", "%factor.scalar") }}
  %level = load {{ floats }}, ptr %sums.level.at
  %spoilt = fcmp oeq {{ floats }} %level, {{ INF }}
  {% call each("j", 0, "%span", width) %}
    {{ address("at", "%sums", "%j", 4) }}
    %sum = load {{ floats }}, ptr %at
    %quotient = fmul {{ floats }} %sum, %factor
    %signless = fadd {{ floats }} %quotient, zeroinitializer
    %own_nan = fcmp uno {{ floats }} %quotient, %quotient
    %nan = or {{ mask }} %own_nan, %spoilt
    %result = select {{ mask }} %nan, {{ floats }} splat (float 0x7FF8000000000000), {{ floats }} %signless
    store {{ floats }} %result, ptr %at
  {% endcall %}
  call void @round(ptr %sums, i64 %span, i1 %float16, ptr %shorts)
  {% call each("x", 0, "%columns") %}
    {{ address("from", "%shorts", "%x", 2) }}
    {{ address("to", "%out", "%x", 2) }}
    %short = load i16, ptr %from
    store i16 %short, ptr %to, align 1
  {% endcall %}
  ret void
}
