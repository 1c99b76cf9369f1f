"""Compiling many kernels at once."""

import io
import sys

import pytest

from rushlight.backends.cpu import jit
from rushlight.codegen import objects, progress
from rushlight.codegen.machine import host
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import I64


def emit_store(k, number):
    Pointer(k.arguments[0], I64)[0] = k.constant(I64, number)


def test_threads_give_the_code_that_one_does_in_the_same_order(tmp_path, monkeypatch):
    irs = [jit.ir_for(host(), emit_store, (I64,), number) for number in range(24)]
    codes = []
    for threads in (1, 4):
        monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path / str(threads)))
        objects.object_codes(irs[5:8], host())  # Some come from the cache.
        codes.append(objects.object_codes(irs, host(), threads))
    assert codes[0] == codes[1] and len(set(codes[0])) == 24


@pytest.mark.parametrize(("seconds", "is_terminal"), [(-1, True), (-1, False), (60, True)])
def test_progress_shows_only_on_a_terminal_after_a_wait(seconds, is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", seconds)
    assert list(progress.with_progress("abc")) == ["a", "b", "c"]
    if seconds < 0 and is_terminal:
        *_, last, wiped, end = stream.getvalue().split("\r")
        assert (last, wiped, end) == ("rushlight: compiling kernel 3 of 3", " " * len(last), "")
    else:
        assert not stream.getvalue()
