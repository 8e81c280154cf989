// Writes the values of the quantised c to out, rounded to out's type.
//
// A thread takes one block in four columns, and of each step there one quarter. The rows of out
// must have room for whole fours.
{% include "include/prelude.wgsl" %}

{% if arithmetic != "fused" %}
{% include "include/softfloat.wgsl" %}

{% endif %}
{% include "include/entry.wgsl" %}
    let quarter = task.row / TILE_M % 4u;
    let first = task.row / DEPTH * DEPTH;
    let at = task.c + c_at(first, task.col);
    for (var part = 0u; part < DEPTH / 16u; part++) {
        let factors = factors_of(at, part);
        let codes = codes_of(at, part, quarter);
{% for byte in range(4) %}
        store(task.out + out_at(first + 16u * part + k_of(quarter, {{ byte }}u), task.col), values_of(codes, {{ byte }}u, factors), 4u);
{% endfor %}
    }
}
