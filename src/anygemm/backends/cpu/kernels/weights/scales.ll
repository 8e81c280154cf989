{# Reads the scales of 32 columns from their blocks at %block, for each kind in core/quantised.py. #}
{% from "load.ll" import widen %}
{% set B, H, W, F = "<32 x i8>", "<32 x i16>", "<32 x i32>", "<32 x float>" %}

{# name = that byte of each column's block. #}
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

{# For the `index`th group of the block: name.scale0 and name.scale1, of its halves, and name.least. #}
{% macro scales(name, index) %}
  {% set kind, t = encoding.scaling, "%" ~ name %}
  {% if kind == "power" %}
  {{ row(name ~ ".e", encoding.scales) }}
  {{ t }}.wide = zext {{ B }} {{ t }}.e to {{ W }}
  {{ t }}.field = sub {{ W }} {{ t }}.wide, splat (i32 1)
  {{ t }}.normal = shl {{ W }} {{ t }}.field, splat (i32 23)
  ; This is right where e is 0 or 1, and else the smaller.
  {{ t }}.subnormal = add {{ W }} {{ t }}.wide, splat (i32 1)
  {{ t }}.subnormal.bits = shl {{ W }} {{ t }}.subnormal, splat (i32 21)
  {{ t }}.bits = call {{ W }} @llvm.smax({{ W }} {{ t }}.normal, {{ W }} {{ t }}.subnormal.bits)
  {{ t }}.d = bitcast {{ W }} {{ t }}.bits to {{ F }}
  {% else %}
  {{ half(name ~ ".d", 16 if kind == "bytes" else 0) }}
  {% endif %}

  {% for part in (0, 1) %}
    {% set scale = "%s.scale%d" % (name, part) %}
    {% if kind == "sixes" %}
  {{ six(scale ~ ".factor", 4, index, 0) }}
    {% elif kind == "bytes" %}
  {{ row(scale ~ ".factor", encoding.scales + 2 * index + part) }}
    {% endif %}
  {{ times(scale, t ~ ".d", "%" ~ scale ~ ".factor" if kind in ("sixes", "bytes") else "splat (i8 1)") }}
  {% endfor %}

  {% if kind == "halves" %}
  {{ half(name ~ ".least", 2) }}
  {% elif kind == "sixes" %}
  {{ half(name ~ ".m", 2) }}
  {{ t }}.minus = fneg {{ F }} {{ t }}.m
  {{ six(name ~ ".factor", 8, index, 1) }}
  {{ times(name ~ ".least", t ~ ".minus", t ~ ".factor") }}
  {% else %}
  {{ t }}.least = fneg {{ F }} zeroinitializer  ; adding -0 changes nothing
  {% endif %}
{% endmacro %}
