{# @anygemm(job, scratch, entry, fresh, start, stop) computes rows start .. stop - 1 of the attention
   that spec/attention.py defines. %job is an AttentionJob (job.py).

   An entry is one head of keys and values of one batch entry. Its rows are the queries of all the
   heads that share it, with heads varying fastest. If %fresh, the call first packs the keys and
   values into %scratch, where later calls for that entry find them.

   Both are packed as tensor/terms.ll says. A panel of keys has a line for each element of a head.
   A panel of values has a line for each key, so that a row can start its steps at any of them.
   The thread's floating-point flags may be anything, and are the same afterwards. #}
{% from "syntax.ll" import address, each, piece, read_job, when %}
{% from "tensor/terms.ll" import LINE %}
{% import "arithmetic.ll" as arithmetic %}
{% set PANEL = 4 * width %}
{% set MINUS_INF = "0xFFF0000000000000" %}

{# The Job, and what follows from it. #}
{% macro read_all() %}
  {{ read_job() }}
  {% for x in ("unusual", "keys", "values", "queries", "scores", "biases", "sums") %}
  %{{ x }}.home = getelementptr i8, ptr %scratch, i64 %{{ x }}_offset
  {% endfor %}
  %values.unusual.at = getelementptr i8, ptr %unusual.home, i64 1
  %float16 = icmp eq i64 %dtype, {{ codes.float16 }}
  %least = select i1 %float16, i32 {{ 127 - 14 }}, i32 1
  %depth.over = add i64 %depth, 15
  %filled = and i64 %depth.over, -16
  %columns.over = add i64 %columns, {{ PANEL - 1 }}
  %span = and i64 %columns.over, -{{ PANEL }}
  %lines = add i64 %keys, 16
  ; From one panel to the next, for each key and for each column.
  %key_pitch = mul i64 %filled, {{ LINE // PANEL }}
  %column_pitch = mul i64 %lines, {{ LINE // PANEL }}
{% endmacro %}

{{ arithmetic.functions() }}
{% include "load.ll" %}
{% include "narrow.ll" %}
{% include "tensor/multiply.ll" %}
{% include "tensor/encode.ll" %}
{% include "attention/softmax.ll" %}
{% include "attention/sums.ll" %}

define void @anygemm(ptr %job, ptr %scratch, i64 %entry, i64 %fresh, i64 %start, i64 %stop) #0 {
  {{ read_job() }}
  %saved = call [2 x i64] @swap_flags(i64 {{ arithmetic.CUTTING }})
  %shared_heads = udiv i64 %heads, %group
  %batch = udiv i64 %entry, %shared_heads
  %head = urem i64 %entry, %shared_heads
  {% call when("packing", "icmp ne i64 %fresh, 0") %}
    call void @pack(ptr %job, ptr %scratch, i64 %batch, i64 %head)
  {% endcall %}
  {% call each("top", "%start", "%stop", "%tile_rows") %}
    {{ piece("rows", "%top", "%stop", "%tile_rows") }}
    call void @tile(ptr %job, ptr %scratch, i64 %batch, i64 %head, i64 %top, i64 %rows)
  {% endcall %}
  call void @restore_flags([2 x i64] %saved)
  ret void
}

; Sets whole vectors, from the first to the one that holds float %count - 1.
define internal void @fill(ptr %to, i64 %count, {{ floats }} %x) alwaysinline #0 {
  {% call each("i", 0, "%count", width) %}
    {{ address("at", "%to", "%i", 4) }}
    store {{ floats }} %x, ptr %at, align 4
  {% endcall %}
  ret void
}

define internal void @pack(ptr %job, ptr %scratch, i64 %batch, i64 %head) noinline #0 {
  {{ read_all() }}
  store i16 0, ptr %unusual.home
  {% for x, across, pitch, height, count, row, col, flag in [
      ("key", "%keys", "%key_pitch", "%depth", "%filled", "%key_col", "%key_row", "%unusual.home"),
      ("value", "%columns", "%column_pitch", "%keys", "%lines", "%value_row", "%value_col", "%values.unusual.at")] %}
    {% set t = "%" ~ x %}
  {{ t }}.base = inttoptr i64 {{ t }}_address to ptr
  {{ address(x ~ ".matrix", t ~ ".base", "%batch", t ~ "_batch", "%head", t ~ "_head") }}
  {{ t }}.floats = mul i64 {{ count }}, {{ LINE // 4 }}
    {% call each(x, 0, across, PANEL) %}
    {{ piece(x ~ ".breadth", t, across, PANEL) }}
    {{ address(x ~ ".from", t ~ ".matrix", t, col) }}
    {{ address(x ~ ".panel", t ~ "s.home", t, pitch) }}
    call void @fill(ptr {{ t }}.panel, i64 {{ t }}.floats, {{ floats }} zeroinitializer)
    call void @load(i64 %dtype, ptr {{ t }}.from, i64 {{ row }}, i64 {{ col }}, i64 {{ height }},
                    i64 {{ t }}.breadth, ptr {{ t }}.panel, i64 {{ LINE }})
    {{ t }}.unusual = call i1 @encode_panel.float32(ptr {{ t }}.panel, i64 {{ LINE }}, ptr {{ t }}.panel,
                                                    i64 {{ count }}, i32 %least, ptr {{ t }}.panel, i64 0)
      {% call when(x ~ ".alerted", "and i1 %s.unusual, true" % t) %}
      store i1 true, ptr {{ flag }}
      {% endcall %}
    {% endcall %}
  {% endfor %}
  ret void
}

; Fills a row with what the mask adds to each score, which is -Inf just for the keys that are hidden
; and for a block past the last. Returns the first key that is seen, and one more than the last.
define internal <2 x i64> @read_mask(ptr %job, ptr %mask, i64 %query, ptr %biases) noinline #0 {
  %seen = alloca <2 x i64>
  {{ read_job() }}
  %unscale.word = trunc i64 %unscale_bits to i32
  %unscale = bitcast i32 %unscale.word to float
  %present = add i64 %query, 1
  %past = call i64 @llvm.smin(i64 %present, i64 %keys)
  %causal = icmp ne i64 %is_causal, 0
  %limit = select i1 %causal, i64 %past, i64 %keys
  %padded = add i64 %keys, {{ attention.BLOCK }}
  call void @fill(ptr %biases, i64 %padded, {{ floats }} splat (float {{ MINUS_INF }}))
  store <2 x i64> <i64 {{ 2**62 }}, i64 0>, ptr %seen

  {% call when("numbers", "icmp sge i64 %mask_dtype, 0") %}
    call void @load(i64 %mask_dtype, ptr %mask, i64 0, i64 %mask_col, i64 1, i64 %limit, ptr %biases, i64 0)
  {% endcall %}
  %masked = icmp ne i64 %mask_address, 0
  {% call each("key", 0, "%limit") %}
    {{ address("bias.at", "%biases", "%key", 4) }}
    {{ address("given.at", "%mask", "%key", "%mask_col") }}
    %flag.at = select i1 %masked, ptr %given.at, ptr @visible
    %flag = load i8, ptr %flag.at
    %flag.off = icmp eq i8 %flag, 0
    %number = load float, ptr %bias.at
    %number.off = fcmp ole float %number, {{ float32(attention.HIDING) }}
    %scaled = fmul float %number, %unscale
    %hidden = select i1 %numbers, i1 %number.off, i1 %flag.off
    %added = select i1 %numbers, float %scaled, float 0.0
    %bias = select i1 %hidden, float {{ MINUS_INF }}, float %added
    store float %bias, ptr %bias.at
    {% call when("shown", "xor i1 %hidden, true") %}
      %earliest = load i64, ptr %seen
      %first = call i64 @llvm.smin(i64 %earliest, i64 %key)
      %end = add i64 %key, 1
      %end.at = getelementptr i64, ptr %seen, i64 1
      store i64 %first, ptr %seen
      store i64 %end, ptr %end.at
    {% endcall %}
  {% endcall %}
  %both = load <2 x i64>, ptr %seen
  ret <2 x i64> %both
}

@visible = internal constant i8 1

{# For row r of the tile: r.query, r.head, and its places in scratch memory. #}
{% macro locate(r) %}
  %{{ r }}.number = add i64 %top, %{{ r }}
  %{{ r }}.query = udiv i64 %{{ r }}.number, %group
  %{{ r }}.member = urem i64 %{{ r }}.number, %group
  %{{ r }}.head = add i64 %first_head, %{{ r }}.member
  {{ address(r ~ ".scores", "%scores.home", "%" ~ r, "%scores_pitch") }}
  {{ address(r ~ ".biases", "%biases.home", "%" ~ r, "%scores_pitch") }}
  {{ address(r ~ ".whole", "%sums.home", "%" ~ r, "%sums_pitch") }}
  {{ address(r ~ ".seen.at", "%seen", "%" ~ r, 16) }}
{% endmacro %}

define internal void @tile(ptr %job, ptr %scratch, i64 %batch, i64 %head, i64 %top, i64 %rows) noinline #0 {
  %seen = alloca <2 x i64>, i64 %rows
  %low = alloca i64
  %high = alloca i64
  %wary = alloca i1
  {{ read_all() }}
  %first_head = mul i64 %head, %group
  %codes = mul i64 %filled, 4
  %pitch = mul i64 %filled, 8
  %keys.unusual = load i1, ptr %unusual.home
  store i1 %keys.unusual, ptr %wary
  store i64 %keys, ptr %low
  store i64 0, ptr %high

  {% call each("r", 0, "%rows") %}
    {{ locate("r") }}
    {% for x in ("query", "mask") %}
    %{{ x }}.base = inttoptr i64 %{{ x }}_address to ptr
    {{ address(x ~ ".matrix", "%" ~ x ~ ".base", "%batch", "%" ~ x ~ "_batch", "%r.head", "%" ~ x ~ "_head") }}
    {{ address(x, "%" ~ x ~ ".matrix", "%r.query", "%" ~ x ~ "_row") }}
    {% endfor %}
    {{ address("packed", "%queries.home", "%r", "%pitch") }}
    {{ address("packed.codes", "%packed", "%codes", 1) }}
    call void @fill(ptr %packed, i64 %filled, {{ floats }} zeroinitializer)
    call void @load(i64 %dtype, ptr %query, i64 0, i64 %query_col, i64 1, i64 %depth, ptr %packed, i64 0)
    {% call when("unusual", "call i1 @encode_row(ptr %packed, ptr %packed.codes, i64 %filled, i32 %least)") %}
      store i1 true, ptr %wary
    {% endcall %}

    %r.seen = call <2 x i64> @read_mask(ptr %job, ptr %mask, i64 %r.query, ptr %r.biases)
    store <2 x i64> %r.seen, ptr %r.seen.at
    {% for x, operation in [("low", "smin"), ("high", "smax")] %}
    %{{ x }}.own = extractelement <2 x i64> %r.seen, i64 {{ loop.index0 }}
    %{{ x }}.old = load i64, ptr %{{ x }}
    %{{ x }}.new = call i64 @llvm.{{ operation }}(i64 %{{ x }}.old, i64 %{{ x }}.own)
    store i64 %{{ x }}.new, ptr %{{ x }}
    {% endfor %}
    %padded = add i64 %keys, {{ attention.BLOCK }}
    call void @fill(ptr %r.scores, i64 %padded, {{ floats }} zeroinitializer)
    call void @clear(ptr %r.whole, i64 %span)
  {% endcall %}

  %lowest = load i64, ptr %low
  %highest = load i64, ptr %high
  %first_panel = and i64 %lowest, -{{ PANEL }}
  %checking = load i1, ptr %wary
  {% call each("key", "%first_panel", "%highest", PANEL) %}
    {{ address("panel", "%keys.home", "%key", "%key_pitch") }}
    {{ address("scores", "%scores.home", "%key", 4) }}
    call void @multiply(ptr %queries.home, i64 %pitch, i64 %codes, i64 %rows, ptr %panel, i64 %filled,
                        ptr %scores, i64 %scores_pitch, i32 %least, i1 %checking)
  {% endcall %}

  %longest = sub i64 %highest, %lowest
  {{ address("part", "%sums.home", "%rows", "%sums_pitch") }}
  {% call each("passed", 0, "%longest", attention.SEGMENT) %}{% call each("i", 0, "%rows") %}
    {{ locate("i") }}
    %i.seen = load <2 x i64>, ptr %i.seen.at
    %first = extractelement <2 x i64> %i.seen, i64 0
    %end = extractelement <2 x i64> %i.seen, i64 1
    %start = add i64 %first, %passed
    {{ piece("length", "%start", "%end", attention.SEGMENT) }}
    %stop = add i64 %start, %length
    {% call when("reached", "icmp slt i64 %start, %end") %}
      call void @segment(ptr %job, ptr %scratch, ptr %i.scores, ptr %i.biases, i64 %start, i64 %stop, ptr %part)
      call void @join(ptr %job, ptr %scratch, ptr %i.whole, ptr %part)
    {% endcall %}
  {% endcall %}{% endcall %}

  %out.base = inttoptr i64 %out_address to ptr
  %head_bytes = mul i64 %columns, 2
  %query_bytes = mul i64 %head_bytes, %heads
  %earlier = mul i64 %batch, %queries
  {% call each("y", 0, "%rows") %}
    {{ locate("y") }}
    %line = add i64 %earlier, %y.query
    {{ address("out", "%out.base", "%line", "%query_bytes", "%y.head", "%head_bytes") }}
    call void @finish(ptr %job, ptr %scratch, ptr %y.whole, ptr %out)
  {% endcall %}
  ret void
}

{% include "attributes.ll" %}
