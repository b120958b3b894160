from pathlib import Path

import numpy as np
import pytest

import refcomp as rc
from refcomp import conformance
from refcomp.conformance.support.declaration import Support
from refcomp.conformance.support.file import load_support
from tests.graph.text import parse

STORED = Path(__file__).parents[1] / "stored" / "supports.yml"
VENDORS = Path(__file__).with_name("vendors.py")
DECLARED = Support(
    18,
    ("Det", "Not"),
    ("float64", "sequence"),
    {"Abs": ("int8",)},
    {"Reshape": ("shape",)},
    ("no rule: matches",),
)


def test_a_stored_file_of_the_first_version_is_read_whole():
    assert load_support(STORED) == DECLARED


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("version: 1", "").replace("18", '"18"').encode(),
        lambda text: text.replace("\n  - Det\n  - Not", " det, NOT").encode(),
        lambda text: text.replace("float64", "double").replace("[shape]", "shape").encode(),
        lambda text: text.replace("missing_operators", "Missing-Operators").encode(),
    ],
)
def test_a_file_as_people_type_it_means_the_same(edit, tmp_path):
    (path := tmp_path / "s.yml").write_bytes(edit(STORED.read_text()))
    assert load_support(path) == DECLARED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("opset: 18\nmissing_ops: [Det]", "line 2: 'missing_ops' is no key; did you mean missing_"),
        ("missing_operators:\n - Det\n - Conw", "line 3: 'Conw' is no operator; did you mean Conv"),
        ("constant_inputs:\n Reshape: [axes]", "line 2: 'axes' is no input of Reshape; there are"),
        ("\nopset: new", "line 2: a whole number"),
        ("opset: 17\nopset: 18", "line 2: opset is given twice"),
        ("refusals:\n - error: no kernel", "line 2: .* in quotes"),
        ("missing_dtypes:\n\t- bool", "line 2: this is not YAML"),
        ("version: 1\nopset:\xa018\nrefusals: []", r"line 3: .*'opset:\\xa018'"),
        ("opset = 18", "line 1: each line here should be `key: value`"),
        ("version: 2\nnew_key: 1", "upgrade refcomp"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message, tmp_path):
    (path := tmp_path / "s.yml").write_text(text)
    with pytest.raises(rc.FormatError, match=message):
        load_support(path)


@pytest.mark.parametrize(
    ("ports", "nodes", "opset", "lack"),
    [
        ("float[2] x", "y = Neg(x)", 18, ""),
        ("float[2] x", "y = Neg(x)", 19, "the highest opset is 18"),
        ("float[2] x", "d = Cast<to = 11>(x) y = Cast<to = 1>(d)", 18, "float64 is missing"),
        ("float[2] x", "s = SequenceConstruct(x) y = SequenceLength(s)", 18, "sequence is missing"),
        ("int8[2] x", "y = Abs(x)", 18, "Abs lacks int8"),
        ("int8[2] x", "y = Neg(x)", 18, ""),
        ("float[2] x, int64[1] s", "y = Reshape(x, s)", 18, "shape of Reshape must be constant"),
        ("float[2] x", "s = Shape(x) y = Reshape(x, s)", 18, ""),
        ("float[n] x", "s = Shape(x) y = Reshape(x, s)", 18, "shape of Reshape must be constant"),
        (
            "bool x",
            "y = If<then_branch = t () => (a) { a = Not(x) },"
            " else_branch = e () => (b) { b = Identity(x) }>(x)",
            18,
            "Not is missing",
        ),
    ],
)
def test_a_case_that_needs_what_is_lacking_is_unsupported(ports, nodes, opset, lack):
    case = conformance.Case(parse(f"g ({ports}) => (y) {{ {nodes} }}", opset), {}, "float32")
    assert DECLARED.lack(case).endswith(lack) and bool(DECLARED.lack(case)) == bool(lack)


def test_a_declared_message_is_a_refusal(tmp_path):
    (path := tmp_path / "s.yml").write_text("refusals: NO RULE  matches")
    model = parse("g (float[1] x) => (y) { y = Neg(x) }")
    case = conformance.Case(model, {"x": np.ones(1, "float32")}, "float32")
    verdicts = [conformance.verdict(f"{VENDORS}:limited", case, supports=s) for s in (None, path)]
    assert [outcome.verdict for outcome in verdicts] == ["crash", "unsupported"]


def test_the_probe_finds_what_a_back_end_lacks_and_replaces_no_file(tmp_path):
    backend, path, ops = f"{VENDORS}:limited", tmp_path / "s.yml", "Add,Det,Reshape"
    conformance.probe(backend, path, ops=ops)
    assert load_support(path) == Support(18, ("Det",), ("float64",), {}, {"Reshape": ("shape",)})
    options = {"ops": ops, "sources": "nodes", "cases": 24, "jobs": 1}
    report = conformance.conform(backend, tmp_path, **options, supports=path)
    assert report.ok and report.counts["pass"] and report.counts["unsupported"]
    assert "declared: Det is missing" in (tmp_path / "report.html").read_text()
    with pytest.raises(rc.ArgumentError, match="exists"):
        conformance.probe(backend, path)
