"""A formula's kernels compile for each kind of card, with every rounding named."""

import inspect
import re
import shutil
import subprocess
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


@trace.either
def every_definition(x, y, scalar):
    found = [f for name, f in vars(definitions).items() if hasattr(f, "takes") and name[0] != "_"]
    assert len(found) > 20
    return sum(f(*(x, y, scalar, x, y)[: len(inspect.signature(f).parameters)]) for f in found)


def wide_instructions(ptx):
    """Those that use float64, or convert between floats and 64-bit integers."""
    return re.findall(r"\S*\.f64\b|cvt\S*\.(?:f32\.[su]64|[su]64\.f32)", ptx)


@pytest.mark.long
def test_a_tensor_block_needs_no_float64(tmp_path):
    """Where the toolkit is installed, this also looks at what the assembler made of the PTX."""
    kinds = "bfloat16", "float16", "Python float"
    wide = source(everything, kinds, (4, 8), (1,), 89)
    single = source(every_definition, kinds, (4, 8), (1,), 89, single=True)
    assert wide_instructions(compiler.build(wide, "compute_89").decode())
    assert not wide_instructions(compiler.build(single, "compute_89").decode())
    if shutil.which("cuobjdump"):
        (path := tmp_path / "rows.cubin").write_bytes(compiler.build(single, "sm_89"))
        sass = subprocess.check_output(["cuobjdump", "-sass", path], text=True)
        assert "LDG" in sass
        assert not re.findall(r"\bD(?:ADD|MUL|FMA|SETP)|\b(?:F2F|I2F|F2I|MUFU)\S*64", sass)
