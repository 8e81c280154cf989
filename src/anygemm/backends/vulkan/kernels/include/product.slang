{# The main loop of every cooperative kernel, and the way out for its sums. It needs ALoader and
   BLoader, `join`, which turns an output's sums into words, and `leave`, which finishes four.
   A sum of one word also needs `ordinary`, which rounds four, and the range that that is for. #}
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

    [mutating] func read(row: u32, col: u32, k: u32, side: u32) {
        [ForceUnroll] for (var plane = 0u; plane < PLANES; plane++) {
            [ForceUnroll] for (var i = 0u; i < DOWN; i++) { x[plane][i] = ALoader.matrix(plane, row + i * UNIT_M, k, side); }
            [ForceUnroll] for (var j = 0u; j < ACROSS; j++) { y[plane][j] = BLoader.matrix(plane, col + j * UNIT_N, k, side); }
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
    u32 k, k_end, side;

    [mutating] func fetch() {
        a_loader.fetch(k, k < k_end);
        b_loader.fetch(k, k < k_end);
    }

    [mutating] func advance() {
        side ^= 1u;
        a_loader.stash(k, side);
        b_loader.stash(k, side);
        k += SLAB;
        fetch();
    }

    func trim(thread: u32) {
        workgroupBarrier();
        ALoader.trim(left(), thread, side);
        BLoader.trim(left(), thread, side);
    }

    // The values of k from the start of the slab in workgroup memory.
    func left() -> i32 {
        return i32(k_end - k + SLAB);
    }
}

// Only the driver knows which thread has which sum, so they leave through a sheet in workgroup
// memory, with one row of matrices from each subgroup at a time.
const QUADS = TILE_N / 4u;
const SHEET_ROWS = {{ config.bm // config.wm }}u * UNIT_M;
const SHEET_PITCH = QUADS + 2u;
const SHEET = SHEET_ROWS * SHEET_PITCH;
const SWEEPS = (SHEET_ROWS * QUADS + THREADS - 1u) / THREADS;

// The row and the column, in a tile, of one of the first sheet's quads.
fn place_of(at: u32) -> vec2u {
    let own = at / QUADS;
    return vec2u(own / UNIT_M * {{ config.wm }}u + own % UNIT_M, at % QUADS * 4u);
}

fn from_sheet(word: u32, thread: u32, sweep: u32) -> vec4u {
    let first = thread / QUADS % SHEET_ROWS * SHEET_PITCH + thread % QUADS;
    return get_cell(word * SHEET + first + sweep * THREADS / QUADS * SHEET_PITCH + sweep * THREADS % QUADS);
}

{# The exact epilogue's steps are integer ones, for which no test on floats may speak. #}
{% set sifts = sieve and config.words == 1 and (arithmetic == "fused" or "c" not in operands) %}
{% set short = operands.out.vector and not activation %}
{% set plain = short and config.words == 1 and "c" not in operands and "bias" not in operands and not sieve %}
// Finishes a thread's quads of a sheet.
fn drain(task: Task, thread: u32, turn: u32) {
    if thread >= SHEET_ROWS * QUADS {
        return;
    }
    let first = vec2u(task.row + turn * UNIT_M, task.col) + place_of(thread);
{% if plain %}
    // Ordinary sums that need only rounding leave with no branch between them.
    let farthest = first + place_of((SWEEPS - 1u) * THREADS);
    vec4u quads[SWEEPS];
    var oddest = 0u;
    [ForceUnroll] for (var sweep = 0u; sweep < SWEEPS; sweep++) {
        quads[sweep] = from_sheet(0u, thread, sweep);
        let sizes = quads[sweep] * 2u - LEAST;
        oddest = max(max(max(max(oddest, sizes.x), sizes.y), sizes.z), sizes.w);
    }
    if p.alpha == 0x3f800000u && farthest.x < p.m && farthest.y < p.n && oddest <= MOST - LEAST {
        [ForceUnroll] for (var sweep = 0u; sweep < SWEEPS; sweep++) {
            let further = place_of(sweep * THREADS);
            let at = (task.out + out_at(first.x, first.y)) / 4u + further.x * (p.out_row / 4u) + further.y / 4u;
            out[at] = ordinary(quads[sweep]);
        }
        return;
    }
{% endif %}
{% if sifts and "c" not in operands %}
    // Few quads reach their bars, and those are found before the first branch.
    var hits = 0u;
    [ForceUnroll] for (var sweep = 0u; sweep < SWEEPS; sweep++) {
        let bar = bar_of(min(first.x + place_of(sweep * THREADS).x, p.m - 1u));
        hits |= u32(any(bitcast<vec4f>(from_sheet(0u, thread, sweep)) >= bar)) << sweep;
    }
    [loop] for (; hits != 0u; hits &= hits - 1u) {
        let sweep = firstTrailingBit(hits);
        let place = first + place_of(sweep * THREADS);
        leave(task, place.x, place.y, { from_sheet(0u, thread, sweep) });
    }
{% else %}
    // A short epilogue is unrolled, with all its reads ahead of its first branch.
    const BATCH = {{ "SWEEPS" if short and arithmetic == "fused" and not plain else "1u" }};
    [loop] for (var sweep = 0u; sweep < SWEEPS; sweep += BATCH) {
        vec4u words[BATCH][WORDS];
        [ForceUnroll] for (var item = 0u; item < BATCH * WORDS; item++) {
            words[item / WORDS][item % WORDS] = from_sheet(item % WORDS, thread, sweep + item / WORDS);
        }
        [ForceUnroll] for (var item = 0u; item < BATCH; item++) {
            let place = first + place_of((sweep + item) * THREADS);
            leave(task, place.x, place.y, words[item]);
        }
    }
{% endif %}
}

{% if sifts %}
{% include "include/sift.slang" %}

{% endif %}
{% include "include/entry.wgsl" %}
    // Should the driver make smaller subgroups, several of them do the same work, and agree.
    let down = thread / LANES / {{ config.bn // config.wn }}u;
    let row = down * {{ config.wm }}u;
    let col = thread / LANES % {{ config.bn // config.wn }}u * {{ config.wn }}u;
    Sums sums[DOWN][ACROSS][SUMS];
    [ForceUnroll] for (var at = 0u; at < DOWN * ACROSS * SUMS; at++) {
        sums[at / SUMS / ACROSS][at / SUMS % ACROSS][at % SUMS] = Sums(0);
    }
    Slabs slabs = { ALoader(task, thread), BLoader(task, thread), task.k, task.k_end, 1u };
    slabs.fetch();
{% if sifts %}
    let own_bars = OwnBars(task, thread);
{% endif %}
    slabs.advance();
{% set ready = "before" if config.lag else "step" %}
{% if config.lag %}
    // A step is multiplied while the next is read, so there is work at hand after each barrier.
    Step before;
    before.clear();
{% endif %}

    // The products at hand are cut, by rows of matrices, into those AHEAD of the stash and the rest.
    const AHEAD = DOWN * {{ config.ahead }}u / 4u;
{% set behind = config.lag and config.spare and not config.decodes %}
{% if behind %}
    // Some of the last step's follow at once, so that no subgroup goes from its stash to a barrier.
    const BEHIND = DOWN / 2u;
{% endif %}
    [loop] while slabs.left() >= i32(SLAB) {
        workgroupBarrier();
        [ForceUnroll] for (var at = 0u; at < STEPS; at++) {
            // The stash waits until all have read the steps that it replaces.
            let last = at == STEPS - 1u;
            if last && SPARE > 0u {
                workgroupBarrier();
            }
            Step step;
            step.read(row, col, at * UNIT_K, slabs.side);
            {{ ready }}.add_to(sums, {{ "select(0u, BEHIND, at == 0u)" if behind else "0u" }}, select(DOWN, AHEAD, last));
            if last {
{% if not config.spare %}
                workgroupBarrier();
{% elif config.ahead %}
                // This waits for no one. It keeps a compiler from starting with the stash.
                GroupMemoryBarrier();
{% endif %}
                slabs.advance();
                {{ ready }}.add_to(sums, AHEAD);
{% if behind %}
                step.add_to(sums, 0u, BEHIND);
{% endif %}
            }
{% if config.lag %}
            before = step;
{% endif %}
        }
    }
{% if config.lag %}
    before.add_to(sums{{ ", BEHIND" if behind }});
{% endif %}
    // A ragged last slab has a loop of its own, so that a trip needs no branch.
    if slabs.left() > 0 {
        slabs.trim(thread);
        workgroupBarrier();
        [loop] for (var k = 0u; k < slabs.left(); k += UNIT_K) {
            Step step;
            step.read(row, col, k, slabs.side);
            step.add_to(sums);
        }
    }

{% if sifts %}
    let wanted = sift(task, thread, row, col, own_bars, sums);
{% endif %}
    [loop] for (var turn = 0u; turn < DOWN; turn++) {
{% if sifts %}
        if (wanted >> turn & 1u) == 0u {
            continue;
        }
{% endif %}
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
        drain(task, thread, turn);
    }
}
