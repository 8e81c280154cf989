{# @survey finds how each line of an operand (a row of a, or a column of b) is quantised.

   It keeps three arrays, padded to whole vectors:
     peaks   the bits of the line's largest magnitude, which as integers put Inf and NaN on top
     scales  2^shift as a double, which has room for any shift; 1 for a packed line
     units   2^-shift, or NaN for a line that holds NaN or Inf
   A call covers those of steps start .. stop that are negative, where step -K is k = 0. Scales and
   units are right once it has reached step 0. A packed weight brings its peaks, at %stored. #}
{% from "syntax.ll" import address, each, when %}
{% from "fixed/patches.ll" import operand, patches %}
{% set longs = "<%d x i64>" % width %}

{# The vector at %largest rises to the magnitudes at row %r and column %c of the patch. #}
{% macro rise() %}
  {{ address("bits.at", "%patch", "%r", "%patch_pitch", "%c", 4) }}
  %bits = load {{ words }}, ptr %bits.at, align 1
  %size = and {{ words }} %bits, splat (i32 u0x7fffffff)
  %before = load {{ words }}, ptr %largest
  %after = call {{ words }} @llvm.smax({{ words }} %before, {{ words }} %size)
  store {{ words }} %after, ptr %largest
{% endmacro %}

define internal void @peaks_of_rows({{ operand }}, ptr %peaks) noinline #0 {
  %largest = alloca {{ words }}
  {% call patches() %}
    {% call each("r", 0, "%height") %}
      store {{ words }} zeroinitializer, ptr %largest
      {% call each("c", 0, "%breadth", width) %}
        {{ rise() }}
      {% endcall %}
      %lanes = load {{ words }}, ptr %largest
      %found = call i32 @llvm.vector.reduce.smax({{ words }} %lanes)
      {{ address("peak", "%peaks", "%top", 4, "%r", 4) }}
      %old = load i32, ptr %peak
      %new = call i32 @llvm.smax.i32(i32 %old, i32 %found)
      store i32 %new, ptr %peak
    {% endcall %}
  {% endcall %}
  ret void
}

define internal void @peaks_of_columns({{ operand }}, ptr %peaks) noinline #0 {
  %largest = alloca {{ words }}
  {% call patches() %}
    {% call each("c", 0, "%breadth", width) %}
      {{ address("peak", "%peaks", "%left", 4, "%c", 4) }}
      %old = load {{ words }}, ptr %peak, align 4
      store {{ words }} %old, ptr %largest
      {% call each("r", 0, "%height") %}
        {{ rise() }}
      {% endcall %}
      %new = load {{ words }}, ptr %largest
      store {{ words }} %new, ptr %peak, align 4
    {% endcall %}
  {% endcall %}
  ret void
}

define internal {{ doubles }} @power_of_two({{ words }} %exponent) alwaysinline #0 {
  %biased = add {{ words }} %exponent, splat (i32 1023)
  %wide = zext {{ words }} %biased to {{ longs }}
  %bits = shl {{ longs }} %wide, splat (i64 52)
  %power = bitcast {{ longs }} %bits to {{ doubles }}
  ret {{ doubles }} %power
}

define internal void @survey(ptr %stage, i64 %dtype, ptr %x, i64 %line_stride, i64 %k_stride,
                             i64 %lines, i64 %k, i64 %start, i64 %stop, ptr %stored,
                             ptr %peaks, ptr %scales, ptr %units) noinline #0 {
  %packed = icmp eq i64 %dtype, {{ codes.int24 }}
  {% call when("plain", "xor i1 %packed, true") %}
    %first = add i64 %start, %k
    %end = call i64 @llvm.smin.i64(i64 %stop, i64 0)
    %depth = sub i64 %end, %start
    %fresh = icmp eq i64 %first, 0
    %to_clear = select i1 %fresh, i64 %lines, i64 0
    {% call each("z", 0, "%to_clear", width) %}
      {{ address("unset", "%peaks", "%z", 4) }}
      store {{ words }} zeroinitializer, ptr %unset, align 4
    {% endcall %}

    ; Vectors follow the operand's storage, unless there are too few lines to fill one.
    {{ address("slab", "%x", "%first", "%k_stride") }}
    %line_step = call i64 @llvm.abs.i64(i64 %line_stride, i1 false)
    %k_step = call i64 @llvm.abs.i64(i64 %k_stride, i1 false)
    %interleaved = icmp ult i64 %line_step, %k_step
    %many = icmp sge i64 %lines, 4
    {% call when("across", "and i1 %interleaved, %many") %}
      call void @peaks_of_columns(ptr %stage, i64 %dtype, ptr %slab, i64 %k_stride, i64 %line_stride,
                                  i64 %depth, i64 %lines, ptr %peaks)
    {% endcall %}
    {% call when("along", "xor i1 %across, true") %}
      call void @peaks_of_rows(ptr %stage, i64 %dtype, ptr %slab, i64 %line_stride, i64 %k_stride,
                               i64 %lines, i64 %depth, ptr %peaks)
    {% endcall %}
  {% endcall %}

  %known = select i1 %packed, ptr %stored, ptr %peaks
  {% call each("line", 0, "%lines", width) %}
    {{ address("peak.at", "%known", "%line", 4) }}
    %peak = load {{ words }}, ptr %peak.at, align 1
    ; 0x4afefefe is 8355711.0, whose shift is 0. A line of zeros gets some finite scale: any will do.
    %room = sub {{ words }} splat (i32 u0x4afefefe), %peak
    %shift = ashr {{ words }} %room, splat (i32 23)
    %unshift = sub {{ words }} zeroinitializer, %shift
    %up = call {{ doubles }} @power_of_two({{ words }} %shift)
    %down = call {{ doubles }} @power_of_two({{ words }} %unshift)
    %bad = icmp sge {{ words }} %peak, splat (i32 u0x7f800000)
    %scale = select i1 %packed, {{ doubles }} splat (double 1.0), {{ doubles }} %up
    %unit = select {{ mask }} %bad, {{ doubles }} splat (double 0x7FF8000000000000), {{ doubles }} %down
    {% for x in ("scale", "unit") %}
    {{ address(x ~ ".at", "%" ~ x ~ "s", "%line", 8) }}
    store {{ doubles }} %{{ x }}, ptr %{{ x }}.at, align 8
    {% endfor %}
  {% endcall %}
  ret void
}
