{# A group is 32 values of k in the 32 columns of a panel, in the form that all encodings share.

   Each half of it is 16 rows of int8 codes, then a row of float32 scales and one of leasts. A value
   is code * scale + least. The product is exact, so fusing them changes no bit. unpack.ll makes
   groups from the blocks of one encoding, and nothing else knows of encodings. #}
{% from "syntax.ll" import address %}
{% set SCALES = 512 %}
{% set LEASTS = 128 %}  {# from the scales #}
{% set HALF = 768 %}

{# name.scale and name.least = those of a vector of columns, whose first scale is at `at`. #}
{% macro read_scales(name, at) %}
  %{{ name }}.scale = load {{ floats }}, ptr {{ at }}, align 4
  {{ address(name ~ ".least.at", at, LEASTS, 1) }}
  %{{ name }}.least = load {{ floats }}, ptr %{{ name }}.least.at, align 4
{% endmacro %}

{# name = the values of the vector of codes at `at`, given the name that `read_scales` had. #}
{% macro decode(name, at, scales) %}
  %{{ name }}.codes = load <{{ width }} x i8>, ptr {{ at }}, align 1
  %{{ name }}.words = sext <{{ width }} x i8> %{{ name }}.codes to {{ words }}
  %{{ name }}.floats = sitofp {{ words }} %{{ name }}.words to {{ floats }}
  %{{ name }} = call {{ floats }} @madd({{ floats }} %{{ name }}.floats, {{ floats }} %{{ scales }}.scale,
                                        {{ floats }} %{{ scales }}.least)
{% endmacro %}

{# Has the loader write `depth` rows of a panel from row `k` on, which is in the block at `block`. #}
{% macro unpack(name, block, k, depth) %}
  %{{ name }}.mask = sub i64 %b_depth, 1
  %{{ name }}.within = and i64 {{ k }}, %{{ name }}.mask
  %{{ name }}.loader = inttoptr i64 %b_loader to ptr
  call void %{{ name }}.loader(ptr {{ block }}, i64 %{{ name }}.within, i64 {{ depth }}, ptr %group)
{% endmacro %}

{# name = the block that holds row `k` of a panel of `lines` columns. #}
{% macro block_at(name, panel, lines, k) %}
  %{{ name }}.shift = call i64 @llvm.cttz.i64(i64 %b_depth, i1 true)
  %{{ name }}.number = lshr i64 {{ k }}, %{{ name }}.shift
  %{{ name }}.size = mul i64 %b_block, {{ lines }}
  {{ address(name, panel, "%" ~ name ~ ".number", "%" ~ name ~ ".size") }}
{% endmacro %}
