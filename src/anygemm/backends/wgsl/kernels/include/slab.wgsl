{# The tiled kernel's loader: moves one operand's slab from memory, through registers, to
   workgroup memory, where it lies as [k][line / 4] with four lines to a vector. A line is a row
   of a or a column of b.

   A thread moves `items` of four values. Where they are neighbouring lines, it stores a whole
   vector. Where they are neighbouring values of k, it scatters them over four. #}

{% macro at(side, line, k) -%}
{{ "a_at(%s, %s)" % (line, k) if side.name == "a" else "b_at(%s, %s)" % (k, line) }}
{%- endmacro %}

{# Calls its body with the name and the first thread index of each of a thread's items. #}
{% macro items(side) %}
  {% for first in range(0, side.lines * config.bk // 4, config.threads) %}
{{ caller(side.name ~ loop.index0, first) }}
  {%- endfor %}
{% endmacro %}

{% macro declare(side) %}
const {{ side.name | upper }}_PITCH = {{ side.lines // 4 + 1 }}u;
const {{ side.name | upper }}_START = {{ "0u" if side.name == "a" else "%du * A_PITCH" % (2 * config.bk) }};
{% endmacro %}

{# Finds each item's place, and fetches the first slab, of which only `head` values of k count. #}
{% macro start(side) %}
  {% set name, vector, bk = side.name, side.access.vector, config.bk %}
  {% set scatters = side.along_k and vector %}
    var {{ name }}_shift = {{ at(side, "0u", "head - %du" % bk) }};
  {% call(item, first) items(side) %}
    let {{ item }} = (thread + {{ first }}u) % {{ side.lines * bk // 4 }}u;
    {% if scatters %}
    let {{ item }}_k = {{ item }} % {{ bk // 4 }}u * 4u;
    let {{ item }}_line = {{ item }} / {{ bk // 4 }}u;
    {% elif side.along_k %}
    let {{ item }}_k = {{ item }} % {{ bk }}u;
    let {{ item }}_line = {{ item }} / {{ bk }}u * 4u;
    {% else %}
    let {{ item }}_k = {{ item }} / {{ side.lines // 4 }}u;
    let {{ item }}_line = {{ item }} % {{ side.lines // 4 }}u * 4u;
    {% endif %}
    let {{ item }}_from = task.k + select(0u, {{ item }}_k, {{ item }}_k < length);
    {% for j in range(1 if vector else 4) %}
      {% set last = "(%s - 1u) & ~3u" % side.end if vector and not scatters else side.end ~ " - 1u" %}
    let {{ item }}_at{{ j }} = task.{{ name }} + {{ at(side, "min(%s + %s_line + %du, %s)" % (side.first, item, j, last), item ~ "_from") }};
    var {{ item }}_raw{{ j }} = {{ name }}_load({{ item }}_at{{ j }}) * u32({{ item }}_k < head);
    {% endfor %}
  {% endcall %}
{% endmacro %}

{% macro fetch(side) %}
  {% set next = "%s_shift + %s" % (side.name, at(side, "0u", "%du" % config.bk)) %}
            {{ side.name }}_shift = {{ next if config.branch else "select(0u, %s, more)" % next }};
  {% call(item, first) items(side) %}
    {% for j in range(1 if side.access.vector else 4) %}
            {{ item }}_raw{{ j }} = {{ side.name }}_load({{ item }}_at{{ j }} + {{ side.name }}_shift);
    {% endfor %}
  {% endcall %}
{% endmacro %}

{% macro stash(side) %}
  {% set name, pitch = side.name, side.name | upper ~ "_PITCH" %}
  {% call(item, first) items(side) %}
    {% set spare = side.lines * config.bk // 4 - first %}
            {{ "if thread < %du " % spare if spare < config.threads }}{
                let at = {{ name | upper }}_START + (half + {{ item }}_k) * {{ pitch }} + {{ item }}_line / 4u;
    {% if side.access.vector %}
                let values = {{ name }}_take({{ name }}_widen({{ item }}_raw0));
    {% else %}
                let values = {{ name }}_take(vec4u({% for j in range(4) %}{{ name }}_widen({{ item }}_raw{{ j }}){{ ", " if not loop.last }}{% endfor %}));
    {% endif %}
    {% if side.along_k and side.access.vector %}
      {% for j in range(4) %}
                held[at + {{ j }}u * {{ pitch }}][{{ item }}_line % 4u] = values[{{ j }}];
      {% endfor %}
    {% else %}
                held[at] = values;
    {% endif %}
            }
  {% endcall %}
{% endmacro %}
