{# The activations that only `fast` has, as @curve.<name> of a vector. Each is y times a gate.
   activations.py has the same formulas for the sums that BLAS makes. #}

{% macro constant(x) %}splat (float {{ float32(x) }}){% endmacro %}

{# name = the polynomial in x with these coefficients, the lowest power first. #}
{% macro polynomial(name, x, coefficients) %}
  {% for coefficient in coefficients[-2::-1] %}
  %{{ name }}{{ "" if loop.last else "." ~ loop.index }} = call {{ floats }} @madd(
      {{ floats }} {{ constant(coefficients[-1]) if loop.first else "%%%s.%d" % (name, loop.index0) }},
      {{ floats }} {{ x }}, {{ floats }} {{ constant(coefficient) }})
  {% endfor %}
{% endmacro %}

; Results that would be subnormal are 0, and those over 2^127.5 are Inf.
define internal {{ floats }} @exp({{ floats }} %x) alwaysinline #0 {
  ; The sum's last bits are n + 127, where n is the integer nearest to x / ln 2.
  %lifted = call {{ floats }} @madd({{ floats }} %x, {{ floats }} {{ constant(1.4426950408889634) }},
                                    {{ floats }} {{ constant(1.5 * 2**23 + 127) }})
  %n = fsub {{ floats }} %lifted, {{ constant(1.5 * 2**23 + 127) }}
  %rough = call {{ floats }} @madd({{ floats }} %n, {{ floats }} {{ constant(-0.693359375) }}, {{ floats }} %x)
  %rest = call {{ floats }} @madd({{ floats }} %n, {{ floats }} {{ constant(2.1219444005469057e-4) }}, {{ floats }} %rough)
  {{ polynomial("series", "%rest", (1, 1, 1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720, 1 / 5040)) }}
  %lifted.bits = bitcast {{ floats }} %lifted to {{ words }}
  %power.bits = shl {{ words }} %lifted.bits, splat (i32 23)
  %power = bitcast {{ words }} %power.bits to {{ floats }}
  %value = fmul {{ floats }} %series, %power
  %small = fcmp olt {{ floats }} %x, {{ constant(-87.3) }}
  %large = fcmp ogt {{ floats }} %x, {{ constant(88.3) }}
  %finite = select {{ mask }} %small, {{ floats }} zeroinitializer, {{ floats }} %value
  %result = select {{ mask }} %large, {{ floats }} splat (float 0x7FF0000000000000), {{ floats }} %finite
  ret {{ floats }} %result
}

; A closed gate gives 0 for -Inf too, so that masks survive.
define internal {{ floats }} @gated({{ floats }} %y, {{ floats }} %gate) alwaysinline #0 {
  %product = fmul {{ floats }} %y, %gate
  %closed = fcmp oeq {{ floats }} %gate, zeroinitializer
  %result = select {{ mask }} %closed, {{ floats }} zeroinitializer, {{ floats }} %product
  ret {{ floats }} %result
}

; y times the logistic function of x.
define internal {{ floats }} @logistic({{ floats }} %y, {{ floats }} %x) alwaysinline #0 {
  %minus = fneg {{ floats }} %x
  %power = call {{ floats }} @exp({{ floats }} %minus)
  %sum = fadd {{ floats }} %power, splat (float 1.0)
  %gate = fdiv {{ floats }} splat (float 1.0), %sum
  %result = call {{ floats }} @gated({{ floats }} %y, {{ floats }} %gate)
  ret {{ floats }} %result
}

define internal {{ floats }} @curve.silu({{ floats }} %y) alwaysinline #0 {
  %result = call {{ floats }} @logistic({{ floats }} %y, {{ floats }} %y)
  ret {{ floats }} %result
}

define internal {{ floats }} @curve.gelu_tanh({{ floats }} %y) alwaysinline #0 {
  {% set factor = (8 / 3.141592653589793) ** 0.5 %}
  %square = fmul {{ floats }} %y, %y
  {{ polynomial("slope", "%square", (factor, 0.044715 * factor)) }}
  %x = fmul {{ floats }} %y, %slope
  %result = call {{ floats }} @logistic({{ floats }} %y, {{ floats }} %x)
  ret {{ floats }} %result
}

define internal {{ floats }} @curve.gelu({{ floats }} %y) alwaysinline #0 {
  %size = call {{ floats }} @llvm.fabs({{ floats }} %y)
  {{ polynomial("divisor", "%size", (1, 0.5**1.5)) }}
  %t = fdiv {{ floats }} splat (float 1.0), %divisor
  {{ polynomial("series", "%t", erfc) }}
  %minus_half = fmul {{ floats }} %y, splat (float -0.5)
  %exponent = call {{ floats }} @madd({{ floats }} %minus_half, {{ floats }} %y, {{ floats }} %series)
  %power = call {{ floats }} @exp({{ floats }} %exponent)
  %half_t = fmul {{ floats }} %t, splat (float 0.5)
  %tail = fmul {{ floats }} %half_t, %power
  %rest = fsub {{ floats }} splat (float 1.0), %tail
  %negative = fcmp olt {{ floats }} %y, zeroinitializer
  %gate = select {{ mask }} %negative, {{ floats }} %tail, {{ floats }} %rest
  %result = call {{ floats }} @gated({{ floats }} %y, {{ floats }} %gate)
  ret {{ floats }} %result
}
