{# What every function has. "no-builtins" keeps copy loops from becoming calls into a C library. #}
attributes #0 = { nounwind "no-builtins"
                  "prefer-vector-width"="{{ 32 * width }}" "min-legal-vector-width"="{{ 32 * width }}" }
