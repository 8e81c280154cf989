{# @anygemm(block, index, group) is the loader of one encoding, which a kernel finds in its Job.

   %block is one block for each of a panel's 32 columns, with byte i of them all in row i (panels.py).
   This writes the `index`th group of it (weights/group.ll) to %group. A row of bytes is a whole
   vector or more, so the codes of 32 or 64 values are put together by each instruction.

   The caller's flags must keep subnormals. #}
{% from "syntax.ll" import address, shuffle, when %}
{% from "load.ll" import widen %}
{% from "weights/group.ll" import HALF, LEASTS, SCALES %}
{% set together = 2 if width == 16 else 1 %}  {# rows of codes in a register #}
{% set size = 32 * together %}
{% set bytes, quads = "<%d x i8>" % size, "<%d x i32>" % (size // 4) %}
{% set B, H, W, F = "<32 x i8>", "<32 x i16>", "<32 x i32>", "<32 x float>" %}
{# Codes with a zero go to the top of their byte, where flipping the sign bit subtracts it. #}
{% set raised = 8 - encoding.bits if encoding.zero else 0 %}

{% macro row(name, byte) %}
  %{{ name }}.at = getelementptr i8, ptr %block, i64 {{ 32 * byte }}
  %{{ name }} = load {{ B }}, ptr %{{ name }}.at, align 1
{% endmacro %}

{# name = the float16 at that byte of the scales. #}
{% macro half(name, byte) %}
  {% for part in (0, 1) %}
  {{ row("%s.%d" % (name, part), encoding.scales + byte + part) }}
  %{{ name }}.{{ part }}.wide = zext {{ B }} %{{ name }}.{{ part }} to {{ H }}
  {% endfor %}
  %{{ name }}.high = shl {{ H }} %{{ name }}.1.wide, splat (i16 8)
  %{{ name }}.bits = or {{ H }} %{{ name }}.0.wide, %{{ name }}.high
  {{ widen(name, "float16", 32, "%" ~ name ~ ".bits") }}
{% endmacro %}

{# name = factor * the int8 in x. #}
{% macro times(name, factor, x) %}
  %{{ name }}.floats = sitofp {{ B }} {{ x }} to {{ F }}
  %{{ name }} = fmul {{ F }} {{ factor }}, %{{ name }}.floats
{% endmacro %}

{# name = 6-bit integer `index` of the eight whose first four are the low bits from `byte` on. The
   others have their top bits above those, and the rest in one nibble of the last four bytes. #}
{% macro six(name, byte, index, nibble) %}
  {{ row(name ~ ".first", encoding.scales + byte + index % 4) }}
  {% if index < 4 %}
  %{{ name }} = and {{ B }} %{{ name }}.first, splat (i8 63)
  {% else %}
  {{ row(name ~ ".last", encoding.scales + 8 + index) }}
  %{{ name }}.first.moved = lshr {{ B }} %{{ name }}.first, splat (i8 2)
  %{{ name }}.last.moved = lshr {{ B }} %{{ name }}.last, splat (i8 {{ 4 * nibble }})
  %{{ name }}.top = and {{ B }} %{{ name }}.first.moved, splat (i8 48)
  %{{ name }}.rest = and {{ B }} %{{ name }}.last.moved, splat (i8 15)
  %{{ name }} = or {{ B }} %{{ name }}.top, %{{ name }}.rest
  {% endif %}
{% endmacro %}

{% macro put(name, part, scale, least="zeroinitializer") %}
  %{{ name }}.lowered = fmul {{ F }} {{ scale }}, splat (float {{ 0.5**raised }})
  {{ address(name ~ ".scales", "%group", SCALES, 1, part, HALF) }}
  {{ address(name ~ ".leasts", "%" ~ name ~ ".scales", LEASTS, 1) }}
  store {{ F }} %{{ name }}.lowered, ptr %{{ name }}.scales, align 64
  store {{ F }} {{ least }}, ptr %{{ name }}.leasts, align 64
{% endmacro %}

{# Writes the scales and leasts of a group. core/quantised.py describes each kind. #}
{% macro scales(index) %}
  {% set kind = encoding.scaling %}
  {% if kind == "power" %}
  {{ row("e", encoding.scales) }}
  %e.wide = zext {{ B }} %e to {{ W }}
  %e.field = sub {{ W }} %e.wide, splat (i32 1)
  %normal = shl {{ W }} %e.field, splat (i32 23)
  %e.count = add {{ W }} %e.wide, splat (i32 1)
  %subnormal = shl {{ W }} %e.count, splat (i32 21)  ; right where e is 0 or 1, and else the smaller
  %d.bits = call {{ W }} @llvm.smax({{ W }} %normal, {{ W }} %subnormal)
  %d = bitcast {{ W }} %d.bits to {{ F }}
  {% else %}
  {{ half("d", 16 if kind == "bytes" else 0) }}
  {% endif %}
  {% if kind in ("halves", "sixes") %}
  {{ half("m", 2) }}
  {% endif %}
  {% if kind == "sixes" %}
  {{ six("d.six", 4, index, 0) }}
  {{ six("m.six", 8, index, 1) }}
  {{ times("scale", "%d", "%d.six") }}
  {{ times("depth", "%m", "%m.six") }}
  %least = fneg {{ F }} %depth
  {% endif %}
  {% for part in (0, 1) %}
    {% if kind == "bytes" %}
  {{ row("byte%d" % part, encoding.scales + 2 * index + part) }}
  {{ times("scale%d" % part, "%d", "%%byte%d" % part) }}
  {{ put("put%d" % part, part, "%%scale%d" % part) }}
    {% else %}
  {{ put("put%d" % part, part, *{"halves": ("%d", "%m"), "sixes": ("%scale", "%least")}.get(kind, ["%d"])) }}
    {% endif %}
  {% endfor %}
{% endmacro %}

{# name = one plane's bits for the rows of codes from k on, moved to bit `to` of their bytes. #}
{% macro bits(name, plane, k, to) %}
  {% set places = [plane.place(k), plane.place(k + together - 1)] %}
  {% if places[1][0] == places[0][0] + 1 %}
  %{{ name }}.at = getelementptr i8, ptr %block, i64 {{ 32 * places[0][0] }}
  %{{ name }}.rows = load {{ bytes }}, ptr %{{ name }}.at, align 1
  {% else %}
  {{ row(name ~ ".first", places[0][0]) }}
  {{ row(name ~ ".last", places[1][0]) }}
  {{ shuffle(name ~ ".rows", 32, "i8", "%" ~ name ~ ".first", "%" ~ name ~ ".last", range(size)) }}
  {% endif %}
  ; x86 shifts no bytes. Words do as well, since the mask drops what comes from a neighbour.
  %{{ name }}.0 = bitcast {{ bytes }} %{{ name }}.rows to {{ quads }}
  {% for shift, sign in [("lshr", 1), ("shl", -1)] %}
  %{{ name }}.{{ loop.index }} = {{ shift }} {{ quads }} %{{ name }}.{{ loop.index0 }}, <
    {%- for lane in range(size // 4) %}i32 {{ [sign * (places[lane // 8][1] - to), 0] | max }}{{ ", " if not loop.last }}{% endfor %}>
  {% endfor %}
  %{{ name }} = and {{ quads }} %{{ name }}.2, splat (i32 u0x{{ "%02x" % ((2**plane.bits - 1) * 2**to) * 4 }})
{% endmacro %}

{% if encoding.scaling == "power" %}
define internal {{ bytes }} @look_up({{ bytes }} %index) alwaysinline #0 {
  {% if lookup %}
    {% set intrinsic, count = lookup %}
    {% set part = "<%d x i8>" % count %}
    {% for at in range(0, size, count) %}
  {{ shuffle("index%d" % at, size, "i8", "%index", "poison", range(at, at + count)) }}
  %found{{ at }} = call {{ part }} @{{ intrinsic }}({{ part }} <i8 {{ (table * (count // 16)) | join(", i8 ") }}>,
                                                    {{ part }} %index{{ at }})
  %upto{{ at + count }} = call {{ bytes }} @llvm.vector.insert({{ bytes }} {{ "%%upto%d" % at if at else "poison" }},
                                                               {{ part }} %found{{ at }}, i64 {{ at }})
    {% endfor %}
  ret {{ bytes }} %upto{{ size }}
  {% else %}
  ; Each magnitude is the sum of the steps up to it.
  %low = and {{ bytes }} %index, splat (i8 7)
  %upto0 = add {{ bytes }} %low, zeroinitializer
    {% for at in range(1, 8) %}
  %reached{{ at }} = icmp sge {{ bytes }} %low, splat (i8 {{ at }})
  %step{{ at }} = select <{{ size }} x i1> %reached{{ at }}, {{ bytes }} splat (i8 {{ table[at] - table[at - 1] - 1 }}),
                         {{ bytes }} zeroinitializer
  %upto{{ at }} = add {{ bytes }} %upto{{ at - 1 }}, %step{{ at }}
    {% endfor %}
  %negative = icmp sgt {{ bytes }} %index, splat (i8 7)
  %negated = sub {{ bytes }} zeroinitializer, %upto7
  %found = select <{{ size }} x i1> %negative, {{ bytes }} %negated, {{ bytes }} %upto7
  ret {{ bytes }} %found
  {% endif %}
}
{% endif %}

{% for index in range(encoding.depth // 32) %}
define internal void @group{{ index }}(ptr noalias %block, ptr noalias %group) alwaysinline #0 {
  {{ scales(index) }}
  {% for k in range(0, 32, together) %}
    {% set t = "%%k%d" % k %}
    {% for plane in encoding.planes %}
  {{ bits("k%d.plane%d" % (k, loop.index), plane, 32 * index + k,
          raised + encoding.planes[:loop.index0] | sum(attribute="bits")) }}
  {{ t }}.joined{{ loop.index }} = xor {{ quads }} {{ t }}.plane{{ loop.index }},
      {{ t ~ ".joined" ~ loop.index0 if loop.index0 else "splat (i32 u0x80808080)" if raised else "zeroinitializer" }}
    {% endfor %}
  {{ t }}.stored = bitcast {{ quads }} {{ t }}.joined{{ encoding.planes | length }} to {{ bytes }}
    {% if encoding.scaling == "power" %}
  {{ t }}.found = call {{ bytes }} @look_up({{ bytes }} {{ t }}.stored)
    {% endif %}
  {{ t }}.to = getelementptr i8, ptr %group, i64 {{ 32 * k }}
  store {{ bytes }} {{ t }}.{{ "found" if encoding.scaling == "power" else "stored" }}, ptr {{ t }}.to, align {{ size }}
  {% endfor %}
  ret void
}
{% endfor %}

define void @anygemm(ptr %block, i64 %index, ptr %group) #0 {
  {% for index in range(encoding.depth // 32 - 1, 0, -1) %}
    {% call when("is%d" % index, "icmp eq i64 %%index, %d" % index) %}
    call void @group{{ index }}(ptr %block, ptr %group)
    ret void
    {% endcall %}
  {% endfor %}
  call void @group0(ptr %block, ptr %group)
  ret void
}

{% include "attributes.ll" %}
