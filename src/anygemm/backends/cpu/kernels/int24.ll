{# Vectors of three-byte little-endian integers, the elements of a packed `fixed` weight. #}
{% from "syntax.ll" import address, shuffle %}

{# name = `size` of them at `at`, as i32. Reads up to four bytes past the last. #}
{% macro load_int24(name, size, at) %}
  {% set count = [size, 4] | min %}
  {% set picks = [] %}
  {# Four at a time, so that no shuffle crosses 128 bits. The low byte of each is dropped below. #}
  {% for part in range(size // count) %}
    {% set t = "%s.%d" % (name, part) %}
  {{ address(t ~ ".at", at, part, 12) }}
  %{{ t }} = load <{{ 4 * count }} x i8>, ptr %{{ t }}.at, align 1
  %{{ t }}.joined = call <{{ 4 * size }} x i8> @llvm.vector.insert(
      <{{ 4 * size }} x i8> {{ "%%%s.%d.joined" % (name, part - 1) if part else "poison" }},
      <{{ 4 * count }} x i8> %{{ t }}, i64 {{ 16 * part }})
    {% for first in range(16 * part, 16 * part + 3 * count, 3) %}
      {% do picks.extend([first, first, first + 1, first + 2]) %}
    {% endfor %}
  {% endfor %}
  {{ shuffle(name ~ ".spread", 4 * size, "i8", "%%%s.%d.joined" % (name, size // count - 1), "poison", picks) }}
  %{{ name }}.raised = bitcast <{{ 4 * size }} x i8> %{{ name }}.spread to <{{ size }} x i32>
  %{{ name }} = ashr <{{ size }} x i32> %{{ name }}.raised, splat (i32 8)
{% endmacro %}

{# name = a vector of them, as doubles. Putting the bytes under the exponent of 2^52 and subtracting
   is quicker than converting. Reads up to four bytes past the last. #}
{% macro widen_int24(name, at) %}
  {% set picks = [] %}
  {% for first in (0, 3, 6, 9) %}
    {% do picks.extend([first, first + 1, first + 2] + [16] * 5) %}
  {% endfor %}
  {% for part in range(width // 4) %}
    {% set t = "%s.%d" % (name, part) %}
  {{ address(t ~ ".at", at, part, 12) }}
  %{{ t }} = load <16 x i8>, ptr %{{ t }}.at, align 1
  {{ shuffle(t ~ ".spread", 16, "i8", "%" ~ t, "zeroinitializer", picks) }}
  %{{ t }}.longs = bitcast <32 x i8> %{{ t }}.spread to <4 x i64>
  %{{ t }}.joined = call <{{ width }} x i64> @llvm.vector.insert(
      <{{ width }} x i64> {{ "%%%s.%d.joined" % (name, part - 1) if part else "poison" }},
      <4 x i64> %{{ t }}.longs, i64 {{ 4 * part }})
  {% endfor %}
  ; Flipping the sign bit adds 2^23.
  %{{ name }}.bits = xor <{{ width }} x i64> %{{ name }}.{{ width // 4 - 1 }}.joined, splat (i64 u0x4330000000800000)
  %{{ name }}.lifted = bitcast <{{ width }} x i64> %{{ name }}.bits to {{ doubles }}
  %{{ name }} = fsub {{ doubles }} %{{ name }}.lifted, splat (double {{ 2**52 + 2**23 }}.0)
{% endmacro %}

{# Writes the low three bytes of each of the `size` i32 in x to `at`, and nothing more. #}
{% macro store_int24(name, size, x, at) %}
  %{{ name }}.bytes = bitcast <{{ size }} x i32> {{ x }} to <{{ 4 * size }} x i8>
  {% set picks = [] %}
  {% for byte in range(4 * size) if byte % 4 < 3 %}{% do picks.append(byte) %}{% endfor %}
  {{ shuffle(name, 4 * size, "i8", "%" ~ name ~ ".bytes", "poison", picks) }}
  store <{{ 3 * size }} x i8> %{{ name }}, ptr {{ at }}, align 1
{% endmacro %}
