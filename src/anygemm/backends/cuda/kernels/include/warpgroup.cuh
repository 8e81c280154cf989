{# Hopper's asynchronous matrix instruction, which four warps issue together. #}
// Names an operand in shared memory that has the 128-byte swizzle: rows of 128 bytes in groups of
// eight. Where the rows do not run along K, `next_block` is the distance to the next 128 bytes of
// lines.
INLINE u64 describe(u32 address, u32 next_block) {
    constexpr u64 SWIZZLE = 1ull << 62, NEXT_GROUP = u64(1024 / 16) << 32;
    return SWIZZLE | NEXT_GROUP | (next_block / 16 << 16) | (address & 0x3ffff) / 16;
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
INLINE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// The compiler does not know that the wait changes the sums, and must not read them before it.
template <int N>
INLINE void pin(float (&sums)[N]) {
    UNROLL for (int at = 0; at < N; ++at) asm volatile("" : "+f"(sums[at]) :: "memory");
}

template <int COUNT>
INLINE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT)); }
template <int COUNT>
INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT)); }

{# Defines a function that starts one instruction on `count` sums a thread, all of which it names.
   If a is `held` in registers, `adds` stands in for `keep`. #}
{% macro instruction(name, shape_and_types, count, options="", type="float", held=False, adds=True) %}
INLINE void {{ name }}({{ type }} (&sums)[{{ count }}], {{ "const u32 (&a)[4], u64 b" if held else "u64 a, u64 b, bool keep" }}) {
    asm volatile(
  {% if not held %}
        "{ .reg .pred keep;\n setp.ne.b32 keep, %{{ count + 2 }}, 0;\n"
  {% endif %}
        "wgmma.mma_async.sync.aligned.{{ shape_and_types }} { "
  {% for line in range(count) | batch(16) %}
        "%{{ line | join(", %") }}{{ ", " if not loop.last }}"
  {% endfor %}
  {% if held %}
        " }, { %{{ range(count, count + 4) | join(", %") }} }, %{{ count + 4 }}, {{ adds | int }}{{ options }};"
  {% else %}
        " }, %{{ count }}, %{{ count + 1 }}, keep{{ options }}; }"
  {% endif %}
  {% for line in range(count) | batch(8) %}
        {{ ":" if loop.first else " " }}{% for at in line %} "+{{ "f" if type == "float" else "r" }}"(sums[{{ at }}]){{ "," if at < count - 1 }}{% endfor +%}
  {% endfor %}
        : {{ '"r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)' if held else '"l"(a), "l"(b), "r"(int(keep))' }});
}
{% endmacro %}
