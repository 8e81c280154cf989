"""`anygemm search`, as a user at a shell meets it."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import anygemm as ag
from anygemm.spec import reference
from anygemm.tools.cli import ggufs, main, mapped
from tests.support.helpers import assert_same
from tests.support.paths import ROOT
from tests.tools.test_cli import posix, refused, run  # noqa: F401
from tests.tools.test_cli_gguf import VALUES, X, write
from tests.tools.test_cli_large import MIB, growth, linux

QUERIES, CORPUS = reference.random((3, 24), 1), reference.random((50, 24), 2)
DOTS = QUERIES.astype(np.float64) @ CORPUS.T
BEST = np.argsort(-DOTS, axis=1).astype(np.int32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANYGEMM_MEMORY_LIMIT", raising=False)
    np.save("q.npy", QUERIES)
    np.save("corpus.npy", CORPUS)


def test_the_table_has_the_best_ten(run, native):
    header, *lines = run(f"search q.npy corpus.npy --device {native.id}").splitlines()
    query, rank, row, score = np.loadtxt(lines, delimiter="\t").T.reshape(4, 3, 10)
    assert header == "query\trank\trow\tscore"
    np.testing.assert_array_equal([query, rank], np.indices((3, 10)))
    np.testing.assert_array_equal(row, BEST[:, :10])
    np.testing.assert_allclose(score, np.take_along_axis(DOTS, BEST[:, :10], 1), atol=1e-5)


def test_the_docs_show_what_it_prints(run):
    page = (ROOT / "docs" / "cli.md").read_text("utf-8")
    line, table = page.split("$ anygemm search ")[1].split("```")[0].split("\n", 1)
    assert run(f"search {line}") == table


def test_the_files_and_what_is_said_of_them(run):
    line = "search q.npy corpus.npy -k 4 --mode exact --device cpu -o i.safetensors --scores s.npy"
    out, report = run(line).splitlines(), json.loads(run(f"{line} --json"))
    scores, indices = ag.search(QUERIES, CORPUS, 4, mode="exact")
    assert_same(load_file("i.safetensors")["result"], BEST[:, :4])
    assert_same(np.load("s.npy"), scores)
    digests = [ag.digest(x) for x in (QUERIES, CORPUS, indices, scores)]
    assert [row.split()[-1] for row in out[:4]] == digests
    assert out[4:] == [
        "wrote i.safetensors: 3x4 int32, computed on cpu",
        "wrote s.npy: 3x4 float32, computed on cpu",
    ]
    assert [x["digest"] for x in report.pop("arrays").values()] == digests
    assert report == {
        "device": "cpu", "mode": "exact", "metric": "dot", "k": 4, "indices": None, "scores": None,
        "output": "i.safetensors", "scores_output": "s.npy",
    }  # fmt: skip


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_checkpoint_whose_index_was_saved_on_windows(run, encoding):
    save_file({"words": CORPUS}, "1.safetensors")
    text = json.dumps({"weight_map": {"words": "1.safetensors"}}, indent=1)
    Path("m.safetensors.index.json").write_text(text, encoding, newline="\r\n")
    assert run("search q.npy m.safetensors.index.json:words") == run("search q.npy corpus.npy")


def test_json_holds_the_results_for_one_vector_and_no_nan(run):
    np.save("one.npy", np.array([1, 2], np.int8))
    np.save("three.npy", np.array([[np.nan, 0], [1, 0], [0, 1]]))
    report = json.loads(run("search one.npy three.npy -k 3 --dtype float32 --json"))
    assert (report["indices"], report["scores"]) == ([2, 1, 0], [2, 1, None])


@pytest.mark.parametrize(("queries", "k"), [("0x24", 2), ("3x24", 0), ("2x3x24", 2)])
def test_the_results_have_the_queries_shape(run, queries, k):
    run(f"search random:{queries}:1 corpus.npy -k {k} -o i.npy")
    asked = reference.random(tuple(map(int, queries.split("x"))), 1)
    np.testing.assert_array_equal(np.load("i.npy"), np.argsort(-asked @ CORPUS.T)[..., :k])


@pytest.mark.parametrize(
    ("metric", "mode"), [("dot", "fixed"), ("cosine", "exact"), ("l2", "exact")]
)
def test_a_limit_changes_no_bit_and_shows_progress(native, metric, mode, capsys):
    queries, corpus = reference.random((900, 24), 1), reference.random((3000, 24), 2)
    corpus[2000:] = corpus[:1000]  # Ties, in other blocks.
    save_file({"q": queries, "other": QUERIES}, "q.safetensors")
    np.save("corpus.npy", np.asfortranarray(corpus).astype(">f4"))
    line = (
        f"search q.safetensors:q corpus.npy -k 5 --metric {metric} --mode {mode} -o i.npy "
        f"--scores s.npy --device {native.id} --memory-limit 600KB"
    )
    assert main(line.split()) == 0
    scores, indices = ag.search(queries, corpus, 5, metric=metric, mode=mode, device="cpu")
    assert_same(np.load("i.npy"), indices)
    assert_same(np.load("s.npy"), scores)
    shown = capsys.readouterr().err.splitlines()
    assert 3 < len(shown) <= 10
    assert shown[-1] == "[100/100] searching"


@pytest.mark.parametrize("name", ["q4_0", "q6_k", "f16"])
def test_a_gguf_tensor_has_its_vectors_in_its_columns(name, capsys, monkeypatch):
    monkeypatch.setattr(ggufs, "_SLAB", 1024)
    np.save("x.npy", X)
    write("m.gguf")
    corpus = VALUES[name].T
    scores, indices = ag.search(X, corpus, 3, metric="cosine", mode="exact")
    line = f"search x.npy m.gguf:{name} -k 3 --metric cosine --mode exact --device cpu --json"
    for packs in True, False:
        if not packs:
            monkeypatch.setattr("anygemm.tools.cli.sources.Source.packable", lambda *_: None)
        assert main(line.split()) == 0
        report = json.loads(capsys.readouterr().out)
        assert (report["indices"], report["scores"]) == (indices.tolist(), scores.tolist())
        assert report["arrays"]["corpus"]["digest"] == ag.digest(corpus)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("q.npy corpus.npy -k 51", "k is 51, but the corpus has only 50"),
        ("q.npy corpus.npy -k -1", "must not be negative"),
        ("q.npy corpus.npy --metric far", "--metric must be one of 'dot', 'cosine', 'l2'"),
        ("q.npy random:24x50:1", "24 and 50, must be equal (queries: q.npy, corpus: random:24x"),
        ("q.npy random:24:1", "an (N, D) corpus"),
        ("q.npy gone.npy", "cannot read gone.npy: No such file"),
        ("q.npy corpus.npy --mode tensor", "pass --dtype bfloat16 or --dtype float16"),
        ("q.npy corpus.npy --mode exact --dtype float64", "cast with --dtype float32"),
        ("q.npy corpus.npy --device webgpu --dtype float64", "cast with --dtype float32"),
        ("q.npy m.gguf:q4_0 --mode fixed", "no quantised corpus; use --mode exact"),
        ("q.npy corpus.npy --memory-limit much", "--memory-limit"),
        ("q.npy corpus.npy --scores s.csv", "must end in .npy or .safetensors"),
        ("q.npy corpus.npy --scores no/s.npy", "there is no folder no"),
        ("q.npy corpus.npy --scores ./c.npy", "to c.npy, the file of the indices"),
        ("q.npy corpus.npy --scores corpus.npy", "the file of the corpus"),
        ("one.safetensors:q corpus.npy --scores one.safetensors", "the file of the queries"),
        ("q.npy m.safetensors.index.json --scores one.safetensors", "the file of the corpus"),
        ("q.npy corpus.npy --scores two.safetensors", "it holds 2 tensors"),
    ],
)
def test_a_mistake_is_one_line_and_costs_no_file(refused, rest, cause):
    write("m.gguf")
    save_file({"q": QUERIES}, "one.safetensors")
    save_file({"q": QUERIES, "corpus": CORPUS}, "two.safetensors")
    Path("m.safetensors.index.json").write_text('{"weight_map": {"q": "one.safetensors"}}')
    assert cause in refused(f"search {rest} -o c.npy")


@posix
def test_a_link_to_the_corpus_is_not_replaced(refused):
    Path("link.npy").symlink_to("corpus.npy")
    assert "the file of the corpus" in refused("search q.npy corpus.npy -o link.npy")


def test_ctrl_c_leaves_both_files(refused, monkeypatch):
    real = mapped.search
    monkeypatch.setattr(
        mapped,
        "search",
        lambda *given: real(*given[:-1], lambda *_: signal.raise_signal(signal.SIGINT)),
    )
    np.save("s.npy", DOTS)
    assert "stopped by SIGINT" in refused("search q.npy corpus.npy -o c.npy --scores s.npy")


@linux
@pytest.mark.long
def test_resident_memory_stays_well_below_the_corpus():
    """Each large array takes 128 MiB."""
    rows = np.broadcast_to(reference.random(128, 1), (1 << 18, 128))
    np.save("rows.npy", rows)
    np.save("swapped.npy", np.asfortranarray(rows).astype(">f4"))
    lines = [
        "search random:256x128:1 random:4096x128:2 --metric cosine -o i.npy",
        "search random:4x128:1 rows.npy --metric cosine -o i.npy",
        "search random:4x128:1 swapped.npy -o i.npy",
        "search rows.npy random:16x128:1 -k 2 -o i.npy",
    ]
    assert growth(lines) < 48 * MIB
    os.remove("rows.npy")  # pytest would keep them
    os.remove("swapped.npy")
