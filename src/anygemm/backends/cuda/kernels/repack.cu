// Packs c for direct.cu, as {{ "[M/64, K/4, 64, 4]" if operands.out.form == "a_panels" else "[K/4, N/32, 4, 32]" }}. A thread moves four elements of a row.
//
// m x n is the size with its padding of zeros. c has `k` rows and `part` columns.
{% include "parts/prelude.cuh" %}

KERNEL(1) repack(const __grid_constant__ Parameters p) {
    if (thread_index() >= p.tiles) return;
    const Task task = locate(p, thread_index());
    Quad values = {};
    if (task.row < p.k && task.col < p.part) {
        values = task.c.load_padded(task.c.at(task.row, task.col), before(p.part, task.col));
    }
    task.out.store(task.out.at(task.row, task.col), values);
}
