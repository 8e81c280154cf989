{# @matmul carries on the running sums of a rows x cols block from k = start to stop.

   For each slab of block_k values of k, it packs the block's rows of a, row-major, and then goes
   through b a strip at a time. A strip is packed as panels of depth x tile_cols. Each panel stays in
   L1 while the rows of a pass by it from L2. An operand whose pitch in the Job is 0 is read where it
   lies. Its rows must be contiguous, and a must be float32. So must b, unless there are few rows.

   If b is a weight in panels, a strip is one of those panels. For a few rows of `fast`, a quantised
   strip is only unpacked to groups, which the tiles decode, or read by its encoding's own tile.

   %sums is row-major. Its rows, like the panels, are padded to whole tiles; what the padding holds
   reaches no output. The sums rest there between slabs, so each one runs in the order of k. #}
{% from "syntax.ll" import address, choose, each, piece, read_job, when %}
{% from "tiles.ll" import CODES, choose_tile, define_tiles %}
{% from "weights/group.ll" import SCALES, block_at, unpack %}
{% set tile_cols = tile_vectors * width %}
{# How many bytes further on a tile prefetches what it reads in place. #}
{% set ALONG_ROW, ALONG_PANEL = 256, 1024 %}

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

define internal void @matmul(ptr %job, ptr %scratch, ptr %a, ptr %b, i64 %rows, i64 %cols,
                             i64 %start, i64 %stop, ptr %sums) noinline #0 {
  %cursor = alloca ptr
  {{ read_job() }}
  %a_pack = getelementptr i8, ptr %scratch, i64 %a_offset
  %group = getelementptr i8, ptr %scratch, i64 %group_offset
  %b_pack = getelementptr i8, ptr %scratch, i64 %b_offset
  %in_panels = icmp ne i64 %b_depth, 0
  %unit = select i1 %in_panels, i64 32, i64 {{ tile_cols }}
  %b_packed = icmp ne i64 %b_pitch, 0
  %quantised = icmp ne i64 %b_loader, 0
  %own = inttoptr i64 %b_tile to ptr
  %own_tile = icmp ne i64 %b_tile, 0
  %by_groups = xor i1 %quantised, %own_tile
  %wide = icmp eq i64 %b_dtype, {{ codes.float32 }}
  %item = select i1 %wide, i64 4, i64 2
  %bands.over = add i64 %rows, {{ tile_rows - 1 }}
  %bands = udiv i64 %bands.over, {{ tile_rows }}
  %tiles = mul i64 %bands, {{ 32 // tile_cols }}
  ; A lone tile that sums in streams fetches them straight into L1. Each then starts with a wait.
  %lone = icmp sle i64 %rows, {{ 2 if fused and tile_cols == 32 else 0 }}
  %halves = xor i1 %quantised, true
  %long = icmp sge i64 %k, 2048
  %suited = and i1 %halves, %long
  %streaming = and i1 %lone, %suited
  %sharing = select i1 %streaming, i1 false, i1 %in_panels
  %ahead = select i1 %in_panels, i64 {{ ALONG_PANEL }}, i64 {{ ALONG_ROW }}
  %share.over = add i64 %b_row, %tiles
  %share.most = sub i64 %share.over, 1
  %share = udiv i64 %share.most, %tiles
  ; An empty K still takes one slab, which clears the sums.
  %limit = call i64 @llvm.smax.i64(i64 %stop, i64 1)

  {% call each("slab", "%start", "%limit", "%block_k") %}
    {{ piece("depth", "%slab", "%stop", "%block_k") }}
    %depth_bytes = mul i64 %depth, 4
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

      {{ address("b_strip", "%b", "%first", "%b_col") }}
      {{ address("corner", "%b_strip", "%slab", "%b_row") }}

      ; A ragged panel is always packed, since a tile reads its whole width.
      {% call when("pack_b", "or i1 %b_packed, %span.ragged") %}
        call void @pack_strip(ptr %job, ptr %scratch, ptr %b, i64 %cols, i64 %slab, i64 %depth,
                              i64 %first, i64 %span, ptr %b_pack)
      {% endcall %}
      %in_place = xor i1 %pack_b, true
      %raw = and i1 %in_place, %own_tile
      {{ block_at("block", "%b_strip", 32, "%slab") }}
      {% call when("coded", "and i1 %in_place, %by_groups") %}
        {{ unpack("unpack", "%block", "%slab", "%depth") }}
      {% endcall %}
      {{ choose("source", "i64", "%b_dtype", ("%pack_b", codes.float32), ("%coded", CODES)) }}
      {{ choose("right", "ptr", "%corner", ("%pack_b", "%b_pack"), ("%coded", "%group"), ("%raw", "%block")) }}
      {{ choose("right_step", "i64", "%item", ("%pack_b", "%depth_bytes"), ("%coded", 1)) }}
      %right_pitch = select i1 %pack_b, i64 {{ 4 * tile_cols }}, i64 %b_row

      ; The tiles share the prefetching of the next panel, or else each looks further along its own.
      {{ address("next.panel", "%b_strip", 32, "%b_col") }}
      {{ block_at("next", "%next.panel", 32, "%slab") }}
      store ptr %next, ptr %cursor
      %portion = mul i64 %depth, %share
      {{ choose("pace", "i64", "%b_row", ("%in_panels", "%share"), ("%pack_b", 0), ("%wide", 0)) }}

      {% call each("j", 0, "%span", tile_cols) %}
        {{ address("panel", "%right", "%j", "%right_step") }}
        {{ address("scales", "%group", SCALES, 1, "%j", 4) }}
        {{ address("along", "%panel", "%ahead", 1) }}
        {% call each("i", 0, "%rows", tile_rows) %}
          {{ piece("tall", "%i", "%rows", tile_rows) }}
          {{ choose_tile("shared", "%source", "%tall") }}
          %tile = select i1 %raw, ptr %own, ptr %shared
          {{ address("band", "%left", "%i", "%left_pitch") }}
          {{ address("tile.sums", "%strip_sums", "%i", "%sums_pitch", "%j", 4) }}
          %due = load ptr, ptr %cursor
          %coming = select i1 %sharing, ptr %due, ptr %along
          call void %tile(ptr %band, i64 %left_pitch, ptr %panel, i64 %right_pitch, i64 %depth,
                          ptr %tile.sums, i64 %sums_pitch, i1 %fresh, ptr %coming, i64 %pace,
                          ptr %scales)
          {{ address("further", "%due", "%portion", 1) }}
          store ptr %further, ptr %cursor
        {% endcall %}
      {% endcall %}
    {% endcall %}
  {% endcall %}
  ret void
}
