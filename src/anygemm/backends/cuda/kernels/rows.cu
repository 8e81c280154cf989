{% set places, V = program.places, teams.vector %}
// A formula. A block has {{ teams.slots }} teams of {{ teams.team }} threads, and a team takes {{ "%d neighbouring rows" % V if teams.across else "one row" }}.
// A thread moves vectors of {{ V }} elements{{ ", one from each row" if teams.across else "" }}, and asks for {{ teams.unroll }} before it uses any.
{% if teams.held %}
// Those are its whole share, so they stay in registers from the first pass to the last.
{% endif %}
{% if teams.split %}
// Blocks share a row, so each pass is a launch, which leaves the folds of its parts in `partials`.
{% endif %}
// If nothing is folded, all elements make one row. Folds are exact, so none of this changes a bit.
// Where a vector's elements are neighbours, the caller sees to it that they are aligned.
{% include "include/types.cuh" %}

{% include "include/primitives.cuh" %}

using Index = {{ "u64" if teams.wide else "u32" }};
constexpr int V = {{ V }}, TEAM = {{ teams.team }}, SLOTS = {{ teams.slots }}, BATCH = {{ teams.unroll }};
constexpr bool ACROSS = {{ teams.across | lower }};
// The rows of one team, and the distance between two of its threads.
constexpr int R = ACROSS ? V : 1, APART = ACROSS ? SLOTS : 1;
constexpr int PLACES = {{ places | length }};

// Along the axis that vectors lie on, the size is in vectors. Strides are in elements.
struct Axis {
    Index size, reciprocal, shift, strides[PLACES];
};
struct Parameters {
    // The address of each array, and then the scalars.
    u64 given[{{ teams.words }}];
    u64* partials;
    Index stage, parts, rows, length;
    // The fastest comes first.
    Axis outer[{{ teams.outer }}], inner[{{ teams.inner }}];
};

// An index taken apart along some axes. It is below 2^31 unless Index has 64 bits.
template <int N, int FIRST_STEP>
struct Spot {
    Index along[N];
    INLINE Spot() {}
    INLINE Spot(const Axis (&axes)[N], Index rest) {
        UNROLL for (int at = 0; at + 1 < N; at++) {
            const Axis& axis = axes[at];
            const Index above = {{ "rest / axis.size" if teams.wide else "__umulhi(2 * rest, axis.reciprocal) >> axis.shift" }};
            along[at] = rest - above * axis.size;
            rest = above;
        }
        along[N - 1] = rest;
        along[0] *= FIRST_STEP;
    }
    // FIRST is the stride of the fastest axis, or -1 if only the host knows it.
    template <int FIRST>
    INLINE Index offset(const Axis (&axes)[N], int place) const {
        Index sum = along[0] * (FIRST < 0 ? axes[0].strides[place] : Index(FIRST));
        UNROLL for (int at = 1; at < N; at++) sum += along[at] * axes[at].strides[place];
        return sum;
    }
};
using Row = Spot<{{ teams.outer }}, R>;
using Column = Spot<{{ teams.inner }}, V / R>;

// N elements that lie STEP apart, or `step` if that is -1.
template <class T, int N, int STEP>
struct Strip {
    static constexpr int EACH = STEP == 1 ? N : 1, MOVES = STEP < 0 ? N : 1;
    Elements<T, EACH> moved[MOVES];
    INLINE auto operator[](int at) const { return moved[at % MOVES][at % EACH]; }
    INLINE void load(u64 start, Index offset, Index step) {
        UNROLL for (int at = 0; at < MOVES; at++)
            moved[at] = *reinterpret_cast<const Elements<T, EACH>*>(address(start, offset + at * step));
    }
    template <class Value>
    INLINE void store(u64 start, Index offset, Index step, const Value (&x)[N]) {
        UNROLL for (int at = 0; at < MOVES; at++) {
            moved[at].set(reinterpret_cast<const Value (&)[EACH]>(x[at]));
            *reinterpret_cast<Elements<T, EACH>*>(address(start, offset + at * step)) = moved[at];
        }
    }
    static INLINE T* address(u64 start, Index offset) {
        return static_cast<T*>(__cvta_global_to_generic(start)) + offset;
    }
};
struct position;
template <int N, int STEP>
struct Strip<position, N, STEP> {
    Index first, gap;
    INLINE i64 operator[](int at) const { return first + at * (STEP < 0 ? gap : Index(STEP)); }
    INLINE void load(u64, Index offset, Index step) { first = offset, gap = step; }
};

{% if program.folds %}
// Gives each thread the fold of the values of those in its team and its warp.
template <class T, T fold(T, T), bool ADDS>
INLINE void fold_warp(T (&x)[R]) {
{% if capability >= 80 and not teams.across and teams.team >= 32 %}
    // One instruction folds 32-bit integers. A sum goes in pieces that cannot overflow.
    if constexpr (ADDS && T(0.5) == 0) {
        u64 sum = 0;
        UNROLL for (int at = 0; at < 8 * sizeof(T); at += 27)
            sum += u64(__reduce_add_sync(~0u, u32(u64(x[0]) >> at) & 0x7ffffff)) << at;
        x[0] = sum;
        return;
    } else if constexpr (!ADDS && sizeof(T) == 4 && T(0.5) != 0) {
        // These integers are in the order of their floats. A fold's NaN is positive, and so wins.
        const auto turn = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
        x[0] = view<T>(turn(__reduce_max_sync(~0u, turn(view<int>(x[0])))));
        return;
    }
{% endif %}
    UNROLL for (int r = 0; r < R; r++)
        UNROLL for (int gap = APART; gap < min(APART * TEAM, 32); gap *= 2)
            x[r] = fold(x[r], __shfl_xor_sync(~0u, x[r], gap));
}

// And then of the whole team. The threads of it that share a warp share the reading too.
template <class T, T fold(T, T), bool ADDS>
INLINE void fold_warps(T (&x)[R], T start, u32 slot, u32 lane) {
    constexpr int TOGETHER = APART < 32 ? 32 / APART : 1, WARPS = (TEAM - 1) / TOGETHER + 1;
    if constexpr (WARPS > 1) {
        extern __shared__ u64 shared[];
        auto& board = *reinterpret_cast<T (*)[WARPS][R][SLOTS]>(shared);
        __syncthreads();
        if (lane % TOGETHER == 0) UNROLL for (int r = 0; r < R; r++) board[lane / TOGETHER][r][slot] = x[r];
        __syncthreads();
        UNROLL for (int r = 0; r < R; r++) {
            x[r] = start;
            UNROLL for (int first = 0; first < WARPS; first += TOGETHER) {
                const int warp = first + lane % TOGETHER;
                if (warp < WARPS) x[r] = fold(x[r], board[warp][r][slot]);
            }
        }
        fold_warp<T, fold, ADDS>(x);
    }
}
{% endif %}

{% macro name(x) %}
{% if x.op == "constant" %}
  {%- if "float" in x.type %}view<{{ x.type }}>({{ "0x%x" % x.detail }}{{ "u" if x.type == "float32" else "ull" }})
  {%- else %}{{ x.type }}({{ "0x%x" % x.detail }}){% endif %}
{%- else %}v{{ x.number }}{{ "" if x.varies else "[e % R]" }}{% endif %}
{% endmacro %}
{% macro expression(x) %}
{% if x.op == "load" %}{{ x.type }}(x{{ x.detail }}{{ "[b]" if x.varies else "" }}[e])
{%- elif x.op == "scalar" %}reinterpret_cast<const {{ x.type }}&>(p.given[{{ teams.words - program.scalars | length + x.detail }}])
{%- else %}{{ "round_" ~ x.detail if x.op == "round" else x.op }}{{ "<%s>" % x.type if x.op in ("convert", "view") else "" }}(
  {%- for y in x.operands %}{{ name(y) }}{{ "" if loop.last else ", " }}{% endfor %})
{%- endif %}
{% endmacro %}
{# The type of a place's vector, and the arguments that find it in memory. #}
{% macro strip(at) %}
{% set dtype = {"bool": "uint8", "uint16": "u16"}.get(places[at].dtype, places[at].dtype) %}
Strip<{{ dtype }}, {{ "V" if places[at].varies else "R" }}, {{ teams.steps[at] }}>
{%- endmacro %}
{% macro found(at) %}
{{ 0 if places[at].dtype == "position" else "p.given[%d]" % (places[:at] | rejectattr("dtype", "eq", "position") | list | length) }}, row{{ at }}
{%- if places[at].varies %} + column[b].offset<{{ -1 if teams.across else teams.steps[at] }}>(p.inner, {{ at }}){% endif %}, p.{{ "outer" if teams.across else "inner" }}[0].strides[{{ at }}]
{%- endmacro %}
{# A thread past the end reads the last vector again, so that no load needs a branch. #}
{% macro load_batch(wanted, backwards) %}
Column column[BATCH];
{% for at in wanted %}
{{ strip(at) }} x{{ at }}[BATCH];
{% endfor %}
UNROLL for (int b = 0; b < BATCH; b++) {
    column[b] = Column(p.inner, {{ "p.length - 1 - " if backwards else "" }}min(first + b * TEAM, p.length - 1));
{% for at in wanted %}
    x{{ at }}[b].load({{ found(at) }});
{% endfor %}
}
{%- endmacro %}
{% macro use_batch(pass) %}
{% set results = [] %}
{% for place in places if place.stored and place.varies and not pass.folds %}{% do results.append(places.index(place)) %}{% endfor %}
UNROLL for (int b = 0; b < BATCH; b++) {
{% for x in pass.folds %}
    {{ x.operands[0].type }} part{{ x.number }}[R];
{% endfor %}
{% for at in results %}
    {{ places[at].stored.type }} y{{ at }}[V];
{% endfor %}
    UNROLL for (int e = 0; e < V; e++) {
{% for x in pass.body %}
        const {{ x.type }} {{ name(x) }} = {{ expression(x) }};
{% endfor %}
{% for x in pass.folds %}
        part{{ x.number }}[e % R] = e < R ? {{ name(x.operands[0]) }} : {{ x.detail }}(part{{ x.number }}[e % R], {{ name(x.operands[0]) }});
{% endfor %}
{% for at in results %}
        y{{ at }}[e] = {{ name(places[at].stored) }};
{% endfor %}
    }
    const bool counts = first + b * TEAM < p.length;
{% for x in pass.folds %}
    UNROLL for (int e = 0; e < R; e++)
        {{ name(x) }} = {{ x.detail }}({{ name(x) }}, counts ? {{ x.type }}(part{{ x.number }}[e]) : {{ name(x.operands[1]) }});
{% endfor %}
{% for at in results %}
    if (counts && is_row) {{ strip(at) }}().store({{ found(at) }}, y{{ at }});
{% endfor %}
}
{%- endmacro %}
{# Passes go to and fro, so that each starts with what the cache still has. #}
{% macro sweep(pass, backwards) %}
{% if teams.held %}
{{ use_batch(pass) }}
{% else %}
#pragma unroll 1
for (Index first = start; first < p.length; first += p.parts * (BATCH * TEAM)) {
    {{ load_batch(pass.body | selectattr("op", "eq", "load") | map(attribute="detail") | list, backwards) | indent }}
    {{ use_batch(pass) | indent }}
}
{% endif %}
{% endmacro %}
{% macro partial(x, part) %}
reinterpret_cast<{{ x.type }}&>(p.partials[((u64({{ folds.index(x) }}) * p.rows + number) * R + e) * p.parts + {{ part }}])
{%- endmacro %}
{% set folds = program.passes | sum(attribute="folds", start=[]) %}
extern "C" __global__ void __launch_bounds__(SLOTS * TEAM) rows(const Parameters p) {
    const u32 slot = ACROSS ? threadIdx.x % SLOTS : SLOTS == 1 ? 0 : threadIdx.x / TEAM;
    const u32 lane = ACROSS ? threadIdx.x / SLOTS : SLOTS == 1 ? threadIdx.x : threadIdx.x % TEAM;
{% if program.folds %}
    const Index part = {{ "blockIdx.y" if teams.split else 0 }}, number = Index(blockIdx.x) * SLOTS + slot;
    const bool is_row = number < p.rows;
    const Row row(p.outer, min(number, p.rows - 1));
{% else %}
    const Index part = blockIdx.x;
    const bool is_row = true;
    const Row row(p.outer, 0);
{% endif %}
    const Index start = part * (BATCH * TEAM) + lane;
{% for place in places %}
    const Index row{{ loop.index0 }} = row.offset<{{ teams.steps[loop.index0] if teams.across else -1 }}>(p.outer, {{ loop.index0 }});
{% endfor %}
{% if capability >= 90 %}
    // It may have been started while the kernel before it still runs, and so may the next.
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
{% endif %}
{% set held = [] %}
{% for place in places %}
  {% if not place.stored and place.varies %}
    {% do held.append(loop.index0) %}
  {% elif not place.stored %}
    {{ strip(loop.index0) }} x{{ loop.index0 }};
    x{{ loop.index0 }}.load({{ found(loop.index0) }});
  {% endif %}
{% endfor %}
{% if teams.held %}
    const Index first = start;
    {{ load_batch(held, false) | indent }}
{% endif %}
{% for pass in program.passes %}

  {% for x in pass.before + pass.folds if x.op != "constant" %}
    {{ x.type }} v{{ x.number }}[R];
  {% endfor %}
    UNROLL for (int e = 0; e < R; e++) {
  {% for x in pass.before + pass.folds if x.op != "constant" %}
        {{ name(x) }} = {{ name(x.operands[1]) if x.op == "fold" else expression(x) }};
  {% endfor %}
    }
  {% if pass.folds and teams.split %}
    if (p.stage == {{ loop.index0 }}) {
        {{ sweep(pass, loop.index0 % 2) | indent(8) }}
    } else if (is_row) {
        for (Index other = lane; other < p.parts; other += TEAM) UNROLL for (int e = 0; e < R; e++) {
    {% for x in pass.folds %}
            {{ name(x) }} = {{ x.detail }}({{ name(x) }}, {{ partial(x, "other") }});
    {% endfor %}
        }
    }
  {% elif pass.folds or program.writes_elements %}
    {{ sweep(pass, loop.index0 % 2) | indent }}
  {% endif %}
  {% for x in pass.folds %}
    fold_warp<{{ x.type }}, {{ x.detail }}, {{ (x.detail == "add") | lower }}>(v{{ x.number }});
  {% endfor %}
  {% for x in pass.folds %}
    fold_warps<{{ x.type }}, {{ x.detail }}, {{ (x.detail == "add") | lower }}>(v{{ x.number }}, {{ name(x.operands[1]) }}, slot, lane);
  {% endfor %}
  {% if pass.folds and teams.split %}
    if (p.stage == {{ loop.index0 }}) {
        if (is_row && lane == 0) UNROLL for (int e = 0; e < R; e++) {
    {% for x in pass.folds %}
            {{ partial(x, "part") }} = {{ name(x) }};
    {% endfor %}
        }
        return;
    }
  {% endif %}
{% endfor %}
{% for place in places %}
  {% if place.stored and not place.varies %}
    if (is_row && start == 0) {
        {{ place.stored.type }} y[R];
        UNROLL for (int e = 0; e < R; e++) y[e] = {{ name(place.stored) }};
        {{ strip(loop.index0) }}().store({{ found(loop.index0) }}, y);
    }
  {% endif %}
{% endfor %}
}
