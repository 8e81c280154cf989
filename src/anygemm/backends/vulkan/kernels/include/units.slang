{# What a cooperative kernel starts with: the driver's matrices, and its workgroup memory.
   `along_k` says for a and for b whether the rows of its slab run along K. #}
{% set unit = config.unit %}
{% set element = dict(float16="half", bfloat16="BFloat16", int8="int8_t")[dtype] %}
using namespace linalg;

const UNIT_M = {{ unit.m }}u;
const UNIT_N = {{ unit.n }}u;
const UNIT_K = {{ unit.k }}u;
alias Left = CoopMat<{{ element }}, MemoryScope.Subgroup, UNIT_M, UNIT_K, CoopMatMatrixUse.MatrixA>;
alias Right = CoopMat<{{ element }}, MemoryScope.Subgroup, UNIT_K, UNIT_N, CoopMatMatrixUse.MatrixB>;
alias Sum = {{ "i32" if dtype == "int8" else "f32" }};
alias Sums = CoopMat<Sum, MemoryScope.Subgroup, UNIT_M, UNIT_N, CoopMatMatrixUse.MatrixAccumulator>;

// A subgroup has DOWN x ACROSS matrices of sums, and a slab has STEPS matrices along K.
const LANES = {{ unit.lanes }}u;
const DOWN = {{ config.wm // unit.m }}u;
const ACROSS = {{ config.wn // unit.n }}u;
const STEPS = {{ config.bk // unit.k }}u;
const SLAB = {{ config.bk }}u;
const PLANES = {{ config.planes }}u;
// The values of k that a slab has room for beyond its own.
const SPARE = {{ config.spare * unit.k }}u;

// Workgroup memory holds a's slab and then b's, and at the end the sums on their way out.
// It is counted in cells of 16 bytes. A matrix can start only at an element of the array, so a cell
// is two PIECES where a matrix's rows are shorter.
{% set b_start = slab_cells(config.bm, along_k.a) %}
{% set pieces = 2 if unit.k < config.per_cell else 1 %}
const PER_CELL = {{ config.per_cell }}u;
const PIECES = {{ pieces }}u;
const A_START = 0u;
const B_START = {{ b_start }}u;
var<workgroup> room: array<vec{{ 4 // pieces }}u, {{ [b_start + slab_cells(config.bn, along_k.b), sheet_cells] | max }}u * PIECES>;

// The place in a slab of a piece of K that is so many values long. A spare step lies before the
// first, and takes the last one on side 1.
fn slot(piece: u32, side: u32, length: u32) -> u32 {
    return piece + SPARE / length - select(0u, side * (SLAB / length), piece + SPARE / length >= SLAB / length);
}

// The same value, which a compiler must now keep in a register, and cannot work out in every trip.
fn opaque(x: u32) -> u32 {
    return WaveReadLaneAt(x, WaveGetLaneIndex() | (p.splits >> 31u));
}

fn put_cell(at: u32, cell: vec4u) {
    {{ "room[at] = cell;" if pieces == 1 else "room[2u * at] = cell.xy; room[2u * at + 1u] = cell.zw;" }}
}

fn get_cell(at: u32) -> vec4u {
    return {{ "room[at]" if pieces == 1 else "vec4u(room[2u * at], room[2u * at + 1u])" }};
}
