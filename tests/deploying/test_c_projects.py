"""Models as C projects, built here and for aarch64."""

import subprocess

import numpy as np
import onnx
import pytest

import refcomp as rc
from tests.deploying import models
from tests.deploying.functions import scaled

pytestmark = pytest.mark.peers

STRICTLY = "CFLAGS=-Wall -Wextra -pedantic -Werror"
SANITISED = f"{STRICTLY} -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
AARCH64, CROSS = "llvm -mtriple=aarch64-linux-gnu", "aarch64-linux-gnu-gcc"
QEMU = "qemu-aarch64 -L /usr/aarch64-linux-gnu"


def project(model, folder, *target, **options):
    return rc.compile(model, *target, package_path=folder, output_format="c", **options)


def shell(folder, *command, status=0):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_it_builds_without_warnings_and_never_allocates(tmp_path):
    folder = project(models.convolutional(), tmp_path / "net")
    assert "PASS" in shell(folder, "make", "check", STRICTLY)
    undefined = shell(folder, "nm", "-u", "model.o", "model_kernels.o", "model_weights.o")
    assert "alloc" not in undefined
    assert "PASS" in shell(folder, "make", "clean", "check", f"{STRICTLY} -O1", "THREADS=3")


def test_it_runs_clean_under_the_sanitisers(tmp_path):
    folder = project(models.convolutional(), tmp_path / "net")
    assert "PASS" in shell(folder, "make", "check", SANITISED)


def test_main_fails_when_the_model_is_wrong(tmp_path):
    folder = project(models.perceptron(), tmp_path / "net")
    source = folder / "model_kernels.c"
    source.write_text(source.read_text().replace("< 0.0f ? 0.0f", "< 0.0f ? 1.0f"))
    shell(folder, "make")
    assert "FAIL" in shell(folder, "./main", status=1)


def test_separate_weights_are_verified(tmp_path):
    folder = project(models.perceptron(), tmp_path / "net", params="separate")
    assert "PASS" in shell(folder, "make", "check", STRICTLY)
    weights = folder / "model_weights.bin"
    whole = weights.read_bytes()
    last_bits = [whole[:-1] + bytes([whole[-1] ^ 1 << bit]) for bit in range(8)]
    for spoilt in (whole[::-1], b"", *last_bits):
        weights.write_bytes(spoilt)
        assert "not the one" in shell(folder, "./main", status=2)
    weights.unlink()
    assert "cannot be opened" in shell(folder, "./main", status=2)


def test_narrow_outputs_and_awkward_names_build(tmp_path):
    types = {"int": 10, "*/ a ??/": 16, 'b"\\\n%s': 17, "free": 9, "status": 22, "NULL": 7}
    nodes = [onnx.helper.make_node("Cast", ["for"], [k], k, to=to) for k, to in types.items()]
    outputs = [onnx.helper.make_tensor_value_info(k, to, [9]) for k, to in types.items()]
    inputs = [onnx.helper.make_tensor_value_info(k, 1, [n]) for k, n in (("for", 9), ("ARENA", 0))]
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", inputs, outputs))
    assert "PASS" in shell(project(model, tmp_path / "net"), "make", "check", STRICTLY)


def test_two_projects_link_into_one_program(tmp_path):
    project(models.perceptron(), tmp_path / "a", module_name="first")
    project(models.lookup(), tmp_path / "b", module_name="second")
    (tmp_path / "both.c").write_text(r"""
        #include <stdio.h>
        #include "a/first.h"
        #include "b/second.h"
        int main(void) {
            float x[16] = {0}, y[10], flat[40], found[3], again[3], all[4];
            int64_t at[3] = {-1, 0, 1}, same[3];
            if (first_run(x, y, flat) || second_run(at, found, again, same, all)) return 1;
            at[0] = 4;
            printf("%g %g ", y[0], again[0]);
            puts(second_error(second_run(at, found, again, same, all)));
        }
    """)
    sources = [*tmp_path.glob("a/first*.c"), *tmp_path.glob("b/second*.c")]
    shell(tmp_path, "cc", "both.c", *sources, "-lm")
    y, again, message = shell(tmp_path, "./a.out").split(maxsplit=2)
    assert (float(y), again) == (models.perceptron_outputs(0 * models.X)["y"][0, 0], "40")
    assert "Gather" in message


def test_a_persons_files_are_not_overwritten(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(rc.ArgumentError, match="Makefile was not generated"):
        project(models.lookup(), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_project_and_a_library_run_on_aarch64(tmp_path):
    model = models.convolutional()
    folder = project(model, tmp_path / "net", AARCH64, cross=CROSS)
    assert "PASS" in shell(folder, "make", "check", STRICTLY, f"RUNNER={QEMU}")
    # The project's `main` serves for the library too, since the two have the same header.
    rc.compile(model, AARCH64, package_path=tmp_path / "library.so", cross=CROSS)
    shell(folder, CROSS, "main.c", tmp_path / "library.so", "-lm")
    assert "PASS" in shell(folder, *QEMU.split(), "./a.out")


def test_a_function_runs_on_aarch64(tmp_path):
    with pytest.warns(UserWarning, match="may not run"):
        scaled(target=AARCH64).export_library(tmp_path / "twice.so", cc=CROSS)
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #include "twice.h"
        int main(void) {
            float a[100], b[100];
            for (int i = 0; i < 100; i++) a[i] = i;
            if (twice_run(a, b, 100)) return 1;
            for (int i = 0; i < 100; i++) printf("%g ", b[i]);
        }
    """)
    shell(tmp_path, CROSS, "main.c", "./twice.so")
    printed = shell(tmp_path, *QEMU.split(), "./a.out")
    np.testing.assert_equal(np.array(printed.split(), float), 2 * np.arange(100))


def test_a_call_during_another_gets_a_status_and_never_a_wrong_result(tmp_path):
    project(models.convolutional(), tmp_path)
    (tmp_path / "threads.c").write_text(r"""
        #include <pthread.h>
        #include <stdio.h>
        #include <string.h>
        #include "model.h"
        static float x[2][1200], expected[2][10];
        static _Atomic int refusal, wrong;
        static void *serve(void *which) {
            for (int turn = 0; turn < 200000 && !refusal && !wrong; turn++) {
                float y[10];
                const int status = model_run(x[which != NULL], y);
                if (status) refusal = status;
                else wrong += memcmp(y, expected[which != NULL], sizeof y) != 0;
            }
            return NULL;
        }
        int main(void) {
            pthread_t other;
            for (int at = 0; at < 1200; at++) x[1][at] = at % 7;
            if (model_run(x[0], expected[0]) || model_run(x[1], expected[1])) return 1;
            pthread_create(&other, NULL, serve, &other);
            serve(NULL);
            pthread_join(other, NULL);
            puts(model_error(refusal));
            return wrong || model_run(x[0], expected[0]);
        }""")
    sources = "threads.c model.c model_kernels.c model_weights.c"
    shell(tmp_path, "cc", *sources.split(), "-pthread", "-lm")
    assert "another call is under way" in shell(tmp_path, "./a.out")
