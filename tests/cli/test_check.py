"""`refcomp check` and `refcomp summary`, and the arguments that they share with other commands."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from refcomp import ArgumentError
from refcomp.cli.arguments import parse_input_shapes
from refcomp.cli.main import main
from tests.graph.text import parse

DOUBLE = """\
from refcomp import te

def double():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] * 2, name="B")
    return te.create_schedule(B.op), [A, B]
"""
WRONG = """
def wrong():
    def body(ins, outs):
        outs[0][0] = ins[0][0] + 1

    A = te.placeholder((1,), name="A")
    B = te.extern((1,), [A], body, name="B", reference=lambda a: a)
    return te.create_schedule(B.op), [A, B]

def broken():
    return 1 / 0

def nothing():
    pass
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs refcomp in a folder of samples, and gives its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("one.py").write_text(DOUBLE, encoding="utf-8-sig", newline="\r\n")
    Path("many.py").write_text(DOUBLE + WRONG)
    Path("syntax.py").write_text("def (")
    onnx.save(parse("g (float[N, 3] x) => (y) { y = Relu(x) }"), "net.onnx")
    Path("cut.onnx").write_bytes(Path("net.onnx").read_bytes()[:30])
    np.savez("x.npz", x=np.ones((2, 3), "float32"))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["refcomp", *words])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["one.py"], "B: 8 elements agree"),
        (["many.py:double", "--target", "interp"], "B: 8 elements agree"),
        ([str(Path(__file__).parents[2] / "examples" / "matmul.py")], "262144 elements agree"),
        (["net.onnx"], "on x:[1, 3]"),
        (["net.onnx", "--input-shapes", "x:[5,3]", "--strict"], "on x:[5, 3]"),
        (["net.onnx", "-i", "x.npz"], "on x:[2, 3]"),
    ],
)
def test_check_prints_the_agreement_and_the_time(command, words, expected):
    status, text = command("check", *words)
    assert status == 0
    assert expected in text
    assert text.splitlines()[-1].startswith("time: ")


def test_a_mismatch_exits_with_one(command):
    status, text = command("check", "many.py:wrong")
    assert status == 1
    assert "B[0] is" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "none.py"], "no file none.py"),
        (["check", "many.py"], "it has double, wrong, broken, nothing"),
        (["check", "many.py:absent"], "no function 'absent'"),
        (["check", "many.py:broken"], "many.py:17: ZeroDivisionError"),
        (["check", "many.py:nothing"], "must return (schedule, args)"),
        (["check", "syntax.py"], "SyntaxError"),
        (["check", "one.py", "--input-shapes", "A:[3]"], "is for a model"),
        (["check", "cut.onnx"], "cut or corrupt"),
        (["check", "net.onnx", "--target", "abacus"], "abacus"),
        (["check", "net.onnx", "-i", "net.onnx"], "not a whole .npz"),
        (["check", "net.onnx", "-i", "none.npz"], "none.npz"),
        (["summary", "none.onnx"], "cannot read the model none.onnx"),
        (["summary", "net.onnx", "--input-shapes", "z:[1]"], "no input 'z'"),
    ],
)
def test_bad_input_exits_with_two_and_one_line(command, words, message):
    status, text = command(*words)
    assert (status, len(text.splitlines())) == (2, 1)
    assert message in text


def test_summary_counts_for_the_given_shapes(command):
    status, text = command("summary", "net.onnx", "--input-shapes", "x:[7,3]")
    assert (status, text.splitlines()[-1]) == (0, "FLOPs: 21")


def test_input_shapes_take_any_name_and_any_spacing():
    shapes = parse_input_shapes(" a/b:0:[1,3] my input: [ 2 , 4, ],s:[] ")
    assert shapes == {"a/b:0": (1, 3), "my input": (2, 4), "s": ()}


@pytest.mark.parametrize("text", ["", "x", "x:1,2", "x:[1", "x:[-1]", "x:[1 2]", "x:[1] x:[2]"])
def test_malformed_input_shapes_are_refused(text):
    with pytest.raises(ArgumentError, match="--input-shapes"):
        parse_input_shapes(text)
