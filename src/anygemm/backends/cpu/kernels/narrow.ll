{# @narrow.<type> rounds the bits of float32 values to a type. The flags must round to nearest. #}
{% set halves = "<%d x i16>" % width %}

define internal {{ words }} @narrow.float32({{ words }} %bits) alwaysinline #0 {
  ret {{ words }} %bits
}

; bits >> drop, with ties to even.
define internal {{ words }} @shorten({{ words }} %bits, {{ words }} %drop) alwaysinline #0 {
  %kept = lshr {{ words }} %bits, %drop
  %odd = and {{ words }} %kept, splat (i32 1)
  %dropped = shl {{ words }} splat (i32 -1), %drop
  %below = xor {{ words }} %dropped, splat (i32 -1)
  %under_half = lshr {{ words }} %below, splat (i32 1)
  %nudge = add {{ words }} %under_half, %odd
  %nudged = add {{ words }} %bits, %nudge
  %short = lshr {{ words }} %nudged, %drop
  ret {{ words }} %short
}

define internal {{ halves }} @narrow.bfloat16({{ words }} %bits) alwaysinline #0 {
  %short = call {{ words }} @shorten({{ words }} %bits, {{ words }} splat (i32 16))
  %result = trunc {{ words }} %short to {{ halves }}
  ret {{ halves }} %result
}

define internal {{ halves }} @narrow.float16({{ words }} %bits) alwaysinline #0 {
  %size = and {{ words }} %bits, splat (i32 u0x7fffffff)
  %rebiased = sub {{ words }} %size, splat (i32 {{ 112 * 2**23 }})
  %normal = call {{ words }} @shorten({{ words }} %rebiased, {{ words }} splat (i32 13))
  ; The last bit of 0.5 is worth 2^-24, so adding it rounds to float16's subnormal grid.
  %value = bitcast {{ words }} %size to {{ floats }}
  %lifted = fadd {{ floats }} %value, splat (float 0.5)
  %lifted.bits = bitcast {{ floats }} %lifted to {{ words }}
  %subnormal = sub {{ words }} %lifted.bits, splat (i32 u0x3f000000)
  %small = icmp ult {{ words }} %size, splat (i32 u0x38800000)
  %finite = select {{ mask }} %small, {{ words }} %subnormal, {{ words }} %normal
  %capped = call {{ words }} @llvm.umin({{ words }} %finite, {{ words }} splat (i32 u0x7c00))
  %nan = icmp ugt {{ words }} %size, splat (i32 u0x7f800000)
  %unsigned = select {{ mask }} %nan, {{ words }} splat (i32 u0x7e00), {{ words }} %capped
  %top = lshr {{ words }} %bits, splat (i32 16)
  %sign = and {{ words }} %top, splat (i32 u0x8000)
  %signed = or {{ words }} %unsigned, %sign
  %result = trunc {{ words }} %signed to {{ halves }}
  ret {{ halves }} %result
}
