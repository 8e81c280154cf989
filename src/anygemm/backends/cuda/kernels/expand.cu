// Writes the values of the quantised c to out, rounded to out's type.
//
// A thread takes one block in four columns, and of each step there one quarter. The rows of out
// must have room for whole fours.
{% include "include/prelude.cuh" %}

KERNEL(1) expand(const __grid_constant__ Parameters p) {
    if (thread_index() >= p.tiles) return;
    const Task task = locate(p, thread_index());
    const int quarter = task.row / TILE_M % 4;
    const i64 first = task.row / DEPTH * DEPTH;
    Quarter<4> blocks;
    blocks.fetch(task.c.at(first, task.col), quarter);
    UNROLL for (int step = 0; step < DEPTH / 16; ++step) {
        UNROLL for (int byte = 0; byte < 4; ++byte) {
            Quad values;
            UNROLL for (int j = 0; j < 4; ++j) values[j] = blocks.value(j, step, byte);
            task.out.store(task.out.at(first + 16 * step + k_of(quarter, byte), task.col), values);
        }
    }
}
