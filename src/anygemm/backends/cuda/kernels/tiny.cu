// Many small matrices, or a very short K.
//
// A thread computes {{ tile[0] }} x 4 outputs on its own, straight from the cache, and threads follow each
// other across the batch. So no thread idles, however small a matrix is. K may be 0.
{% include "include/product.cuh" %}

{% include "include/strip.cuh" %}

KERNEL(1) tiny(const __grid_constant__ Parameters p) {
    if (thread_index() >= p.tiles) return;
    const Task task = locate(p, thread_index());
    Strip<TILE_M> strip(p, task, task.row, task.col);
    strip.run<2>(task.k, 4);
    const Corner corner(p, task, task.row, task.col);
    UNROLL for (int i = 0; i < TILE_M; ++i) corner.finish(i, 0, strip.sums[i]);
}
