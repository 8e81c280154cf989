// Row i of out becomes row a[i] of c, if that is one of its k rows. A thread moves four elements.
{% include "include/prelude.wgsl" %}

{% include "include/entry.wgsl" %}
    let row = a_load(task.a + a_at(task.row, 0u));
    if row < p.k {
        let count = min(p.n - task.col, 4u);
        store(task.out + out_at(task.row, task.col), c_quad(task.c + c_at(row, task.col), count), count);
    }
}
