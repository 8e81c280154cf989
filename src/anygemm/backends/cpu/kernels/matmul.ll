{# @matmul carries on the running sums of a rows x cols block from k = start to stop.

   For each slab of block_k values of k, it packs the block's rows of a, row-major, and then goes
   through b a strip at a time. A strip is packed as panels of depth x tile_cols. Each panel stays in
   L1 while the rows of a pass by it from L2. An operand whose pitch in the Job is 0 is read where it
   lies. Its rows must be contiguous, and a must be float32. So must b, unless there are few rows.

   If b is a weight in panels, a strip is one of those panels.

   %sums is row-major. Its rows, like the panels, are padded to whole tiles; what the padding holds
   reaches no output. The sums rest there between slabs, so each one runs in the order of k. #}
{% from "syntax.ll" import address, each, piece, read_job, when %}
{% from "tiles.ll" import choose_tile, define_tiles %}
{% from "weights/group.ll" import SCALES, block_at, unpack %}
{% set tile_cols = tile_vectors * width %}
{# How many bytes further on b is prefetched when it is read in place: in a panel, and along a row. #}
{% set IN_PANEL, IN_ROW = 4096, 512 %}

{{ define_tiles() }}

; Copies a strip of b to panels of tiles.
define internal void @pack_strip(ptr %job, ptr %scratch, ptr %b, i64 %cols, i64 %slab, i64 %depth,
                                 i64 %first, i64 %span, ptr %to) alwaysinline #0 {
  {{ read_job() }}
  {% call when("in_panels", "icmp ne i64 %b_depth, 0") %}
    %step = mul i64 %depth, {{ 4 * tile_cols }}
    call void @fetch(ptr %job, ptr %scratch, ptr %b, i64 %cols, i64 %slab, i64 %depth, i64 %first,
                     i64 %span, ptr %to, i64 {{ 4 * tile_cols }}, i64 %step)
    ret void
  {% endcall %}
  {{ address("corner", "%b", "%slab", "%b_row", "%first", "%b_col") }}
  %depth_bytes = mul i64 %depth, 4
  ; Going across the strip a few rows at a time reads a row-major b in streams.
  {% call each("top", 0, "%depth", "%sweep") %}
    {{ piece("height", "%top", "%depth", "%sweep") }}
    {% call each("p", 0, "%span", tile_cols) %}
      {{ piece("breadth", "%p", "%span", tile_cols) }}
      {{ address("source", "%corner", "%top", "%b_row", "%p", "%b_col") }}
      {{ address("target", "%to", "%p", "%depth_bytes", "%top", 4 * tile_cols) }}
      call void @load(i64 %b_dtype, ptr %source, i64 %b_row, i64 %b_col, i64 %height,
                      i64 %breadth, ptr %target, i64 {{ 4 * tile_cols }})
    {% endcall %}
  {% endcall %}
  ret void
}

{% if fused %}
; Takes a few rows through a slab of one whole panel of a quantised weight, a group at a time.
define internal void @by_groups(ptr %job, ptr %scratch, ptr %a, i64 %pitch, ptr %panel, i64 %rows,
                                i64 %slab, i64 %depth, ptr %sums) noinline #0 {
  {{ read_job() }}
  %group = getelementptr i8, ptr %scratch, i64 %group_offset
  {{ choose_tile("tile", "codes", "%rows") }}
  %pace = udiv i64 %b_row, {{ 32 // tile_cols }}
  {% call each("y", 0, "%depth", 32) %}
    %top = add i64 %slab, %y
    {{ block_at("block", "%panel", 32, "%top") }}
    {{ unpack("unpack", "%block", "%top") }}
    %fresh = icmp eq i64 %top, 0
    {{ address("left", "%a", "%y", 4) }}
    {{ address("later", "%block", IN_PANEL, 1, "%unpack.within", "%b_row") }}
    {% for x in range(0, 32, tile_cols) %}
    {{ address("codes%d" % x, "%group", x, 1) }}
    {{ address("scales%d" % x, "%group", SCALES, 1, x, 4) }}
    {{ address("sums%d" % x, "%sums", x, 4) }}
    {{ address("coming%d" % x, "%later", 32 * loop.index0, "%pace") }}
    call void %tile(ptr %left, i64 %pitch, ptr %codes{{ x }}, i64 32, i64 32, ptr %sums{{ x }},
                    i64 %sums_pitch, i1 %fresh, ptr %coming{{ x }}, i64 %pace, ptr %scales{{ x }})
    {% endfor %}
  {% endcall %}
  ret void
}
{% endif %}

define internal void @matmul(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %rows, i64 %cols,
                             i64 %start, i64 %stop, ptr %sums) noinline #0 {
  %cursor = alloca ptr
  {{ read_job() }}
  %a_pack = getelementptr i8, ptr %scratch, i64 %a_offset
  %b_pack = getelementptr i8, ptr %scratch, i64 %b_offset
  %in_panels = icmp ne i64 %b_depth, 0
  %unit = select i1 %in_panels, i64 32, i64 {{ tile_cols }}
  %b_packed = icmp ne i64 %b_pitch, 0
  %wide = icmp eq i64 %b_dtype, {{ codes.float32 }}
  %float16 = icmp eq i64 %b_dtype, {{ codes.float16 }}
  ; The tiles of a strip share the prefetching of the next one.
  %bands.over = add i64 %rows, {{ tile_rows - 1 }}
  %bands = udiv i64 %bands.over, {{ tile_rows }}
  %tiles = mul i64 %bands, {{ 32 // tile_cols }}
  %share.under = udiv i64 %b_row, %tiles
  %share = add i64 %share.under, 1
  ; An empty K still takes one slab, which clears the sums.
  %limit = call i64 @llvm.smax.i64(i64 %stop, i64 1)

  {% call each("slab", "%start", "%limit", "%block_k") %}
    {{ piece("depth", "%slab", "%stop", "%block_k") }}
    %fresh = icmp eq i64 %slab, 0
    {{ address("a_slab", "%a", "%slab", "%a_col") }}
    {% call when("pack_a", "icmp ne i64 %a_pitch, 0") %}
      call void @load(i64 %a_dtype, ptr %a_slab, i64 %a_row, i64 %a_col, i64 %rows, i64 %depth,
                      ptr %a_pack, i64 %a_pitch)
    {% endcall %}
    %left = select i1 %pack_a, ptr %a_pack, ptr %a_slab
    %left_pitch = select i1 %pack_a, i64 %a_pitch, i64 %a_row

    {% call each("first", 0, "%cols", "%span") %}
      {{ piece("span", "%first", "%cols", "%strip", "%unit") }}
      {{ address("strip_sums", "%sums", "%first", 4) }}

      ; A ragged panel is always packed, since a tile reads its whole width.
      {% call when("pack_b", "or i1 %b_packed, %span.ragged") %}
        call void @pack_strip(ptr %job, ptr %scratch, ptr %b, i64 %cols, i64 %slab, i64 %depth,
                              i64 %first, i64 %span, ptr %b_pack)
        %depth_bytes = mul i64 %depth, 4
        %after = add i64 %first, %span
        {{ address("next.panel", "%b", "%after", "%b_col") }}
        {{ block_at("next", "%next.panel", 32, "%slab") }}
        %wanted = select i1 %in_panels, ptr %next, ptr %b_pack
        %pace = select i1 %in_panels, i64 %share, i64 0
        store ptr %wanted, ptr %cursor
        {% call each("j", 0, "%span", tile_cols) %}
          {{ address("panel", "%b_pack", "%j", "%depth_bytes") }}
          {% call each("i", 0, "%rows", tile_rows) %}
            {{ piece("tall", "%i", "%rows", tile_rows) }}
            {{ choose_tile("tile", "float32", "%tall") }}
            {{ address("band", "%left", "%i", "%left_pitch") }}
            {{ address("tile.sums", "%strip_sums", "%i", "%sums_pitch", "%j", 4) }}
            %coming = load ptr, ptr %cursor
            call void %tile(ptr %band, i64 %left_pitch, ptr %panel, i64 {{ 4 * tile_cols }}, i64 %depth,
                            ptr %tile.sums, i64 %sums_pitch, i1 %fresh, ptr %coming, i64 %pace, ptr null)
            {{ address("further", "%coming", "%depth", "%pace") }}
            store ptr %further, ptr %cursor
          {% endcall %}
        {% endcall %}
      {% endcall %}

      {% call when("in_place", "xor i1 %pack_b, true") %}
        {{ address("b_strip", "%b", "%first", "%b_col") }}
        {% call when("quantised", "icmp ne i64 %b_loader, 0") %}
          {% if fused %}
          call void @by_groups(ptr %job, ptr %scratch, ptr %left, i64 %left_pitch, ptr %b_strip,
                               i64 %rows, i64 %slab, i64 %depth, ptr %strip_sums)
          {% endif %}
        {% endcall %}
        %plain_span = select i1 %quantised, i64 0, i64 %span
        %item = select i1 %wide, i64 4, i64 2
        %ahead = select i1 %in_panels, i64 {{ IN_PANEL }}, i64 {{ IN_ROW }}
        {% call each("x", 0, "%plain_span", tile_cols) %}
          {{ address("right", "%b_strip", "%slab", "%b_row", "%x", "%item") }}
          {{ address("later", "%right", "%ahead", 1) }}
          {% call each("y", 0, "%rows", tile_rows) %}
            {{ piece("height", "%y", "%rows", tile_rows) }}
            {% for source in dtypes %}
            {{ choose_tile("from." ~ source, source, "%height") }}
            {% endfor %}
            %from.narrow = select i1 %float16, ptr %from.float16, ptr %from.bfloat16
            %reader = select i1 %wide, ptr %from.float32, ptr %from.narrow
            {{ address("reader.band", "%left", "%y", "%left_pitch") }}
            {{ address("reader.sums", "%strip_sums", "%y", "%sums_pitch", "%x", 4) }}
            call void %reader(ptr %reader.band, i64 %left_pitch, ptr %right, i64 %b_row, i64 %depth,
                              ptr %reader.sums, i64 %sums_pitch, i1 %fresh, ptr %later, i64 %b_row, ptr null)
          {% endcall %}
        {% endcall %}
      {% endcall %}
    {% endcall %}
  {% endcall %}
  ret void
}
