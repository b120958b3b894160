import html
import json
import re
import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings

import refcomp as rc
from refcomp import te
from refcomp.conformance.programs import scheduled_programs
from tests.browser import opened
from tests.graph.text import parse
from tests.running import pipeline

HOSTILE = "</script><script>alert(1)</script>"
MODEL = """g (float[8, 2] x) => (float[8, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
    p = MatMul(x, w) r = Relu(p) q = MatMul(r, w) y = Softmax(q)
}"""


def views(explanation):
    return json.loads(re.search('type="application/json">(.*?)</script>', explanation.html())[1])


def stencil(name="A"):
    """Ten elements in tiles of four, each of which reads six of P."""
    A = te.placeholder((12,), name=name)
    P = te.compute((12,), lambda i: 2 * A[i], name="P")
    Q = te.compute((10,), lambda i: P[i] + P[i + 2], name="Q")
    s = te.create_schedule(Q.op)
    outer, inner = s[Q].split(Q.op.axis[0], 4)
    s[P].compute_at(s[Q], outer)
    s[Q].vectorize(inner)
    return s, [A, Q]


def test_the_timeline_runs_from_the_first_step_to_the_assembly():
    frames = views(rc.explain(*stencil(), measure=False))["timeline"]
    titles = [frame["title"] for frame in frames]
    assert titles[:3] == [
        "create_schedule",
        "s[Q].split(i, factor=4)",
        "s[P].compute_at(Q, i.outer)",
    ]
    assert "separate_tails" in titles
    assert [frame["phase"] for frame in frames[-3:]] == ["Code"] * 3


def test_a_bound_is_derived_from_the_reads():
    text = str(rc.explain(*stencil(), measure=False))
    assert "hull [i_outer * 4, i_outer * 4 + 5], clamp: at most 11; extent 6 of 12" in text
    assert "stored as float32[6], 24 bytes" in text


def test_the_player_counts_recomputation_and_footprint():
    grids = {g["name"]: g for g in views(rc.explain(*stencil(), measure=False))["trace"]["grids"]}
    # The tiles compute 0 to 5, 4 to 9, and 8 to 11.
    assert (grids["P"]["computed"], grids["P"]["footprint"], grids["P"]["loads"]) == (16, 6, 20)
    assert (grids["Q"]["stores"], grids["A"]["loads"]) == (10, 16)


def test_a_guard_that_stays_says_why():
    s, A, _, Q = pipeline((10,))
    outer, inner = s[Q].split(Q.op.axis[0], 4)
    s[Q].fuse(outer, inner)
    s[Q].split(s[Q].leaf_iter_vars[0], 5)
    s[Q].reorder(*s[Q].leaf_iter_vars[::-1])
    guards = views(rc.explain(s, [A, Q], passes=[], measure=False))["guards"]
    assert any("splits i, of extent 10, into parts of 4" in " ".join(g["causes"]) for g in guards)


def test_the_speed_has_flops_bytes_a_time_and_a_verdict_on_each_loop():
    program = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "matmul.py"))["program"]
    explanation = rc.explain(*program(64, 64, 64))
    found = views(explanation)
    assert (found["speed"]["flops"], found["speed"]["bytes"]) == (2 * 64**3, 3 * 4 * 64**2)
    assert found["speed"]["seconds"] > 0 and found["speed"]["roofs"]
    assert {loop["verdict"] for loop in found["loops"]} == {"vector"}
    assert len(explanation.html()) < 2e6


def test_a_model_shows_what_was_fused_and_its_memory():
    found = views(rc.explain(parse(MODEL)))
    nodes, kernels = found["snapshots"][0]["rows"], found["snapshots"][-1]["rows"]
    assert any({"MatMul", "Relu"} <= {nodes[n]["name"] for n in row["nodes"]} for row in kernels)
    assert all(kernel["seconds"] > 0 for kernel in found["kernels"])
    assert all(b["offset"] + b["bytes"] <= found["arena_bytes"] for b in found["blocks"])


def test_a_notebook_gets_the_page_in_a_frame():
    explanation = rc.explain(*stencil(HOSTILE), measure=False)
    frame = explanation._repr_html_()
    assert html.unescape(re.search('srcdoc="([^"]*)"', frame)[1]) == explanation.html()
    assert HOSTILE not in explanation.html()


@settings(max_examples=settings().max_examples // 4)
@given(scheduled_programs())
def test_any_program_can_be_explained(case):
    explanation = rc.explain(case.schedule, case.args, inputs=case.inputs, measure=False)
    assert "Bounds" in str(explanation) and views(explanation)["timeline"]


@pytest.mark.peers
def test_the_page_of_a_program_works_in_a_browser(tmp_path):
    rc.explain(*stencil(HOSTILE)).save(path := tmp_path / "page.html")
    with opened(path) as page:
        page.keyboard.press("ArrowRight")
        assert "split(i, factor=4)" in page.inner_text(".toolbar h2")
        page.locator(".view .linked", has_text="P[i] =").first.click()
        assert "lambda i: 2 * A[i]" in page.inner_text(".source .cited")
        page.keyboard.press("2")
        assert "6 of 12" in page.inner_text("#views")
        page.keyboard.press("3")
        assert HOSTILE in page.inner_text(".shelf")
        for key in ("Home", "ArrowRight"):
            page.keyboard.press(key)
        assert page.inner_text(".clock").startswith("2 /")
        page.keyboard.press("4")
        assert "GFLOP/s" in page.inner_text("#views")
        page.keyboard.press("t")
        assert page.get_attribute("html", "data-theme") == "dark"


@pytest.mark.peers
def test_the_page_of_a_model_opens_onto_its_loops(tmp_path):
    rc.explain(parse(MODEL)).save(path := tmp_path / "page.html")
    with opened(path) as page:
        page.locator(".graph .row", has_text="Relu").first.click()
        page.keyboard.press("Enter")
        assert "def kernel(" in page.inner_text(".kernels")
        page.keyboard.press("3")
        assert page.get_attribute("body", "data-view") == "Memory"
