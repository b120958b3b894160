"""Models with open sizes and control flow as shared libraries and as C projects."""

import numpy as np
import onnx
import pytest

import refcomp as rc
from tests.deploying import models
from tests.deploying.models import parse
from tests.deploying.test_c_projects import AARCH64, CROSS, QEMU, SANITISED, project, shell

peers = pytest.mark.peers
BOUNDS = {"n": 300, "found": 200, "t": 40}

# The outputs of `models.deciding` for x = 1, -1, 2, -2, ..., held to arithmetic.
CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

static const char *attempt(int64_t n, int64_t turns) {
    float *x = malloc(4 * (n > 0 ? n : 1));
    for (int64_t i = 0; i < n; i++) x[i] = (i / 2 % 9 + 1) * (i % 2 ? -1 : 1);
    model_inputs in = {.x = {x, {n}}, .turns = {&turns}};
    model_outputs out;
    const int32_t status = model_run(&in, &out);
    int wrong = !status && (out.at.shape[1] != (n + 1) / 2
        || out.chosen.shape[0] != (turns ? n : 2 * n)
        || out.stack.shape[0] != turns || out.stack.shape[1] != n || out.same.data == x);
    for (int64_t i = 0; !status && !wrong && i < n; i++) {
        wrong = out.at.data[i / 2] != i / 2 * 2 || out.same.data[i] != x[i]
            || out.last.data[i] != (turns + 1) * x[i]
            || out.chosen.data[turns ? i : n + i] != (turns ? -x[i] : x[i]);
        for (int64_t t = 0; t < turns; t++) wrong |= out.stack.data[t * n + i] != -(t + 1) * x[i];
    }
    model_release(&out);
    free(x);
    return wrong ? "WRONG" : model_error(status);
}
"""

SERVER = r"""
#include <malloc.h>
#include <pthread.h>
#include <string.h>

static void *serve(void *seed) {
    for (long turn = (long)seed; turn < (long)seed + 2500; turn++)
        if (strcmp(attempt(turn * 7 % 301, turn % 13), "no error")) exit(1);
    return NULL;
}

static size_t held(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

int main(void) {
    pthread_t threads[3];
    serve(NULL);
    const size_t before = held();
    for (long n = 0; n < 3; n++) pthread_create(threads + n, NULL, serve, (void *)(100 * n));
    for (long n = 0; n < 3; n++) pthread_join(threads[n], NULL);
    if (held() > before + 200000) return 2;
    puts(attempt(6000000, 1));
    puts(attempt(-1, 1));
    puts(attempt(5, 1));
    return held() >= 4 * 6000000 ? 3 : 0;
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return rc.compile(models.deciding(), package_path=tmp_path_factory.mktemp("open") / "model.so")


@peers
def test_python_runs_a_library_at_any_size(library):
    executor = rc.load_module(library).executor()
    for inputs, expected in (models.deciding_case(*sizes) for sizes in models.DECIDING_SIZES):
        executor.run(**inputs)
        np.testing.assert_equal(executor.get_outputs(), expected)
    with pytest.raises(rc.ArgumentError, match=r"open shapes.*executor"):
        rc.load_module(library)(*inputs.values())


@peers
def test_c_threads_call_a_library_and_its_memory_stays_flat(library):
    (library.parent / "main.c").write_text(CALLER + SERVER)
    shell(library.parent, "cc", "-Wall", "-Werror", "main.c", "./model.so", "-pthread")
    printed = shell(library.parent, "./a.out").splitlines()
    assert printed == ["no error", "the input 'x' has a negative size", "no error"]


@peers
def test_tvm_ffi_gets_the_outputs_back(library, tmp_path):
    import tvm_ffi

    loaded = tvm_ffi.load_module(library)
    for inputs, expected in (models.deciding_case(*sizes) for sizes in models.DECIDING_SIZES):
        outputs = loaded.model(*inputs.values())
        np.testing.assert_equal([*map(np.from_dlpack, outputs)], [*expected.values()])
    x, turns = inputs.values()
    for arguments, message in [
        ((x,), r"takes 2 arguments \(x, turns\)"),
        ((x.astype("float64"), turns), r"'x' must be a tensor .* float32\[n\]"),
        ((x, 1), "'turns' must be a tensor"),
        ((x[::2], turns), "'x' is not contiguous"),
    ]:
        with pytest.raises(ValueError, match=message):
            loaded(*arguments)

    graph = (
        "g (float[4] a, int64[n] i, float[n] b) => (float[n] y) { c = Gather(a, i) y = Add(c, b) }"
    )
    single = tvm_ffi.load_module(rc.compile(parse(graph), package_path=tmp_path / "single.so"))
    a = np.float32([1, 2, 3, 4])
    assert np.from_dlpack(single(a, np.array([3, 0]), a[:2])).tolist() == [5, 3]
    with pytest.raises(ValueError, match="axis 0 of the input 'b' must be n"):
        single(a, np.array([3, 0]), a)
    with pytest.raises(ValueError, match=r"\(Gather.*out of range"):
        single(a, np.array([4]), a[:1])


@peers
def test_control_flow_between_fixed_shapes_keeps_the_plain_entry(tmp_path):
    loaded = rc.load_module(rc.compile(models.branching(), package_path=tmp_path / "net.so"))
    x, y = np.float32([1, -2, 3, -4]), np.zeros(4, "float32")
    for condition, expected in ((True, np.maximum(x, 0)), (False, -x)):
        loaded(x, np.array(condition), y)
        np.testing.assert_equal(y, expected)
    folder = project(models.branching(), tmp_path / "net")
    assert (folder / "model.h").read_text() == (tmp_path / "net.h").read_text()
    assert "PASS" in shell(folder, "make", "check", SANITISED)


@peers
def test_a_project_serves_each_size_up_to_its_bound_and_names_one_beyond(tmp_path):
    project(models.deciding(), tmp_path, upper_bounds=BOUNDS | {"found": 150})
    assert "PASS" in shell(tmp_path, "make", "check", SANITISED)
    assert not any("alloc(" in source.read_text() for source in tmp_path.glob("model*.c"))
    main = r"""int main(void) {
        for (int n = 0; n <= 300; n++) for (int t = 0; t <= 40; t += 20) puts(attempt(n, t));
        puts(attempt(301, 1)), puts(attempt(300, 41)), puts(attempt(-1, 0));
        model_inputs in = {.x = {NULL, {0}}, .turns = {&(int64_t){0}}};
        model_outputs first, second;
        model_run(&in, &first), model_run(&in, &second), model_release(&second);
        puts(attempt(1, 1)), model_release(&first), puts(attempt(1, 1));
    }"""
    (tmp_path / "main.c").write_text(CALLER + main)
    shell(tmp_path, "make", SANITISED)
    *fitting, long, turning, negative, busy, released = shell(tmp_path, "./main").splitlines()
    assert {*fitting, released} == {"no error"}
    assert "n, axis 0 of the input 'x', must be at most 300" in long
    assert "t, axis 0 of the output 'stack', must be at most 40" in turning
    assert ("negative" in negative, "until its outputs are released" in busy) == (True, True)


@peers
def test_a_projects_check_sees_a_wrong_shape(tmp_path):
    project(models.rows(), tmp_path, upper_bounds={"n": 9})
    source = tmp_path / "model.c"
    source.write_text(source.read_text().replace("y.shape[0] = n", "y.shape[0] = n - 1"))
    shell(tmp_path, "make", "CFLAGS=-O0")
    assert "y: its shape should be [9, 5]" in shell(tmp_path, "./main", status=1)


@peers
def test_open_heights_and_widths_run_as_a_project_and_as_a_library_on_aarch64(tmp_path):
    model = models.convolutional()
    for axis, name in ((0, "n"), (2, "h"), (3, "w")):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "n"
    largest = {"x": np.random.default_rng(0).standard_normal((2, 3, 23, 17), "float32")}
    options = {"upper_bounds": {"n": 2, "h": 23, "w": 17}, "check_inputs": largest}
    folder = project(model, tmp_path / "net", **options)
    assert "PASS" in shell(folder, "make", "check", SANITISED)
    rc.compile(model, AARCH64, package_path=tmp_path / "library.so", cross=CROSS)
    shell(folder, CROSS, "main.c", tmp_path / "library.so", "-lm")
    assert "PASS" in shell(folder, *QEMU.split(), "./a.out")


def test_each_size_with_no_bound_is_named(tmp_path):
    with pytest.raises(rc.ArgumentError, match="needs an upper bound") as raised:
        project(models.deciding(), tmp_path, upper_bounds={"n": 5})
    assert str(raised.value).splitlines()[1:-1] == [
        "  found, a size that node that makes 'at' (NonZero, opset 20) finds in its data",
        "  t, axis 0 of the output 'stack'",
    ]
    assert not list(tmp_path.iterdir())


def test_a_scans_turns_need_no_bound_of_their_own(tmp_path):
    model = parse("""g (float[2] s, float[n, 2] x) => (float[2] last, float[m, 2] y) {
        last, y = Scan <num_scan_inputs = 1, body = b (float[2] a, float[2] r) => (
            float[2] c, float[2] d) { c = Add(a, r) d = Neg(c) }> (s, x) }""")
    assert "while" in (project(model, tmp_path, upper_bounds={"n": 5}) / "model.c").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-f", "c"], "n, axis 0 of the input 'x'"),
        (["-f", "c", "--upper-bounds", "m:4"], "no open size 'm'; it has n"),
        (["-f", "c", "--upper-bounds", "n:-4"], "cannot read 'n:-4'"),
        (["-f", "c", "--upper-bounds", "n:1000000000"], "2 GB|too large"),
        (["--upper-bounds", "n:4"], "only for a C project"),
    ],
)
def test_the_command_refuses_bad_bounds(command, options, message, tmp_path):
    onnx.save(models.rows(), tmp_path / "net.onnx")
    status, printed = command("compile", "net.onnx", *options)
    assert status != 0
    assert any(words in printed for words in message.split("|"))
