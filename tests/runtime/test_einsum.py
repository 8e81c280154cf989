"""`einsum` against NumPy's, and against the `matmul` that defines its bits."""

import math
import string

import numpy as np
import pytest

import anygemm as ag
from anygemm.core.backend import Tensor
from anygemm.runtime import einsum
from anygemm.spec import reference
from tests.support.helpers import (
    BF16,
    F16,
    F32,
    F64,
    assert_same,
    on_host,
    surrounded,
    type_for,
    values,
)

REPRODUCIBLE = ["exact", "fixed", "tensor"]


def operands(subscripts, sizes, dtype=F32):
    terms = subscripts.partition("->")[0].split(",")
    return [values([sizes[x] for x in term], at, dtype) for at, term in enumerate(terms)]


def scrambled(rng, x, device):
    """The same values between NaNs, with the axes lying in any order, and some backwards."""
    order = rng.permutation(x.ndim)
    backwards = (..., *(slice(None, None, rng.choice([1, 1, 1, -1])) for _ in x.shape))
    view = surrounded(x.transpose(order)[backwards], device, aligned=False).view[backwards]
    return view._view(view._tensor.layout.permute(np.argsort(order)))


def draw(rng):
    """Any subscripts that NumPy takes, and two shapes."""
    letters = list(rng.choice(list(string.ascii_letters), 5, replace=False))
    sizes = dict(zip(letters, rng.choice([0, *[1, 2, 2, 3, 3, 4, 5, 7] * 3], 5), strict=True))
    spread = rng.integers(1, 4, rng.choice([0, 0, 1, 2]))
    terms, shapes = [], []
    for _ in "ab":
        own = {x: 1 if rng.random() < 0.1 else size for x, size in sizes.items()}
        term = list(rng.choice(letters, rng.integers(5), replace=rng.random() < 0.3))
        shape = [own[x] for x in term]
        if len(spread):
            at, axes = rng.integers(len(term) + 1), spread[rng.integers(len(spread) + 1) :]
            term.insert(at, "...")
            shape[at:at] = [size if rng.random() < 0.8 else 1 for size in axes]
        terms.append(term)
        shapes.append(shape)
    subscripts = rng.choice([",", " , "]).join(map("".join, terms))
    if rng.random() < 0.75:
        kept = [x for x in sorted({*terms[0], *terms[1]}) if x == "..." or rng.random() < 0.5]
        subscripts += "->" + "".join(rng.permutation(kept))
    return subscripts, shapes


def assert_agrees(result, subscripts, a, b):
    wanted = np.einsum(subscripts, a.astype(F64), b.astype(F64))
    scale = np.einsum(subscripts, np.abs(a).astype(F64), np.abs(b).astype(F64))
    assert result.shape == wanted.shape, subscripts
    assert (np.abs(on_host(result) - wanted) <= 2e-6 * scale).all(), subscripts


def test_any_subscripts(device):
    rng = np.random.default_rng(0)
    for _ in range(600 if device.id == "cpu" else 40):
        subscripts, shapes = draw(rng)
        a, b = (values(shape, rng) for shape in shapes)
        result = ag.einsum(subscripts, scrambled(rng, a, device), scrambled(rng, b, device))
        assert (result.device, result.dtype) == (device, F32)
        assert result._tensor.layout.is_row_major()
        assert_agrees(result, subscripts, a, b)


def test_any_subscripts_on_numpy_arrays():
    rng = np.random.default_rng(1)
    for _ in range(300):
        subscripts, shapes = draw(rng)
        a, b = (scrambled(rng, values(shape, rng), "cpu").numpy() for shape in shapes)
        result = ag.einsum(subscripts, a, b)
        assert type(result) is np.ndarray
        assert result.flags.c_contiguous
        assert_agrees(result, subscripts, a, b)


def defined(mode, a, b, dtype):
    a, b = np.atleast_2d(a), b.reshape(len(b), -1)
    return reference.matmul(a, b, mode=mode, out_dtype=dtype)


@pytest.mark.parametrize("mode", REPRODUCIBLE)
def test_the_sums_have_the_documented_order_in_any_layout(native, mode):
    rng, dtype = np.random.default_rng(2), type_for(mode)
    subscripts = "pzirq,qsztp->ti"
    a, b = operands(subscripts, dict(zip("pqzirst", (5, 7, 3, 4, 6, 9, 2), strict=True)), dtype)
    sums = dtype if mode == "tensor" else F32
    # r and s are summed alone, and then K is p, z, q.
    x = defined(mode, a.transpose(2, 0, 1, 4, 3), np.ones(6, dtype), sums).reshape(4, -1)
    y = defined(mode, b.transpose(4, 2, 0, 3, 1), np.ones(9, dtype), sums).reshape(-1, 2)
    wanted = defined(mode, x, y, dtype).T
    assert_same(ag.einsum(subscripts, a, b, mode=mode, device=native), wanted)
    for _ in range(2):
        given = scrambled(rng, a, native), scrambled(rng, b, native)
        assert_same(ag.einsum(subscripts, *given, mode=mode), wanted)


def test_exact_keeps_its_order_where_another_would_spare_a_copy():
    a, b = operands("ij,ij", {"i": 30, "j": 20})
    wanted = defined("exact", a.ravel(), b.ravel(), F32)[0, 0]
    assert wanted != defined("exact", a.ravel("F"), b.ravel("F"), F32)
    assert_same(
        ag.einsum("ij,ij", np.asfortranarray(a), np.asfortranarray(b), mode="exact"), wanted
    )


def test_a_summed_axis_of_size_1_is_dropped(work):
    a, b = (ag.asarray(values(shape), device="cpu") for shape in [(1, 4, 1), (4, 1)])
    ag.einsum("ijk,jk->", a, b, mode="fixed")
    assert len(work["products"]) == 1


@pytest.fixture
def work(monkeypatch):
    """The shape of each copy, and of the operands of each product."""
    found, copy, product = {"copies": [], "products": []}, Tensor.copy, einsum.product

    def copying(x):
        found["copies"].append(x.layout.shape)
        return copy(x)

    def multiplying(a, b, **keywords):
        found["products"].append((a._tensor, b._tensor))
        return product(a, b, **keywords)

    monkeypatch.setattr(Tensor, "copy", copying)
    monkeypatch.setattr(einsum, "product", multiplying)
    return found


SIZES = {"b": 2, "h": 3, "i": 4, "j": 5, "k": 6, "l": 7}


@pytest.mark.parametrize(
    ("subscripts", "mode", "left", "right"),
    [
        ("ij,jk->ki", "exact", (4, 5), (5, 6)),
        ("bij,jk", "exact", (8, 5), (5, 6)),
        ("bihl,bkhl->bhik", "exact", (2, 3, 4, 7), (2, 3, 7, 6)),
        ("bhik,bkhl->bihl", "exact", (2, 3, 4, 6), (2, 3, 6, 7)),
        ("bijk,jkhl->bihl", "exact", (8, 30), (30, 21)),
        ("ijb,jk->ibk", "exact", (2, 4, 5), (2, 5, 6)),
        ("iij,jkk->ik", "exact", (4, 5), (5, 6)),
        ("bi,jk", "exact", (8, 1), (1, 30)),
        ("ij,ij->i", "exact", (4, 1, 5), (4, 5, 1)),
    ],
)
def test_one_product_reads_the_operands_where_they_lie(native, work, subscripts, mode, left, right):
    a, b = operands(subscripts, SIZES)
    given = [ag.asarray(x, device=native) for x in (a, b)]
    assert_agrees(ag.einsum(subscripts, *given, mode=mode), subscripts, a, b)
    [(x, y)] = work["products"]
    assert not work["copies"]
    assert x.buffer is given[0]._tensor.buffer
    assert y.buffer is given[1]._tensor.buffer
    assert (x.layout.shape, y.layout.shape) == (left, right)


@pytest.mark.parametrize(
    ("mode", "subscripts", "turned", "copied"),
    [
        ("fast", "ijk,ljk->il", True, 0),
        ("exact", "ijk,ljk->il", True, 120 + 210),
        ("fast", "ijk,kjl->il", False, 120),
        ("exact", "ijk,kjl->il", False, 210),
    ],
)
def test_only_what_must_be_is_copied(work, mode, subscripts, turned, copied):
    a, b = (np.asfortranarray(x) if turned else x for x in operands(subscripts, SIZES))
    given = [ag.asarray(x, device="cpu") for x in (a, b)]
    assert_agrees(ag.einsum(subscripts, *given, mode=mode), subscripts, a, b)
    assert sum(map(math.prod, work["copies"])) == copied


def test_letters_that_are_summed_alone_take_no_outer_product():
    a, b = np.ones((2, 10**6), F32), np.ones((10**6, 3), F32)
    assert_same(ag.einsum("ij,kl->il", a, b), np.full((2, 3), 1e12, F32))


def test_nan_and_inf_reach_only_their_own_outputs(native):
    a, b = operands("bij,bkj", SIZES)
    a[0, 1, 2], b[1, 3, 4] = np.nan, np.inf
    result = ag.einsum("bij,bkj->kbi", a, b, device=native)
    np.testing.assert_allclose(result, np.einsum("bij,bkj->kbi", a, b), atol=1e-6)


@pytest.mark.parametrize(
    ("a", "b", "wanted"), [(F16, F16, F16), (F16, BF16, F32), (BF16, F32, F32), (F32, F64, F64)]
)
def test_the_type_is_matmuls(a, b, wanted):
    # The sum of a does not fit float16.
    result = ag.einsum("ij,k->k", np.full((8, 4), 2**14, a), np.full(1, 2**-10, b))
    assert_same(result, np.full(1, 512, wanted))


def test_the_kind_is_matmuls(native):
    a, b = operands("ij,jk", SIZES)
    there = ag.asarray(b, device=native)
    assert type(ag.einsum("ij,jk", a, b, device=native)) is np.ndarray
    assert ag.einsum("ij,jk->k", a, there).device == native
    assert ag.einsum("ij,jk", a, there, device="cpu").device.id == "cpu"
    assert_same(ag.einsum(",i", 2, [1, 2]), np.array([2, 4], F32))
    assert_same(ag.einsum("i,i", [1, 2], np.ones(2, F16)), np.array(3, F16))


@pytest.mark.parametrize("packing", [{"mode": "exact"}, {"mode": "fixed"}, {"format": "q8_0"}])
def test_a_packed_weight(native, packing):
    a, weight = values((3, 32, 5)), ag.pack(values((32, 8), 1), device=native, **packing)
    wanted = ag.matmul(a.mT, weight)
    np.testing.assert_allclose(
        ag.einsum("bkm,kn->bnm", a, weight), wanted.mT, atol=1e-5 * (weight.mode == "fast"), rtol=0
    )
    summed = ag.einsum("bkm,kn->nb", ag.asarray(a, device=native), weight)
    np.testing.assert_allclose(summed.numpy(), wanted.sum(1).T, atol=1e-5)


@pytest.mark.parametrize(
    ("subscripts", "a", "b", "cause"),
    [
        ("ij", (2, 3), (3,), "two operands, and they name 1"),
        ("i,j,k", (2,), (3,), "two operands, and they name 3"),
        ("i1,j", (2, 3), (3,), "'i1' must be made of letters"),
        ("i..,j", (2, 3), (3,), "'i..' must be made of letters"),
        ("...i...,j", (2, 3), (3,), "must be made of letters"),
        ("i,j->i->j", (2,), (3,), "'i->j' must be made of letters"),
        ("i,j", (2, 3), (3,), r"a is \(2, 3\), but 'i' names 1 axes"),
        ("i,...jk", (2,), (3,), r"b is \(3,\), but '...jk' names 2 axes"),
        ("ij,jk", (2, 3), (4, 5), "'j' is both 3 and 4"),
        ("...j,...j", (2, 3), (4, 3), "an axis of '...' is both 2 and 4"),
        ("ii,i", (1, 3), (3,), "axes 'i' have no diagonal"),
        ("i,j->k", (2,), (3,), "has 'k', which neither operand has"),
        ("i,j->ii", (2,), (3,), "has 'i' twice"),
        ("...j,j->", (2, 3), (3,), "must keep the axes of '...'"),
    ],
)
def test_subscripts_that_do_not_fit(subscripts, a, b, cause):
    a, b = np.ones(a, F32), np.ones(b, F32)
    with pytest.raises(ValueError, match=r"."):
        np.einsum(subscripts, a, b)
    with pytest.raises(ValueError, match=cause):
        ag.einsum(subscripts, a, b)


def test_other_refusals():
    x = np.ones((2, 2), F32)
    weight = ag.pack(x, device="cpu", mode="exact")
    for arguments, keywords, error, cause in [
        ((x, [0, 1], x), {}, TypeError, "subscripts must be a str"),
        (("ij,jk", x.astype(int), x), {}, TypeError, "a is int64"),
        (("ij,jk", x, ag.asarray(x.astype(np.int32))), {}, TypeError, "b is int32"),
        (("ij,jk", weight, x), {}, TypeError, "a is an ag.Packed"),
        (("ij,kj", x, weight), {}, ValueError, "do not fit an ag.Packed"),
        (("ij,jk->i", x, weight), {}, ValueError, "do not fit an ag.Packed"),
        (("ij,jk", x, weight), {"mode": "fast"}, ValueError, "packed for 'exact'"),
        (("ij,jk", x, x), {"mode": "quick"}, ValueError, "mode must be one of"),
        (("ij,jk", x, x), {"mode": "tensor"}, TypeError, "a is float32 and b is float32"),
        (("ij,kl->", x, x.astype(F64)), {"mode": "exact"}, TypeError, "b is float64"),
    ]:
        with pytest.raises(error, match=cause):
            ag.einsum(*arguments, **keywords)
