// Row i of out becomes row a[i] of c, if that is one of its k rows. A thread moves four elements.
{% include "include/prelude.cuh" %}

KERNEL(1) take(const __grid_constant__ Parameters p) {
    if (thread_index() >= p.tiles) return;
    const Task task = locate(p, thread_index());
    const int row = __float_as_int(*task.a.at(task.row, 0)), count = before(p.n, task.col);
    if (row < 0 || row >= p.k) return;
    task.out.store(task.out.at(task.row, task.col), task.c.load(task.c.at(row, task.col), count), count);
}
