{# The main loop of every cooperative kernel, and the way out for its sums. It needs ALoader and
   BLoader, `join`, which turns an output's sums into words, and `leave`, which finishes four. #}
const SUMS = 2u * PLANES - 1u;
const WORDS = {{ config.words }}u;

// A subgroup's matrices for one step of K.
struct Step {
    Left x[PLANES][DOWN];
    Right y[PLANES][ACROSS];

    [mutating] func clear() {
        [ForceUnroll] for (var plane = 0u; plane < PLANES; plane++) {
            [ForceUnroll] for (var i = 0u; i < DOWN; i++) { x[plane][i] = Left(0); }
            [ForceUnroll] for (var j = 0u; j < ACROSS; j++) { y[plane][j] = Right(0); }
        }
    }

    [mutating] func read(row: u32, col: u32, k: u32) {
        [ForceUnroll] for (var plane = 0u; plane < PLANES; plane++) {
            [ForceUnroll] for (var i = 0u; i < DOWN; i++) { x[plane][i] = ALoader.matrix(plane, row + i * UNIT_M, k); }
            [ForceUnroll] for (var j = 0u; j < ACROSS; j++) { y[plane][j] = BLoader.matrix(plane, col + j * UNIT_N, k); }
        }
    }

    // For some rows of matrices. The product of planes u and v goes to sum u + v.
    func add_to(inout Sums sums[DOWN][ACROSS][SUMS], u32 from = 0u, u32 to = DOWN) {
        [ForceUnroll] for (var pair = 0u; pair < PLANES * PLANES; pair++) {
            let u = pair / PLANES;
            let v = pair % PLANES;
            [ForceUnroll] for (var at = 0u; at < DOWN * ACROSS; at++) {
                let i = at / ACROSS;
                let j = at % ACROSS;
                if from <= i && i < to {
                    sums[i][j][u + v] = coopMatMulAdd<Sum, false>(x[u][i], y[v][j], sums[i][j][u + v]);
                }
            }
        }
    }
}

// One slab is in workgroup memory, and the next, which starts at k, is on its way to registers.
struct Slabs {
    ALoader a_loader;
    BLoader b_loader;
    u32 k, k_end;

    [mutating] func fetch() {
        a_loader.fetch(k, k < k_end);
        b_loader.fetch(k, k < k_end);
    }

    [mutating] func advance() {
        a_loader.stash(k);
        b_loader.stash(k);
        k += SLAB;
        fetch();
    }

    // The values of k from the start of the slab in workgroup memory.
    func left() -> i32 {
        return i32(k_end - k + SLAB);
    }
}

{% include "include/entry.wgsl" %}
    // Should the driver make smaller subgroups, several of them do the same work, and agree.
    let down = thread / LANES / {{ config.bn // config.wn }}u;
    let row = down * {{ config.wm }}u;
    let col = thread / LANES % {{ config.bn // config.wn }}u * {{ config.wn }}u;
    Sums sums[DOWN][ACROSS][SUMS];
    [ForceUnroll] for (var at = 0u; at < DOWN * ACROSS * SUMS; at++) {
        sums[at / SUMS / ACROSS][at / SUMS % ACROSS][at % SUMS] = Sums(0);
    }
    Slabs slabs = { ALoader(task, thread), BLoader(task, thread), task.k, task.k_end };
    slabs.fetch();
    slabs.advance();
{% if config.lag %}
    // A step is multiplied while the next is read, so there is work at hand after each barrier.
    // A decoder has arithmetic of its own to hide, so half of a step is kept back for it.
    const LATE = {{ "DOWN / 2u" if config.decodes else "0u" }};
    Step before;
    before.clear();
{% endif %}

    loop {
        // The way out is here and not at the end, where compilers would move the loads behind it.
        if slabs.left() < i32(SLAB) {
            if slabs.left() <= 0 {
                break;
            }
            workgroupBarrier();
            ALoader.trim(slabs.left(), thread);
            BLoader.trim(slabs.left(), thread);
        }
        workgroupBarrier();
        [ForceUnroll] for (var at = 0u; at < STEPS; at++) {
            Step step;
            step.read(row, col, at * UNIT_K);
            let last = at == STEPS - 1u;
{% if config.lag %}
            before.add_to(sums, 0u, select(DOWN, DOWN - LATE, last));
{% endif %}
            // Once all have read their last step, the slab can be replaced.
            if last {
                workgroupBarrier();
                slabs.advance();
{% if config.lag %}
                before.add_to(sums, DOWN - LATE);
{% endif %}
            }
            {{ "before = step;" if config.lag else "step.add_to(sums);" }}
        }
    }
{% if config.lag %}
    before.add_to(sums);
{% endif %}

    // Only the driver knows which thread has which sum, so they leave through a sheet in workgroup
    // memory, with one row of matrices from each subgroup at a time.
    const QUADS = TILE_N / 4u;
    const SHEET_ROWS = {{ config.bm // config.wm }}u * UNIT_M;
    const SHEET_PITCH = QUADS + 2u;
    const SHEET = SHEET_ROWS * SHEET_PITCH;
    const SWEEPS = (SHEET_ROWS * QUADS + THREADS - 1u) / THREADS;
    // A short epilogue is unrolled, with all its reads ahead of its first branch.
    const BATCH = {{ "SWEEPS" if arithmetic == "fused" and operands.out.vector and not activation else "1u" }};
    [loop] for (var turn = 0u; turn < DOWN; turn++) {
        workgroupBarrier();
        [ForceUnroll] for (var i = 0u; i < DOWN; i++) {
            // Sums with an index that is not constant would leave the registers.
            if i == turn {
                [ForceUnroll] for (var j = 0u; j < ACROSS; j++) {
                    join(sums[i][j]);
                    [ForceUnroll] for (var word = 0u; word < WORDS; word++) {
                        let at = word * SHEET + down * UNIT_M * SHEET_PITCH + (col + j * UNIT_N) / 4u;
                        sums[i][j][word].Store<CoopMatMatrixLayout.RowMajor>(room, at * PIECES, SHEET_PITCH * PIECES);
                    }
                }
            }
        }
        workgroupBarrier();
        [loop] for (var sweep = 0u; sweep < SWEEPS; sweep += BATCH) {
            vec4u words[BATCH][WORDS];
            [ForceUnroll] for (var item = 0u; item < BATCH * WORDS; item++) {
                let at = (sweep + item / WORDS) * THREADS + thread;
                words[item / WORDS][item % WORDS] = get_cell(item % WORDS * SHEET + at / QUADS % SHEET_ROWS * SHEET_PITCH + at % QUADS);
            }
            [ForceUnroll] for (var item = 0u; item < BATCH; item++) {
                let at = (sweep + item) * THREADS + thread;
                let own = at / QUADS;
                if SWEEPS * THREADS == SHEET_ROWS * QUADS || own < SHEET_ROWS {
                    leave(task, task.row + own / UNIT_M * {{ config.wm }}u + turn * UNIT_M + own % UNIT_M, task.col + at % QUADS * 4u, words[item]);
                }
            }
        }
    }
}
