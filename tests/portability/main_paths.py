"""What must work on every system, from building a kernel to the commands.

    python -m pytest tests/portability/main_paths.py

test_without_posix.py runs this on Linux with what the other systems lack taken away.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import refcomp as rc
from refcomp import te
from refcomp.runtime.workers import Worker, WorkerCrash, WorkerTimeout
from tests.deploying import functions, models
from tests.portability import programs

ROOT = Path(__file__).parents[2]
NAME = "réseau 网"  # no legacy encoding has both
LIBRARY = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
needs_a_compiler = pytest.mark.skipif(
    not (os.environ.get("CC") or shutil.which("cc")), reason="there is no C compiler"
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, whose name is neither ASCII nor one word."""
    (path := tmp_path / os.fsdecode(NAME.encode())).mkdir()
    monkeypatch.chdir(path)
    monkeypatch.setenv("REFCOMP_NUM_THREADS", "3")
    return path


def python(*arguments, status=0):
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    command, environment = [sys.executable, *arguments], {**os.environ, "PYTHONPATH": paths}
    done = subprocess.run(command, capture_output=True, env=environment)
    printed = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == status, printed[-3000:]
    return printed


def refcomp(*arguments, status=0):
    return python("-m", "refcomp", *arguments, status=status)


def saved_model():
    model = models.perceptron()
    model.graph.output[0].name = model.graph.node[3].output[0] = NAME
    onnx.save(model, "net.onnx")
    return "net.onnx"


@pytest.mark.parametrize("target", ["numba", pytest.param("c", marks=needs_a_compiler)])
def test_a_kernel_with_threads_math_and_a_large_frame(folder, target):
    module = rc.build(*programs.demanding(), target=target)
    for _ in range(2):
        module(programs.X, found := np.zeros_like(programs.X))
        np.testing.assert_allclose(found, programs.EXPECTED, rtol=1e-5)
        time.sleep(0.05)  # the workers fall asleep


def test_a_jitted_function_is_checked_and_explained(folder):
    softplus = rc.jit(lambda x: te.compute(x.shape, lambda i: te.log1p(te.exp(x[i])), name=NAME))
    x = np.linspace(-3, 3, 50, dtype="float32")
    np.testing.assert_allclose(softplus(x), np.log1p(np.exp(x)), rtol=1e-5)
    softplus.check(x)
    softplus.explain(x).save("page.html")
    assert "</script>" in Path("page.html").read_text("utf-8")


def test_a_model_with_branches_and_loops_is_a_package_that_can_be_replaced_in_use(folder):
    packages = [rc.compile(models.deciding(), package_path="net.tar") for _ in range(2)]
    for package in packages:
        inputs, outputs = models.deciding_case(7, 3)
        np.testing.assert_equal(rc.run(package, inputs=inputs).outputs, outputs)


def test_an_object_file_loads_without_a_compiler(folder):
    functions.blend().save("blend.o")
    rc.load_module("blend.o")(*(arguments := functions.blend_arguments()))
    assert arguments[-1].tolist() == functions.BLENDED


@needs_a_compiler
def test_libraries_of_functions_and_of_a_model(folder):
    for name in ("first", "second"):
        functions.scaled(name=name).save(f"{name}.o")
    rc.create_shared(f"both{LIBRARY}", ["first.o", "second.o"])
    assert list(rc.load_module(f"both{LIBRARY}")) == ["first", "second"]
    rc.system_lib()["second"](x := np.ones(1000, "float32"), y := np.zeros_like(x))
    assert (y == 2).all()
    library = rc.load_module(rc.compile(models.rows(), package_path=f"net{LIBRARY}"))
    inputs, outputs = models.rows_case(9)
    (executor := library.executor()).run(**inputs)
    np.testing.assert_equal(executor.get_outputs(), outputs)


def twice_in_a_child(x):
    functions.scaled()(x, y := np.zeros_like(x))
    return y


def test_a_spawned_process_runs_kernels(folder, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(twice_in_a_child, [np.ones(99, "float32")]).sum() == 198


def test_a_worker_that_hangs_or_dies_costs_one_call(folder):
    with Worker(memory=2**32) as worker:
        with pytest.raises(WorkerTimeout):
            worker.call(time.sleep, 600, seconds=0.2)
        with pytest.raises(WorkerCrash, match="exited with status 3"):
            worker.call(os._exit, 3)
        assert worker.call(bytes, b"\r\n\x1a\n") == b"\r\n\x1a\n"


def test_a_model_is_checked_explained_compiled_and_run(folder):
    refcomp("check", model := saved_model())
    refcomp("explain", model, "-o", "page.html")
    refcomp("compile", model, "-o", "net.tar")
    np.savez("in.npz", x=models.X)
    refcomp("run", "net.tar", "-i", "in.npz", "-o", "out.npz", "--profile", "--validate", model)
    np.testing.assert_equal(np.load("out.npz")[NAME], models.perceptron_outputs()["y"])


def test_a_model_is_tuned(folder):
    refcomp("tune", saved_model(), "--trials", "2", "--parallel", "1", "-o", "net.records")
    records = Path("net.records").read_text("utf-8")
    assert len(records.splitlines()) >= 2 and "Error" not in records


def test_a_faulty_back_end_is_found_and_reproduced(folder):
    Path("faulty.py").write_text(
        f"# {NAME}\ndef run(model, inputs):\n    return [*inputs.values()]\n", "utf-8"
    )
    options = "--ops", "Neg", "--dtypes", "float32", "--sources", "nodes", "--cases", "3"
    options += "--jobs", "1", "--shrink-seconds", "1", "--out", "report"
    refcomp("conform", "--backend", "faulty.py:run", *options, status=1)
    script, *_ = Path("report").glob("failures/*/repro*.py")
    assert "Traceback" not in python(script, status=1)


def test_a_lesson_of_the_course_runs(folder):
    assert python(min((ROOT / "docs" / "course").glob("07_*.py")))
