{# The loader of a quantised b. It runs the portable decoder twice over a tape: `fetch` records the
   words that the decoder asks for and drops its results, and `stash` plays them back. So a slab
   waits in registers as it is stored, and nothing needs a word until it is stashed. #}
{% import "include/loader.slang" as loader with context %}
{% set in_halves = dtype == "float16" and quantised.scaling == "half" %}
// A thread decodes so many quarters of one part, in four columns.
const QUARTERS = {{ config.quarters }}u;

struct Tape {
    // No format needs more. The compiler knows every index, and drops the words that are not used.
    vec4u words[4u + 2u * QUARTERS];
    u32 next;
    bool recording;

    __subscript(u32 at) -> vec4u {
        [mutating] get {
            if recording {
                words[next] = b[at];
            }
            return words[next++];
        }
    }
}
static Tape tape;

{% if in_halves %}
// A scale and a code are both float16 values, so one product rounds two values as the contract says.
// A code becomes a float16 as the last digits of 1024. That has an unknown zero added, since one
// instruction can mask and insert but takes only one constant.
fn scaled_halves(codes: vec4u, byte: u32, scales: vec2u) -> vec2u {
    keep_halves();
    let pairs = select((codes.xz & 0xffffu) | (codes.yw << 16u), (codes.xz >> 16u) | (codes.yw & 0xffff0000u), byte >= 2u);
    let digits = ((pairs >> (byte % 2u * 8u)) & {{ "%#x" % ((2 ** quantised.bits - 1) * 0x10001) }}u) | (0x64006400u + (p.splits >> 31u));
    let zero = half({{ 1024 + (128 if quantised.bits == 8 else quantised.zero) }});
    return vec2u({% for lane in "xy" %}bitcast<u32>((bitcast<half2>(digits.{{ lane }}) - zero) * bitcast<half2>(scales.{{ lane }})){{ ", " if not loop.last }}{% endfor %});
}

// The scales of four columns, as they are stored.
fn lone_halves(at: u32, start: u32) -> vec2u {
    let eight = tape[at / 16u * {{ quantised.nbytes }}u + at % 16u / 8u + start];
    return select(eight.xy, eight.zw, at % 8u == 4u);
}

{% endif %}
struct BLoader {
{{ loader.slab("b") }}
    u32 from, last, quad, first;
    Tape held;

    __init(Task task, u32 thread) {
        // If the slab does not divide among the threads, the last ones repeat the work of the first.
        quad = thread % (TILE_N / 4u);
        first = thread / (TILE_N / 4u) * QUARTERS % (SLAB / 4u);
        from = task.b + b_at(0u, min(task.col + 4u * quad, (p.n - 1u) & ~3u));
        last = task.k_end - 16u;
    }

    func decode(k: u32, side: u32) {
        let own = min(k + first / 4u * 16u, last);
        let at = from + b_at(own, 0u);
        let part = own % DEPTH / 16u;
        tape.next = 0u;
        let factors = {{ "lone_halves(at, 0u)" if in_halves else "factors_of(at, part)" }};
        [ForceUnroll] for (var i = 0u; i < QUARTERS; i++) {
            let quarter = first % 4u / QUARTERS * QUARTERS + i;
            let codes = codes_of(at, part, quarter);
            [ForceUnroll] for (var byte = 0u; byte < 4u; byte++) {
                if !tape.recording {
                    let values = {{ "scaled_halves(codes, byte, factors)" if in_halves else "rounded(values_of(codes, byte, factors))" }};
                    let cell = cell_at(0u, first / 4u * 16u + k_of(quarter, byte), quad / 2u, side);
                    room[cell][quad % 2u * 2u] = values.x;
                    room[cell][quad % 2u * 2u + 1u] = values.y;
                }
            }
        }
    }

    [mutating] func fetch(k: u32, needed: bool) {
        tape.recording = true;
        decode(k, 0u);
        held = tape;
    }

    func stash(k: u32, side: u32) {
        tape = held;
        tape.recording = false;
        decode(k, side);
    }
}
