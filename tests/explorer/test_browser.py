"""The pages in Chromium, as files and inside a Jupyter notebook."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

import refcomp as rc
from tests.browser import LAYOUT_FAULTS, assert_all_views_work, new_page, opened, settle
from tests.explorer.subjects import HOSTILE, attention, blur, convolution, decoder, matmul

pytestmark = pytest.mark.peers

SUBJECTS = {
    "blur": lambda: rc.explain(*blur(rows=17, name=HOSTILE)),
    "matmul": lambda: rc.explain(*matmul(), measure=False),
    "attention": lambda: rc.explain(*attention(), measure=False),
    "comparison": lambda: rc.explain(*blur("whole")).compare(rc.explain(*blur()), ("a", HOSTILE)),
    "decoder": lambda: rc.explain(decoder(), inputs={"x0": np.ones((7, 16), np.float32)}),
    "convolution": lambda: rc.explain(convolution(), measure=False),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")

    def path_of(name):
        if not (path := folder / f"{name}.html").exists():
            SUBJECTS[name]().save(path)
        return path

    return path_of


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    settle(page)


@pytest.mark.parametrize("name", ["blur", "comparison", "decoder"])
def test_every_view_works_on_a_desk_and_on_a_phone(saved, name):
    with opened(saved(name)) as page:
        assert_all_views_work(page)


def test_the_check_of_the_layout_sees_a_squeezed_slider_and_text_over_text(saved):
    with opened(saved("blur")) as page:
        press(page, "3")
        page.add_style_tag(content="input { max-width: 0; min-width: 0 !important }")
        page.add_style_tag(content=".terms { margin-top: -20px }")
        faults = " ".join(page.evaluate(LAYOUT_FAULTS))
        assert "<input" in faults and "is printed over" in faults


def test_a_line_leads_to_its_step_and_back_returns(saved):
    with opened(saved("matmul")) as page:
        page.get_by_role("button", name="s[C.local].vectorize").click()
        page.locator(".view .line", has_text="C_local[i_c, j_c] = 0.0").click()
        assert "te.sum(" in page.locator(".source .cited").first.inner_text()
        page.locator(".view .line", has_text="if i_outer * 6 + i_inner").click()
        assert "tile(" in page.locator(".source .cited").first.inner_text()
        assert "i_inner" in page.inner_text(".view .cited")
        press(page, "Enter")
        assert page.inner_text(".toolbar h2") == "s[C].split(i, factor=6)"
        page.go_back()
        assert "vectorize" in page.inner_text(".toolbar h2")


def test_keys_do_what_the_help_says_after_a_click(saved):
    with opened(saved("matmul")) as page:
        press(page, "End", "PageDown")
        assert page.evaluate("shell.view.built.pane().scrollTop") > 200
        page.get_by_role("tab", name="Player").click()
        press(page, "Home")
        page.get_by_role("button", name="On one statement").click()
        assert page.inner_text(".clock").startswith("2 /")
        press(page, " ")
        assert page.inner_text("button.primary") == "Pause"
        press(page, " ")
        page.get_by_role("button", name="Counts").focus()
        press(page, " ")
        assert page.inner_text("button.primary") == "Play" and "counts=1" in page.url


def test_the_grid_that_is_written_is_in_view_and_named_as_in_the_code(saved):
    with opened(saved("attention")) as page:
        press(page, "3")
        for moment in range(0, int(page.get_attribute("[type=range]", "max")), 97):
            page.evaluate("at => shell.update({ at })", moment)
            stage, grid = (page.locator(x).bounding_box() for x in (".stage", ".active canvas"))
            assert stage["y"] <= grid["y"] < stage["y"] + stage["height"] - 6
            name = page.inner_text(".active figcaption b")
            assert f"{name}[" in page.inner_text(".running")


def test_thirty_layers_are_folded_and_can_be_searched(saved):
    with opened(saved("decoder")) as page:
        assert page.locator(".row").count() < 60 and "29 more blocks" in page.inner_text(".view")
        page.keyboard.type("/layers.17/ relu")
        press(page, "Enter", "Enter")
        assert "At /layers.17/u/MatMul" in page.inner_text(".kernels")
        assert page.locator(".kernels tbody tr").count() < 12
        press(page, "3")
        assert "the peak" in page.inner_text(".memory h2") and page.is_visible(".peak")
        assert "result of MatMul" in page.inner_text(".scroll.alive")


def test_a_node_opens_its_main_kernel_and_a_pass_shows_what_it_removed(saved):
    with opened(saved("convolution")) as page:
        page.locator(".pair > :first-child .row", has_text="Conv").click()
        assert page.locator(".details button").count() > 1
        press(page, "Enter")
        assert "the main one" in page.inner_text(".kernels h2")
        page.go_back()
        page.get_by_role("button", name="fuse").click()
        assert page.locator(".row.removed").count() > page.locator(".row.added").count() > 0


@contextmanager
def pictured(page, path):
    """Leaves a picture of how it ended, to look at if it failed."""
    try:
        yield
    finally:
        page.screenshot(path=path)


def test_the_page_works_inside_a_jupyter_notebook(tmp_path):
    import nbformat

    code = "from tests.explorer.subjects import *\nrc.explain(*blur(), measure=False)"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)
    nbformat.write(notebook, tmp_path / "blur.ipynb")
    homes = {f"JUPYTER_{x}_DIR": str(tmp_path / x) for x in ("CONFIG", "DATA", "RUNTIME")}
    homes |= {"IPYTHONDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    offline = ["--LabApp.extension_manager=readonly", "--LabApp.news_url="]
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", *offline]
    line = [sys.executable, "-m", "notebook", *flags, f"--notebook-dir={tmp_path}"]
    with subprocess.Popen(line, env=os.environ | homes) as server:
        try:
            while not list(tmp_path.glob("RUNTIME/jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            running = json.loads(next(tmp_path.glob("RUNTIME/jpserver-*.json")).read_text())
            with new_page() as page, pictured(page, tmp_path / "notebook.png"):
                page.set_default_timeout(120_000)
                page.goto(f"{running['url']}notebooks/blur.ipynb?token={running['token']}")
                # A cell that is run while this still says "No Kernel" opens a dialog.
                page.wait_for_selector(".jp-Toolbar-kernelName:has-text('Python 3')")
                page.wait_for_selector(
                    ".jp-Notebook-ExecutionIndicator[data-status=idle]", state="attached"
                )
                while "[ ]" in page.inner_text(".jp-InputPrompt"):  # dropped until it has a kernel
                    page.click(".jp-Cell .cm-content")
                    page.keyboard.press("Control+Enter")
                    page.wait_for_timeout(500)
                page.wait_for_selector(".jp-OutputArea-output")
                assert page.inner_text(".jp-OutputArea-output") == ""  # and not a traceback
                frame, url = page.frame_locator(".jp-OutputArea iframe"), page.url
                frame.get_by_role("tab", name="Bounds").click()
                assert "A 4 by 5 tile of Q reads 4 + 2 rows" in frame.locator("main").inner_text()
                press(page, "3", "Home", "ArrowRight")  # in the notebook, 3 would make a heading
                assert frame.locator(".clock").inner_text().startswith("2 /")
                assert page.url == url and page.locator(".jp-CodeCell").count() == 1
        finally:
            server.terminate()
