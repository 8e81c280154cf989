{# @anygemm(block, first, depth, groups) is the loader of one encoding, which a kernel finds in its Job.

   %block is one block for each of a panel's 32 columns, with byte i of them all in row i (panels.py).
   From its row %first on, and on through the blocks after it, this writes %depth rows as groups
   (weights/group.ll). A row of bytes is a whole vector or more, so each instruction puts together
   the codes of 32 or 64 values.

   The caller's flags must keep subnormals. #}
{% from "syntax.ll" import address, each, shuffle, when %}
{% from "weights/scales.ll" import row, scales with context %}
{% from "weights/group.ll" import HALF, LEASTS, SCALES %}
{% set together = 2 if width == 16 else 1 %}  {# rows of codes in a register #}
{% set size = 32 * together %}
{% set bytes, quads = "<%d x i8>" % size, "<%d x i32>" % (size // 4) %}
{# Codes with a zero go to the top of their byte, where flipping the sign bit subtracts it. #}
{% set raised = 8 - encoding.bits if encoding.zero else 0 %}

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
  {{ scales("by", index) }}
  {% for half in (0, 1) %}
  %scale{{ half }} = fmul <32 x float> %by.scale{{ half }}, splat (float {{ 0.5**raised }})
  {{ address("scales%d" % half, "%group", SCALES, 1, half, HALF) }}
  {{ address("leasts%d" % half, "%%scales%d" % half, LEASTS, 1) }}
  store <32 x float> %scale{{ half }}, ptr %scales{{ half }}, align 64
  store <32 x float> %by.least, ptr %leasts{{ half }}, align 64
  {% endfor %}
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
  {{ t }}.to = getelementptr i8, ptr %group, i64 {{ k // 16 * HALF + k % 16 * 32 }}
  store {{ bytes }} {{ t }}.{{ "found" if encoding.scaling == "power" else "stored" }}, ptr {{ t }}.to, align {{ size }}
  {% endfor %}
  ret void
}
{% endfor %}

define void @anygemm(ptr %blocks, i64 %first, i64 %depth, ptr %groups) #0 {
  {% call each("y", 0, "%depth", 32) %}
    %k = add i64 %first, %y
    %number = udiv i64 %k, {{ encoding.depth }}
    %within = urem i64 %k, {{ encoding.depth }}
    {{ address("block", "%blocks", "%number", 32 * encoding.nbytes) }}
    {{ address("group", "%groups", "%y", HALF // 16) }}
    {% for k in range(0, encoding.depth, 32) %}
      {% call when("at%d" % k, "icmp eq i64 %%within, %d" % k) %}
      call void @group{{ k // 32 }}(ptr %block, ptr %group)
      {% endcall %}
    {% endfor %}
  {% endcall %}
  ret void
}

{% include "attributes.ll" %}
