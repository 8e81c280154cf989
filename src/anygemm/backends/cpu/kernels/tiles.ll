{# The register tiles of matmul.ll. @tile.<source>.<rows> takes `rows` x tile_cols running sums through
   %depth values of k. a is float32 with contiguous rows, and so is b if the source is float32.

   A few rows would not repay a float32 copy of b, so there are also tiles that widen 16-bit rows on
   their way to the multiplier and, in `fast`, tiles that decode groups (weights/group.ll).

   A tile prefetches %pace bytes from %coming for each value of k. Memory is then busy for as long as
   the arithmetic is, which a burst of prefetches would not achieve. Short 16-bit tiles wait for
   memory, which is quicker in several streams, so they prefetch four quarters side by side, and in
   `fast` they also sum them so. #}
{% from "syntax.ll" import address, broadcast, each %}
{% from "arithmetic.ll" import accumulate, running_sums %}
{% from "load.ll" import read, widen %}
{% from "weights/group.ll" import HALF, decode, read_scales %}
{% set SOURCES = dtypes | list + ["codes"] * fused %}
{% set CODES = dtypes | length %}

{# The tile gains column k + ahead of a times row `ahead` from `b`, in its rows from `first` on. #}
{% macro outer_product(k, b, ahead, source, rows, careful, first=0) %}
  {% set step = "%s.at%d" % (k, ahead) %}
  {% for v in range(tile_vectors) %}
    {% set x = "%s.b%d" % (step, v) %}
    {% if source == "codes" %}
  {{ address(x ~ ".at", b, ahead, 32, v, width) }}
  {{ decode(x, "%" ~ x ~ ".at", "by%d" % v) }}
    {% else %}
  {{ address(x ~ ".at", b, ahead, "%b_pitch", v, dtypes[source] * width) }}
  {{ read(x ~ ".stored", source, width, "%" ~ x ~ ".at") }}
  {{ widen(x, source, width, "%" ~ x ~ ".stored") }}
    {% endif %}
  {% endfor %}
  {% for r in range(rows) %}
    {% set a = "%s.a%d" % (step, r) %}
  %{{ a }}.at = getelementptr float, ptr %{{ k }}.a{{ r }}, i64 {{ ahead }}
  %{{ a }}.scalar = load float, ptr %{{ a }}.at, align 1
  {{ broadcast(a, "%" ~ a ~ ".scalar") }}
    {% for v in range(tile_vectors) %}
  {{ accumulate(step, first + r, v, "%" ~ a, "%%%s.b%d" % (step, v), careful) }}
    {% endfor %}
  {% endfor %}
{% endmacro %}

{# `count` values of k from the one that `k` names. Every other goes to the `second` set of sums. #}
{% macro steps(k, b, count, source, rows, careful, second=false, done=0) %}
  {% for r in range(rows) %}
  %{{ k }}.a{{ r }} = getelementptr float, ptr %line{{ r }}, i64 %{{ k }}
  {% endfor %}
  {% for ahead in range(count) %}
  {{ outer_product(k, b, ahead, source, rows, careful, rows * ((done + ahead) % 2) * second) }}
  {% endfor %}
{% endmacro %}

{% macro prefetch(name, base, i, i_stride, j=0, j_stride=0, locality=2) %}
  {{ address(name, base, i, i_stride, j, j_stride) }}
  call void @llvm.prefetch.p0(ptr %{{ name }}, i32 0, i32 {{ locality }}, i32 1)
{% endmacro %}

{# One tile for each height, so that a few rows cost no more than their share. #}
{% macro define_tiles() %}
{% for source in SOURCES %}{% for rows in range(1, tile_rows + 1) %}
{# Fewer than four sums would wait for each other. #}
{% set second = fused and rows * tile_vectors <= 4 %}
{# The loop's own instructions count most in a short tile. Unrolled as far, a tall one would spill. #}
{% set short = rows <= 2 %}
{% call(careful) running_sums("tile.%s.%d" % (source, rows), rows, tile_vectors,
                              ", ptr %coming, i64 %pace, ptr %scales", second) %}
  ; Unless each row's address is hidden from it, LLVM adds the pitches up again for every k.
  {% for r in range(rows) %}
  {{ address("line%d.known" % r, "%a", r, "%a_pitch") }}
  %line{{ r }} = call ptr asm "", "=r,0"(ptr %line{{ r }}.known)
  {% endfor %}
  {% if rows == tile_rows and source == "float32" %}
    ; The sums of the tile below, which comes next.
    {% for r in range(rows) %}{% for line in range(0, 4 * tile_vectors * width, 64) %}
    {{ prefetch("next%d.%d" % (r, line), "%sums", rows + r, "%sums_pitch", line, 1, 3) }}
    {% endfor %}{% endfor %}
  {% endif %}
  {% if source == "codes" %}
    {% set count = 8 if rows == 1 else 4 if short else 2 %}
    {% call each("top", 0, "%depth", 16) %}
      {% for v in range(tile_vectors) %}
      {{ address("scales%d" % v, "%scales", "%top", HALF // 16, v, 4 * width) }}
      {{ read_scales("by%d" % v, "%%scales%d" % v) }}
      {% endfor %}
      {% call each("y", 0, 16, count) %}
        %k = add i64 %top, %y
        {{ address("row", "%b", "%top", HALF // 16, "%y", 32) }}
        {% for ahead in range(0, count, 2) %}
        {{ prefetch("coming%d" % ahead, "%coming", "%k", "%pace", ahead, "%pace") }}
        {% endfor %}
        {{ steps("k", "%row", count, source, rows, careful, second) }}
      {% endcall %}
    {% endcall %}
  {% else %}
    {% set count = 1 if careful else 4 if short else 2 if fused and source == "float32" else 1 %}
    {% set streams = count == 4 and source != "float32" %}
    %whole = and i64 %depth, -{{ count }}
    %quarter = lshr i64 %depth, 2
    {% if streams and fused %}
      {% call each("turn", 0, "%quarter") %}
        {% for stream in range(4) %}
          {% set k = "k%d" % stream %}
        %{{ k }}.first = mul i64 %quarter, {{ stream }}
        %{{ k }} = add i64 %{{ k }}.first, %turn
        {{ address(k ~ ".row", "%b", "%" ~ k, "%b_pitch") }}
        {{ prefetch(k ~ ".later", "%coming", "%" ~ k, "%pace", locality=3) }}
        {{ steps(k, "%" ~ k ~ ".row", 1, source, rows, careful, second, stream) }}
        {% endfor %}
      {% endcall %}
    {% else %}
      %gap = mul i64 %quarter, %pace
      {% call each("k", 0, "%whole", count) %}
        {{ address("row", "%b", "%k", "%b_pitch") }}
        %turn = lshr i64 %k, {{ 2 * streams }}
        {% for stream in range(4 if streams else 1) %}
        {{ prefetch("later%d" % stream, "%coming", "%turn", "%pace", stream, "%gap") }}
        {% endfor %}
        {{ steps("k", "%row", count, source, rows, careful, second) }}
      {% endcall %}
    {% endif %}
    {% call each("rest", "%whole", "%depth") %}
      {{ address("rest.row", "%b", "%rest", "%b_pitch") }}
      {{ steps("rest", "%rest.row", 1, source, rows, careful) }}
    {% endcall %}
  {% endif %}
{% endcall %}
{% endfor %}{% endfor %}

@tiles = internal constant [{{ SOURCES | length * tile_rows }} x ptr] [
{% for source in SOURCES %}
  {{ "," if not loop.first }}{% for rows in range(1, tile_rows + 1) %} ptr @tile.{{ source }}.{{ rows }}{{ "," if not loop.last }}{% endfor +%}
{% endfor %}
]
{% endmacro %}

{# name = the tile for a source, by its place in SOURCES, and a height. #}
{% macro choose_tile(name, source, rows) %}
  {{ address(name ~ ".after", "@tiles", source, 8 * tile_rows, rows, 8) }}
  %{{ name }}.at = getelementptr ptr, ptr %{{ name }}.after, i64 -1
  %{{ name }} = load ptr, ptr %{{ name }}.at
{% endmacro %}
