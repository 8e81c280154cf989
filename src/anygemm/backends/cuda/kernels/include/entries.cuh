{# What the kernels that keep lists share. #}
{% with real = "float64" if dtype == "float64" else "float32" %}
  {% include "include/types.cuh" %}
{% endwith %}

using int32 = int;
using Value = {{ listed }};
using Key = {{ "u64" if dtype == "float64" else "u32" }};

struct Parameters {
{% for field in config.signature %}
    {{ field.type ~ "*" if field.pointer else "i64" }} {{ field.name }};
{% endfor %}
};

constexpr int THREADS = {{ config.threads }};
constexpr Key SIGN = Key(1) << 8 * sizeof(Key) - 1;
constexpr u32 LAST = 0x7fffffff;

// Two words that rank as one number, the greater the better: a key for its value, then its index
// counted down from LAST, with a bit that tells -0 from 0. An empty place is all zeros.
struct alignas(2 * sizeof(Key)) Entry {
    Key key;
    u32 tag;

    INLINE bool beats(const Entry& other) const { return key > other.key || (key == other.key && tag > other.tag); }
};

INLINE Entry entry_of(const Parameters& p, Value value, u32 place) {
    const Key bits = reinterpret_cast<Key&>(value), flip = -Key(p.smallest);
{% if listed == "int32" %}
    return {place == LAST ? 0 : bits ^ SIGN ^ flip, (LAST - place) * 2};
{% else %}
    const Key ordered = (bits > SIGN ? ~bits : bits | SIGN) ^ flip;
    return {place == LAST ? 0 : value != value ? -Key(p.nan_first) : ordered, (LAST - place) * 2 + (bits == SIGN)};
{% endif %}
}

INLINE void put(const Parameters& p, i64 at, const Entry& entry) {
    const Key ordered = entry.key ^ -Key(p.smallest);
{% if listed == "int32" %}
    p.best_scores[at] = ordered ^ SIGN;
{% else %}
    Key bits = (ordered >= SIGN ? ordered ^ SIGN : ~ordered) | (entry.tag & 1) * SIGN;
    if ((bits | SIGN) == ~Key(0)) bits = {{ "0x7ff8000000000000" if dtype == "float64" else "0x7fc00000" }};
    p.best_scores[at] = reinterpret_cast<Value&>(bits);
{% endif %}
    p.best_places[at] = LAST - entry.tag / 2;
}
