{% set reads_lists = True %}
// Joins sorted lists in pairs, where they are too long for workgroup memory.
//
// A row holds n entries in lists of `each`, and gets `total` in lists of k. The last list of either
// may be short, and one with no partner is copied. A thread finds one entry, by a binary search for
// how many of those before it come from the left list.
{% include "include/entries.wgsl" %}

fn fetch(at: u32) -> vec2u {
    return entry_of(scores[at], places[at]);
}

{% include "include/entry.wgsl" %}
    let row = index / p.total;
    let at = index % p.total;
    let rank = at % p.k;
    let begin = at / p.k * 2u * p.each;
    let lefts = min(p.each, p.n - begin);
    let rights = min(p.each, p.n - begin - lefts);
    let left = p.start + row * p.row + begin;
    let right = left + lefts;

    var low = max(rank, rights) - rights;
    var high = min(rank, lefts);
    while low < high {
        let middle = (low + high) / 2u;
        if beats(fetch(right + rank - middle - 1u), fetch(left + middle)) {
            high = middle;
        } else {
            low = middle + 1u;
        }
    }
    var x = vec2u();
    var y = vec2u();
    if low < lefts {
        x = fetch(left + low);
    }
    if rank - low < rights {
        y = fetch(right + rank - low);
    }
    put(p.out_start + row * p.out_row + at, select(x, y, beats(y, x)));
}
