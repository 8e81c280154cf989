{# The 32-bit primitives of formulas/trace.py. Each is named for its op and its operands' type. #}
// Every value is a quad, and a float travels as its bits. The results are IEEE 754's, though WGSL
// leaves subnormals, division and roots to the driver: for those, the float unit only gives a guess.
const SIGN = vec4u(0x80000000u);
const SIZE = vec4u(0x7fffffffu);
const INF = vec4u(0x7f800000u);
const NAN = vec4u(0x7fc00000u);
// The leading bit of a significand, which is also the least normal number.
const LEAD = vec4u(0x800000u);

struct Long {
    low: vec4u,
    high: vec4u,
}

fn floats(x: vec4u) -> vec4f { return bitcast<vec4f>(x); }
fn signs(x: vec4u) -> vec4u { return bitcast<vec4u>(bitcast<vec4i>(x) >> vec4u(31u)); }
// A constant that the compiler cannot see, and so cannot use to fuse, reorder or drop a step.
fn unseen(bits: u32) -> vec4u { return vec4u(bits | p.zero); }

// These may flush. Whether or not the device fuses an fma, each is rounded once.
fn plain_add(x: vec4u, y: vec4u) -> vec4u { return bitcast<vec4u>(fma(floats(x), floats(unseen(0x3f800000u)), floats(y))); }
fn plain_sub(x: vec4u, y: vec4u) -> vec4u { return bitcast<vec4u>(fma(floats(y), floats(unseen(0xbf800000u)), floats(x))); }
fn plain_mul(x: vec4u, y: vec4u) -> vec4u { return bitcast<vec4u>(fma(floats(x), floats(y), floats(unseen(0x80000000u)))); }
fn plain_magnitude(x: vec4u) -> vec4u { return bitcast<vec4u>(abs(floats(x))); }
fn plain_less(x: vec4u, y: vec4u) -> vec4<bool> { return floats(x) < floats(y); }

fn is_nan(x: vec4u) -> vec4<bool> { return (x & SIZE) > INF; }
fn settle_float32(x: vec4u) -> vec4u { return select(x, NAN, is_nan(x)); }
fn negate_float32(x: vec4u) -> vec4u { return x ^ SIGN; }
fn magnitude_float32(x: vec4u) -> vec4u { return x & SIZE; }
fn with_sign_float32(x: vec4u, y: vec4u) -> vec4u { return (x & SIZE) | (y & SIGN); }

// Integers in the order of their floats, from 0 for -Inf. A negative NaN wraps round to the top.
fn ranked(x: vec4u) -> vec4u { return (x ^ (signs(x) | SIGN)) - 0x7fffffu; }
fn unranked(rank: vec4u) -> vec4u {
    let x = rank + 0x7fffffu;
    return x ^ (~signs(x) | SIGN);
}
fn maximum_float32(x: vec4u, y: vec4u) -> vec4u { return select(y, x, ranked(x) > ranked(y)); }
fn minimum_float32(x: vec4u, y: vec4u) -> vec4u { return select(y, x, ranked(x ^ SIGN) > ranked(y ^ SIGN)); }

// The same order, with the two zeros as one.
fn ordinal(x: vec4u) -> vec4i { return bitcast<vec4i>(((x & SIZE) ^ signs(x)) - signs(x)); }
{% for name, sign in ("less", "<"), ("at_most", "<="), ("equal", "==") %}
fn {{ name }}_float32(x: vec4u, y: vec4u) -> vec4<bool> { return (ordinal(x) {{ sign }} ordinal(y)) & !(is_nan(x) | is_nan(y)); }
fn {{ name }}_int32(x: vec4u, y: vec4u) -> vec4<bool> { return bitcast<vec4i>(x) {{ sign }} bitcast<vec4i>(y); }
{% endfor %}

// A size is digits * 2^(power - 150), with the leading bit set. 0 and Inf have powers far out of range.
struct Unpacked {
    digits: vec4u,
    power: vec4i,
}

fn unpacked(x: vec4u) -> Unpacked {
    let size = x & SIZE;
    let shift = max(countLeadingZeros(size), vec4u(8u)) - 8u;
    let power = vec4i(max(size >> vec4u(23u), vec4u(1u))) - vec4i(shift);
    let extreme = select(vec4i(-1000), vec4i(1000), size >= INF);
    return Unpacked(((size << shift) & (LEAD - 1u)) | LEAD, select(power, extreme, size - 1u >= INF - 1u));
}

// digits * 2^(power - 152), rounded. Their leading bit is bit 25, and the last is set if any were lost.
fn rounded(digits: vec4u, power: vec4i) -> vec4u {
    let shift = vec4u(clamp(3 - power, vec4i(2), vec4i(27)));
    let kept = (digits + (vec4u(1u) << (shift - 1u)) - 1u + ((digits >> shift) & vec4u(1u))) >> shift;
    return min(kept + (vec4u(clamp(power, vec4i(1), vec4i(255)) - 1) << vec4u(23u)), INF);
}

// Those digits, from a whole result of 25 bits that is at most 1 too large, and what that leaves over.
fn mended(near: vec4u, rest: vec4u) -> vec4u { return (near + signs(rest)) * 2u + min(rest, vec4u(1u)); }
fn whole_number(x: vec4f) -> vec4u { return bitcast<vec4u>(vec4i(round(x))); }

fn lifted(x: vec4u) -> vec4u {
    let subnormal = bitcast<vec4u>(vec4f(x & SIZE) * 0x1p-85f) | (x & SIGN);
    return select(x + 0x20000000u, subnormal, (x & SIZE) < LEAD);
}

fn add_float32(x: vec4u, y: vec4u) -> vec4u {
    var sum = plain_add(x, y);
    // Beside a term of 2^-100 or more, no subnormal counts or comes about. Others are added at 2^64 times their size.
    let is_tiny = max(x & SIZE, y & SIZE) < vec4u(0x0d800000u);
    if any(is_tiny) {
        let high = plain_add(lifted(x), lifted(y));
        let subnormal = vec4u(floats(min(high & SIZE, vec4u(0x20800000u))) * 0x1p85f) | (high & SIGN);
        sum = select(sum, select(high - 0x20000000u, subnormal, (high & SIZE) < vec4u(0x20800000u)), is_tiny);
    }
    return sum;
}

fn sub_float32(x: vec4u, y: vec4u) -> vec4u { return add_float32(x, y ^ SIGN); }

fn mul_float32(x: vec4u, y: vec4u) -> vec4u {
    var product = plain_mul(x, y);
    // Flushing can only give a zero, or a NaN from Inf.
    let is_doubtful = ((product & SIZE) - LEAD > INF - LEAD) & (min(x & SIZE, y & SIZE) != vec4u());
    if any(is_doubtful) {
        let u = unpacked(x);
        let v = unpacked(y);
        // The top 26 or 27 of the product's 48 bits, from halves of 12.
        let half = vec4u(12u);
        let mask = vec4u(0xfffu);
        let low = (u.digits & mask) * (v.digits & mask);
        let middle = (u.digits >> half) * (v.digits & mask) + (u.digits & mask) * (v.digits >> half) + (low >> half);
        let top = (u.digits >> half) * (v.digits >> half) * 8u + (middle >> vec4u(9u));
        let carry = top >> vec4u(26u);
        let digits = (top >> carry) | min((top & carry) | (middle & vec4u(0x1ffu)) | (low & mask), vec4u(1u));
        let size = rounded(digits, u.power + v.power + vec4i(carry) - 127);
        product = select(product, select(size | ((x ^ y) & SIGN), NAN, is_nan(x) | is_nan(y)), is_doubtful);
    }
    return product;
}

// A guess is within 32 of the 25 bits wanted, so what it leaves over fits 32 bits, though the products wrap.
fn divide_float32(x: vec4u, y: vec4u) -> vec4u {
    let u = unpacked(x);
    let v = unpacked(y);
    let borrow = vec4u(u.digits < v.digits);
    let digits = u.digits << borrow;
    let inverse = 1.0 / vec4f(v.digits);
    let guess = vec4u(vec4f(digits) * inverse * 0x1p24f);
    let rest = (digits << vec4u(24u)) - guess * v.digits;
    let more = whole_number(vec4f(bitcast<vec4i>(rest)) * inverse);
    let size = rounded(mended(guess + more, rest - more * v.digits), u.power - v.power - vec4i(borrow) + 127);
    let is_undefined = is_nan(x) | is_nan(y) | ((u.power == v.power) & (abs(u.power) == vec4i(1000)));
    return select(size | ((x ^ y) & SIGN), NAN, is_undefined);
}

fn root_float32(x: vec4u) -> vec4u {
    let u = unpacked(x);
    let digits = u.digits << (~bitcast<vec4u>(u.power) & vec4u(1u));
    let inverse = inverseSqrt(vec4f(digits) * 2.0);
    let guess = vec4u(vec4f(digits) * inverse * 0x1p13f);
    let square = digits << vec4u(25u);
    let near = guess + whole_number(vec4f(bitcast<vec4i>(square - guess * guess)) * inverse * 0x1p-13f);
    let size = rounded(mended(near, square - near * near), (u.power + 127) >> vec4u(1u));
    return select(select(size, x, abs(u.power) == vec4i(1000)), NAN, (x > INF) & (x != SIGN));
}

{% for name, sign in ("add", "+"), ("sub", "-"), ("mul", "*"), ("bit_and", "&"), ("bit_or", "|"), ("bit_xor", "^"), ("left", "<<") %}
fn {{ name }}_int32(x: vec4u, y: vec4u) -> vec4u { return x {{ sign }} y; }
{% endfor %}
fn right_int32(x: vec4u, y: vec4u) -> vec4u { return bitcast<vec4u>(bitcast<vec4i>(x) >> y); }
fn maximum_int32(x: vec4u, y: vec4u) -> vec4u { return select(x, y, less_int32(x, y)); }
fn minimum_int32(x: vec4u, y: vec4u) -> vec4u { return select(y, x, less_int32(x, y)); }
fn bit_and_bool(x: vec4<bool>, y: vec4<bool>) -> vec4<bool> { return x & y; }
fn bit_or_bool(x: vec4<bool>, y: vec4<bool>) -> vec4<bool> { return x | y; }
fn bit_xor_bool(x: vec4<bool>, y: vec4<bool>) -> vec4<bool> { return x != y; }

// What the sums need of 64 bits. Their shifts are by 1 to 31.
fn add_int64(x: Long, y: Long) -> Long { return Long(x.low + y.low, x.high + y.high + vec4u(x.low + y.low < x.low)); }
fn sub_int64(x: Long, y: Long) -> Long { return Long(x.low - y.low, x.high - y.high - vec4u(x.low < y.low)); }
fn bit_and_int64(x: Long, y: Long) -> Long { return Long(x.low & y.low, x.high & y.high); }
fn left_int64(x: Long, y: Long) -> Long { return Long(x.low << y.low, (x.high << y.low) | (x.low >> (32u - y.low))); }
fn right_int64(x: Long, y: Long) -> Long { return Long((x.low >> y.low) | (x.high << (32u - y.low)), right_int32(x.high, y.low)); }

fn int64_of_int32(x: vec4u) -> Long { return Long(x, signs(x)); }
fn int32_of_int64(x: Long) -> vec4u { return x.low; }
// WGSL leaves the rounding of a conversion open, but each half is exact.
fn float32_of_int32(x: vec4u) -> vec4u {
    return plain_add(bitcast<vec4u>(vec4f(bitcast<vec4i>(x & vec4u(0xffff0000u)))), bitcast<vec4u>(vec4f(x & vec4u(0xffffu))));
}
fn int32_of_float32(x: vec4u) -> vec4u {
    let is_large = (x & SIZE) >= vec4u(0x4f000000u);
    let whole = bitcast<vec4u>(vec4i(floats(select(x, vec4u(), is_large))));
    return select(whole, SIZE ^ signs(x), is_large & !is_nan(x));
}
