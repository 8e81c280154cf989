{# All that a kernel with sums needs. #}
{% include "parts/prelude.cuh" %}

{% include "parts/arithmetic.cuh" %}

{% include "parts/epilogue.cuh" %}
