"""What a session shows while it compiles."""

import io
import sys

import pytest

from refcomp import backend
from refcomp.runtime import progress
from tests.graph.text import parse
from tests.runtime.small_kernels import adder


def prepare_a_model():
    backend.prepare(parse("g (float[2] x) => (y) { y = Neg(x) }"))


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.parametrize("compile_it", [prepare_a_model, adder])
def test_a_long_compile_shows_progress_only_on_a_terminal(
    is_terminal, compile_it, monkeypatch, tmp_path
):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_PROGRESS", -1)
    monkeypatch.setenv("REFCOMP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    compile_it()
    assert ("Compiling" in screen.getvalue()) == is_terminal
