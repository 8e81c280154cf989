{# Only b's loader differs, and b's format chooses that. #}
{% include "cooperative.slang" %}
