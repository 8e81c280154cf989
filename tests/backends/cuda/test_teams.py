"""A formula's kernels compile for each kind of card, with every rounding named."""

import sys

import pytest

from anygemm.backends.cuda import teams
from anygemm.formulas import definitions, rows, trace
from tests.support import walks

if sys.platform == "darwin":
    pytest.skip("there is no NVRTC for macOS", allow_module_level=True)

from anygemm.backends.cuda import compiler


def source(formula, kinds, shape, axes=(-1,), capability=90, single=False, dtypes=("bfloat16",)):
    """Arrays are dense, and the others of `kinds` are scalars."""

    def view(dtype, shape):
        return (
            rows.View(dtype)
            if "Python" in dtype
            else rows.View(dtype, shape, rows.row_major(shape))
        )

    whole, arguments = trace.bound(formula, dtypes, single), [view(x, shape) for x in kinds]
    shapes = rows.shapes(whole, arguments, [*map(rows.View, dtypes)], axes)
    plan = rows.plan(whole, arguments, [*map(view, dtypes, shapes)], axes)
    return teams.share(plan, 132).teams.source(plan.program, capability)


def everything(x, y, z):
    return definitions.layer_norm(definitions.power(x, y), z, z, x, y)


@pytest.mark.parametrize("capability", [75, 90])
def test_float64_is_never_fused(capability):
    text = source(everything, ("float16", "float32", "Python float"), (3, 5), (1,), capability)
    ptx = compiler.build(text, f"compute_{capability}").decode()
    assert "mul.rn.f64" in ptx
    for loose in ("fma.", "mul.f64", "add.f64", "sub.f64", ".approx", ".ftz"):
        assert loose not in ptx


@pytest.mark.long
@pytest.mark.parametrize(("shape", "axes"), walks.FOLDS, ids=str)
def test_each_arrangement_compiles(shape, axes):
    kinds, dtypes = ("bfloat16", "bfloat16", "float32"), ("float16", "int64", "float64")
    assert compiler.build(source(walks.folding, kinds, shape, axes, dtypes=dtypes), "sm_90a")
