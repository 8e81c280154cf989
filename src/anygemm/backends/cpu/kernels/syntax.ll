{# Structured control flow and small idioms, so that the kernels read as loops and not as labels.

   The first argument of each macro names the value or the labels that it defines, without the %.
   Other arguments are operands as LLVM spells them. Integers are i64, and strides are in bytes. #}

{# for (i = start; i < stop; i += step). The body may define the step. #}
{% macro each(i, start, stop, step=1) %}
  br label %{{ i }}.enter
{{ i }}.enter:
  br label %{{ i }}.test
{{ i }}.test:
  %{{ i }} = phi i64 [{{ start }}, %{{ i }}.enter], [%{{ i }}.next, %{{ i }}.step]
  %{{ i }}.more = icmp slt i64 %{{ i }}, {{ stop }}
  br i1 %{{ i }}.more, label %{{ i }}.body, label %{{ i }}.done
{{ i }}.body:
{{ caller() }}
  br label %{{ i }}.step
{{ i }}.step:
  %{{ i }}.next = add nsw i64 %{{ i }}, {{ step }}
  br label %{{ i }}.test
{{ i }}.done:
{% endmacro %}

{# if (name = condition), where the condition is an instruction that gives an i1. #}
{% macro when(name, condition) %}
  %{{ name }} = {{ condition }}
  br i1 %{{ name }}, label %{{ name }}.then, label %{{ name }}.end
{{ name }}.then:
{{ caller() }}
  br label %{{ name }}.end
{{ name }}.end:
{% endmacro %}

{# name = base + i * i_stride + j * j_stride #}
{% macro address(name, base, i, i_stride, j=0, j_stride=0) %}
  %{{ name }}.i = mul i64 {{ i }}, {{ i_stride }}
  %{{ name }}.j = mul i64 {{ j }}, {{ j_stride }}
  %{{ name }}.line = getelementptr i8, ptr {{ base }}, i64 %{{ name }}.i
  %{{ name }} = getelementptr i8, ptr %{{ name }}.line, i64 %{{ name }}.j
{% endmacro %}

{# The length of the piece that begins at `start`: at most `most`, and a multiple of `unit` (a power
   of two) unless less than one is left. So a ragged end is always a piece of its own. #}
{% macro piece(name, start, stop, most, unit=1) %}
  %{{ name }}.left = sub i64 {{ stop }}, {{ start }}
  %{{ name }}.most = call i64 @llvm.smin.i64(i64 %{{ name }}.left, i64 {{ most }})
  %{{ name }}.units = sub i64 0, {{ unit }}
  %{{ name }}.even = and i64 %{{ name }}.most, %{{ name }}.units
  %{{ name }}.ragged = icmp eq i64 %{{ name }}.even, 0
  %{{ name }} = select i1 %{{ name }}.ragged, i64 %{{ name }}.most, i64 %{{ name }}.even
{% endmacro %}

{# name = the value of the first case whose condition holds, or else `otherwise`. #}
{% macro choose(name, type, otherwise) %}
  {% for condition, value in varargs | reverse %}
  %{{ name }}{{ "" if loop.last else "." ~ loop.index }} = select i1 {{ condition }}, {{ type }} {{ value }},
      {{ type }} {{ otherwise if loop.first else "%%%s.%d" % (name, loop.index0) }}
  {% endfor %}
{% endmacro %}

{# name = the lanes `picks` of x followed by y, two vectors of `size` elements. #}
{% macro shuffle(name, size, element, x, y, picks) %}
  %{{ name }} = shufflevector <{{ size }} x {{ element }}> {{ x }}, <{{ size }} x {{ element }}> {{ y }},
      <{{ picks | length }} x i32> <i32 {{ picks | join(", i32 ") }}>
{% endmacro %}

{# name = a scalar in every lane of a vector. #}
{% macro broadcast(name, scalar, type="float") %}
  %{{ name }}.one = insertelement <1 x {{ type }}> poison, {{ type }} {{ scalar }}, i64 0
  {{ shuffle(name, 1, type, "%" ~ name ~ ".one", "poison", [0] * width) }}
{% endmacro %}

{# Every field of the Job and its Loops at %job, as a value of the same name. Unused ones cost nothing. #}
{% macro read_job() %}
  {% for field in job_fields %}
  %{{ field }}.field = getelementptr i64, ptr %job, i64 {{ job_fields.index(field) }}
  %{{ field }} = load i64, ptr %{{ field }}.field, !invariant.load !{}
  {% endfor %}
{% endmacro %}
