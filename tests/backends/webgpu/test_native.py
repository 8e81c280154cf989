"""The calls below wgpu-py, and the shortcut in cffi, which gives its answers or steps aside."""

import importlib
from types import SimpleNamespace

import cffi
import pytest
from cffi import cparser, model

from anygemm.backends.webgpu import native

HEADER = """
    typedef struct Buffer *WGPUBuffer;
    typedef struct { uint32_t x; } Point;
    typedef int Function(int);
"""
SIMPLE = ["Point", "Point *", "Point*", "Point[]", "WGPUBuffer *", "uint32_t[]", "char *"]
OTHERS = ["Point[3]", "Point **", "void *", "struct Buffer *", "Function *"]


@pytest.fixture
def ffi():
    ffi = cffi.FFI()
    ffi.cdef(HEADER)
    return ffi


def names(ffi, texts):
    return [ffi.getctype(text) for text in texts]


@pytest.fixture
def expected():
    plain = cffi.FFI()
    plain.cdef(HEADER)
    return names(plain, SIMPLE + OTHERS)


def test_simple_names_are_not_parsed_and_all_are_right(ffi, expected, monkeypatch):
    native._quicken(ffi)
    with monkeypatch.context() as patch:
        patch.setattr(cparser.Parser, "_parse", lambda *_: pytest.fail("it parsed"))
        found = names(ffi, SIMPLE)
    assert found + names(ffi, OTHERS) == expected
    with pytest.raises(cffi.CDefError):
        ffi.typeof("Unknown *")


def test_wgpu_has_the_shortcut():
    assert "parse_type" in vars(native._ffi._parser)


def _without_pointers(patch):
    patch.delattr(model, "PointerType")


def _without_the_module(patch):
    patch.setattr(importlib, "import_module", lambda name: __import__("no such module"))


def _with_another_answer(patch):
    patch.setattr(cparser.Parser, "parse_type", lambda *_: "a type of a new kind")


@pytest.mark.parametrize("change", [_without_pointers, _without_the_module, _with_another_answer])
def test_a_cffi_with_other_insides_is_left_alone(change, ffi, expected, monkeypatch):
    with monkeypatch.context() as patch:
        change(patch)
        native._quicken(ffi)
    assert "parse_type" not in vars(ffi._parser)
    assert names(ffi, SIMPLE + OTHERS) == expected


def test_a_cffi_with_no_such_parser_is_left_alone(ffi):
    del ffi._parser
    before = dict(vars(ffi))
    native._quicken(ffi)
    assert vars(ffi) == before


def test_a_new_argument_goes_to_cffi(ffi, monkeypatch):
    real = cparser.Parser.parse_type
    monkeypatch.setattr(
        cparser.Parser, "parse_type", lambda self, text, new=None: new or real(self, text)
    )
    native._quicken(ffi)
    assert "parse_type" in vars(ffi._parser)
    assert ffi._parser.parse_type("Point *", new="cffi's answer") == "cffi's answer"


@pytest.mark.parametrize(("answer", "idle"), [(0x7F00, False), (0x7F01, True), (0, False)])
def test_only_the_first_byte_of_a_polls_answer_counts(answer, idle, monkeypatch):
    monkeypatch.setattr(native._lib, "wgpuDevicePoll", lambda *_: answer)
    assert native.is_idle(SimpleNamespace(_internal=None)) is idle
