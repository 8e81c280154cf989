{# A fold is named for its op and its type. Its state starts from 0, and is an integer, so no order can change it.
   `of` takes a quad's terms, or zeros in their place, and `value` gives what the formula sees. #}
{% for name, state, join, enter, leave in
    ("maximum_float32", "u32", "max(x, y)", "ranked(x)", "unranked(vec4u(x))"),
    ("maximum_int32", "u32", "max(x, y)", "x ^ SIGN", "vec4u(x) ^ SIGN"),
    ("add_int32", "u32", "x + y", "x", "vec4u(x)"),
    ("add_int64", "vec2u", "x + y + vec2u(0u, u32(x.x + y.x < x.x))", "x", "Long(vec4u(x.x), vec4u(x.y))")
    if name in kinds %}
fn {{ name }}_join(x: {{ state }}, y: {{ state }}) -> {{ state }} { return {{ join }}; }
fn {{ name }}_value(x: {{ state }}) -> {{ "Long" if state == "vec2u" else "vec4u" }} { return {{ leave }}; }
fn {{ name }}_of(x: vec4u, count: u32) -> {{ state }} {
  {% if config.whole %}
    let y = {{ enter }};
  {% else %}
    let y = select(vec4u(), {{ enter }}, vec4u(0u, 1u, 2u, 3u) < vec4u(count));
  {% endif %}
    let folded = select(0u, {{ "max(max(y.x, y.y), max(y.z, y.w))" if "max" in name else "y.x + y.y + y.z + y.w" }}, count > 0u);
    return {{ "vec2u(folded, signs(vec4u(folded)).x)" if state == "vec2u" else "folded" }};
}

{% endfor %}
