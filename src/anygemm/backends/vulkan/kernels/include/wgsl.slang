// WGSL's types and built-in functions, in Slang. respell.py does the rest.
typealias u32 = uint;
typealias i32 = int;
typealias f32 = float;
{% for n in (2, 3, 4) %}
typealias vec{{ n }}u = uint{{ n }};
typealias vec{{ n }}i = int{{ n }};
typealias vec{{ n }}f = float{{ n }};
{% endfor %}
typealias array<T, let N : int> = T[N];
#define atomic Atomic
#define wgsl_array(...) {__VA_ARGS__}

func vec2<T>(x: T, y: T) -> vector<T, 2> { return vector<T, 2>(x, y); }
func vec4<T>(x: T, y: T, z: T, w: T) -> vector<T, 4> { return vector<T, 4>(x, y, z, w); }

// Slang's own, given one condition for a vector, makes SPIR-V that is not valid.
func wgsl_select<T, let N : int>(no: vector<T, N>, yes: vector<T, N>, condition: vector<bool, N>) -> vector<T, N> {
    return select(condition, yes, no);
}
{% for type in ("u32", "i32", "f32") %}
func wgsl_select(no: {{ type }}, yes: {{ type }}, condition: bool) -> {{ type }} { return select(condition, yes, no); }
{% endfor %}

#define wgsl_round rint
#define workgroupBarrier GroupMemoryBarrierWithGroupSync
#define atomicLoad(x) (x).load()
#define atomicStore(x, value) (x).store(value)
{% for name in ("add", "and", "or", "min", "max") %}
#define atomic{{ name | title }}(x, value) (x).{{ name }}(value)
{% endfor %}

#define firstLeadingBit firstbithigh
#define firstTrailingBit firstbitlow
#define countOneBits countbits
#define inverseSqrt rsqrt
#define countLeadingZeros(x) (31u - firstbithigh(x))
#define extractBits bitfieldExtract
#define insertBits bitfieldInsert
#define unpack2x16float unpackHalf2x16ToFloat
#define pack2x16float packHalf2x16
#define unpack4x8unorm unpackUnorm4x8ToFloat
#define unpack4xU8 unpackUint4x8ToUint32
#define unpack4xI8 unpackInt4x8ToInt32
#define dot4I8Packed(x, y) dot4add_i8packed(x, y, 0)
