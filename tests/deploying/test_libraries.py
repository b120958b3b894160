"""Functions saved and exported, and called from Python, from C and through tvm-ffi."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from tests.deploying import models
from tests.deploying.functions import BLENDED, blend, blend_arguments, scaled

peers = pytest.mark.peers
A = np.arange(1000, dtype="float32")


def result_of(function):
    function(A, out := np.zeros_like(A))
    return out


def written(module, path):
    (module.export_library if path.suffix in (".so", ".tar") else module.save)(path)
    return path


@pytest.mark.parametrize(
    ("target", "suffix"),
    [
        *(("numba", suffix) for suffix in ("o", "ll", "bc", "tar")),
        *(pytest.param("numba", suffix, marks=peers) for suffix in ("s", "so")),
        *(pytest.param("c", suffix, marks=peers) for suffix in ("so", "tar")),
    ],
)
def test_each_form_loads_and_checks_its_arguments(target, suffix, tmp_path):
    loaded = rc.load_module(written(blend(target), tmp_path / f"blend.{suffix}"))
    for function in (loaded, loaded["blend"]):
        function(*(arguments := blend_arguments()))
        assert arguments[-1].tolist() == BLENDED
    a, at, *rest = arguments
    with pytest.raises(rc.ArgumentError, match=r"\(A\) has shape \(2, 1\), but must have \(2, 2\)"):
        loaded(a[:, :1].copy(), at, *rest)
    with pytest.raises(rc.ArgumentError, match="out of range"):
        loaded(a, at + 1, *rest)
    with pytest.raises(rc.ArgumentError, match="no function 'other', only blend"):
        loaded["other"]


def test_imported_modules_go_into_one_library(tmp_path):
    first = scaled()
    first.import_module(scaled(3.0, "thrice"))
    loaded = rc.load_module(written(first, tmp_path / "both.tar"))
    np.testing.assert_equal([result_of(loaded), result_of(loaded["thrice"])], [2 * A, 3 * A])
    np.testing.assert_equal(result_of(rc.system_lib()["thrice"]), 3 * A)
    assert loaded.time_evaluator("thrice", number=1)(A, A.copy()).mean > 0


def test_a_file_that_is_written_again_loads_afresh(tmp_path):
    for factor in (2.0, 5.0):
        loaded = rc.load_module(written(scaled(factor), tmp_path / "f.o"))
        np.testing.assert_equal(result_of(loaded), factor * A)


def test_what_cannot_be_exported_is_refused(tmp_path):
    with pytest.raises(rc.UnsupportedError, match="build it for the target numba or c"):
        scaled(target="interp").save(tmp_path / "f.o")
    with pytest.raises(rc.ArgumentError, match=r"saves as \.o, \.ll"):
        scaled().save(tmp_path / "f.txt")
    with pytest.raises(rc.ArgumentError, match="cannot name exported code"):
        scaled(name="a-b").save(tmp_path / "f.o")
    x = te.placeholder((1,))
    y = te.extern((1,), [x], lambda ins, outs: te.loops.call_packed("callee", ins[0], outs[0]))
    with pytest.raises(rc.UnsupportedError, match="calls Python"):
        rc.build(te.create_schedule(y.op), [x, y]).save(tmp_path / "f.o")
    assert not list(tmp_path.iterdir())


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    with pytest.raises(rc.UnsupportedError, match="needs a C compiler"):
        scaled().export_library(tmp_path / "f.so")


@pytest.mark.parametrize("suffix", ["o", "ll", "bc", pytest.param("so", marks=peers)])
def test_a_cut_or_absent_file_is_refused(suffix, tmp_path):
    path = written(scaled(), tmp_path / f"f.{suffix}")
    for length in (path.stat().st_size // 2, 0):
        os.truncate(path, length)
        with pytest.raises(rc.FormatError, match=f"f.{suffix}: "):
            rc.load_module(path)
    with pytest.raises(rc.ArgumentError, match="cannot read"):
        rc.load_module(tmp_path / f"absent.{suffix}")


def test_code_for_another_architecture_is_written_but_not_loaded(tmp_path):
    with pytest.warns(UserWarning, match="may not run"):
        foreign = scaled(target="llvm -mtriple=aarch64-linux-gnu")
    with pytest.raises(rc.UnsupportedError, match="compiled for aarch64"):
        rc.load_module(written(foreign, tmp_path / "f.o"))


@peers
def test_objects_link_into_one_library_which_may_be_replaced(tmp_path):
    for factor in (3.0, 4.0):
        objects = [
            written(scaled(), tmp_path / "a.o"),
            written(scaled(factor, "b"), tmp_path / "b.o"),
        ]
        rc.create_shared(tmp_path / "both.so", objects)
        loaded = rc.load_module(tmp_path / "both.so")
        np.testing.assert_equal([result_of(loaded), result_of(loaded["b"])], [2 * A, factor * A])


@peers
def test_the_system_library_has_what_anything_has_loaded(tmp_path):
    path = written(scaled(7.0, "sevenfold"), tmp_path / "f.so")
    assert "sevenfold" not in rc.system_lib()
    ctypes.CDLL(path)
    np.testing.assert_equal(result_of(rc.system_lib()["sevenfold"]), 7 * A)


@peers
def test_a_header_that_a_person_wrote_is_left_alone(tmp_path):
    (tmp_path / "f.h").write_text("mine")
    scaled().export_library(tmp_path / "f.so")
    assert (tmp_path / "f.h").read_text() == "mine"


CALLER = r"""
#include <dirent.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "twice.h"

static float a[4096], b[4096];

static int entries(const char *path) {
    int count = -2;
    for (DIR *folder = opendir(path); readdir(folder);) count++;
    return count;
}

static int works(void) {
    for (int i = 0; i < 4096; i++) a[i] = i;
    if (twice_run(a, b, 4096) || twice_run(b, b, 4096)) return 0;
    for (int i = 0; i < 4096; i++) if (b[i] != 4 * i) return 0;
    return entries("/proc/self/task") == 3;
}

int main(void) {
    int status;
    if (!works()) return 1;
    if (!fork()) _exit(!works());
    wait(&status);
    puts(twice_error(twice_run(NULL, b, 1)));
    puts(twice_error(twice_run(a, b, -1)));
    puts(twice_error(twice_run(a, a + 1, 2)));
    puts(twice_error(twice_run(NULL, NULL, 0)));
    return status != 0;
}
"""


@peers
def test_c_calls_it_with_threads_and_checks_and_no_python(tmp_path):
    scaled().export_library(tmp_path / "twice.so")
    (tmp_path / "main.c").write_text(CALLER)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "./twice.so"], cwd=tmp_path, check=True)
    printed = subprocess.check_output("./a.out", cwd=tmp_path, env={"REFCOMP_NUM_THREADS": "3"})
    assert printed.decode().splitlines() == [
        "argument 1 of twice (A) is a null pointer",
        "n of twice must be from 0 to 2147418112",
        "argument 2 of twice (B) is an output, and overlaps another argument in memory",
        "no error",
    ]


@peers
def test_tvm_ffi_calls_it(tmp_path):
    import tvm_ffi

    loaded = tvm_ffi.load_module(written(blend(), tmp_path / "blend.so"))
    for function in (loaded.blend, loaded):
        function(*(arguments := blend_arguments()))
        assert arguments[-1].tolist() == BLENDED
    for position, value, message in [
        (0, np.zeros((2, 3), "float32"), r"\(A\) must have the shape"),
        (0, np.zeros(4, "float32"), r"\(A\) must have the rank"),
        (0, arguments[0].T, r"\(A\) is not contiguous"),
        (0, 1.0, r"\(A\) must be a tensor"),
        (1, np.zeros(3, "int64"), r"\(at\) must have dtype int32"),
        (1, np.int32([0, 3, 0]), "out of range"),
        (3, 0.5, r"\(shift\) must be a number that fits int8"),
        (3, 128, "shift of blend must be from -128 to 127"),
        (4, arguments[0].reshape(-1)[:3], "overlaps"),
        (5, 0, "takes 5 arguments"),
    ]:
        with pytest.raises(ValueError, match=message):
            loaded.blend(*arguments[:position], value, *arguments[position + 1 :])


@peers
def test_a_model_is_a_function_of_its_inputs_and_outputs(tmp_path):
    import tvm_ffi

    path = rc.compile(models.perceptron(), package_path=tmp_path / "net.so", module_name="net")
    expected = models.perceptron_outputs()
    np.testing.assert_equal(rc.run(path, {"x": models.X}).outputs, expected)
    for function in (rc.load_module(path)["net"], tvm_ffi.load_module(path).net):
        outputs = {name: np.zeros_like(array) for name, array in expected.items()}
        function(models.X, *outputs.values())
        np.testing.assert_equal(outputs, expected)
    assert "int32_t net_run(" in (tmp_path / "net.h").read_text()


@peers
def test_a_models_library_copies_repeated_outputs_and_names_a_failing_node(tmp_path):
    loaded = rc.load_module(rc.compile(models.lookup(), package_path=tmp_path / "net.so"))
    types = ("float32", "float32", "int64", "float32")
    outputs = list(map(np.zeros, (3, 3, 3, 4), types))
    loaded(models.LOOKUP_INPUTS["at"], *outputs)
    assert [x.tolist() for x in outputs] == list(models.LOOKUP_OUTPUTS.values())
    with pytest.raises(rc.ArgumentError, match=r"'found' \(Gather.*out of range"):
        loaded(np.array([0, 0, 4]), *outputs)


def test_loading_imports_no_compiler(tmp_path):
    script = (
        "import sys, refcomp; refcomp.load_module(sys.argv[1]); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, written(scaled(), tmp_path / "f.o")], check=True)
