{# The register tiles of matmul.ll. @tile.<source>.<rows> takes `rows` x tile_cols running sums through
   %depth values of k. a is float32 with contiguous rows, and so is b if the source is float32.

   Up to few_rows would not repay a float32 copy of b, so they also have tiles that widen 16-bit rows,
   and in `fast` the codes of a group (weights/group.ll), on the way from memory to the multiplier.

   With each value of k a tile prefetches %pace bytes more from %coming. Memory is then busy for as
   long as the arithmetic is, which a burst of prefetches would not achieve. #}
{% from "syntax.ll" import address, broadcast, each %}
{% from "arithmetic.ll" import accumulate, running_sums %}
{% from "load.ll" import read, widen %}
{% from "weights/group.ll" import HALF, decode, read_scales %}
{% set MORE = ", ptr %coming, i64 %pace, ptr %scales" %}

{# The tile gains column k + ahead of a times row k + ahead of b. #}
{% macro outer_product(k, ahead, source, rows, careful) %}
  {% set step = "step%d" % ahead %}
  %{{ step }} = add i64 {{ k }}, {{ ahead }}
  {% for v in range(tile_vectors) %}
    {% set b = "%s.b%d" % (step, v) %}
    {% if source == "codes" %}
  {{ address(b ~ ".at", "%b", "%" ~ step, 32, v, width) }}
  {{ decode(b, "%" ~ b ~ ".at", "by%d" % v) }}
    {% else %}
  {{ address(b ~ ".at", "%b", "%" ~ step, "%b_pitch", v, dtypes[source] * width) }}
  {{ read(b ~ ".stored", source, width, "%" ~ b ~ ".at") }}
  {{ widen(b, source, width, "%" ~ b ~ ".stored") }}
    {% endif %}
  {% endfor %}
  {% for r in range(rows) %}
    {% set a = "%s.a%d" % (step, r) %}
  {{ address(a ~ ".at", "%a", r, "%a_pitch", "%" ~ step, 4) }}
  %{{ a }}.scalar = load float, ptr %{{ a }}.at, align 1
  {{ broadcast(a, "%" ~ a ~ ".scalar") }}
    {% for v in range(tile_vectors) %}
  {{ accumulate(step, r, v, "%" ~ a, "%%%s.b%d" % (step, v), careful) }}
    {% endfor %}
  {% endfor %}
{% endmacro %}

{% macro prefetch(name, k, ahead=0) %}
  {{ address(name, "%coming", k, "%pace", ahead, "%pace") }}
  call void @llvm.prefetch.p0(ptr %{{ name }}, i32 0, i32 2, i32 1)
{% endmacro %}

{% set HEIGHTS = {"float32": tile_rows, "float16": few_rows, "bfloat16": few_rows,
                  "codes": few_rows if fused else 0} %}

{# One tile for each height, so that a few rows cost no more than their share. #}
{% macro define_tiles() %}
{% for source, most in HEIGHTS.items() %}{% for rows in range(1, most + 1) %}
{% call(careful) running_sums("tile.%s.%d" % (source, rows), rows, tile_vectors, MORE) %}
  {% if rows == tile_rows and source == "float32" %}
    ; The sums of the tile below, which comes next.
    {% for r in range(rows) %}{% for line in range(0, 4 * tile_vectors * width, 64) %}
    {{ address("next%d.%d" % (r, line), "%sums", rows + r, "%sums_pitch", line, 1) }}
    call void @llvm.prefetch.p0(ptr %next{{ r }}.{{ line }}, i32 0, i32 3, i32 1)
    {% endfor %}{% endfor %}
  {% endif %}
  {% if source == "codes" %}
    {% call each("k", 0, 32, 8) %}
      %part = lshr i64 %k, 4
      {% for v in range(tile_vectors) %}
      {{ address("scales%d" % v, "%scales", "%part", HALF, v, 4 * width) }}
      {{ read_scales("by%d" % v, "%%scales%d" % v) }}
      {% endfor %}
      {% for ahead in range(8) %}
      {{ prefetch("coming%d" % ahead, "%k", ahead) if ahead % 2 == 0 }}
      {{ outer_product("%k", ahead, source, rows, careful) }}
      {% endfor %}
    {% endcall %}
  {% else %}
    {% call each("k", 0, "%depth") %}
      {{ prefetch("later", "%k") }}
      {{ outer_product("%k", 0, source, rows, careful) }}
    {% endcall %}
  {% endif %}
{% endcall %}
{% endfor %}{% endfor %}
{% endmacro %}

{# name = the tile of that source for a height that is known at run time. #}
{% macro choose_tile(name, source, rows) %}
  {% for height in range(1, HEIGHTS[source] + 1) %}
  %{{ name }}.is{{ height }} = icmp eq i64 {{ rows }}, {{ height }}
  %{{ name }}{{ "" if loop.last else "." ~ height }} = select i1 %{{ name }}.is{{ height }},
      ptr @tile.{{ source }}.{{ height }}, ptr {{ "%%%s.%d" % (name, height - 1) if height > 1 else "poison" }}
  {% endfor %}
{% endmacro %}
