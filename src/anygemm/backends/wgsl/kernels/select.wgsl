{% set reads_lists, marked = config.source == "lists", config.source == "marks" %}
// The best k of a segment of a row, as a sorted list.
//
// Each row of n scores is cut into `lists` segments, one a workgroup. Entries that beat the bar are
// gathered in workgroup memory. When that is full it is sorted, the best k stay, and the last of
// them is the new bar. So nearly all of a long segment is only read and compared.
//
// If it `resumes`, it starts from the list that it is to write. k must be at most ROOM / 2, unless
// a whole segment fits.
{% if marked %}
// An item is a word of marks, with a bit for each of 32 scores. It is cleared as it is taken. Rows
// and segments start on whole words.
{% endif %}
{% include "include/entries.wgsl" %}
{% if marked or config.sieves %}
@group(0) @binding({{ bindings.marks }}) var<storage, read_write> marks: array<u32>;
{% endif %}
{% if config.sieves %}
@group(0) @binding({{ bindings.new_bars }}) var<storage, read_write> new_bars: array<u32>;
{% endif %}

const ROOM = {{ config.room }}u;
const ITEMS = {{ items }}u;
const SPAN = {{ 32 if marked else 1 }}u;
var<workgroup> held: array<vec2u, ROOM>;
// It counts those that found no room too.
var<workgroup> count: atomic<u32>;
var<workgroup> agreed: u32;
{% if not marked %}
var<workgroup> peaks: array<atomic<u32>, THREADS>;
{% endif %}
{% if dtype == "float16" %}

  {% with arithmetic = "integer" %}
    {% from "include/access.wgsl" import widen_float16 with context %}
{{ widen_float16() }}
  {%- endwith %}
{% endif %}

fn fetch(start: u32, column: u32) -> vec2u {
    let at = start + column * p.col;
{% if dtype == "float16" %}
    let bits = widen_float16(scores[at / 2u] >> (at % 2u * 16u)).x;
{% elif dtype == "bfloat16" %}
    let bits = scores[at / 2u] >> (at % 2u * 16u) << 16u;
{% else %}
    let bits = scores[at];
{% endif %}
    return entry_of(bits, {{ "places[at]" if reads_lists else "p.first + column" }});
}

// Whether an entry is done with, which it is not if it needs room and there is none.
fn offer(entry: vec2u, bar: vec2u) -> bool {
    if beats(entry, bar) {
        let slot = atomicAdd(&count, 1u);
        if slot >= ROOM {
            return false;
        }
        held[slot] = entry;
    }
    return true;
}

fn take(start: u32, item: u32, bar: vec2u) -> bool {
{% if marked %}
    var left = marks[start / 32u + item];
    for (; left != 0u; left &= left - 1u) {
        if !offer(fetch(start, item * 32u + firstTrailingBit(left)), bar) {
            break;
        }
    }
    marks[start / 32u + item] = left;
    return left == 0u;
{% else %}
    return offer(fetch(start, item), bar);
{% endif %}
}

{% if not marked %}
// A first bar with no sort. Each of k groups of threads has an entry as good as the least of their peaks.
fn first_bar(peak: u32, thread: u32) -> vec2u {
    atomicMax(&peaks[thread * p.k / THREADS], peak);
    workgroupBarrier();
    var least = 0xffffffffu;
    for (var each = 0u; each < p.k; each++) {
        least = min(least, atomicLoad(&peaks[each]));
    }
    return vec2u(least, 0u);
}

{% endif %}
// A bitonic sort of the first n, after which it fills up to k with empty places.
fn sort_held(n: u32, thread: u32) {
    let size = 2u << firstLeadingBit(max(n, 2u) - 1u);
    for (var at = n + thread; at < max(size, p.k); at += THREADS) {
        held[at] = vec2u();
    }
    workgroupBarrier();
    for (var run = 2u; run <= size; run *= 2u) {
        for (var gap = run / 2u; gap > 0u; gap /= 2u) {
            for (var pair = thread; pair < size / 2u; pair += THREADS) {
                let at = 2u * pair - (pair & (gap - 1u));
                let x = held[at];
                let y = held[at + gap];
                if beats(y, x) == ((at & run) == 0u) {
                    held[at] = y;
                    held[at + gap] = x;
                }
            }
            workgroupBarrier();
        }
    }
}

{% include "include/entry.wgsl" %}
    let row = index / p.lists;
    let start = p.start + row * p.row;
    let to = p.out_start + row * p.out_row + index % p.lists * p.k;
    let begin = index % p.lists * p.segment / SPAN;
    let end = min(begin + p.segment / SPAN, (p.n + SPAN - 1u) / SPAN);
    let trips = (end - begin + ITEMS * THREADS - 1u) / (ITEMS * THREADS);

    let kept = p.resumes * p.k;
    for (var at = thread; at < kept; at += THREADS) {
        held[at] = entry_of(best_scores[to + at], best_places[to + at]);
    }
    if thread == 0u {
        atomicStore(&count, kept);
    }
{% if not marked %}
    atomicStore(&peaks[thread], 0u);
{% endif %}
    workgroupBarrier();
    var bar = select(vec2u(), held[p.k - 1u], kept > 0u);

    for (var trip = 0u; trip < trips; trip++) {
        // From both ends in turn, so that sorted scores soon raise the bar.
        let first = begin + select(trip / 2u, trips - 1u - trip / 2u, trip % 2u == 1u) * ITEMS * THREADS + thread;
        // A bit for each of the thread's items that is worth taking. No load waits for another. Past
        // the end they repeat its first item, or some other if it has none.
        let inside = min((max(end, first) - first + THREADS - 1u) / THREADS, ITEMS);
        let own = min(first, end - 1u);
        var pending = 0u;
{% for at in range(items) %}
  {% set item = "select(own, first + %du * THREADS, %du < inside)" % (at, at) %}
        let x{{ at }} = {{ "marks[start / 32u + %s]" % item if marked else "fetch(start, %s)" % item }};
{% endfor %}
{% if not marked %}
        if trip == 0u && kept == 0u && p.k <= THREADS {
            var peak = 0u;
           {% for at in range(items) %} peak = max(peak, x{{ at }}.x);{% endfor +%}
            bar = first_bar(select(0u, peak, inside > 0u), thread);
        }
{% endif %}
{% for at in range(items) %}
        pending |= u32({{ "x%d != 0u" % at if marked else "beats(x%d, bar)" % at }}) << {{ at }}u;
{% endfor %}
        pending &= (1u << inside) - 1u;
        loop {
            for (; pending != 0u; pending &= pending - 1u) {
                if !take(start, first + firstTrailingBit(pending) * THREADS, bar) {
                    break;
                }
            }
            workgroupBarrier();
            if thread == 0u {
                agreed = atomicLoad(&count);
            }
            let offered = workgroupUniformLoad(&agreed);
            // A list that nothing has joined is in order already.
            if offered > ROOM || (trip == trips - 1u && (offered != kept || kept == 0u)) {
                sort_held(min(offered, ROOM), thread);
            }
            if offered <= ROOM {
                break;
            }
            bar = held[p.k - 1u];
            if thread == 0u {
                atomicStore(&count, p.k);
            }
            workgroupBarrier();
        }
    }

    for (var at = thread; at < p.k; at += THREADS) {
        put(to + at, held[at]);
    }
{% if config.sieves %}
    // A sieve lets through what is at least the float after the last score, once signs are turned
    // so that more is better. After NaN that is -Inf.
    if thread == 0u {
        let key = clamp(held[p.k - 1u].x + 1u, 0x007fffffu, 0xff800000u);
        new_bars[row] = select(~key, key ^ SIGN, key >= SIGN);
    }
    for (var at = thread; at < p.stale; at += THREADS) {
        marks[row * p.stale + at] = 0u;
    }
{% endif %}
}
