{# One operand's way from memory to the matrices. A line is a row of a or a column of b.

   A loader has `fetch`, which starts a slab on its way to registers, and
   `stash`, which puts it in workgroup memory. Both take the slabs in order. Neither has a branch,
   so the compiler can spread them among the products. What they bring from beyond an edge is
   arbitrary. #}

{# The members that say how a slab lies in workgroup memory. Each row holds its planes
   side by side, in an odd number of cells, so that any eight rows start in different banks. #}
{% macro slab(name) %}
    const LINES = {{ "TILE_M" if name == "a" else "TILE_N" }};
    const ROWS = {{ "LINES" if along_k[name] else "SLAB" }};
    const WIDTH = {{ "SLAB" if along_k[name] else "LINES" }} / PER_CELL;
    const PLANE = WIDTH{{ " + SPARE / PER_CELL" if along_k[name] }};
    const PITCH = PLANES * PLANE | 1u;

    static func start(plane: u32) -> u32 {
        return {{ name | upper }}_START + plane * PLANE;
    }

    static func cell_at(plane: u32, row: u32, cell: u32, side: u32) -> u32 {
  {% if along_k[name] %}
        return start(plane) + row * PITCH + slot(cell, side, PER_CELL);
  {% else %}
        return start(plane) + slot(row, side, 1u) * PITCH + cell;
  {% endif %}
    }

  {% set kind = "Left" if name == "a" else "Right" %}
  {% set row, col = ("line", "slot(k, side, 1u)") if along_k[name] else ("slot(k, side, 1u)", "line") %}
    static func matrix(plane: u32, line: u32, k: u32, side: u32) -> {{ kind }} {
        let at = (start(plane) + {{ row }} * PITCH) * PIECES + {{ col }} * PIECES / PER_CELL;
        return {{ kind }}.Load<CoopMatMatrixLayout.{{ "RowMajor" if along_k[name] == (name == "a") else "ColumnMajor" }}>(room, at, PITCH * PIECES);
    }

    // Keeps the first `left` values of k. Both factors need it: zero times a stray NaN is not zero.
    static func trim(left: u32, thread: u32, side: u32) {
        [loop] for (var item = thread; item < ROWS * PLANES * WIDTH; item += THREADS) {
            let row = item / (PLANES * WIDTH);
            let at = cell_at(item / WIDTH % PLANES, row, item % WIDTH, side);
  {% if along_k[name] %}
            // The first k of each word. Half of one can be left only in 16 bits, as digits are padded.
            let words = item % WIDTH * PER_CELL + vec4u(0u, 1u, 2u, 3u) * (PER_CELL / 4u);
            let kept = select(vec4u(0xffffu), vec4u(~0u), words + 1u < left);
            put_cell(at, get_cell(at) & select(vec4u(), kept, words < left));
  {% else %}
            if row >= left {
                put_cell(at, vec4u());
            }
  {% endif %}
        }
    }
{% endmacro %}

{# For an operand in dense rows that start on cells. Its strides count `per_cell` to a cell, and
   the planes of a row start at the cell `first_cell`. #}
{% macro dense(name, per_cell, first_cell="0u") %}
  {% set first, end = ("task.row", "p.m") if name == "a" else ("task.col", "p.n") %}
struct {{ name | upper }}Loader {
{{ slab(name) }}
    const ITEMS = (ROWS * WIDTH + THREADS - 1u) / THREADS;
    u32 thread, stride, last, leap;
    // Where each item was last fetched from.
    u32 from[ITEMS];
    // Where the first items are stashed on side 0, and how far from there on side 1.
    u32 to[PERIOD], flip[PERIOD];
    vec4u held[PLANES][ITEMS];

    __init(Task task, u32 own) {
        thread = own;
        stride = p.{{ name }}_{{ "row" if operands[name].by_rows else "col" }} / {{ per_cell }}u;
        let entry = task.{{ name }} / {{ per_cell }}u;
  {% if along_k[name] %}
        let corner = entry + {{ first }} * stride;
        last = entry + ({{ end }} - 1u) * stride + (task.k_end - 1u) / PER_CELL;
  {% else %}
        let corner = entry + {{ first }} / PER_CELL;
        last = entry + (task.k_end - 1u) * stride + ({{ end }} - 1u) / PER_CELL;
  {% endif %}
        leap = {{ "WIDTH" if along_k[name] else "SLAB * stride" }};
        let before = corner + {{ "task.k / PER_CELL" if along_k[name] else "task.k * stride" }} - leap;
        [ForceUnroll] for (var item = 0u; item < ITEMS; item++) { from[item] = before + place(item).x * stride + place(item).y; }
        [ForceUnroll] for (var item = 0u; item < PERIOD; item++) {
            to[item] = opaque(cell_at(0u, place(item).x, place(item).y, 0u));
            flip[item] = opaque(cell_at(0u, 0u, place(item).y, 1u) - cell_at(0u, 0u, place(item).y, 0u));
        }
    }

    // The row and the cell of one of a thread's items. They repeat, further down, after a PERIOD.
    // Eight threads store at once, so where they cover several rows, those lie APART.
    const APART = WIDTH % 8u == 0u ? 8u : WIDTH & (0u - WIDTH);
    const PERIOD = WIDTH / (WIDTH & (0u - WIDTH));
    func place(item: u32) -> vec2u {
        let at = (thread + item % PERIOD * THREADS) % (ROWS * WIDTH);
        let turn = at / WIDTH;
        let row = turn / 8u * 8u + turn * APART % 8u + turn % 8u * APART / 8u;
        return vec2u(row + item / PERIOD * (PERIOD * THREADS / WIDTH), at % WIDTH);
    }

    // No load passes the operand's last cell, and a slab that is not `needed` costs no traffic.
    [mutating] func fetch(k: u32, needed: bool) {
        let limit = select(0u, last, needed);
        [ForceUnroll] for (var item = 0u; item < ITEMS; item++) {
            from[item] = min(from[item] + leap, limit);
            let at = from[item];
            [ForceUnroll] for (var plane = 0u; plane < PLANES; plane++) {
                held[plane][item] = {{ name }}[at + {{ first_cell }}];
            }
        }
    }

    func stash(k: u32, side: u32) {
        [ForceUnroll] for (var item = 0u; item < ITEMS; item++) {
            [ForceUnroll] for (var plane = 0u; plane < PLANES; plane++) {
                let row = place(item).x;
  {% if along_k[name] %}
                let moved = {{ "flip[item % PERIOD] * side" if config.spare else "0u" }};
  {% else %}
                let moved = (slot(row, side, 1u) - slot(row, 0u, 1u)) * PITCH;
  {% endif %}
                let at = to[item % PERIOD] + item / PERIOD * (PERIOD * THREADS / WIDTH) * PITCH + plane * PLANE + moved;
                put_cell(at, held[plane][item]);
            }
        }
    }
}
{% endmacro %}
