{# The contract's mul and add on this processor, and the running sums made of them.

   With flush-to-zero on, x86's own multiplication and addition are the contract's. So is Arm's
   addition, since a sum under 2^-126 is exact. But Arm flushes a product before rounding it, and
   so loses one that would have rounded up to 2^-126. It also raises its underflow flag then, so
   sums run at full speed, and are done again with @mul only if the flag is up.

   No instruction in any kernel carries a fast-math flag, which forbids LLVM to fuse or reorder.
   Only `fast` is `fused`: there @madd is one instruction, if the processor has such a one. #}
{% from "syntax.ll" import address, when %}

{# What @swap_flags is given, as FPCR or MXCSR. It returns what was there. Neither has any traps.
   FLUSHING rounds to nearest and flushes subnormals. CUTTING rounds toward zero and keeps them.
   KEEPING rounds to nearest and keeps them. #}
{% set KEEPING = "0" if arm else "u0x1f80" %}
{% set FLUSHING = "u0x1000000" if arm else "u0x9fc0" %}
{% set CUTTING = "u0xc00000" if arm else "u0x7f80" %}

{% macro flags() %}
{% if arm %}
define internal [2 x i64] @swap_flags(i64 %fpcr) alwaysinline #0 {
  %control = call i64 @llvm.aarch64.get.fpcr()
  %status = call i64 @llvm.aarch64.get.fpsr()
  %new = insertvalue [2 x i64] zeroinitializer, i64 %fpcr, 0
  call void @restore_flags([2 x i64] %new)
  %half = insertvalue [2 x i64] poison, i64 %control, 0
  %saved = insertvalue [2 x i64] %half, i64 %status, 1
  ret [2 x i64] %saved
}

define internal void @restore_flags([2 x i64] %saved) alwaysinline #0 {
  %control = extractvalue [2 x i64] %saved, 0
  %status = extractvalue [2 x i64] %saved, 1
  call void @llvm.aarch64.set.fpcr(i64 %control)
  call void @llvm.aarch64.set.fpsr(i64 %status)
  ret void
}
{% else %}
define internal [2 x i64] @swap_flags(i64 %wanted) alwaysinline #0 {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %mxcsr = load i32, ptr %slot
  %new = insertvalue [2 x i64] zeroinitializer, i64 %wanted, 0
  call void @restore_flags([2 x i64] %new)
  %control = zext i32 %mxcsr to i64
  %saved = insertvalue [2 x i64] zeroinitializer, i64 %control, 0
  ret [2 x i64] %saved
}

define internal void @restore_flags([2 x i64] %saved) alwaysinline #0 {
  %slot = alloca i32
  %control = extractvalue [2 x i64] %saved, 0
  %mxcsr = trunc i64 %control to i32
  store i32 %mxcsr, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}
{% endif %}
{% endmacro %}

{% macro functions() %}
{{ flags() }}
define internal {{ floats }} @madd({{ floats }} %x, {{ floats }} %y, {{ floats }} %z) alwaysinline #0 {
{% if fused %}
  %sum = call {{ floats }} @llvm.fmuladd({{ floats }} %x, {{ floats }} %y, {{ floats }} %z)
{% else %}
  %product = fmul {{ floats }} %x, %y
  %sum = fadd {{ floats }} %z, %product
{% endif %}
  ret {{ floats }} %sum
}

{% if arm %}
; Twice the product is clear of the flush, so it shows which products round to 2^-126.
define internal {{ floats }} @mul({{ floats }} %x, {{ floats }} %y) alwaysinline #0 {
  %product = fmul {{ floats }} %x, %y
  %doubled = fadd {{ floats }} %x, %x
  %twice = fmul {{ floats }} %doubled, %y
  %twice.bits = bitcast {{ floats }} %twice to {{ words }}
  %size = and {{ words }} %twice.bits, splat (i32 u0x7fffffff)
  %borderline = icmp eq {{ words }} %size, splat (i32 u0x01000000)
  %halved.bits = sub {{ words }} %twice.bits, splat (i32 u0x00800000)
  %halved = bitcast {{ words }} %halved.bits to {{ floats }}
  %result = select {{ mask }} %borderline, {{ floats }} %halved, {{ floats }} %product
  ret {{ floats }} %result
}
{% else %}
define internal {{ floats }} @mul({{ floats }} %x, {{ floats }} %y) alwaysinline #0 {
  %product = fmul {{ floats }} %x, %y
  ret {{ floats }} %product
}
{% endif %}
{% endmacro %}

{# Defines a function that carries on `rows` x `vectors` registers of running sums. They start from
   zero if %fresh, else from %sums, and end in %sums. The caller's block is its loop over k, and is
   handed `careful` to pass on to `accumulate`. It may ask for `more` parameters, and, if the order is
   free, for a `second` set of rows, which starts from zero and is added to the first at the end. #}
{% macro running_sums(name, rows, vectors, more="", second=false) %}
{% set wary = arm and not fused %}
{% set parameters = "ptr %a, i64 %a_pitch, ptr %b, i64 %b_pitch, i64 %depth,"
                    " ptr %sums, i64 %sums_pitch, i1 %fresh" ~ more %}
{% for careful in ([false, true] if wary else [false]) %}
define internal void @{{ name }}{{ ".careful" if careful else "" }}({{ parameters }}) noinline #0 {
  {% for r in range(rows * (1 + second)) %}{% for v in range(vectors) %}
  %sum{{ r }}.{{ v }} = alloca {{ floats }}
  store {{ floats }} zeroinitializer, ptr %sum{{ r }}.{{ v }}
  {{ address("home%d.%d" % (r, v), "%sums", r, "%sums_pitch", v, 4 * width) }}
  {% endfor %}{% endfor %}
  {% call when("carried", "xor i1 %fresh, true") %}
    {% for r in range(rows) %}{% for v in range(vectors) %}
    %first{{ r }}.{{ v }} = load {{ floats }}, ptr %home{{ r }}.{{ v }}, align 4
    store {{ floats }} %first{{ r }}.{{ v }}, ptr %sum{{ r }}.{{ v }}
    {% endfor %}{% endfor %}
  {% endcall %}

  {{ caller(careful) }}

  {% for r in range(rows) %}{% for v in range(vectors) %}
    {% if second %}
  %one{{ r }}.{{ v }} = load {{ floats }}, ptr %sum{{ r }}.{{ v }}
  %other{{ r }}.{{ v }} = load {{ floats }}, ptr %sum{{ rows + r }}.{{ v }}
  %last{{ r }}.{{ v }} = fadd {{ floats }} %one{{ r }}.{{ v }}, %other{{ r }}.{{ v }}
    {% else %}
  %last{{ r }}.{{ v }} = load {{ floats }}, ptr %sum{{ r }}.{{ v }}
    {% endif %}
    {% if wary %}
  ; Keeps the arithmetic ahead of any use of the flag.
  call void asm sideeffect "", "w"({{ floats }} %last{{ r }}.{{ v }})
    {% endif %}
  {% endfor %}{% endfor %}
  {% if careful %}
  call void @llvm.aarch64.set.fpsr(i64 0)
  {% elif wary %}
  %status = call i64 @llvm.aarch64.get.fpsr()
  %underflow = and i64 %status, 8  ; FPSR.UFC
    {% call when("flushed", "icmp ne i64 %underflow, 0") %}
    call void @{{ name }}.careful({{ parameters }})
    ret void
    {% endcall %}
  {% endif %}
  {% for r in range(rows) %}{% for v in range(vectors) %}
  store {{ floats }} %last{{ r }}.{{ v }}, ptr %home{{ r }}.{{ v }}, align 4
  {% endfor %}{% endfor %}
  ret void
}
{% endfor %}
{% endmacro %}

{# Inside `running_sums`: sum[r][v] = add(sum[r][v], mul(x, y)). `step` keeps the names apart. #}
{% macro accumulate(step, r, v, x, y, careful) %}
  {% set t = "%%%s.%d.%d" % (step, r, v) %}
  {{ t }}.old = load {{ floats }}, ptr %sum{{ r }}.{{ v }}
  {% if careful %}
  {{ t }}.term = call {{ floats }} @mul({{ floats }} {{ x }}, {{ floats }} {{ y }})
  {{ t }}.new = fadd {{ floats }} {{ t }}.old, {{ t }}.term
  {% else %}
  {{ t }}.new = call {{ floats }} @madd({{ floats }} {{ x }}, {{ floats }} {{ y }}, {{ floats }} {{ t }}.old)
  {% endif %}
  store {{ floats }} {{ t }}.new, ptr %sum{{ r }}.{{ v }}
{% endmacro %}
