import html
import re

import pytest
from typer.testing import CliRunner

import refcomp as rc
from refcomp import te
from refcomp.cli.main import app
from tests.explorer.subjects import HOSTILE, blur, matmul, views


def untimed(*program, **options):
    return rc.explain(*program, measure=False, **options)


@pytest.fixture(scope="module")
def product():
    return views(rc.explain(*matmul(64, 64, 64)))


@pytest.fixture(scope="module")
def tiled():
    return untimed(*blur(rows=17, name=HOSTILE))


def changed_lines(entry):
    lines = entry["listing"]["text"].split("\n")
    return "\n".join(line for _, _, c, d in entry["edits"] for line in lines[c:d])


def test_the_timeline_runs_from_the_first_step_to_the_assembly(product):
    titles = [entry["title"] for entry in product["timeline"]]
    assert titles[0] == "create_schedule" and "separate_tails" in titles
    assert titles[-3:] == ["Python", "LLVM IR", "Assembly"]
    assert product["title"] == "C[64, 64] in matmul.py"


def test_a_step_that_needs_a_later_one_still_owns_its_change(product):
    entries = {e["title"]: e for e in product["timeline"] if e["phase"] == "Schedule"}
    assert [len(entry["steps"]) for entry in entries.values()] == [1] * 15
    strip, sums = "s[B.local].compute_at(C, j.outer)", "s[C.local].compute_at(C, i.outer)"
    assert "B_local = allocate(float32[64, 16]" in changed_lines(entries[strip])
    assert "B_local = allocate" not in changed_lines(entries[sums])
    assert "vectorized(16)" in changed_lines(entries["s[B.local].vectorize(ax1)"])


def test_a_loop_and_a_guard_lead_to_their_steps(product):
    titles = {n: entry["title"] for entry in product["timeline"] for n in entry["steps"]}
    listing = [e for e in product["timeline"] if e["phase"] == "Schedule"][-1]["listing"]

    def behind(text):
        number = next(n for n, line in enumerate(listing["text"].split("\n")) if text in line)
        return [titles[step] for step in listing["steps"][str(number)]]

    made, *_, marked = behind("for j_outer in parallel")
    assert (made, marked) == ("s[C].split(j, factor=16)", "s[C].parallel(j.outer)")
    assert behind("if i_outer * 6 + i_inner < 64") == ["s[C].split(i, factor=6)"]


def test_a_bound_opens_with_a_sentence_and_defines_its_terms(tiled):
    text = str(tiled)
    assert "A 4 by 5 tile of Q reads 4 + 2 rows and 5 columns of P, so the buffer" in text
    assert "covers all reads) is y_outer * 4 to y_outer * 4 + 5" in text
    assert "at most 18; extent 6 of 19" in text and "stored as float32[6, 5], 120 bytes" in text


@pytest.mark.parametrize(
    ("read", "sentence"),
    [
        (lambda P, i: P[2 * i], "reads within 7 elements of P"),
        (lambda P, i: P[i] + P[i + 9], "reads within 13 elements of P"),
        (lambda P, i: P[i] + P[i + 3], "reads 4 + 3 elements of P"),
    ],
)
def test_a_tile_that_skips_elements_is_not_said_to_read_them(read, sentence):
    A = te.placeholder((40,), name="A")
    P = te.compute((40,), lambda i: 2 * A[i], name="P")
    Q = te.compute((12,), lambda i: read(P, i), name="Q")
    s = te.create_schedule(Q.op)
    s[P].compute_at(s[Q], s[Q].split(Q.op.axis[0], 4)[0])
    assert f"A tile of 4 elements of Q {sentence}" in str(untimed(s, [A, Q]))


def test_a_guard_is_explained_by_what_its_own_line_says(tiled):
    guard = next(g for g in views(tiled)["guards"] if g["code"].startswith("for y_inner"))
    # 17 rows are four tiles of 4 and one of 1, and there are four tiles across.
    assert (
        "4 of 20 times, first at y_outer = 4, where it stops at 1 instead of 4" in guard["verdict"]
    )
    assert "splits the 17 values of y into parts of 4" in guard["causes"][0]


def test_the_speed_has_flops_bytes_times_and_limits(product):
    speed = product["speed"]
    assert (speed["flops"], speed["bytes"]) == (2 * 64**3, 3 * 4 * 64**2)
    assert 0 < speed["seconds"] <= speed["slowest"] and speed["runs"] >= 3 and speed["roofs"]
    assert product["loops"][0]["verdict"] == "vector"


def test_the_variant_that_is_shown_is_the_one_that_the_sizes_choose():
    A = te.placeholder((n := te.var("n"),), name="A")
    B = te.compute((n,), lambda i: 2 * A[i], name="B")
    usual, short = te.create_schedule(B.op), te.create_schedule(B.op)
    usual[B].split(B.op.axis[0], 8)
    usual.variants = [((n < 4).node, short)]
    few, many = (str(untimed(usual, [A, B], sizes={n: size})) for size in (3, 40))
    assert "the variant of the schedule that runs when" in few and "split" not in few
    assert "variant" not in many and "split" in many


def test_a_notebook_gets_the_page_in_a_frame(tiled):
    assert html.unescape(re.search('srcdoc="([^"]*)"', tiled._repr_html_())[1]) == tiled.html()
    assert HOSTILE not in tiled.html()


def test_two_schedules_are_compared_on_memory_and_recomputation():
    whole, tiles, inlined = (untimed(*blur(kind)) for kind in ("whole", "tiled", "inlined"))
    found = views(whole.compare(tiles, names=("whole", "tiled")))
    figures = {measure["label"]: measure["values"] for measure in found["measures"]}
    # P has 18 by 20 elements, or 6 by 5 in each of 16 tiles. An element takes two additions.
    assert figures["Memory"] == [4 * 360, 4 * 30]
    assert figures["Arithmetic"] == [2 * (360 + 320), 2 * (480 + 320)]
    assert found["stages"][0][2] == "a buffer of 120 B; each element is computed 1.33 times"
    assert "1.88 times the arithmetic that its definitions ask for" in str(inlined)
    text = str(whole.compare(inlined))
    assert "Only “A” needs any memory" in text and "“B” needs 88% more arithmetic" in text
    assert "They were not both timed" in text and "P = allocate(float32[18, 20])" in text


def test_only_schedules_of_one_program_are_compared(tiled):
    with pytest.raises(rc.ArgumentError, match=r"float32\[19, 22\].*float32\[18, 22\]"):
        tiled.compare(untimed(*blur()))
    with pytest.raises(rc.ArgumentError, match="what `explain` gave for two schedules"):
        tiled.compare(blur())
    with pytest.raises(rc.ArgumentError, match="two different strings"):
        tiled.compare(tiled, names="ab")


def test_the_command_compares_two_functions_under_their_names(tmp_path):
    (script := tmp_path / "two.py").write_text(
        "from tests.explorer.subjects import blur\n"
        "def plain(): return blur('whole')\n"
        "def tiled(): return blur('tiled')\n"
    )
    done = CliRunner().invoke(app, ["explain", f"{script}:plain", "--against", f"{script}:tiled"])
    assert "“plain” needs 12 times the memory" in done.output and "s against" in done.output
