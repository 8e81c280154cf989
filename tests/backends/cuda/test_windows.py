"""The kernel that makes a convolution's digits compiles, and takes the parameters that it gets."""

import sys

import pytest

from anygemm.core.layout import Layout
from anygemm.core.windows import Axis, Windows

if sys.platform == "darwin":
    pytest.skip("there is no NVRTC for macOS", allow_module_level=True)

from anygemm.backends.cuda import compiler, source, windows


@pytest.mark.parametrize(
    ("dims", "dtype", "capability"), [(1, "float16", 75), (2, "float32", 90), (3, "bfloat16", 120)]
)
def test_the_host_and_the_kernel_agree_on_the_parameters(dims, dtype, capability):
    def operand(count, size, axis):
        dense = Layout.dense(dtype, (count, 1, 200, *[size] * dims))
        return Windows.of(dtype, dense.shape, dense.strides, (axis,) * dims, False)

    operands = operand(8, 3, Axis(1, 3, 0, 1, 1)), operand(2, 40, Axis(40, 3, -1, 1, 1))
    plan, problem = windows.plan(operands, Layout.dense(dtype, (2, 1, 8, 40**dims)), None, 132)
    assert (problem.m, problem.k, problem.n) == (8, 200 * 3**dims, 40**dims)
    scan, write = plan.launches
    assert scan.kernel == write.kernel
    assert write.kernel.config.along_k == (True, False)
    size = len(source.parameters(write)[0])
    text = source.render(write.kernel, capability) + f"static_assert(sizeof(Parameters) == {size});"
    assert compiler.build(text, compiler.target(capability), unfused=True)
