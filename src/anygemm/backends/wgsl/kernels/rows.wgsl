{% import "include/access.wgsl" as access with context %}
{% set places, roles, walked = program.places, config.roles, config.roles | unique | list %}
{% set folds, kinds = program.passes | sum(attribute="folds", start=[]), [] %}
{% for x in folds %}{% do kinds.append(x.detail ~ "_" ~ x.type) %}{% endfor %}
{% set TEAM, SLOTS = config.team, config.threads // config.team %}
// A formula. A workgroup has {{ SLOTS }} teams of {{ TEAM }} threads, and a team takes one row{{ ", beside the next in memory" if config.across else "" }}.
// A quad is four neighbours along the row's fastest axis. A thread asks for {{ config.batch }} before it uses any.
{% if config.held %}
// Those are its whole share, so they stay in registers from the first pass to the last.
{% endif %}
{% if config.split %}
// Workgroups share a row, so each pass is a launch, which leaves the folds of its parts in `guard`.
{% endif %}
// If nothing is folded, all elements make one row. Folds are exact, so none of this changes a bit.
// Axes count from the fastest along a row. x_col and x_1 and on are their strides in x, and `length` is in quads.
{% include "include/launch.wgsl" %}
{% include "include/primitives.wgsl" %}

{% include "include/folds.wgsl" %}
{% if operands.values() | selectattr("dtype", "eq", "float16") | list %}
{{ access.widen_float16() }}
{% endif %}
{% for role, x in operands.items() %}
{{ access.writer(x) if role == "out" else access.reader(role, x) }}
{% endfor %}
// Where a row or a quad starts in each place. A thread past the end reads the last quad again, so
// that no load needs a branch, and none of its elements `counts`.
struct Spot {
{% for role in walked %}
    {{ role }}: u32,
{% endfor %}
    size: u32,
    counts: u32,
}

{% macro take_apart(axes) %}
{% for axis in axes %}
  {% if loop.last %}
    let at{{ axis }} = rest;
  {% else %}
    let at{{ axis }} = rest % p.size{{ axis }};
    rest /= p.size{{ axis }};
  {% endif %}
  {% for role in walked %}
    spot.{{ role }} += at{{ axis }} * p.{{ role }}_{{ axis }};
  {% endfor %}
{% endfor %}
{% endmacro %}
fn locate_row(number: u32) -> Spot {
    var spot = Spot({% for role in walked %}p.{{ role }}_offset, {% endfor %}1u, u32(number < p.rows));
    var rest = min(number, p.rows - 1u);
{{ take_apart(range(config.inner, config.inner + config.outer)) }}
    return spot;
}

fn locate(start: Spot, quad: u32) -> Spot {
    var spot = start;
    var rest = min(quad, p.length - 1u);
{% if config.inner > 1 %}
    let quads = (p.width + 3u) / 4u;
    let at0 = rest % quads * 4u;
    rest /= quads;
{% else %}
    let at0 = rest * 4u;
{% endif %}
{% for role in walked %}
    spot.{{ role }} += at0{{ "" if role in operands and operands[role].vector else " * p.%s_col" % role }};
{% endfor %}
{{ take_apart(range(1, config.inner)) }}
    spot.size = {{ "4u" if config.whole else "min(p.width - at0, 4u)" }};
    spot.counts *= select(0u, spot.size, quad < p.length);
    return spot;
}

{% macro type(x) %}{{ {"int64": "Long", "bool": "vec4<bool>"}.get(x.type, "vec4u") }}{% endmacro %}
{% macro state(x) %}{{ "vec2u" if x.type == "int64" else "u32" }}{% endmacro %}
{% macro name(x, is_compared=false) %}
{% if x.op != "constant" %}v{{ x.number }}
{%- elif x.type == "bool" %}vec4<bool>({{ "true" if x.detail else "false" }})
{%- elif x.type == "int64" %}Long(vec4u({{ "0x%xu" % (x.detail % 2**32) }}), vec4u({{ "0x%xu" % (x.detail // 2**32) }}))
{#- A compiler may lose a NaN: by taking 0 times it for 0, or a choice by comparison for a minimum. #}
{%- else %}{{ "unseen" if x.type == "float32" and (x.detail == 0 or is_compared) else "vec4u" }}({{ "0x%xu" % x.detail }}){% endif %}
{% endmacro %}
{% macro loaded(at, spot) %}
{% set role = roles[at] %}
{% if role in operands %}{{ role }}_quad({{ spot }}.{{ role }}, {{ spot }}.size)
{%- else %}{{ spot }}.{{ role }} + vec4u(0u, 1u, 2u, 3u) * p.{{ role }}_col{% endif %}
{% endmacro %}
{% macro expression(x) %}
{% set given = [] %}
{% for y in x.operands %}{% do given.append(name(y, x.op == "less" and x.detail == "plain")) %}{% endfor %}
{% if x.op in ("load", "scalar") %}
  {%- set bits = "vec4u(p.number%d)" % x.detail if x.op == "scalar" else "x%d" % x.detail if x.varies else loaded(x.detail, "start") %}
  {{- "int64_of_int32(%s)" % bits if x.type == "int64" else bits }}
{%- elif x.op == "view" %}{{ given[0] }}
{%- elif x.op == "choose" %}select({{ given | reverse | join(", ") }})
{%- elif x.op == "convert" %}{{ x.type }}_of_{{ x.operands[0].type }}({{ given[0] }})
{%- elif x.detail == "plain" and x.operands[0].type == "float32" and x.op in ("add", "sub", "mul", "magnitude", "less") %}plain_{{ x.op }}({{ given | join(", ") }})
{%- else %}{{ x.op }}_{{ x.operands[0].type }}({{ given | join(", ") }}){% endif %}
{% endmacro %}
{% macro write(spot) %}
{% set x = places[-1].stored %}
if {{ spot }}.counts > 0u {
    store({{ spot }}.out, {{ name(x) ~ ".low" if x.type == "int64" else "settle_float32(%s)" % name(x) if places[-1].dtype == "float32" else name(x) }}, {{ spot }}.counts);
}
{%- endmacro %}
{% for pass in program.passes %}
  {% for x in pass.before + pass.folds if x.op != "constant" %}
var<private> {{ name(x) }}: {{ type(x) }};
  {% endfor %}
{% endfor %}
{% for x in folds %}
var<private> fold{{ x.number }}: {{ state(x) }};
  {% if TEAM > 1 %}
var<workgroup> board{{ x.number }}: array<{{ state(x) }}, THREADS>;
  {% endif %}
{% endfor %}
{% set told = program.shared if TEAM > 1 else [] %}
{% for x in told %}
var<workgroup> told{{ x.number }}: array<{{ state(x) }}, {{ SLOTS }}>;
{% endfor %}
{% if config.split %}
@group(0) @binding({{ bindings.guard }}) var<storage, read_write> guard: array<vec2u>;
{% endif %}

{% set reads = [] %}
{% for pass in program.passes %}
  {% do reads.append(pass.body | selectattr("op", "eq", "load") | map(attribute="detail") | list) %}
  {% if pass.folds or program.writes_elements %}
fn pass{{ loop.index0 }}(spot: Spot{% for at in reads[-1] %}, x{{ at }}: vec4u{% endfor %}) {
    {% for x in pass.body %}
    let {{ name(x) }} = {{ expression(x) }};
    {% endfor %}
    {% for x in pass.folds %}
      {% set kind = kinds[folds.index(x)] %}
    fold{{ x.number }} = {{ kind }}_join(fold{{ x.number }}, {{ kind }}_of({{ name(x.operands[0]) }}, spot.counts));
    {% else %}
    {{ write("spot") | indent }}
    {% endfor %}
}

  {% endif %}
{% endfor %}
{# One pass over a thread's share of the row. What it holds is loaded for the first pass that needs it. #}
{% macro batch(number) %}
{% for b in range(config.batch) %}
  {% if number == 0 or not config.held %}
let spot{{ b }} = locate(start, first + {{ b * TEAM }}u);
  {% endif %}
  {% for at in reads[number] if not config.held or at not in reads[:number] | sum(start=[]) %}
let x{{ at }}_{{ b }} = {{ loaded(at, "spot%d" % b) }};
  {% endfor %}
{% endfor %}
{% for b in range(config.batch) %}
pass{{ number }}(spot{{ b }}{% for at in reads[number] %}, x{{ at }}_{{ b }}{% endfor %});
{% endfor %}
{% endmacro %}
{% macro sweep(number) %}
{% if config.held %}
{{ batch(number) | trim }}
{%- else %}
for (var first = part * {{ config.batch * TEAM }}u + lane; first < p.length; first += p.parts * {{ config.batch * TEAM }}u) {
    {{ batch(number) | trim | indent }}
}
{%- endif %}
{% endmacro %}
{# A thread adds to its folds those of the next of its team, `gap` apart, to make `count` in all. #}
{% macro gather(pass, count, gap) %}
{% for x in pass.folds %}
  {% for at in range(1, count) %}
fold{{ x.number }} = {{ kinds[folds.index(x)] }}_join(fold{{ x.number }}, board{{ x.number }}[thread + {{ at * gap * (SLOTS if config.across else 1) }}u]);
  {% endfor %}
{% endfor %}
{% endmacro %}
{% macro steps(each) %}
{% for x in each if x.op != "constant" %}
{{ name(x) }} = {{ expression(x) }};
{% endfor %}
{% endmacro %}
{% macro post(pass) %}{% for x in pass.folds %}board{{ x.number }}[thread] = fold{{ x.number }};{{ "" if loop.last else "\n" }}{% endfor %}{% endmacro %}
{% macro partial(x, part) %}guard[({{ folds.index(x) }}u * p.rows + number) * p.parts + {{ part }}]{% endmacro %}
{# A row is no tile, so there is none to locate. #}
{% with operands = none %}{% include "include/entry.wgsl" %}{% endwith %}
    let slot = thread {{ "%% %du" % SLOTS if config.across else "/ %du" % TEAM }};
    let lane = thread {{ "/ %du" % SLOTS if config.across else "%% %du" % TEAM }};
{% if config.split %}
    let groups = (p.rows + {{ SLOTS - 1 }}u) / {{ SLOTS }}u;
    let part = index / groups;
    let number = index % groups * {{ SLOTS }}u + slot;
{% else %}
    let part = {{ "0u" if folds else "index" }};
    let number = {{ "index * %du + slot" % SLOTS if folds else "0u" }};
{% endif %}
    let start = locate_row(number);
{% if config.held %}
    let first = part * {{ config.batch * TEAM }}u + lane;
{% endif %}
{% for pass in program.passes %}

  {% if loop.first %}
    {{ steps(pass.before) | trim | indent }}
  {% endif %}
  {% if pass.folds and config.split %}
    if p.stage == {{ loop.index0 }}u {
        {{ sweep(loop.index0) | indent(8) }}
    } else if number < p.rows {
        for (var other = lane; other < p.parts; other += {{ TEAM }}u) {
    {% for x in pass.folds %}
            fold{{ x.number }} = {{ kinds[folds.index(x)] }}_join(fold{{ x.number }}, {{ partial(x, "other") }}{{ "" if x.type == "int64" else ".x" }});
    {% endfor %}
        }
    }
  {% elif pass.folds or program.writes_elements %}
    {{ sweep(loop.index0) | indent }}
  {% endif %}
  {% if pass.folds %}
    {% set few = TEAM if TEAM <= 8 else 8 if TEAM <= 128 else 16 %}
    {% set news = told | selectattr("depth", "eq", loop.index) | list %}
    {% if TEAM > 1 %}
    {{ post(pass) | indent }}
    workgroupBarrier();
    {% endif %}
    {% if TEAM > few %}
    if lane < {{ few }}u {
        {{ gather(pass, TEAM // few, few) | trim | indent(8) }}
        {{ post(pass) | indent(8) }}
    }
    workgroupBarrier();
    {% endif %}
    // One thread ends the folds, takes the steps that the row has once, and tells its team.
    if lane == 0u {
        {{ gather(pass, few, 1) | trim | indent(8) }}
    {% for x in pass.folds %}
      {% if config.split %}
        if p.stage == {{ x.depth - 1 }}u && number < p.rows { {{ partial(x, "part") }} = vec2u(fold{{ x.number }}); }
      {% endif %}
        {{ name(x) }} = {{ kinds[folds.index(x)] }}_value(fold{{ x.number }});
    {% endfor %}
        {{ steps(loop.nextitem.before) | trim | indent(8) }}
    {% for x in news %}
        told{{ x.number }}[slot] = {{ ("vec2u(%s.low.x, %s.high.x)" % (name(x), name(x))) if x.type == "int64" else "u32(%s.x)" % name(x) }};
    {% endfor %}
    }
    {% if config.split %}
    if p.stage == {{ loop.index0 }}u {
        return;
    }
    {% endif %}
    {% if news %}
    workgroupBarrier();
    {% endif %}
    {% for x in news %}
    {{ name(x) }} = {{ {"int64": "Long(vec4u(#.x), vec4u(#.y))", "bool": "vec4<bool>(# != 0u)"}.get(x.type, "vec4u(#)") | replace("#", "told%d[slot]" % x.number) }};
    {% endfor %}
  {% endif %}
{% endfor %}
{% if not program.writes_elements %}
    if lane == 0u {
        {{ write("start") | indent(8) }}
    }
{% endif %}
}
