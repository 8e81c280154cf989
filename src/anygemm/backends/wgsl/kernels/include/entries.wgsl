{# What the kernels that keep lists share. #}
{% include "include/launch.wgsl" %}
@group(0) @binding({{ bindings.scores }}) var<storage, read> scores: array<u32>;
{% if reads_lists %}
@group(0) @binding({{ bindings.places }}) var<storage, read> places: array<u32>;
{% endif %}
@group(0) @binding({{ bindings.best_scores }}) var<storage, read_write> best_scores: array<u32>;
@group(0) @binding({{ bindings.best_places }}) var<storage, read_write> best_places: array<u32>;

// An entry is two words that rank as one number, the greater the better: a key for its value, then
// its index counted down from LAST, with a bit that tells -0 from 0. An empty place is all zeros.
const SIGN = 0x80000000u;
const LAST = 0x7fffffffu;

fn entry_of(bits: u32, place: u32) -> vec2u {
    let flip = 0u - p.smallest;
{% if listed == "int32" %}
    return select(vec2u(bits ^ SIGN ^ flip, (LAST - place) * 2u), vec2u(), place == LAST);
{% else %}
    let ordered = select(bits | SIGN, ~bits, bits > SIGN) ^ flip;
    let key = select(ordered, 0u - p.nan_first, (bits & ~SIGN) > 0x7f800000u);
    return select(vec2u(key, (LAST - place) * 2u + u32(bits == SIGN)), vec2u(), place == LAST);
{% endif %}
}

fn bits_of(entry: vec2u) -> u32 {
    let ordered = entry.x ^ (0u - p.smallest);
{% if listed == "int32" %}
    return ordered ^ SIGN;
{% else %}
    let bits = select(~ordered, ordered ^ SIGN, ordered >= SIGN) | (entry.y << 31u);
    return select(bits, 0x7fc00000u, (bits & ~SIGN) > 0x7f800000u);
{% endif %}
}

fn beats(x: vec2u, y: vec2u) -> bool {
    return x.x > y.x || (x.x == y.x && x.y > y.y);
}

fn put(at: u32, entry: vec2u) {
    best_scores[at] = bits_of(entry);
    best_places[at] = LAST - entry.y / 2u;
}
