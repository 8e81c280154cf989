"""examples/embed.py, with the real model, which these tests download."""

import runpy
import subprocess
import sys

import numpy as np
import pytest

import anygemm as ag
from tests.support.helpers import assert_same
from tests.support.paths import ROOT

pytestmark = pytest.mark.long

PATH = str(ROOT / "examples" / "embed.py")
EXAMPLE = runpy.run_path(PATH)
#: The last is cut at the model's limit of tokens.
SENTENCES = [*EXAMPLE["QUERIES"], *EXAMPLE["SENTENCES"][:2], "", "Ça va? 你好 🙂", "Row on. " * 99]


@pytest.fixture(scope="module")
def wanted():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(EXAMPLE["MODEL"], device="cpu")
    return np.concatenate([model.encode(SENTENCES[:-1]), model.encode(SENTENCES[-1:])])


@pytest.mark.parametrize("mode", ["fast", "exact", "fixed"])
@pytest.mark.parametrize("device_name", ["cpu", "webgpu"])
def test_the_embeddings_are_those_of_sentence_transformers(wanted, device_name, mode):
    embed = EXAMPLE["load"](device_name, mode)
    count = len(SENTENCES) - 1
    np.testing.assert_allclose(embed(SENTENCES[:-1]).numpy(), wanted[:count], rtol=0, atol=1e-4)
    if mode == "fast":
        np.testing.assert_allclose(embed(SENTENCES[-1:]).numpy(), wanted[count:], rtol=0, atol=1e-4)


@pytest.mark.parametrize("mode", ["exact", "fixed"])
def test_a_sentence_has_one_digest_on_any_device_and_in_any_batch(mode):
    cpu, gpu = (EXAMPLE["load"](name, mode) for name in ("cpu", "webgpu"))
    batch = cpu(SENTENCES[:3])
    assert ag.digest(gpu(SENTENCES[:3])) == ag.digest(batch)
    assert_same(gpu(SENTENCES[:1]), batch[:1])
    assert_same(cpu([SENTENCES[-1], SENTENCES[2]])[1], batch[2])


def test_it_finds_the_sentences_with_one_download_and_no_pytorch():
    code = f"""
import runpy, sys
from anygemm.backends.gpu.device import Gpu

real, downloads = Gpu.download, []
Gpu.download = lambda gpu, x: downloads.append(x.layout.shape) or real(gpu, x)
sys.argv[1:] = "--device", "webgpu"
runpy.run_path({PATH!r}, run_name="__main__")
print(downloads, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    *lines, place, last = done.stdout.splitlines()
    assert {line.strip() for line in lines[1:3]} == {EXAMPLE["SENTENCES"][at] for at in (0, 5)}
    assert (place, last) == ("computed on webgpu:0", "[(2, 2)] False")
