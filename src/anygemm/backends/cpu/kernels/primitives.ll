{# The primitives of formulas/trace.py on vectors. Each macro defines the value `z`, which has its %.
   No instruction has a fast-math flag, so none is fused or reordered. #}
{% set ELEMENTS = {"float64": "double", "float32": "float", "int64": "i64", "int32": "i32", "uint32": "i32", "bool": "i1"} %}
{% set F, I, H, M = "<%d x float>" % width, "<%d x i32>" % width, "<%d x i16>" % width, "<%d x i1>" % width %}
{# For floats, for signed integers, and for unsigned ones. #}
{% set INSTRUCTIONS = {
    "add": ("fadd", "add", "add"), "sub": ("fsub", "sub", "sub"), "mul": ("fmul", "mul", "mul"),
    "divide": ("fdiv",), "ratio": ("fdiv",), "quotient": ("", "sdiv", "udiv"), "negate": ("fneg",),
    "bit_and": ("", "and", "and"), "bit_or": ("", "or", "or"), "bit_xor": ("", "xor", "xor"),
    "left": ("", "shl", "shl"), "right": ("", "ashr", "lshr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"), "at_most": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq")} %}
{% set INTRINSICS = {
    "root": ("sqrt",), "nearest": ("rint",), "round_down": ("floor",), "magnitude": ("fabs",),
    "with_sign": ("copysign",), "fused": ("fma",),
    "maximum": ("maximum", "smax", "umax"), "minimum": ("minimum", "smin", "umin")} %}

{% macro vector(type) %}<{{ width }} x {{ ELEMENTS.get(type, type) }}>{% endmacro %}

{% macro literal(type, bits) %}
{% if type == "float32" %}splat (float bitcast (i32 {{ bits }} to float))
{%- elif type == "float64" %}splat (double 0x{{ "%016X" % bits }})
{%- else %}splat ({{ ELEMENTS[type] }} {{ bits }}){% endif %}
{% endmacro %}

{# An op whose operands, which follow, all have one type. #}
{% macro primitive(z, op, type) %}
  {% set V, sort = vector(type), 0 if "float" in type else 2 if type == "uint32" else 1 %}
  {% if op in INSTRUCTIONS %}
  {{ z }} = {{ INSTRUCTIONS[op][sort] }} {{ V }} {{ varargs | join(", ") }}
  {% elif op == "fused" and type == "float32" and not has_fma %}
{{ fma_by_parts(z, *varargs) }}
  {% elif op in INTRINSICS %}
  {{ z }} = call {{ V }} @llvm.{{ INTRINSICS[op][sort] }}({{ V }} {{ varargs | join(", " ~ V ~ " ") }})
  {% elif op == "larger" %}
  {{ z }}.less = fcmp olt {{ V }} {{ varargs[0] }}, {{ varargs[1] }}
  {{ z }} = select {{ M }} {{ z }}.less, {{ V }} {{ varargs[1] }}, {{ V }} {{ varargs[0] }}
  {% elif op == "settle" %}
  {{ z }}.nan = fcmp uno {{ V }} {{ varargs[0] }}, zeroinitializer
  {# In integers, since LLVM may take one NaN for another. #}
    {% set W, nan = (I, "i32 u0x7fc00000") if type == "float32" else (vector("int64"), "i64 u0x7ff8000000000000") %}
  {{ z }}.bits = bitcast {{ V }} {{ varargs[0] }} to {{ W }}
  {{ z }}.settled = select {{ M }} {{ z }}.nan, {{ W }} splat ({{ nan }}), {{ W }} {{ z }}.bits
  {{ z }} = bitcast {{ W }} {{ z }}.settled to {{ V }}
  {% elif op == "mulhi" %}
    {% set W = vector("int64") %}
  {{ z }}.x = zext {{ V }} {{ varargs[0] }} to {{ W }}
  {{ z }}.y = zext {{ V }} {{ varargs[1] }} to {{ W }}
  {{ z }}.both = mul {{ W }} {{ z }}.x, {{ z }}.y
  {{ z }}.high = lshr {{ W }} {{ z }}.both, splat (i64 32)
  {{ z }} = trunc {{ W }} {{ z }}.high to {{ V }}
  {% endif %}
{% endmacro %}

{# The product is exact in float64, and a sum that is rounded to odd there can be rounded again. #}
{% macro fma_by_parts(z) %}
  {% set D, L = vector("float64"), vector("int64") %}
  {% for x in varargs %}
  {{ z }}.x{{ loop.index }} = fpext {{ F }} {{ x }} to {{ D }}
  {% endfor %}
  {{ z }}.product = fmul {{ D }} {{ z }}.x1, {{ z }}.x2
  {{ z }}.sum = fadd {{ D }} {{ z }}.product, {{ z }}.x3
  {{ z }}.right = fsub {{ D }} {{ z }}.sum, {{ z }}.product
  {{ z }}.left = fsub {{ D }} {{ z }}.sum, {{ z }}.right
  {{ z }}.left.lost = fsub {{ D }} {{ z }}.product, {{ z }}.left
  {{ z }}.right.lost = fsub {{ D }} {{ z }}.x3, {{ z }}.right
  {{ z }}.lost = fadd {{ D }} {{ z }}.left.lost, {{ z }}.right.lost
  {{ z }}.inexact = fcmp one {{ D }} {{ z }}.lost, zeroinitializer
  {{ z }}.bits = bitcast {{ D }} {{ z }}.sum to {{ L }}
  {{ z }}.lost.bits = bitcast {{ D }} {{ z }}.lost to {{ L }}
  {{ z }}.signs = xor {{ L }} {{ z }}.bits, {{ z }}.lost.bits
  {{ z }}.too_large = lshr {{ L }} {{ z }}.signs, splat (i64 63)
  {{ z }}.truncated = sub {{ L }} {{ z }}.bits, {{ z }}.too_large
  {{ z }}.odd = or {{ L }} {{ z }}.truncated, splat (i64 1)
  {{ z }}.chosen = select {{ M }} {{ z }}.inexact, {{ L }} {{ z }}.odd, {{ L }} {{ z }}.bits
  {{ z }}.wide = bitcast {{ L }} {{ z }}.chosen to {{ D }}
  {{ z }} = fptrunc {{ D }} {{ z }}.wide to {{ F }}
{% endmacro %}

{# Among the numbers, and the integers that only arrays have. #}
{% macro convert(z, to, x, from) %}
  {% set wide, narrow = stored[to][0], stored[from][0] %}
  {% set V, W = vector(from if from in ELEMENTS else "i%d" % narrow), vector(to if to in ELEMENTS else "i%d" % wide) %}
  {% if "float" in from and "float" not in to %}
  {{ z }} = call {{ W }} @llvm.fpto{{ "ui" if to[0] == "u" else "si" }}.sat({{ V }} {{ x }})
  {% else %}
  {{ z }} = {{ ("uitofp" if from[0] == "u" else "sitofp") if "float" in to and "float" not in from
    else "bitcast" if wide == narrow
    else ("fpext" if wide > narrow else "fptrunc") if "float" in to
    else "trunc" if wide < narrow else "zext" if from[0] == "u" else "sext" }} {{ V }} {{ x }} to {{ W }}
  {% endif %}
{% endmacro %}

{# The vector that an array's elements make as they lie. #}
{% macro raw(dtype) %}{{ vector(dtype if dtype in ("float32", "float64") else "i%d" % stored[dtype][0]) }}{% endmacro %}

{% macro widen(z, dtype, x) %}
  {% if dtype == "bool" %}
  {{ z }} = icmp ne {{ raw(dtype) }} {{ x }}, zeroinitializer
  {% elif dtype == "bfloat16" %}
  {{ z }}.low = zext {{ H }} {{ x }} to {{ I }}
  {{ z }}.high = shl {{ I }} {{ z }}.low, splat (i32 16)
  {{ z }} = bitcast {{ I }} {{ z }}.high to {{ F }}
  {% elif dtype == "float16" and target.converts_float16 %}
  {{ z }}.half = bitcast {{ H }} {{ x }} to {{ vector("half") }}
  {{ z }} = fpext {{ vector("half") }} {{ z }}.half to {{ F }}
  {% elif dtype == "float16" %}
  {{ z }}.low = sext {{ H }} {{ x }} to {{ I }}
  {{ z }}.high = shl {{ I }} {{ z }}.low, splat (i32 13)
  {{ z }}.fields = and {{ I }} {{ z }}.high, splat (i32 u0x8fffe000)
  {{ z }}.tiny = bitcast {{ I }} {{ z }}.fields to {{ F }}
  {{ z }}.finite = fmul {{ F }} {{ z }}.tiny, {{ literal("float32", 0x77800000) }}
  {{ z }}.field = and {{ I }} {{ z }}.low, splat (i32 u0x7c00)
  {{ z }}.is_special = icmp eq {{ I }} {{ z }}.field, splat (i32 u0x7c00)
  {{ z }}.filled = or {{ I }} {{ z }}.fields, splat (i32 u0x7f800000)
  {{ z }}.special = bitcast {{ I }} {{ z }}.filled to {{ F }}
  {{ z }} = select {{ M }} {{ z }}.is_special, {{ F }} {{ z }}.special, {{ F }} {{ z }}.finite
  {% else %}
{{ convert(z, stored[dtype][1], x, dtype) }}
  {% endif %}
{% endmacro %}

{# Every NaN becomes the same one. #}
{% macro narrow(z, dtype, x) %}
  {% if dtype == "bool" %}
  {{ z }} = zext {{ M }} {{ x }} to {{ raw(dtype) }}
  {% elif "int" in dtype %}
{{ convert(z, dtype, x, "int64") }}
  {% elif dtype in ELEMENTS %}
{{ primitive(z, "settle", dtype, x) }}
  {% else %}
  {{ z }}.bits = bitcast {{ F }} {{ x }} to {{ I }}
    {% if dtype == "bfloat16" %}
{{ drop_bits(z ~ ".wide", z ~ ".bits", 16) }}
  {{ z }}.number = trunc {{ I }} {{ z }}.wide to {{ H }}
    {% elif target.converts_float16 %}
  {{ z }}.half = fptrunc {{ F }} {{ x }} to {{ vector("half") }}
  {{ z }}.number = bitcast {{ vector("half") }} {{ z }}.half to {{ H }}
    {% else %}
  {# Adding a half leaves a subnormal float16's bits at the bottom. #}
  {{ z }}.size = and {{ I }} {{ z }}.bits, splat (i32 u0x7fffffff)
  {{ z }}.abs = bitcast {{ I }} {{ z }}.size to {{ F }}
  {{ z }}.raised = fadd {{ F }} {{ z }}.abs, splat (float 0.5)
  {{ z }}.subnormal = bitcast {{ F }} {{ z }}.raised to {{ I }}
  {{ z }}.rebiased = sub {{ I }} {{ z }}.size, splat (i32 u0x38000000)
{{ drop_bits(z ~ ".normal", z ~ ".rebiased", 13) }}
  {{ z }}.capped = call {{ I }} @llvm.umin({{ I }} {{ z }}.normal, {{ I }} splat (i32 u0x7c00))
  {{ z }}.is_tiny = icmp ult {{ I }} {{ z }}.size, splat (i32 u0x38800000)
  {{ z }}.unsigned = select {{ M }} {{ z }}.is_tiny, {{ I }} {{ z }}.subnormal, {{ I }} {{ z }}.capped
  {{ z }}.top = lshr {{ I }} {{ z }}.bits, splat (i32 16)
  {{ z }}.sign = and {{ I }} {{ z }}.top, splat (i32 u0x8000)
  {{ z }}.wide = or {{ I }} {{ z }}.unsigned, {{ z }}.sign
  {{ z }}.number = trunc {{ I }} {{ z }}.wide to {{ H }}
    {% endif %}
  {{ z }}.nan = fcmp uno {{ F }} {{ x }}, zeroinitializer
  {{ z }} = select {{ M }} {{ z }}.nan, {{ H }} splat (i16 {{ 0x7fc0 if dtype == "bfloat16" else 0x7e00 }}), {{ H }} {{ z }}.number
  {% endif %}
{% endmacro %}

{# x / 2^count, to nearest and ties to even. #}
{% macro drop_bits(z, x, count) %}
  {{ z }}.kept = lshr {{ I }} {{ x }}, splat (i32 {{ count }})
  {{ z }}.odd = and {{ I }} {{ z }}.kept, splat (i32 1)
  {{ z }}.half = add {{ I }} {{ z }}.odd, splat (i32 {{ 2 ** (count - 1) - 1 }})
  {{ z }}.sum = add {{ I }} {{ x }}, {{ z }}.half
  {{ z }} = lshr {{ I }} {{ z }}.sum, splat (i32 {{ count }})
{% endmacro %}
