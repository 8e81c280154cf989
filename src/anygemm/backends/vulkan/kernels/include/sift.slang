{# Spares a search nearly all of the way out through the sheet. #}
{% set terms = "c" in operands %}
var<workgroup> reached: atomic<u32>;

// Workgroup memory gets a line of TILE_M bars{{ ", the rows' terms, and then the columns'" if terms }}.
fn put_word(at: u32, word: u32) {
    room[at / (4u / PIECES)][at % (4u / PIECES)] = word;
}

// A matrix in which each row, or each column, repeats one value of such a line. Matrices of one
// type share their elements among the threads in the same way, so it lines up with the sums.
func repeated<let layout : CoopMatMatrixLayout>(at: u32) -> Sums {
    return Sums.Load<layout>(room, at / 4u * PIECES, 0u);
}

// A thread's share of the bars. It is made before the products, which hide the wait.
const ROUNDS = (TILE_M + THREADS - 1u) / THREADS;
struct OwnBars {
    f32 each[ROUNDS];

    __init(Task task, u32 thread) {
        [ForceUnroll] for (var at = 0u; at < ROUNDS; at++) {
            each[at] = bar_of(min(task.row + thread + at * THREADS, p.m - 1u));
        }
    }
}

// A bit for each row of a subgroup's matrices, set if any subgroup has a score there that counts.
[ForceInline]
fn sift(task: Task, thread: u32, row: u32, col: u32, own: OwnBars, Sums sums[DOWN][ACROSS][SUMS]) -> u32 {
    workgroupBarrier();
    [ForceUnroll] for (var at = 0u; at < ROUNDS; at++) {
        let i = thread + at * THREADS;
        if i < TILE_M {
            // Inf keeps out the rows past the edge.
            put_word(i, select(0x7f800000u, bitcast<u32>(own.each[at]), task.row + i < p.m));
{% if terms %}
            put_word(TILE_M + i, c_quad(task.c + c_at(min(task.row + i, p.m - 1u), 0u), 1u).x);
{% endif %}
        }
    }
{% if terms %}
    for (var j = thread * 4u; j < TILE_N && task.col + j < p.n; j += THREADS * 4u) {
        put_cell((2u * TILE_M + j) / 4u, bias_quad(task.bias + bias_at(0u, task.col + j), min(p.n - task.col - j, 4u)));
    }
{% endif %}
    if thread == 0u {
        atomicStore(&reached, 0u);
    }
    workgroupBarrier();

    // A thread has more elements than these only if the driver makes smaller subgroups.
    const USUAL = UNIT_M * UNIT_N / LANES;
    var found = select(0u, ~0u, Sums.GetLength() != USUAL);
    [ForceUnroll] for (var i = 0u; i < DOWN; i++) {
        let bar = repeated<CoopMatMatrixLayout.ColumnMajor>(row + i * UNIT_M);
{% if terms %}
        let x = repeated<CoopMatMatrixLayout.ColumnMajor>(TILE_M + row + i * UNIT_M);
{% endif %}
        var some = false;
        [ForceUnroll] for (var j = 0u; j < ACROSS; j++) {
{% if terms %}
            let y = repeated<CoopMatMatrixLayout.RowMajor>(2u * TILE_M + col + j * UNIT_N);
{% endif %}
            [ForceUnroll] for (var at = 0u; at < USUAL; at++) {
                let sum = sums[i][j][0][at];
{% if scales %}
                let score = sum * x[at] * y[at];
{% elif terms %}
                let score = bitcast<f32>(p.alpha) * sum + x[at] + y[at];
{% else %}
                let score = sum;
{% endif %}
                some = or(some, {{ "-" if sieve < 0 }}score >= bar[at]);
            }
        }
        found |= u32(some) << i;
    }
    if found != 0u {
        atomicOr(&reached, found);
    }
    workgroupBarrier();
    return atomicLoad(&reached);
}
